"""Functions that a converted Keras model's source may hold. Each is made of stock parts."""

import math
from typing import Any

import numpy as np
from keras import layers, ops


def learned(like: Any, shape: tuple[int, ...], **options: Any) -> Any:
    """A bare weight, held as the one row of an Embedding, since no stock layer is only a weight.
    It is looked up with a zero made from `like`, which ties it into the model's graph."""
    zero = ops.zeros_like(ops.ravel(like)[0], "int32")
    return ops.reshape(layers.Embedding(1, math.prod(shape), **options)(zero), shape)


def repeat_like(x: Any, axis: int, other: Any, other_axis: int) -> Any:
    """Repeats x along an axis of length 1, to a length that is known only when the model runs."""
    row = other[tuple(slice(None) if a == other_axis else 0 for a in range(other.ndim))]
    shape = [-1 if a == axis else 1 for a in range(x.ndim)]
    return ops.cast(ops.add(x, ops.reshape(ops.zeros_like(row, x.dtype), shape)), x.dtype)


def first_max(x: Any, axis: int) -> Any:
    """Gives the gradient to the first of a tie, as PyTorch does. Keras' own shares it out."""
    is_largest = ops.cast(ops.equal(x, ops.max(x, axis, keepdims=True)), "int32")
    is_first = ops.equal(is_largest * ops.cumsum(is_largest, axis), 1)
    return ops.sum(ops.where(is_first, x, 0.0), axis, keepdims=True)


def resize_corners(x: Any, size: tuple[int, int]) -> Any:
    """Bilinear resizing with PyTorch's align_corners=True. Keras always aligns the outer edges."""
    for equation, old, new in zip(
        ("bhwc,hn->bnwc", "bhwc,wn->bhnc"), x.shape[1:3], size, strict=True
    ):
        distances = np.abs(np.arange(old)[:, None] - np.linspace(0, old - 1, new))
        x = ops.einsum(equation, x, np.maximum(1 - distances, 0).astype(x.dtype))
    return x


def real_steps(x: Any) -> Any:
    """[batch, step]: False at the zeros that a sequence ends in. The first step is always real."""
    is_filled = ops.not_equal(x, 0) if x.ndim == 2 else ops.any(ops.not_equal(x, 0), axis=-1)
    to_come = ops.flip(ops.cumsum(ops.flip(ops.cast(is_filled, "int32"), 1), 1), 1)
    is_first = ops.equal(ops.cumsum(ops.ones_like(to_come), 1), 1)
    return ops.logical_or(to_come > 0, is_first)
