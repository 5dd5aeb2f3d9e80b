"""From runs of a model to its graph: one run shows only one mode and one size of input.

So the model is run in both modes and at other sizes. A number that changes with an axis of the
input becomes a `Free` size, and an axis that changes anything else stays fixed.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from ..errors import CannotCompare
from ..pieces import options
from ..recording.nests import flattened, found_in, mapped
from ..recording.side import Side, shapes_text
from ..siblings import reference as ref
from .graph import Graph, Node, Value, substituted
from .simplifying import simplify
from .sizes import size_of

Trace = Callable[[Any, bool], Graph]  # from the inputs, and whether to train
Axes = frozenset[tuple[str, int]]  # that change together, each an input's path and an axis of it
LONGEST_SEQUENCE, LONGEST_SIDE = 1024, 128  # limits in the model up to these are seen


class Runs:
    def __init__(self, side: Side, trace: Trace, x: Any, training: bool) -> None:
        self.side, self.trace, self.x = side, trace, x
        self.graph = self.run(x, training=False)
        self.refusals = self.graph.all_refusals()
        self.others: dict[Axes, list[Graph]] = {}
        self.batch: Axes = frozenset((path, 0) for path, a in flattened(x).items() if a.ndim)
        self.is_pinned = False
        if training:
            self.add_training(self.run(x, training=True))
        if not self.refusals:
            self.add_sizes()

    def run(self, x: Any, training: bool) -> Graph:
        with self.side.running(f" on an input of shape {shapes_text(x)}"):
            graph = self.trace(x, training)
        graph.prune()
        return graph

    def add_training(self, trained: Graph) -> None:
        self.refusals += trained.all_refusals()
        if not self.refusals and (node := first_difference(self.graph, trained)):
            what = "it computes something else in training; training=False converts its inference"
            self.refusals.append(node.place.refusal(what))
        for node, other in zip(self.graph.nodes, trained.nodes, strict=False):
            node.in_training = other.active
            if node.op == other.op == "dropout":  # its rate may be given as 0 at inference
                node.piece = other.piece

    def add_sizes(self) -> None:
        """The first axis is that of the batch, unless a layer of sequences says otherwise."""
        arrays, differences = flattened(self.x), {}
        for axes in [self.batch, *self.other_axes()]:
            if any(axes & known for known in self.others):
                continue
            size = next(arrays[path].shape[axis] for path, axis in axes)
            graphs = self.at_sizes(axes, size, is_batch=axes == self.batch)
            differing = [node for graph in graphs if (node := first_difference(self.graph, graph))]
            if differing:
                differences[axes] = differing[0]
            elif graphs:
                self.others[axes] = graphs
        self.batch = next(filter(self.is_batch_of_sequences, self.others), self.batch)
        if node := differences.get(self.batch):
            self.refusals.append(node.place.refusal("what it computes depends on the batch size"))
        self.is_pinned = bool(differences)

    def is_batch_of_sequences(self, axes: Axes) -> bool:
        pairs = zip(self.graph.nodes, self.others[axes][0].nodes, strict=True)
        for node, other in pairs:
            if isinstance(node.piece, ref.SelfAttention | ref.RNN | ref.LSTM | ref.GRU):
                return node.output.shape[0] != other.output.shape[0]
        return False

    def other_axes(self) -> Iterator[Axes]:
        """Each axis that the model may leave free: alone, then with all of the same size."""
        arrays, declared = flattened(self.x), self.side.declared_shapes()
        if not hasattr(self.side.model, "input_shape"):  # it only happens to be built for these
            declared = []
        elif isinstance(self.x, dict):
            declared = [
                d
                for key in arrays
                for d, k in zip(declared, sorted(arrays), strict=False)
                if k == key
            ]
        sizes = {}
        for (path, array), shape in zip_longest(arrays.items(), declared[: len(arrays)]):
            for axis in range(1, array.ndim):
                is_declared = shape and len(shape) == array.ndim - 1 and shape[axis - 1]
                is_feature = array.dtype.kind == "f" and array.ndim == 2 and len(arrays) == 1
                if not (is_declared or is_feature):
                    sizes[path, axis] = array.shape[axis]
        yield from (frozenset([place]) for place in sizes)
        for size in dict.fromkeys(sizes.values()):
            if len(together := [place for place in sizes if sizes[place] == size]) > 1:
                yield frozenset(together)

    def at_sizes(self, axes: Axes, size: int, is_batch: bool) -> list[Graph]:
        """It must take a much different size. One more than the example's may show rounding."""
        if is_batch:
            return self.at_size(axes, size + 1) or self.at_size(axes, 2 * size)
        far = self.at_size(axes, 2 * size) or (self.at_size(axes, size // 2) if size > 3 else [])
        return far and far + self.at_size(axes, size + 1) + self.at_longest(axes, size)

    def at_longest(self, axes: Axes, size: int) -> list[Graph]:
        """Shows a limit on the length, such as a crop to the last so many steps."""
        is_image = any(flattened(self.x)[path].ndim > 3 for path, _ in axes)
        limit = LONGEST_SIDE if is_image else LONGEST_SEQUENCE
        longer = size << (limit // size).bit_length()  # the first doubling that is over it
        while longer > 2 * size:
            if graphs := self.at_size(axes, longer):
                return graphs
            longer //= 2
        return []

    def at_size(self, axes: Axes, size: int) -> list[Graph]:
        def resized(path: str, array: ref.Array) -> ref.Array:
            for axis in (axis for own, axis in axes if own == path):
                array = array.take(range(size), axis, mode="wrap")
            return array

        try:
            return [self.run(mapped(resized, self.x), training=False)]
        except CannotCompare:
            return []

    def graphs(self) -> Iterator[Graph]:
        """With every axis free that can be, and then with only the batch's."""
        yield self.merged(list(self.others), self.is_pinned)
        if self.others.keys() - {self.batch}:
            yield self.merged([axes for axes in self.others if axes == self.batch], True)

    def merged(self, free: Sequence[Axes], is_pinned: bool) -> Graph:
        runs = [self.graph, *(graph for axes in free for graph in self.others[axes])]
        values = {
            each[0]: Value(
                tuple(map(size_of, zip(*(v.shape for v in each), strict=True))), each[0].dtype
            )
            for each in zip(*(graph.values() for graph in runs), strict=True)
        }
        graph = copy.copy(self.graph)
        graph.nodes, graph.is_pinned = [], is_pinned
        graph.inputs = substituted(graph.inputs, values.get)
        graph.outputs = substituted(graph.outputs, values.get)
        for nodes in zip(*(run.nodes for run in runs), strict=True):
            graph.nodes.append(node := copy.copy(nodes[0]))
            node.inputs = [values[x] if isinstance(x, Value) else x for x in node.inputs]
            node.outputs, node.options = [values[y] for y in node.outputs], dict(node.options)
            for value in node.outputs:
                value.node = node
            if node.op == "index":
                node.options["key"] = merged_key(nodes)
        simplify(graph)
        return graph


def merged_key(nodes: Sequence[Node]) -> tuple[Any, ...]:
    def bound(series: Sequence[Any], axis: int) -> Any:
        if len(set(series)) == 1:
            return series[0]
        lengths = (node.inputs[0].shape[axis] for node in nodes)
        from_end = {place - length for place, length in zip(series, lengths, strict=True)}
        return from_end.pop() or None if len(from_end) == 1 else size_of(series)

    key = []
    for axis, parts in enumerate(zip(*(node.options["key"] for node in nodes), strict=True)):
        if isinstance(parts[0], slice):
            starts, stops = [part.start for part in parts], [part.stop for part in parts]
            key.append(slice(bound(starts, axis), bound(stops, axis), parts[0].step))
        else:
            key.append(bound(parts, axis))
    return tuple(key)


def first_difference(one: Graph, other: Graph) -> Node | None:
    """The first node at which two runs differ in more than their sizes."""
    numbers = [{value: n for n, value in enumerate(graph.values())} for graph in (one, other)]
    for a, b in zip_longest(one.nodes, other.nodes):
        if a is None or b is None:
            return a or b
        if outline(a, numbers[0]) != outline(b, numbers[1]):
            return b if b.place.line else a
        if a.op == "constant" and not np.array_equal(a.options["array"], b.options["array"]):
            return a
    ends = [
        [n[v] for v in found_in(g.outputs, Value)]
        for g, n in zip((one, other), numbers, strict=True)
    ]
    return one.nodes[-1] if ends[0] != ends[1] and one.nodes else None


def outline(node: Node, numbers: dict[Value, int]) -> Any:
    settings = {name: value for name, value in node.options.items() if name != "array"}
    if node.op == "index":  # its bounds may follow the sizes
        settings["key"] = [
            (part.start is None, part.stop is None, part.step) if isinstance(part, slice) else None
            for part in settings["key"]
        ]
    if node.piece is not None:
        settings |= options(node.piece) | ({"rate": None} if node.op == "dropout" else {})
    inputs = [("value", numbers[x]) if isinstance(x, Value) else x for x in node.inputs]
    return node.op, inputs, settings, node.weights, [value.rank for value in node.outputs]
