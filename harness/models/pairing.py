"""Pairs the links of two chains, and follows which number on one side is which on the other.

Every number gets a label. Rearranging moves the labels with the numbers, and a pair of layers
that makes new numbers gives both sides the same new labels. So any way of writing the same
layout or flatten order is understood, with no list of known ways.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..pieces import changed
from ..siblings import reference as ref
from .chain import Link, Move, inverse

Labels = ref.Array | None  # None: the sides' shapes parted earlier
FAMILIES = [
    (ref.Activation, ref.Softmax, ref.LogSoftmax),
    (ref.MaxPool2d, ref.AvgPool2d, ref.GlobalAvgPool2d, ref.GlobalMaxPool2d),
    (ref.BatchNorm, ref.LayerNorm),
]
IN_PLACE = (*FAMILIES[0], *FAMILIES[2], ref.Dropout)  # each output is where its input was


@dataclass(eq=False)
class Pair:
    a: Link | None
    b: Link | None
    entering: tuple[Labels, Labels] = (None, None)  # in the reference's layout
    leaving: tuple[Labels, Labels] = (None, None)
    reordered: bool = False  # the sides have this pair and the next in opposite order

    @property
    def links(self) -> list[Link]:
        return [link for link in (self.a, self.b) if link]

    @property
    def lost(self) -> bool:
        """Whether the shapes parted earlier, so that the inputs cannot be matched up."""
        return any(labels is None for labels in self.entering) and not self.reordered

    @cached_property
    def mapping(self) -> Labels:
        return mapping(*self.entering)

    @cached_property
    def aligned(self) -> bool:
        """Whether both layers group the same numbers together: channels, rows or windows."""
        if self.mapping is None or not (self.a and self.b):
            return True
        return self.matches(self.b.layer)

    def matches(self, layer: ref.Layer) -> bool:
        """Whether `layer`, in b's place, would group the numbers as a does."""
        assert self.a and self.b and self.mapping is not None
        ours, theirs = groupings(self.a.layer, self.a.x), groupings(layer, self.b.x)
        if not ours or not theirs:
            return True
        if len(ours) != len(theirs):
            return False
        orders = [
            correspondence(g.flat[self.mapping], h) for g, h in zip(ours, theirs, strict=True)
        ]
        rows = orders[-1]
        keeps_rows = isinstance(layer, IN_PLACE) or (
            rows is not None and (np.diff(rows) == 1).all()
        )
        return all(order is not None for order in orders) and bool(keeps_rows)

    @cached_property
    def features(self) -> ref.Array | None:
        """For each feature that b's weights act on, its place in a's. None if they are in order."""
        if self.mapping is None or not (self.a and self.b and self.aligned):
            return None
        ours, theirs = (groupings(link.layer, link.x)[0] for link in (self.a, self.b))
        order = correspondence(ours.flat[self.mapping], theirs)
        return None if order is None or (np.diff(order) == 1).all() else order

    def carried(self, name: str, array: ref.Array, shape: tuple[int, ...]) -> ref.Array:
        """An array shaped like one of a's weights, arranged as b's, which has this shape."""
        assert self.a
        if isinstance(self.a.layer, ref.Dense):
            reorder = name == "weight" and self.features is not None
            return array[:, self.features] if reorder else array
        if isinstance(self.a.layer, ref.Conv2d) or array.size != np.prod(shape):
            return array
        return (array if self.features is None else array.ravel()[self.features]).reshape(shape)

    def axes_like_a(self) -> dict[str, Any] | None:
        """The axis or axes over which b's layer would do what a's does, if there are any."""
        assert self.a and self.b
        rank, layer = self.b.x.ndim, self.a.layer
        candidates: list[dict[str, Any]] = []
        if isinstance(layer, ref.LayerNorm):
            sizes = range(1, rank)
            candidates = [{"axes": c} for n in sizes for c in itertools.combinations(sizes, n)]
        elif hasattr(layer, "axis"):
            candidates = [{"axis": axis} for axis in reversed(range(rank))]
        if self.mapping is None or not candidates:
            return {} if self.aligned else None
        own = [
            c for c in candidates if all(getattr(self.b.layer, k, None) == v for k, v in c.items())
        ]
        return next((c for c in own + candidates if self.matches(changed(layer, **c))), None)


def mapping(a: Labels, b: Labels) -> Labels:
    """For each number of b, its flat place in a. None if that is its own place, or unknown."""
    if a is None or b is None or a.size != b.size or np.array_equal(a, b):
        return None
    return inverse(a.ravel())[b]


def numbered(x: ref.Array, axes: tuple[int, ...]) -> ref.Array:
    """Each number's place along these axes."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    return np.broadcast_to(np.arange(np.prod(shape), dtype=np.int32).reshape(shape), x.shape)


def groupings(layer: ref.Layer, x: ref.Array) -> list[ref.Array]:
    """The groups that matter to a layer: by feature, then by row. None matter to an activation."""
    every = tuple(range(x.ndim))
    if isinstance(layer, ref.Activation) or (
        isinstance(layer, ref.Dropout) and not layer.whole_channels
    ):
        return []
    if isinstance(layer, ref.BatchNorm):
        return [numbered(x, (1,))]
    if isinstance(layer, ref.Dropout | ref.GlobalAvgPool2d | ref.GlobalMaxPool2d):
        return [numbered(x, (0, 1))]
    if isinstance(layer, ref.Softmax | ref.LogSoftmax):
        return [numbered(x, tuple(axis for axis in every if axis != layer.axis))]
    if isinstance(layer, ref.Dense | ref.LayerNorm):
        axes = getattr(layer, "axes", every[-1:])
        return [numbered(x, axes), numbered(x, tuple(axis for axis in every if axis not in axes))]
    return [numbered(x, every)]


def correspondence(ours: ref.Array, theirs: ref.Array) -> ref.Array | None:
    """For each of their groups, ours, if the groups are the same ones."""
    order = np.zeros(theirs.max() + 1, int)
    order[theirs] = ours
    same = np.array_equal(order[theirs], ours) and len(order) == ours.max() + 1
    return order if same else None


def aligned_links(a: list[Link], b: list[Link]) -> list[Pair]:
    """The pairing with the fewest layers left over or paired with another kind."""

    def cost(one: Link, other: Link) -> float:
        if one.kind == other.kind:
            shapes = [getattr(getattr(x.layer, "weight", None), "shape", ()) for x in (one, other)]
            return 0.4 * (shapes[0] != shapes[1]) + 0.1 * (one.x.size != other.x.size)
        alike = any(isinstance(one.layer, f) and isinstance(other.layer, f) for f in FAMILIES)
        return 1.3 if alike else np.inf

    def alone(link: Link) -> float:
        """Leaving over a layer that keeps each number in its place loses no labels."""
        return 1.0 + 0.5 * bool(link.weights) + 0.05 * (not isinstance(link.layer, IN_PLACE))

    if len(a) == len(b) and not any(map(cost, a, b)):
        return list(map(Pair, a, b))
    costs = np.zeros((len(a) + 1, len(b) + 1))

    def steps(i: int, j: int) -> list[tuple[float, int, int]]:
        both = [(cost(a[i], b[j]) + costs[i + 1, j + 1], 1, 1)] if i < len(a) and j < len(b) else []
        only_a = [(alone(a[i]) + costs[i + 1, j], 1, 0)] if i < len(a) else []
        return both + only_a + ([(alone(b[j]) + costs[i, j + 1], 0, 1)] if j < len(b) else [])

    for i, j in itertools.product(reversed(range(len(a) + 1)), reversed(range(len(b) + 1))):
        costs[i, j] = min((total for total, *_ in steps(i, j)), default=0)
    pairs, i, j = [], 0, 0
    while i < len(a) or j < len(b):
        _, down, across = min(steps(i, j), key=lambda step: round(step[0], 6))
        pairs.append(Pair(a[i] if down else None, b[j] if across else None))
        i, j = i + down, j + across
    return pairs


class Follower:
    """Carries one side's labels along its chain."""

    def __init__(self, links: list[Link], labels: ref.Array) -> None:
        self.links = iter(links)
        self.labels: Labels = labels

    def reach(self, wanted: Link | None) -> Labels:
        """The labels at this link's input, or with None, at the chain's end."""
        for link in self.links:
            if self.labels is not None:
                self.labels = self.labels.reshape(link.call.x.shape)
            if link is wanted:
                return link.entering(self.labels)
            if isinstance(link.layer, Move) and self.labels is not None:
                self.labels = link.layer.forward(self.labels)
        return self.labels


def fresh_labels(array: ref.Array) -> ref.Array:
    return np.arange(array.size, dtype=np.int32).reshape(array.shape)


def pair_chains(
    a: list[Link], b: list[Link], start: tuple[ref.Array, ref.Array]
) -> tuple[list[Pair], Labels]:
    """The pairs in order, and the mapping between the two outputs. `start` labels the inputs."""
    pairs = aligned_links(
        *([x for x in links if not isinstance(x.layer, Move)] for links in (a, b))
    )
    followers = Follower(a, start[0]), Follower(b, start[1])
    for pair in pairs:
        links = pair.a, pair.b
        entering = [
            f.reach(link) if link else None for f, link in zip(followers, links, strict=True)
        ]
        leaving = entering
        idle = len(pair.links) == 1 and pair.links[0].x.shape == pair.links[0].y.shape
        if not (idle or all(isinstance(link.layer, IN_PLACE) for link in pair.links)):
            shapes = {tuple(n for n in link.y.shape if n > 1) for link in pair.links}
            whole = len(pair.links) == 2 and len(shapes) == 1
            leaving = [fresh_labels(x.y) if whole and x else None for x in links]
        pair.entering, pair.leaving = (entering[0], entering[1]), (leaving[0], leaving[1])
        for follower, link, labels in zip(followers, links, leaving, strict=True):
            if link:
                follower.labels = None if labels is None else link.as_held(labels)
    return joined(pairs), mapping(*(follower.reach(None) for follower in followers))


def joined(pairs: list[Pair]) -> list[Pair]:
    """Joins a layer that comes before a pair on one side with its like after it on the other."""
    pairs = list(pairs)
    for n in reversed(range(len(pairs) - 2)):
        if len(three := pairs[n : n + 3]) < 3 or [len(p.links) for p in three] != [1, 2, 1]:
            continue
        early, _, late = three
        if (early.a is None) != (late.a is None) and early.links[0].kind == late.links[0].kind:
            pairs[n] = Pair(early.a or late.a, early.b or late.b, reordered=True)
            del pairs[n + 2]
    return pairs
