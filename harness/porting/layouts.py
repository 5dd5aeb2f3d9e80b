"""Puts each tensor of a graph into the layout that the target framework's layers take.

A transpose is only noted, and is carried out when a node cannot do without it. Most nodes can:
they work on the tensor as it is held, with their axes renumbered.
"""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..pieces import changed
from ..recording.nests import found_in
from ..siblings import reference as ref
from .graph import ELEMENTWISE, Graph, Node, Place, Value, substituted
from .simplifying import simplify
from .sizes import Shape, any_free, product, to_first, to_last

ALONG_AN_AXIS = "concatenate", "flip", "cumsum", "softmax", "log_softmax"
BY_CHANNEL = "batch_norm", "group_norm", "instance_norm", "pixel_shuffle", "resize"


class Held(NamedTuple):
    value: Value  # of the new graph
    order: Shape  # its axis i is the original's axis order[i]
    is_image: bool = False  # its layout is that of the framework's image layers
    features: Any = None  # of a flattened image: the original's place for each of its own


def has_channels(node: Node) -> bool:
    if node.op == "dropout":
        return node.piece.whole_channels
    return node.op in BY_CHANNEL or node.op.endswith(("1d", "2d"))


def is_elementwise(node: Node) -> bool:
    is_plain_dropout = node.op == "dropout" and not has_channels(node)
    return node.op in ELEMENTWISE or is_plain_dropout or isinstance(node.piece, ref.Activation)


def in_order(rank: int) -> Shape:
    return tuple(range(rank))


def without(order: Shape, gone: Sequence[int]) -> Shape:
    return tuple(np.argsort(np.argsort([axis for axis in order if axis not in gone])).tolist())


class Layouts:
    def __init__(self, source: Graph, target: str) -> None:
        self.source, self.users, self.channels_last = source, source.users(), target == "tensorflow"
        self.graph = copy.copy(source)
        self.graph.nodes = []
        self.held: dict[Value, Held] = {}
        self.moved: dict[tuple[Value, Shape], Value] = {}
        self.uses = Counter(name for node in source.nodes for name in node.weights.values())
        self.has_images = any(has_channels(node) and node.output.rank == 4 for node in source.nodes)
        self.graph.inputs = substituted(source.inputs, self.enter)
        for node in source.nodes:
            self.graph.place = node.place._replace(name="")
            self.follow(node)
        self.graph.place = Place()
        self.graph.outputs = substituted(source.outputs, self.leave)
        simplify(self.graph)

    def move(self, rank: int) -> Shape:
        """From the original's layout of an image or a signal to the target's."""
        if rank < 3 or self.channels_last == (self.source.framework == "tensorflow"):
            return in_order(rank)
        return to_last(rank) if self.channels_last else to_first(rank)

    def enter(self, x: Value) -> Value:
        wanted = self.wanted(x)
        is_image = wanted == self.move(x.rank) or (wanted is None and x.rank == 4)
        self.has_images |= is_image and x.rank == 4
        order = self.move(x.rank) if is_image else in_order(x.rank)
        self.held[x] = Held(Value(tuple(x.shape[axis] for axis in order), x.dtype), order, is_image)
        return self.held[x].value

    def leave(self, y: Value) -> Value:
        held, moved = self.held[y], self.move(y.rank)
        is_image = held.order == moved if held.is_image else y.rank == 4 and self.has_images
        return self.get(y, moved if is_image else in_order(y.rank))

    def by_channel(self, rank: int) -> Shape:
        return to_last(rank) if self.channels_last else in_order(rank)

    def wanted(self, x: Value, depth: int = 12) -> Shape | None:
        """The order that the first layer to read a value would like it in."""
        for node in filter(None, self.users[x] if depth else ()):
            if has_channels(node):
                return self.by_channel(x.rank)
            if node.op in ("dense", "matmul", "rnn", "lstm", "gru", "self_attention"):
                return in_order(x.rank)
            keeps_axes = is_elementwise(node) or node.op in (*ALONG_AN_AXIS, "pad", "index")
            if node.output.rank != x.rank or not (keeps_axes or node.op == "transpose"):
                continue
            for other in node.reads:
                if other.rank == x.rank and other in self.held and self.held[other].is_image:
                    return self.held[other].order
            if order := self.wanted(node.output, depth - 1):
                return order if keeps_axes else tuple(node.options["order"][a] for a in order)
        return None

    def get(self, x: Any, order: Shape) -> Any:
        """The value in this order. One of fewer axes is arranged so that it broadcasts."""
        if not isinstance(x, Value):
            return x
        if (x, order) not in self.moved:
            value, own = self.held[x][:2]
            added = len(order) - x.rank
            shape = [x.shape[axis - added] if axis >= added else 1 for axis in order]
            kept = [axis - added for axis in order if axis >= added]
            while added and shape and shape[0] == 1 and len(shape) > 1:
                del shape[0]
            if [a for a in own if x.shape[a] != 1] != [a for a in kept if x.shape[a] != 1]:
                value = self.transposed(value, tuple(map(own.index, kept)))
            if x.rank and value.shape != tuple(shape):
                value = self.graph.reshape(value, shape)
            self.moved[x, order] = value
        return self.moved[x, order]

    def transposed(self, value: Value, order: Shape) -> Value:
        """Of a value of the new graph. That of an input belongs to no block."""
        if (value, order) not in self.moved:
            place = self.graph.place
            self.graph.place = place if value.node else Place()
            self.moved[value, order], self.graph.place = self.graph.transpose(value, order), place
        return self.moved[value, order]

    def emit(self, node: Node, inputs: list[Any], like: Held, **options: Any) -> Node:
        """A copy of the node, whose first output is held as `like` is."""
        new = copy.copy(node)
        new.inputs, new.options, new.outputs = inputs, node.options | options, []
        for y in node.outputs:
            held = like if y is node.output else Held(y, in_order(y.rank))
            new.outputs.append(Value(tuple(y.shape[axis] for axis in held.order), y.dtype, new))
            self.held[y] = held._replace(value=new.outputs[-1])
        self.graph.nodes.append(new)
        return new

    def follow(self, node: Node) -> None:
        y = node.output
        plain = Held(y, in_order(y.rank))
        if not node.reads:
            order = self.wanted(y) if node.op == "full" else None
            self.emit(node, [], plain._replace(order=order or plain.order))
        elif is_elementwise(node) or node.op in ALONG_AN_AXIS:
            self.elementwise(node)
        elif has_channels(node):
            x = self.held[node.inputs[0]]
            like = Held(y, self.by_channel(y.rank), y.rank > 2, x.features)
            new = self.emit(node, [self.get(node.inputs[0], like.order)], like)
            if x.features is not None:
                new.piece = changed(
                    new.piece, **{k: a[x.features] for k, a in new.piece.arrays().items()}
                )
        elif node.op in ("transpose", "reshape", "index", "reduce", "pad", "dense"):
            getattr(self, node.op)(node, self.held[node.inputs[0]])
        elif node.op in ("layer_norm", "rms_norm"):
            self.norm(node, self.held[node.inputs[0]])
        else:
            inputs = [
                self.get(x, in_order(x.rank)) if isinstance(x, Value) else x for x in node.inputs
            ]
            self.emit(node, inputs, plain)

    def elementwise(self, node: Node) -> None:
        y = node.output
        whole = [self.held[x] for x in node.reads if x.rank == y.rank]
        like = max(whole, key=lambda held: (held.is_image, np.prod(held.value.shape), held.order))
        new = self.emit(node, [self.get(x, like.order) for x in node.inputs], like)
        if "axis" in node.options:
            new.options["axis"] = like.order.index(node.options["axis"])
        elif node.op in ALONG_AN_AXIS:
            new.piece = changed(node.piece, axis=like.order.index(node.piece.axis % y.rank))

    def transpose(self, node: Node, x: Held) -> None:
        order = tuple(node.options["order"].index(axis) for axis in x.order)
        self.held[node.output] = x._replace(order=order)

    def index(self, node: Node, x: Held) -> None:
        key = node.options["key"]
        gone = [axis for axis, part in enumerate(key) if not isinstance(part, slice)]
        like = Held(x.value, without(x.order, gone), x.is_image and not gone)
        self.emit(node, [x.value], like, key=tuple(key[axis] for axis in x.order))

    def reduce(self, node: Node, x: Held) -> None:
        axes = node.options["axes"]
        like = x if node.options["keepdims"] else Held(x.value, without(x.order, axes))
        self.emit(node, [x.value], like, axes=tuple(sorted(map(x.order.index, axes))))

    def pad(self, node: Node, x: Held) -> None:
        value, order = x.value, x.order
        if node.options["mode"] != "constant":  # PyTorch reflects only the last axes
            order = self.wanted(node.output) or order
            value = self.get(node.inputs[0], order)
        margins = tuple(node.options["margins"][axis] for axis in order)
        self.emit(node, [value], x._replace(order=order), margins=margins)

    def last(self, x: Held, axes: Sequence[int]) -> Held:
        """As it is held, but with these axes at the end."""
        order = (*(a for a in x.order if a not in axes), *(a for a in x.order if a in axes))
        return Held(x.value, order, x.is_image and order == x.order)

    def dense(self, node: Node, x: Held) -> None:
        like = self.last(x, [node.output.rank - 1])
        new = self.emit(node, [self.get(node.inputs[0], like.order)], like)
        if x.features is not None:
            new.piece = changed(node.piece, weight=node.piece.weight[:, x.features])

    def norm(self, node: Node, x: Held) -> None:
        axes = sorted(axis % node.output.rank for axis in node.piece.axes)
        like = self.last(x, axes)
        order = [axes.index(axis) for axis in like.order[-len(axes) :]]
        arrays = {name: array.transpose(order) for name, array in node.piece.arrays().items()}
        new = self.emit(node, [self.get(node.inputs[0], like.order)], like)
        new.piece = changed(node.piece, axes=tuple(range(-len(axes), 0)), **arrays)

    def reshape(self, node: Node, x: Held) -> None:
        before, y = node.inputs[0].shape, node.output
        order = reshaped_order(before, y.shape, x.order)
        is_flattening = y.rank == 2 and y.shape[0] == before[0] and x.order[0] == 0
        if order is None and is_flattening and not any_free(before[1:]) and self.feeds_dense(y):
            places = np.arange(y.shape[1]).reshape(1, *before[1:]).transpose(x.order)
            self.emit(node, [x.value], Held(y, (0, 1), features=places.ravel()))
        elif order is None:
            self.emit(
                node, [self.get(node.inputs[0], in_order(len(before)))], Held(y, in_order(y.rank))
            )
        else:
            wanted = self.wanted(y) or in_order(y.rank)
            if [axis for axis in wanted if y.shape[axis] != 1] == order:
                order = list(wanted)
            for axis in range(y.rank):
                if axis not in order:
                    order.insert(axis, axis)
            self.emit(node, [x.value], Held(y, tuple(order)))

    def feeds_dense(self, y: Value) -> bool:
        """Whether its features can come in any order, since weights can be reordered to suit."""
        for node in self.users[y]:
            if node is None or any(self.uses[name] > 1 for name in node.weights.values()):
                return False
            passes_on = node.op == "batch_norm" or (is_elementwise(node) and len(node.reads) == 1)
            if node.op != "dense" and not (passes_on and self.feeds_dense(node.output)):
                return False
        return True


def reshaped_order(before: Shape, after: Shape, order: Shape) -> list[int] | None:
    """The order of the new axes, less those of size 1, if a tensor that is held in this order
    can be reshaped as it is. It can if the axes that get merged lie side by side."""
    old, new = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (before, after))
    held, groups = [axis for axis in order if before[axis] != 1], []
    while old and new:
        ends = ((i, j) for i in range(1, len(old) + 1) for j in range(1, len(new) + 1))
        i, j = next(
            (i, j)
            for i, j in ends
            if product([before[a] for a in old[:i]]) == product([after[a] for a in new[:j]])
        )
        start = held.index(old[0])
        if held[start : start + i] != old[:i]:
            return None
        groups.append((start, new[:j]))
        old, new = old[i:], new[j:]
    return [axis for _, axes in sorted(groups) for axis in axes]


def laid_out(graph: Graph, target: str) -> Graph:
    return Layouts(graph, target).graph


def inputs_of(graph: Graph) -> list[Value]:
    return list(found_in(graph.inputs, Value))
