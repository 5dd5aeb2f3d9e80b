"""One recorded array against what the reference makes of the same inputs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..siblings import reference as ref
from .bounded import Bounded

MARGIN = 4  # the allowance, in rounding bounds: equal formulas round in different places
TELLING = 0.01  # of its size: what a result is held to where its allowance would pass a wrong sign
SMALL = 16  # up to this many elements, each one's share is kept


@dataclass(frozen=True)
class Measure:
    """The worst element of an array, and the share of its allowance that it used."""

    quantity: str
    share: float  # infinite for a wrong shape or dtype, or a NaN out of nowhere
    index: tuple[int, ...] = ()
    got: float = math.nan
    expected: float = math.nan
    problem: str = ""  # what is wrong, when it is not a matter of degree
    overflowed: bool = False  # the right answer does not fit the dtype, so nothing was judged
    shares: ref.Array | None = None
    blind_to: float = 0.0  # its size, if only an allowance that passes a wrong sign lets it pass

    @property
    def passed(self) -> bool:
        return self.share <= 1 and not self.overflowed


def measure(quantity: str, got: ref.Array | None, expected: Bounded) -> Measure:
    if got is None:
        return Measure(quantity, math.inf, problem="it was not computed")
    if got.shape != expected.shape:
        return Measure(
            quantity, math.inf, problem=f"its shape is {got.shape}, not {expected.shape}"
        )
    limits = np.finfo(expected.dtype)
    allowance: Any = float(limits.tiny / limits.eps)  # smaller numbers may be flushed to zero
    if expected.error is not None:
        floor, allowance = allowance, MARGIN * expected.error
        allowance += floor
    shares = np.asarray(got - expected.value)
    np.abs(shares, out=shares)
    shares /= allowance
    index = tuple(map(int, np.unravel_index(shares.argmax(), shares.shape)))  # a NaN comes first
    share = float(shares[index])
    worst = index, float(got[index]), float(np.asarray(expected.value)[index])
    if not (share <= 1 and np.max(allowance) < limits.max):
        fits = np.max(np.abs(expected.value) + allowance / limits.eps / MARGIN) < limits.max
        if not fits:
            return Measure(quantity, 0.0, *worst, overflowed=True)
    if got.dtype != expected.dtype:
        return Measure(quantity, math.inf, *worst, f"it is {got.dtype}, not {expected.dtype}")
    if not math.isfinite(worst[1]):
        return Measure(quantity, math.inf, *worst, f"it is {worst[1]}, from finite inputs")
    kept = shares if shares.size <= SMALL else None
    blind_to = unseen_size(got, expected.value, allowance) if share <= 1 else 0.0
    return Measure(quantity, share, *worst, shares=kept, blind_to=blind_to)


def unseen_size(got: ref.Array, expected: Any, allowance: Any) -> float:
    """A result's size if the opposite sign would pass and it is not plainly right, or else 0."""
    if (
        not np.size(expected)
        or 2 * abs(np.asarray(expected).flat[0]) > np.asarray(allowance).flat[0]
    ):
        return 0.0
    sizes = np.abs(expected)
    if np.any(2 * sizes > allowance) or np.max(np.abs(got - expected)) <= TELLING * np.max(sizes):
        return 0.0
    return float(np.max(sizes))


def worst_of(measures: list[Measure]) -> Measure:
    return max(measures, key=lambda m: m.share)
