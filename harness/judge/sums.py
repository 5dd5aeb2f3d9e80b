"""How far a long sum can stray. Frameworks add in any order, so three effects are allowed for.

Terms that cancel leave an error in proportion to their size. Terms of one sign make every partial
sum large, and those roundings add up like a random walk. And equal terms, such as the background
of an image, all round the same way, so their errors add up in full.
"""

import math
from typing import Any

import numpy as np

from ..siblings import reference as ref

SAMPLE = 32  # terms of each sum that are looked at for repeats
LONG = 64  # in a shorter sum, repeats do no more than a random walk


def bound(size: Any, total: Any, terms: int, repeats: Any, eps: float) -> ref.Array:
    size *= terms**0.25 + repeats * (terms / 16)
    error = np.abs(total)
    error *= math.sqrt(terms) / 2
    error += size
    error *= eps
    return error


def sampled(terms: int) -> ref.Array:
    """Scattered places, so that no regular pattern in the data can hide from them."""
    return (np.arange(SAMPLE) * 0.6180339887498949 % 1 * terms).astype(int)


def repeated(sample: ref.Array, resolution: float) -> ref.Array:
    """The share of the last axis that is not zero, and too close to another to round otherwise."""
    ordered = np.sort(sample, axis=-1)
    return (np.diff(ordered, axis=-1) < resolution * np.abs(ordered[..., 1:])).mean(axis=-1)


def sum_error(x: ref.Array, total: Any, eps: float, axis: Any = None, **how: Any) -> ref.Array:
    terms = x.size // total.size
    repeats: Any = 0
    if terms >= LONG:
        axes = tuple(range(x.ndim)) if axis is None else np.atleast_1d(axis).tolist()
        last = np.moveaxis(x, axes, range(-len(axes), 0))
        places: Any = np.unravel_index(sampled(terms), last.shape[-len(axes) :])
        sample = last[(..., *places)]
        repeats = repeated(sample, terms * eps / 8).reshape(total.shape)
    return bound(np.abs(x).sum(axis, **how), total, terms, repeats, eps)


def product_error(a: ref.Array, b: ref.Array, total: ref.Array, dtype: np.dtype[Any]) -> ref.Array:
    terms, eps = a.shape[-1], float(np.finfo(dtype).eps)
    repeats: Any = 0
    if terms >= LONG:  # a product repeats where both of its factors do
        places, resolution = sampled(terms), terms * eps / 8
        in_a, in_b = repeated(a[..., places], resolution), repeated(b.mT[..., places], resolution)
        if in_a.any() and in_b.any():
            repeats = np.minimum(in_a[..., :, None], in_b[..., None, :], dtype=np.float32)
    return bound(size_of_terms(a, b), total, terms, repeats, eps)


def size_of_terms(a: ref.Array, b: ref.Array) -> ref.Array:
    """|a| @ |b|. A size needs few digits, so a large one is taken in float32 where that fits."""
    if a.size * b.shape[-1] > 1 << 20:
        narrow = np.abs(a, dtype=np.float32), np.abs(b, dtype=np.float32)
        if all(1e-10 < factor.max() < 1e10 for factor in narrow):
            size = narrow[0] @ narrow[1]
            size += a.shape[-1] * 1e-27  # the most that underflow can have taken
            return size
    return np.abs(a) @ np.abs(b)
