"""Whether two arrays differ by more than rounding. Most are plainly equal."""

import math
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from ..judge.measure import Measure
from ..recording.recording import Array

PLAIN = {"float32": 2.0**-22, "float64": 2.0**-42}  # of each number's size
MARGIN = 8  # the allowance, as a multiple of the largest movement that was seen
SAMPLE = 48
GOLDEN = 0.6180339887498949  # its multiples spread evenly between whole numbers


@cache
def sample_places(size: int) -> Array:
    """Scattered flat places, so that no regular pattern can hide from them."""
    if size <= SAMPLE:
        return np.arange(size)
    return (np.arange(SAMPLE) * GOLDEN % 1 * size).astype(int)


def distance(a: Array, b: Array) -> Array:
    """|a - b|, with equal infinities no distance apart, and a NaN infinitely far from anything."""
    gaps = np.asarray(np.subtract(a, b, dtype=complex if a.dtype.kind == "c" else float))
    gaps = np.asarray(np.abs(gaps, out=gaps if gaps.dtype.kind == "f" else None))
    if gaps.size and np.isnan(gaps.max()):
        gaps = np.where(a == b, 0, np.where(np.isnan(gaps), np.inf, gaps))
    return gaps


def largest(array: Array) -> float:
    """The size of the largest finite number."""
    if array.dtype.kind == "f" and math.isfinite(
        top := max(array.max(initial=0), -array.min(initial=0))
    ):
        return float(top)
    return float(np.abs(array[np.isfinite(array)] * 1.0).max(initial=0))


def relative_gap(a: Array, b: Array) -> float:
    """The largest difference, as a share of the largest number."""
    if a.shape != b.shape:
        return math.inf
    gap = float(distance(a, b).max(initial=0))
    return gap and gap / (max(largest(a), largest(b)) or gap)


def small_size(array: Array, precision: str) -> float:
    """The size of its smaller numbers. A mask of -1e9 must not make its neighbours look exact."""
    sample = np.sort(np.abs(array.flat[sample_places(array.size)]))
    sample = sample[sample > 0]
    place = len(sample) // 8 if precision == "float64" else 0  # its errors need more room
    return min(float(sample[place]), 1) if len(sample) else 0.0


def compare(
    quantity: str,
    expected: Array,
    got: Array,
    precision: str,
    movements: Callable[[], Iterable[Array]] = tuple,
    slack: Array | float = 0.0,
) -> Measure:
    """The worst element. `movements` gives how far each is moved by one trial after another."""
    if expected.shape != got.shape:
        return Measure(
            quantity, math.inf, problem=f"its shape is {got.shape}, not {expected.shape}"
        )
    gaps = distance(expected, got)
    if not gaps.size:
        return Measure(quantity, 0.0)

    def worst(shares: Array, scale: float = 1.0) -> Measure:
        index = tuple(map(int, np.unravel_index(shares.argmax(), shares.shape)))
        numbers = float(got[index].real), float(expected[index].real)
        return Measure(quantity, float(shares[index]) / scale, index, *numbers)

    if expected.dtype.kind not in "fc" and got.dtype.kind not in "fc":
        return worst(np.where(gaps > 0, np.inf, 0))
    least = PLAIN[precision] * small_size(expected, precision) + np.finfo(float).tiny
    if gaps.max() <= least:
        return worst(gaps, least)
    plain = PLAIN[precision] * np.abs(np.nan_to_num(expected, posinf=0, neginf=0)) + (least + slack)
    shares = np.asarray(gaps / plain)
    failing, moved = shares > 1, np.zeros(gaps.shape)
    for trial, movement in enumerate(movements() if failing.any() else ()):
        np.maximum(moved, np.where(np.isfinite(movement), movement, 0), out=moved)
        shares = np.asarray(gaps / (plain + MARGIN * moved))
        left = shares[failing]
        is_hopeless = np.median(left) > 64 or (left.size > 100 and (left > 1).mean() > 0.2)
        if left.max() <= 1 or (trial and is_hopeless):
            break
    return worst(shares)


def plainly_equal(a: Array, b: Array, precision: str) -> bool:
    return compare("", a, b, precision).passed
