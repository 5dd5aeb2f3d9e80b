"""How far one distribution is from another."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .cross_entropy import CLIP
from .layer import Array
from .losses import Loss


def log_or_zero(p: Array) -> Array:
    """0 * log(0) counts as 0."""
    return np.log(np.where(p > 0, p, 1))


@dataclass(eq=False, kw_only=True)
class KLDivergence(Loss):
    """What it costs to take the distribution p for the target t. "batch_mean" gives the textbook's
    number; "mean" divides that by the number of classes too.

    term = t * (log(t) - log(p)), for each class
    dterm/dy = -t from log-probabilities, or -t / p from probabilities
    """

    kind = "kl_divergence"

    reduction: Literal["mean", "sum", "batch_mean", "sum_of_means", "weighted_mean"] = "batch_mean"
    inputs: Literal["log_probabilities", "probabilities"] = "log_probabilities"
    clipped: bool = False  # Keras keeps t, and p from probabilities, between 1e-7 and 1
    swapped: bool = False  # with p and t in each other's place: p * (log(p) - log(t))

    def distributions(self, y: Array, t: Array) -> tuple[Array, Array, Array]:
        """p, its logarithm, and t."""
        t = np.clip(t, CLIP, 1) if self.clipped else t
        if self.inputs == "log_probabilities":
            return np.exp(y), y, t
        p = np.clip(y, CLIP, 1) if self.clipped else y
        return p, np.log(p), t

    def terms(self, y: Array, t: Array) -> Array:
        p, log_p, t = self.distributions(y, t)
        if self.swapped:
            return p * (log_p - np.log(t))
        return t * (log_or_zero(t) - log_p)

    def slopes(self, y: Array, t: Array) -> Array:
        p, log_p, t = self.distributions(y, t)
        dlog_p = p * (log_p - np.log(t) + 1) if self.swapped else -t
        if self.inputs == "log_probabilities":
            return dlog_p
        return np.where((y >= CLIP) & (y <= 1), dlog_p / p, 0) if self.clipped else dlog_p / p
