"""The form in which `convert` holds a model: layers of the catalogue and tensor operations.

A reader writes each layer in the reference's layout, between transposes if need be, and
`layouts.py` then removes the transposes that the target framework does not need.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..names import printable
from ..recording.nests import found_in
from ..siblings import reference as ref
from .sizes import Shape

COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
LOGICAL = {"logical_and", "logical_or", "logical_not"}
ELEMENTWISE = {
    *("add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "where"),
    *("negative", "abs", "square", "sqrt", "rsqrt", "exp", "log", "log1p", "erf", "sin", "cos"),
    *("hard_silu", "mish", "clip", "cast", "stop_gradient"),
    *COMPARISONS,
    *LOGICAL,
}
ARRAYS = "weight", "constant"  # the nodes that read nothing, and hold an array


class Untranslatable(Exception):
    """One node cannot be read or written. The message names what, in the user's terms."""


class NeedsSizes(Untranslatable):
    """It could be written if the sizes of its input were fixed."""


class Scope(NamedTuple):
    """A part of the original, such as a residual block."""

    prefix: str  # that the names of its layers start with, separator included
    title: str  # its class, or the word that stands for it


class Place(NamedTuple):
    name: str = ""  # of the original's layer, if it is one
    scopes: tuple[Scope, ...] = ()  # from the outside in
    title: str = ""  # for messages
    line: str = ""

    def refusal(self, what: str) -> str:
        where = f"{self.title}: " if self.title else ""
        return printable(f"{where}{what}" + (f" ({self.line})" if self.line else ""))


@dataclass(eq=False)
class Value:
    shape: Shape
    dtype: str = "float"  # or "int" or "bool"
    node: Any = field(default=None, repr=False)  # the Node that makes it. An input has none

    @property
    def rank(self) -> int:
        return len(self.shape)

    def made_by(self, op: str) -> bool:
        return self.node is not None and self.node.op == op


@dataclass(eq=False)
class Node:
    """`op` is a piece's kind, or the name of a tensor operation.

    A recurrent layer reads x, a mask or None, and its first state if it is given one. It makes
    every step's output, and then each direction's last state. Attention reads the query, key and
    value, then masks of the keys, the pairs and the queries, each perhaps None. True means seen.
    """

    op: str
    inputs: list[Any]  # values, and plain numbers
    options: dict[str, Any]
    place: Place
    outputs: list[Value] = field(default_factory=list)
    piece: Any = None
    weights: dict[str, str] = field(default_factory=dict)  # the original's name for each array
    extras: dict[str, Any] = field(default_factory=dict)  # regularizers and constraints
    active: bool = False  # whether it drops, or uses the batch's statistics, in this run
    in_training: bool = True  # whether it does so in training

    @property
    def reads(self) -> list[Value]:
        return [each for each in self.inputs if isinstance(each, Value)]

    @property
    def output(self) -> Value:
        return self.outputs[0]


@dataclass
class Graph:
    framework: str  # that it was read from
    title: str = "Model"
    inputs: Any = None  # a value, or a tuple or dict of them
    outputs: Any = None  # any nest of values
    nodes: list[Node] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    input_names: list[str] = field(default_factory=list)
    is_pinned: bool = False  # to the example's sizes, though the original takes others
    rests: bool = True  # a plain call of it is one at inference
    place: Place = field(default_factory=Place)  # of the nodes that are added next

    def node(self, op: str, inputs: Sequence[Any], outputs: list[Value], **options: Any) -> Node:
        node = Node(op, list(inputs), options, self.place, outputs)
        for value in outputs:
            value.node = node
        self.nodes.append(node)
        return node

    def add(self, op: str, inputs: Sequence[Any], out: Sequence[int], **options: Any) -> Value:
        """An operation that keeps its input's dtype. `out` is the shape of its result."""
        dtype = next((x.dtype for x in inputs if isinstance(x, Value)), "float")
        return self.node(op, inputs, [Value(tuple(out), dtype)], **options).output

    def layer(self, piece: ref.Layer, x: Value, out: Sequence[int]) -> Node:
        node = self.node(piece.kind, [x], [Value(tuple(out))])
        node.piece = piece
        return node

    def refuse(self, what: str) -> None:
        self.refusals.append(self.place.refusal(what))

    def constant(self, array: Any) -> Any:
        """A plain number if it has no axes."""
        array = np.asarray(array)
        if not array.ndim:
            return array.item() if array.dtype != np.float32 else float(str(array))
        if array.size > 1 and (array == array.flat[0]).all():  # such as zeros for each sample
            one = self.constant(array.flat[0])
            value = Value(array.shape, dtype_of(array))
            return self.node("full", [], [value], value=one).output
        if array.ndim > 1 and len(array) > 1 and (array == array[0]).all():  # a row for each sample
            return self.add("expand", [self.constant(array[:1])], array.shape)
        return self.node("constant", [], [Value(array.shape, dtype_of(array))], array=array).output

    def weight(self, name: str, array: ref.Array, trains: bool) -> Value:
        node = self.node("weight", [], [Value(array.shape)], array=array, trains=trains)
        node.weights, node.place = {"weight": name}, node.place._replace(name=name)
        return node.output

    def elementwise(self, op: str, *inputs: Any, **options: Any) -> Value:
        values = [x for x in inputs if isinstance(x, Value)]
        operands = inputs[1:] if op == "where" else inputs
        dtypes = {x.dtype if isinstance(x, Value) else dtype_of(np.asarray(x)) for x in operands}
        dtype = next(each for each in ("float", "int", "bool") if each in dtypes)
        if op in COMPARISONS | LOGICAL:
            dtype = "bool"
        elif op == "cast":
            dtype = options["dtype"]
        elif op == "divide":
            dtype = "float"
        shape = np.broadcast_shapes(*(x.shape for x in values))
        return self.node(op, inputs, [Value(shape, dtype)], **options).output

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.elementwise("cast", x, dtype=dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        order = tuple(int(axis) % x.rank for axis in order)
        return self.add("transpose", [x], [x.shape[axis] for axis in order], order=order)

    def swap(self, x: Value, one: int, other: int) -> Value:
        order = list(range(x.rank))
        order[one], order[other] = order[other], order[one]
        return self.transpose(x, order)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return self.add("reshape", [x], shape)

    def index(self, x: Value, key: Sequence[Any]) -> Value:
        """`key` is any of NumPy's basic indices."""
        key = [*key] if any(part is Ellipsis for part in key) else [*key, Ellipsis]
        shape = np.broadcast_to(0, x.shape)[tuple(key)].shape
        parts = [part for part in key if part is not None]
        place = parts.index(Ellipsis)
        parts[place : place + 1] = [slice(None)] * (x.rank - len(parts) + 1)
        picked = np.broadcast_to(0, x.shape)[(*parts, Ellipsis)].shape
        if any(part != slice(None) for part in parts):
            x = self.add("index", [x], picked, key=tuple(parts))
        return self.reshape(x, shape) if None in key else x

    def along(self, x: Value, axis: int, part: int | slice) -> Value:
        return self.index(x, [*[slice(None)] * (axis % x.rank), part])

    def split(self, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
        ends = np.cumsum(sizes).tolist()
        bounds = zip([None, *ends[:-1]], [*ends[:-1], None], strict=True)
        return [self.along(x, axis, slice(start, stop)) for start, stop in bounds]

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        shape, axis = list(parts[0].shape), int(axis) % parts[0].rank
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add("concatenate", parts, shape, axis=axis)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        shape, axis = list(parts[0].shape), int(axis) % (parts[0].rank + 1)
        shape.insert(axis, len(parts))
        return self.add("stack", parts, shape, axis=axis)

    def reduce(self, function: str, x: Value, axes: Any, keepdims: bool = False) -> Value:
        """`function` is NumPy's, or "first_max", whose gradient goes to the first of a tie."""
        axes = range(x.rank) if axes is None else np.atleast_1d(axes).tolist()
        axes = tuple(sorted(axis % x.rank for axis in axes))
        kept = [(axis in axes, size) for axis, size in enumerate(x.shape)]
        shape = [1 if gone else size for gone, size in kept if keepdims or not gone]
        y = self.add("reduce", [x], shape, function=function, axes=axes, keepdims=bool(keepdims))
        y.dtype = (
            "int" if function == "argmax" or (function, x.dtype) == ("sum", "bool") else x.dtype
        )
        return y

    def pad(self, x: Value, margins: Any, value: float = 0.0, mode: str = "constant") -> Value:
        """`margins` has a pair for each axis."""
        margins = tuple((int(before), int(after)) for before, after in margins)
        shape = [size + sum(ends) for size, ends in zip(x.shape, margins, strict=True)]
        return self.add("pad", [x], shape, margins=margins, value=float(value), mode=mode)

    def einsum(self, equation: str, operands: Sequence[Value]) -> Value:
        equation = equation.replace(" ", "")
        shape = np.einsum(
            equation, *(np.zeros(x.shape, bool) for x in operands), optimize=True
        ).shape
        return self.add("einsum", operands, shape, equation=equation)

    def masked_mean(self, x: Value, mask: Value, keepdims: bool = False) -> Value:
        """Over the steps that the mask [batch, step] holds True for."""
        real = self.reshape(self.cast(mask, "float"), (*mask.shape, 1))
        total = self.reduce("sum", self.elementwise("multiply", x, real), 1, keepdims)
        return self.elementwise("divide", total, self.reduce("sum", real, 1, keepdims))

    def recurrent(self, piece: Any, x: Value, mask: Any = None, state: Sequence[Any] = ()) -> Node:
        units, directions = piece.recurrent_weight.shape[-1], 1 + piece.bidirectional
        outputs = [Value((*x.shape[:2], units * directions))]
        outputs += [Value((x.shape[0], units)) for _ in range(directions * piece.state_size)]
        node = self.node(piece.kind, [x, mask, *state], outputs)
        node.piece = piece
        return node

    def attention(self, piece: Any, inputs: Sequence[Any], dropout: float = 0.0) -> Node:
        output = Value((*inputs[0].shape[:2], len(piece.output_weight)))
        node = self.node(piece.kind, [*inputs, None][:6], [output], dropout=dropout)
        node.piece = piece
        return node

    def values(self) -> Iterator[Value]:
        yield from found_in(self.inputs, Value)
        yield from (value for node in self.nodes for value in node.outputs)

    def users(self) -> dict[Value, list[Any]]:
        """The nodes that read each value, with None for the model's output."""
        users: dict[Value, list[Any]] = {value: [] for value in self.values()}
        for node in self.nodes:
            for value in node.reads:
                users[value].append(node)
        for value in found_in(self.outputs, Value):
            users[value].append(None)
        return users

    def prune(self) -> None:
        """Drops the nodes that no output depends on."""
        needed, kept = set(found_in(self.outputs, Value)), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.reads)
                kept.append(node)
        self.nodes = kept[::-1]

    def all_refusals(self) -> list[str]:
        refused = (node for node in self.nodes if node.op == "refused")
        found = [*(node.place.refusal(node.options["what"]) for node in refused), *self.refusals]
        return list(dict.fromkeys(found))


def dtype_of(array: Any) -> str:
    return {"f": "float", "b": "bool"}.get(np.dtype(array.dtype).kind, "int")


def substituted(nest: Any, change: Any) -> Any:
    """The nest with `change(thing)` for each thing in it. Lists stay lists."""
    if isinstance(nest, dict):
        return {key: substituted(item, change) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        items = [substituted(item, change) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    return None if nest is None else change(nest)
