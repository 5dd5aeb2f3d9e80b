"""The ways in which one array's numbers may be laid out in another."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..recording.recording import Array
from .rounding import distance, largest, sample_places

Shape = tuple[int, ...]
MOST_AXES = 6  # beyond this, there are too many orders to try


@dataclass(frozen=True, eq=False)
class Arrangement:
    """A reshape, a transposition and another reshape, or else each number's flat place."""

    shape: Shape
    order: Shape
    result: Shape
    places: Array | None = None

    def __call__(self, array: Array) -> Array:
        if self.places is not None:
            return array.ravel()[self.places].reshape(self.result)
        return array.reshape(self.shape).transpose(self.order).reshape(self.result)

    def sources(self, places: Array) -> Array:
        """Where the numbers at these flat places of the result come from."""
        if len(self.shape) < 2:
            return places
        index = np.unravel_index(places, [self.shape[axis] for axis in self.order])
        return np.ravel_multi_index([index[axis] for axis in np.argsort(self.order)], self.shape)


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def in_order(shape: Shape) -> Arrangement:
    return Arrangement((math.prod(shape),), (0,), shape)


def nests(a: Shape, b: Shape) -> bool:
    """Whether one shape becomes the other by joining and splitting whole axes."""
    ends = sorted({math.prod(shape[:n]) for shape in (a, b) for n in range(len(shape) + 1)})
    return all(later % earlier == 0 for earlier, later in itertools.pairwise(ends))


@lru_cache(maxsize=1024)
def transpositions(source: Shape, result: Shape) -> tuple[list[Arrangement], Array]:
    """The likeliest first, and for each the sources of the result's sample."""
    a, b = squeezed(source), squeezed(result)
    exact, regrouped = [], [in_order(result)]
    for order in itertools.permutations(range(len(a))) if len(a) <= MOST_AXES else ():
        moved = tuple(a[axis] for axis in order)
        if moved == b:
            exact.append(Arrangement(a, order, result))
        elif len(a) != len(b) and nests(moved, b):
            regrouped.append(Arrangement(a, order, result))
    for order in itertools.permutations(range(len(b))) if len(a) < len(b) <= MOST_AXES else ():
        if nests(a, shape := tuple(b[axis] for axis in order)):
            regrouped.append(Arrangement(shape, tuple(np.argsort(order).tolist()), result))
    ways, places = exact + regrouped, sample_places(math.prod(result))
    return ways, np.array([way.sources(places) for way in ways])


def sample_gaps(a: Array, b: Array) -> Array:
    """For each transposition of a, how far it is from b on a sample, as a share of its size."""
    ours, theirs = a.flat[transpositions(a.shape, b.shape)[1]], b.flat[sample_places(b.size)]
    return distance(ours, theirs).max(axis=1) / (max(largest(ours), largest(theirs)) or 1)


def likeliest(a: Array, b: Array, within: float = math.inf) -> Iterator[tuple[float, Arrangement]]:
    """The transpositions of a, nearest to b first."""
    ways, gaps = transpositions(a.shape, b.shape)[0], sample_gaps(a, b)
    for place in np.argsort(gaps, kind="stable"):
        if gaps[place] <= within:
            yield float(gaps[place]), ways[place]


def by_rank(a: Array, b: Array) -> Arrangement:
    """Puts a's smallest number where b has its smallest, and so on."""
    places = np.empty(b.size, int)
    places[np.argsort(b, axis=None, kind="stable")] = np.argsort(a, axis=None, kind="stable")
    return Arrangement(a.shape, (), b.shape, places)


def channel_moves(source: Shape) -> list[Arrangement]:
    """From channels first to channels last, and the other way."""
    rank = len(source)
    orders = (0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))
    return [
        Arrangement(source, order, tuple(source[axis] for axis in order))
        for order in dict.fromkeys(orders)
        if rank >= 3
    ]
