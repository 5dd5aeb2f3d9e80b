"""PyTorch's random operations, each written in terms of uniform or normal numbers that are given.

A value is kept where its uniform number is at least the rate, which is TensorFlow's rule too.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Draw = Callable[[str, Any, Any], Tensor]  # (kind, shape, dtype)


def bernoulli(draw: Draw, x: Tensor, p: Any = None, **_: Any) -> Tensor:
    dtype = x.dtype if x.is_floating_point() else None
    return (draw("uniform", x.shape, dtype) >= 1 - (x if p is None else p)).to(x.dtype)


def bernoulli_(draw: Draw, x: Tensor, p: Any = 0.5, **_: Any) -> Tensor:
    return x.copy_(bernoulli(draw, x, p))


def native_dropout(draw: Draw, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    rate = 0.0 if train is False else p
    kept = draw("uniform", x.shape, x.dtype) >= rate
    return x * kept / (1 - rate), kept


def uniform_(draw: Draw, x: Tensor, low: float = 0.0, high: float = 1.0, **_: Any) -> Tensor:
    return x.copy_(draw("uniform", x.shape, x.dtype) * (high - low) + low)


def normal_(draw: Draw, x: Tensor, mean: float = 0.0, std: float = 1.0, **_: Any) -> Tensor:
    return x.copy_(draw("normal", x.shape, x.dtype) * std + mean)


def exponential_(draw: Draw, x: Tensor, rate: float = 1.0, **_: Any) -> Tensor:
    return x.copy_(-draw("uniform", x.shape, x.dtype).log() / rate)


def normal(draw: Draw, mean: Any, std: Any = 1.0, size: Any = None, **options: Any) -> Tensor:
    tensors = [item for item in (mean, std) if isinstance(item, Tensor)]
    shape = size or torch.broadcast_shapes(*(tensor.shape for tensor in tensors))
    dtype = tensors[0].dtype if tensors else options.get("dtype")
    return draw("normal", shape, dtype) * std + mean


def new(kind: str) -> Callable[..., Tensor]:
    return lambda draw, size, dtype=None, **_: draw(kind, size, dtype)


def like(kind: str) -> Callable[..., Tensor]:
    return lambda draw, x, dtype=None, **_: draw(kind, x.shape, dtype or x.dtype)


DRAWS: dict[str, Callable[..., Any]] = {
    "bernoulli": bernoulli,
    "bernoulli_": bernoulli_,
    "native_dropout": native_dropout,
    "uniform_": uniform_,
    "normal_": normal_,
    "exponential_": exponential_,
    "normal": normal,
    "rand": new("uniform"),
    "randn": new("normal"),
    "rand_like": like("uniform"),
    "randn_like": like("normal"),
}
