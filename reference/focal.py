"""Cross-entropy that pays less heed to the answers that are nearly right already."""

from dataclasses import dataclass

import numpy as np

from .activations import sigmoid, softplus
from .cross_entropy import clip
from .layer import Array
from .losses import Loss
from .softmax import log_softmax, softmax


@dataclass(eq=False, kw_only=True)
class BinaryFocal(Loss):
    """For yes-or-no outputs, from logits. p is sigmoid(y).

    term = balance * miss^gamma * entropy
    miss = t * (1 - p) + (1 - t) * p, and entropy = -t * log(p) - (1 - t) * log(1 - p)
    balance = alpha * t + (1 - alpha) * (1 - t), or 1 without alpha
    dterm/dy = balance * (miss^gamma * (p - t) + gamma * miss^(gamma - 1) * dmiss/dy * entropy)
    """

    kind = "binary_focal"

    gamma: float = 2.0
    alpha: float | None = None  # how much "yes" counts against "no"

    def parts(self, y: Array, t: Array) -> tuple[Array | float, Array, Array]:
        """The balance, the miss and the entropy."""
        balance = 1.0 if self.alpha is None else self.alpha * t + (1 - self.alpha) * (1 - t)
        p = sigmoid(y)
        return balance, t * (1 - p) + (1 - t) * p, softplus(-y) + (1 - t) * y

    def terms(self, y: Array, t: Array) -> Array:
        balance, miss, entropy = self.parts(y, t)
        return balance * miss**self.gamma * entropy

    def slopes(self, y: Array, t: Array) -> Array:
        (balance, miss, entropy), p = self.parts(y, t), sigmoid(y)
        dmiss = (1 - 2 * t) * p * (1 - p)
        dfactor = self.gamma * miss ** (self.gamma - 1) * dmiss if self.gamma else 0
        return balance * (miss**self.gamma * (p - t) + dfactor * entropy)


@dataclass(eq=False, kw_only=True)
class Focal(Loss):
    """For one choice among the classes of the last axis, from logits. t is a distribution.

    term = -sum(alpha * t * (1 - p)^gamma * log(p)), where p = softmax(y)
    dterm/dlog(p) = alpha * t * (gamma * (1 - p)^(gamma - 1) * p * log(p) - (1 - p)^gamma)
    dterm/dy = dterm/dlog(p) - p * sum(dterm/dlog(p))
    """

    kind = "focal"

    gamma: float = 2.0
    alpha: float = 1.0
    clipped: bool = False  # Keras keeps p 1e-7 from 0 and 1, even from logits

    def term_count(self, y: Array) -> int:
        return y.size // y.shape[-1]

    def probabilities(self, y: Array) -> tuple[Array, Array]:
        """p, and its logarithm."""
        if not self.clipped:
            return softmax(y), log_softmax(y)
        p = clip(softmax(y))[0]
        return p, np.log(p)

    def terms(self, y: Array, t: Array) -> Array:
        p, log_p = self.probabilities(y)
        return -(self.alpha * t * (1 - p) ** self.gamma * log_p).sum(axis=-1)

    def slopes(self, y: Array, t: Array) -> Array:
        p, log_p = self.probabilities(y)
        dfactor = self.gamma * (1 - p) ** (self.gamma - 1) * p if self.gamma else 0
        dlog_p = self.alpha * t * (dfactor * log_p - (1 - p) ** self.gamma)
        if self.clipped:
            dlog_p = np.where(clip(softmax(y))[1], dlog_p, 0)
        return dlog_p - softmax(y) * dlog_p.sum(axis=-1, keepdims=True)
