"""Guesses what a PyTorch call is, in the reference's terms.

Each reader has the name and the signature of the PyTorch function that it reads.
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from ....names import name_of
from ....pieces import Spec
from ....siblings import reference as ref

Pair = tuple[int, int]
READERS: dict[str, Callable[..., Spec | None]] = {}


def reader(function: Callable[..., Spec | None]) -> Callable[..., Spec | None]:
    READERS[function.__name__] = function
    return function


def read_call(function: Callable[..., Any], args: Any, kwargs: Any) -> Spec | None:
    """None if the call is not one that we know by name."""
    name = name_of(function).strip("_")
    try:
        if name in READERS:
            return READERS[name](*args, **kwargs)
    except (TypeError, IndexError, ValueError):  # called in a way that we do not know
        return None
    name = name.replace("hardsigmoid", "hard_sigmoid")
    return {"kind": name} if issubclass(ref.LAYERS.get(name, object), ref.Activation) else None


def pair(value: Any) -> Pair:
    values = [value] if isinstance(value, int) else list(value)
    return values[0], values[-1]


def both_sides(padding: Any) -> tuple[int, int, int, int]:
    height, width = pair(padding)
    return height, height, width, width


@reader
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Spec:
    return {"kind": "dense", "weight": weight, "bias": bias}


@reader
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None, *_: Any, **__: Any) -> Spec:
    return {"kind": "embedding", "weight": weight, "trains_padding": padding_idx != 0}


@reader
def matmul(input: Tensor, other: Tensor) -> Spec | None:
    return {"kind": "dense", "weight": other.T} if other.ndim == 2 else None


READERS["mm"] = matmul


@reader
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Spec:
    margins = padding if padding == "same" else both_sides(0 if padding == "valid" else padding)
    sizes = {"stride": pair(stride), "dilation": pair(dilation), "groups": groups}
    return {"kind": "conv2d", "weight": weight, "bias": bias, "padding": margins} | sizes


def window(x: Tensor, size: Any, stride: Any, padding: Any, ceil_mode: bool) -> Spec:
    size, margins = pair(size), list(both_sides(padding))
    stride = pair(stride) if stride else size
    for axis in (0, 1) if ceil_mode else ():  # a last, partial window is more padding at the end
        length, before = x.shape[axis - 2], margins[2 * axis]
        span = length + 2 * before - size[axis]
        extra = -span % stride[axis]
        margins[2 * axis + 1] += extra if span + extra < length + before else 0
    return {"size": size, "stride": stride, "padding": tuple(margins)}


@reader
def max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    **_: Any,
) -> Spec | None:
    geometry = window(input, kernel_size, stride, padding, ceil_mode)
    return {"kind": "max_pool2d"} | geometry if pair(dilation) == (1, 1) else None


@reader
def avg_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: Any = None,
) -> Spec | None:
    geometry = window(input, kernel_size, stride, padding, ceil_mode)
    counts = count_include_pad and any(pair(padding))
    if divisor or (counts and geometry["padding"] != both_sides(padding)):
        return None
    return {"kind": "avg_pool2d", "count_padding": counts} | geometry


def adaptive(kind: str, x: Tensor, output_size: Any) -> Spec | None:
    if (wanted := pair(output_size)) == (1, 1):
        return {"kind": f"global_{kind}"}
    (rows, odd_rows), (columns, odd_columns) = map(divmod, x.shape[2:], wanted)
    return None if odd_rows or odd_columns else {"kind": kind, "size": (rows, columns)}


@reader
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Spec | None:
    return adaptive("avg_pool2d", input, output_size)


@reader
def adaptive_max_pool2d(input: Tensor, output_size: Any, **_: Any) -> Spec | None:
    return adaptive("max_pool2d", input, output_size)


@reader
def pad(input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Any:
    left, right, top, bottom, *more = [*pad, 0, 0][: max(len(pad), 4)]
    if mode != "constant" or input.ndim != 4 or any(more) or min(pad) < 0:
        return None
    return {"kind": "zero_pad2d", "padding": (top, bottom, left, right), "value": value or 0.0}


@reader
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Spec | None:
    if running_mean is None:
        return None
    arrays = {"weight": weight, "bias": bias, "running_mean": running_mean}
    options = {"momentum": momentum, "eps": eps, "trains_on": "batch" if training else "running"}
    return {"kind": "batch_norm", "running_var": running_var} | arrays | options


@reader
def layer_norm(
    input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Spec:
    axes = tuple(range(-len(normalized_shape), 0))
    return {"kind": "layer_norm", "weight": weight, "bias": bias, "eps": eps, "axes": axes}


@reader
def dropout(input: Tensor, p: float = 0.5, *_: Any, **__: Any) -> Spec:
    return {"kind": "dropout", "rate": float(p)}


@reader
def dropout2d(input: Tensor, p: float = 0.5, *_: Any, **__: Any) -> Spec:
    return {"kind": "dropout", "rate": float(p), "whole_channels": True}


@reader
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Spec:
    return {"kind": "leaky_relu", "slope": float(negative_slope)}


@reader
def hardtanh(input: Tensor, min_val: float = -1, max_val: float = 1, *_: Any, **__: Any) -> Any:
    return {"kind": "relu6"} if (min_val, max_val) == (0, 6) else clamp(input, min_val, max_val)


@reader
def clamp(input: Tensor, min: Any = None, max: Any = None) -> Spec | None:
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        return None
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    if (low, high) in ((0, 6), (0, math.inf)):
        return None  # a ReLU, whose slope at zero its numbers will show
    return {"kind": "clip", "low": float(low), "high": float(high)}


READERS["clip"] = clamp


@reader
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Spec:
    return {"kind": "elu", "alpha": float(alpha)}


@reader
def gelu(input: Tensor, approximate: str = "none") -> Spec:
    return {"kind": "gelu", "approximate": approximate == "tanh"}


@reader
def softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Spec | None:
    return {"kind": "softplus", "threshold": float(threshold)} if beta == 1 else None


@reader
def softmax(input: Tensor, dim: int | None = None, *_: Any, **more: Any) -> Spec:
    implicit = 0 if input.ndim in (1, 3) else 1
    return {"kind": "softmax", "axis": more.get("axis", implicit if dim is None else dim)}


@reader
def log_softmax(*args: Any, **kwargs: Any) -> Spec:
    return {**(softmax(*args, **kwargs) or {}), "kind": "log_softmax"}
