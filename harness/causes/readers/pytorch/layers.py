"""Guesses what a PyTorch call is, in the reference's terms."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from ....names import name_of
from ....pieces import Spec
from ....siblings import reference as ref
from . import images, norms  # noqa: F401 (they register their readers)
from .registry import READERS, reader, reader_of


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


@reader
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Spec:
    return {"kind": "dense", "weight": weight, "bias": bias}


@reader
def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, *_: Any, **__: Any
) -> Spec:
    return {"kind": "embedding", "weight": weight, "trains_padding": padding_idx != 0}


@reader_of("matmul", "mm")
def matmul(input: Tensor, other: Tensor) -> Spec | None:
    return {"kind": "dense", "weight": other.T} if other.ndim == 2 else None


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


@reader_of("clamp", "clip")
def clamp(input: Tensor, min: Any = None, max: Any = None) -> Spec | None:
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        return None
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    if (low, high) in ((0, 6), (0, math.inf)):
        return None  # a ReLU, whose slope at zero its numbers will show
    return {"kind": "clip", "low": float(low), "high": float(high)}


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
