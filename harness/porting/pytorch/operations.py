"""PyTorch's tensor operations, in the graph's terms.

Each function has the name and the parameters of the one that it reads, after the graph.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ...recording.nests import found_in
from ..graph import ELEMENTWISE, Graph, Untranslatable, Value, substituted

if TYPE_CHECKING:
    from .reader import Reader

# These take only their shape and dtype from their argument.
CREATORS = {
    "zeros",
    "zeros_like",
    "ones_like",
    "full_like",
    "new_zeros",
    "new_ones",
    "new_full",
    "new_tensor",
}
RESHAPES = {
    "view",
    "reshape",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
    "view_as",
    "reshape_as",
}
CASTS = {"to", "float", "double", "long", "int", "bool", "type", "type_as"}
COPIES = {"as_tensor", "contiguous", "clone", "cpu", "requires_grad", "positive"}
NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "truediv": "divide",
    "pow": "power",
    "true_divide": "divide",
    "neg": "negative",
    "hardswish": "hard_silu",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "detach": "stop_gradient",
    "data": "stop_gradient",
    "and": "logical_and",
    "or": "logical_or",
    "invert": "logical_not",
}
ARITHMETIC = "add", "sub", "mul", "div", "truediv", "pow", "and", "or"
OPERATIONS: dict[str, Callable[..., Any]] = {}


def reads(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OPERATIONS.update(dict.fromkeys(names, function))
        return function

    return register


def translate(reader: "Reader", name: str, args: Any, kwargs: Any, result: Any) -> Any:
    graph = reader.graph
    made = list(found_in(result, Tensor))
    args, kwargs = substituted(args, reader.value), substituted(kwargs, reader.value)
    kwargs = {{"axis": "dim", "keepdims": "keepdim"}.get(k, k): v for k, v in kwargs.items()}
    kwargs.pop("inplace", None)
    if name[0] in "ri" and name[1:] in ARITHMETIC:  # as in 1 - x, and x += y
        name, args = name[1:], args[::-1] if name[0] == "r" else args
    if name in COPIES:
        return args[0]
    if name in RESHAPES:
        return graph.reshape(args[0], tuple(made[0].shape))
    if name in CASTS:
        return cast(graph, args[0], made[0])
    if name in ("expand", "expand_as", "broadcast_to"):
        return expanded(graph, args[0], tuple(made[0].shape))
    if name in ("split", "chunk", "tensor_split", "split_with_sizes"):
        axis = args[2] if len(args) > 2 else kwargs.get("dim", 0)
        return graph.split(args[0], axis, [part.shape[axis] for part in made])
    if name in OPERATIONS:
        try:
            inspect.signature(OPERATIONS[name]).bind(graph, *args, **kwargs)
        except TypeError:
            raise Untranslatable(f"{name} with these arguments") from None
        return OPERATIONS[name](graph, *args, **kwargs)
    op = NAMES.get(name, name)
    is_bitwise = op.startswith("logical") and any(x.dtype != "bool" for x in found_in(args, Value))
    if op in ELEMENTWISE and not is_bitwise and not any(v is not None for v in kwargs.values()):
        return graph.elementwise(op, *args)
    raise Untranslatable("assignment to part of a tensor" if name == "setitem" else name)


def cast(graph: Graph, x: Value, result: Tensor) -> Value:
    if result.dtype in (torch.float16, torch.bfloat16):
        raise Untranslatable(f"a cast to {result.dtype}")
    if result.is_floating_point():
        return graph.cast(x, "float")
    return graph.cast(x, "bool" if result.dtype == torch.bool else "int")


def expanded(graph: Graph, x: Value, shape: tuple[int, ...]) -> Value:
    x = graph.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
    return graph.add("expand", [x], shape)


def listed(items: tuple[Any, ...]) -> list[Any]:
    """Given one by one, or together."""
    return list(items[0] if isinstance(items[0], list | tuple) else items)


@reads("repeat")
def repeat(graph: Graph, x: Value, *counts: Any) -> Value:
    times = listed(counts)
    shape = (1,) * (len(times) - x.rank) + x.shape
    if any(size > 1 and count > 1 for size, count in zip(shape, times, strict=True)):
        raise Untranslatable("repeat along an axis that is longer than 1")
    return expanded(graph, x, tuple(np.multiply(shape, times).tolist()))


@reads("permute")
def permute(graph: Graph, x: Value, *order: Any, dims: Any = None) -> Value:
    return graph.transpose(x, dims or listed(order))


@reads("transpose", "swapaxes", "swapdims", "mT", "t")
def transpose(graph: Graph, x: Value, dim0: int = -2, dim1: int = -1) -> Value:
    return graph.swap(x, dim0, dim1)


@reads("T")
def reversed_axes(graph: Graph, x: Value) -> Value:
    return graph.transpose(x, range(x.rank)[::-1])


@reads("movedim", "moveaxis")
def movedim(graph: Graph, x: Value, source: Any, destination: Any) -> Value:
    sizes = np.moveaxis(np.empty(range(x.rank)), source, destination).shape
    return graph.transpose(x, sizes)


@reads("cat", "concat", "concatenate")
def cat(graph: Graph, tensors: Any, dim: int = 0) -> Value:
    return graph.concatenate(tensors, dim) if len(tensors) > 1 else tensors[0]


@reads("stack")
def stack(graph: Graph, tensors: Any, dim: int = 0) -> Value:
    return graph.stack(tensors, dim)


@reads("getitem")
def getitem(graph: Graph, x: Any, key: Any) -> Value:
    parts = key if isinstance(key, tuple) else (key,)
    if not all(part is None or part is ... or isinstance(part, int | slice) for part in parts):
        raise Untranslatable("indexing by a tensor or a list")
    return graph.index(x, parts)


@reads("select")
def select(graph: Graph, x: Value, dim: int, index: int) -> Value:
    return graph.along(x, dim, index)


@reads("narrow")
def narrow(graph: Graph, x: Value, dim: int, start: int, length: int) -> Value:
    return graph.along(x, dim, slice(start, start + length or None))


@reads("unbind")
def unbind(graph: Graph, x: Value, dim: int = 0) -> list[Value]:
    return [graph.along(x, dim, place) for place in range(x.shape[dim])]


@reads("flip")
def flip(graph: Graph, x: Value, *axes: Any, dims: Any = None) -> Value:
    for axis in dims or listed(axes):
        x = graph.add("flip", [x], x.shape, axis=axis % x.rank)
    return x


@reads("cumsum")
def cumsum(graph: Graph, x: Value, dim: int) -> Value:
    x = graph.cast(x, "int") if x.dtype == "bool" else x
    return graph.add("cumsum", [x], x.shape, axis=dim % x.rank)


def reduction(
    function: str, graph: Graph, x: Value, dim: Any = None, keepdim: bool = False
) -> Value:
    return graph.reduce(function, x, dim, keepdim)


for theirs, ours in {"amax": "max", "amin": "min"}.items():
    OPERATIONS[theirs] = partial(reduction, ours)
for same in ("mean", "sum", "any", "all", "argmax"):
    OPERATIONS[same] = partial(reduction, same)


@reads("max")
def largest(graph: Graph, x: Value, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Value):
        return graph.elementwise("maximum", x, dim)
    if dim is None:
        return graph.reduce("max", x, None)
    return [graph.reduce(function, x, dim, keepdim) for function in ("first_max", "argmax")]


@reads("var")
def var(
    graph: Graph,
    x: Value,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: Any = None,
) -> Value:
    y = graph.reduce("var", x, dim, keepdim)
    count, lost = (
        math.prod(x.shape) // math.prod(y.shape),
        int(unbiased) if correction is None else correction,
    )
    return graph.elementwise("multiply", y, count / (count - lost))


@reads("std")
def std(graph: Graph, *args: Any, **kwargs: Any) -> Value:
    return graph.elementwise("sqrt", var(graph, *args, **kwargs))


@reads("matmul", "mm", "bmm")
def matmul(graph: Graph, x: Value, other: Value) -> Value:
    if min(x.rank, other.rank) < 2:
        raise Untranslatable("a matrix product with a vector")
    batch = np.broadcast_shapes(x.shape[:-2], other.shape[:-2])
    return graph.add("matmul", [x, other], (*batch, x.shape[-2], other.shape[-1]))


@reads("linear")
def linear(graph: Graph, x: Value, weight: Value, bias: Value | None = None) -> Value:
    y = matmul(graph, x, graph.swap(weight, 0, 1))
    return y if bias is None else graph.elementwise("add", y, bias)


@reads("einsum")
def einsum(graph: Graph, equation: str, *operands: Any) -> Value:
    return graph.einsum(equation, listed(operands))


@reads("masked_fill")
def masked_fill(graph: Graph, x: Value, mask: Value, value: Any) -> Value:
    return graph.elementwise("where", mask, value, x)


@reads("where")
def where(graph: Graph, first: Value, second: Any, other: Any) -> Value:
    is_method = first.dtype != "bool"  # x.where(condition, other)
    return graph.elementwise("where", *((second, first) if is_method else (first, second)), other)


@reads("clamp", "clip", "clamp_min")
def clamp(graph: Graph, x: Value, min: Any = None, max: Any = None) -> Value:
    if isinstance(min, Value) or isinstance(max, Value):
        raise Untranslatable("clamp between tensors")
    return graph.elementwise("clip", x, low=min, high=max)


@reads("reciprocal")
def reciprocal(graph: Graph, x: Value) -> Value:
    return graph.elementwise("divide", 1.0, x)
