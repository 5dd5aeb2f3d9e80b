"""Losses: one number that says how far the output y is from the target t."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from .layer import Array
from .options import Options

LOSSES: dict[str, type["Loss"]] = {}


@dataclass(eq=False, kw_only=True)
class Loss(Options):
    """A loss is a term for each output (or sample), summed, divided by a count, and scaled."""

    kind: ClassVar[str]

    reduction: Literal["mean", "sum", "batch_mean", "sum_of_means", "weighted_mean"] = "mean"
    scale: float = 1.0

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            LOSSES[cls.kind] = cls

    def terms(self, y: Array, t: Array) -> Array:
        raise NotImplementedError

    def slopes(self, y: Array, t: Array) -> Array:
        """The derivative of the sum of the terms with respect to y."""
        raise NotImplementedError

    def targets(self, y: Array, t: Array) -> Array:
        """t, shaped like y. Left to itself, NumPy would pair (N, 1) with (N,) in N x N ways."""
        if y.shape not in (t.shape, (*t.shape, 1)):
            raise ValueError(f"targets of shape {t.shape} do not fit outputs of shape {y.shape}")
        return t.astype(y.dtype, copy=False).reshape(y.shape)

    def term_count(self, y: Array) -> int:
        return y.size

    def divisor(self, y: Array, t: Array) -> float:
        match self.reduction:
            case "sum":
                return 1
            case "batch_mean":  # a sum over the outputs, then a mean over the samples
                return len(y)
            case "sum_of_means":  # a mean over the outputs, then a sum over the samples
                return self.term_count(y) // len(y)
            case "mean" | "weighted_mean":
                return self.term_count(y)

    def forward(self, y: Array, t: Array) -> Array:
        return self.terms(y, t).sum() * (self.scale / self.divisor(y, t))

    def backward(self, y: Array, t: Array) -> Array:
        return self.slopes(y, t) * (self.scale / self.divisor(y, t))


@dataclass(eq=False, kw_only=True)
class SquaredError(Loss):
    """The square of each error.

    term = (y - t)^2
    dterm/dy = 2 * (y - t)
    """

    kind = "squared_error"

    def terms(self, y: Array, t: Array) -> Array:
        return np.square(y - t)

    def slopes(self, y: Array, t: Array) -> Array:
        return 2 * (y - t)


@dataclass(eq=False, kw_only=True)
class AbsoluteError(Loss):
    """The size of each error.

    term = |y - t|
    dterm/dy = sign(y - t), and 0 where y = t
    """

    kind = "absolute_error"

    def terms(self, y: Array, t: Array) -> Array:
        return np.abs(y - t)

    def slopes(self, y: Array, t: Array) -> Array:
        return np.sign(y - t)


@dataclass(eq=False, kw_only=True)
class Huber(Loss):
    """Squared for small errors, and linear for large ones.

    term = e^2 / 2 if |e| <= delta, else delta * (|e| - delta / 2), where e = y - t
    dterm/dy = e, clipped to [-delta, delta]
    """

    kind = "huber"

    delta: float = 1.0
    smooth_l1: bool = False  # the "smooth L1" loss is the same, divided by delta

    def terms(self, y: Array, t: Array) -> Array:
        size = np.abs(y - t)
        squared_part = np.minimum(size, self.delta)
        huber = squared_part * (size - squared_part / 2)
        return huber / self.delta if self.smooth_l1 else huber

    def slopes(self, y: Array, t: Array) -> Array:
        slope = np.clip(y - t, -self.delta, self.delta)
        return slope / self.delta if self.smooth_l1 else slope
