"""Losses for classification: minus the log of the probability given to the right answer."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .activations import sigmoid, softplus
from .layer import Array
from .losses import Loss
from .softmax import log_softmax, softmax

CLIP = 1e-7  # Keras keeps probabilities this far from 0 and 1
LOG_FLOOR = -100  # PyTorch keeps logarithms above this
SLOPE_FLOOR = float(np.float32(1e-12))  # and p * (1 - p) above this


def clip(p: Array) -> tuple[Array, Array]:
    """p kept away from 0 and 1, and where it was left alone (elsewhere no gradient passes)."""
    low, high = np.array([CLIP, 1 - CLIP], p.dtype)
    return np.clip(p, low, high), (p >= low) & (p <= high)


@dataclass(eq=False, kw_only=True)
class BinaryCrossEntropy(Loss):
    """For yes-or-no outputs. p is sigmoid(y) for logits, or y itself for probabilities.

    term = -t * log(p) - (1 - t) * log(1 - p)
    dterm/dy = p - t from logits, or (p - t) / (p * (1 - p)) from probabilities
    """

    kind = "binary_cross_entropy"

    inputs: Literal["logits", "probabilities"] = "logits"
    label_smoothing: float = 0.0
    class_weights: tuple[float, ...] | None = None  # (for "no", for "yes")
    saturation: Literal["floor", "clip"] = "floor"  # how a probability of 0 or 1 is survived

    def shares(self, t: Array) -> tuple[Array, Array]:
        """How much the "no" and the "yes" part of each term count."""
        t = t * (1 - self.label_smoothing) + self.label_smoothing / 2
        no, yes = self.class_weights or (1, 1)
        return no * (1 - t), yes * t

    def terms(self, y: Array, t: Array) -> Array:
        if self.inputs == "logits":
            log_yes = -softplus(-y)
            log_no = log_yes - y  # because (1 - p) / p = exp(-y)
        else:
            p = clip(y)[0] if self.saturation == "clip" else y
            with np.errstate(divide="ignore"):
                log_yes = np.maximum(np.log(p), LOG_FLOOR)
                log_no = np.maximum(np.log(1 - p), LOG_FLOOR)
        no, yes = self.shares(t)
        return -yes * log_yes - no * log_no

    def slopes(self, y: Array, t: Array) -> Array:
        no, yes = self.shares(t)
        if self.inputs == "logits":
            return (no + yes) * sigmoid(y) - yes
        if self.saturation == "clip":
            p, free = clip(y)
            return np.where(free, no / (1 - p) - yes / p, 0)
        return (no * y - yes * (1 - y)) / np.maximum(y * (1 - y), SLOPE_FLOOR)


@dataclass(eq=False, kw_only=True)
class CrossEntropy(Loss):
    """For one choice among the classes of the last axis. t is a class index or a distribution.

    term = -sum(t * log(p)), where p = softmax(y) for logits
    dterm/dy = p - t from logits, or -t / p from probabilities
    where t does not sum to 1, p - t becomes p * sum(t) - t
    """

    kind = "cross_entropy"

    inputs: Literal["logits", "probabilities", "log_probabilities"] = "logits"
    label_smoothing: float = 0.0
    class_weights: tuple[float, ...] | None = None
    # Whether a weight applies to its class's part of every term, or to its class's samples.
    weighting: Literal["per_class", "per_sample"] = "per_class"
    # What is done to probabilities first. To rescale is to divide them by their sum.
    safeguard: Literal["none", "rescale_then_clip", "clip_then_rescale"] = "none"
    # The gradient from logits is p - t only if t sums to 1. TensorFlow assumes that it does.
    assume_normalized: bool = False
    ignore_index: int | None = None  # a label whose samples count for nothing, even in a mean

    def terms(self, y: Array, t: Array) -> Array:
        share, weight = self.shares(y, t)  # t and 1, without smoothing or class weights
        return -(weight * share * self.log_probabilities(y)).sum(axis=-1)

    def slopes(self, y: Array, t: Array) -> Array:
        share, weight = self.shares(y, t)
        if self.inputs == "logits":
            p = softmax(y)
            return weight * (p * self.total(y, t, share) - share)  # p - t
        if self.inputs == "log_probabilities":
            return -weight * share  # -t
        if self.safeguard == "none":
            return -weight * share / y  # -t / p
        return weight * self.safeguarded_slopes(y, share)

    # The rest is what the frameworks' options add to that.

    def targets(self, y: Array, t: Array) -> Array:
        if t.shape != y.shape[:-1]:
            return super().targets(y, t)
        if not (
            ((t == np.round(t)) & (t >= 0) & (t < y.shape[-1])) | (t == self.ignore_index)
        ).all():
            raise ValueError(f"class labels must be whole numbers from 0 to {y.shape[-1] - 1}")
        return t.astype(int)

    def term_count(self, y: Array) -> int:
        return y.size // y.shape[-1]

    def divisor(self, y: Array, t: Array) -> float:
        if self.reduction == "weighted_mean" and self.class_weights:
            return self.sample_weights(y, t).sum()
        if self.reduction in ("mean", "weighted_mean") and self.ignores(y, t):
            return max(int((t != self.ignore_index).sum()), 1)
        return super().divisor(y, t)

    def ignores(self, y: Array, t: Array) -> bool:
        return self.ignore_index is not None and t.ndim < y.ndim

    def sample_weights(self, y: Array, t: Array) -> Array:
        labels = t if t.ndim < y.ndim else t.argmax(axis=-1)
        weights = np.array(self.class_weights, y.dtype)
        if self.ignores(y, t):
            kept = labels != self.ignore_index
            return (weights[labels * kept] * kept)[..., None]
        return weights[labels][..., None]

    def shares(self, y: Array, t: Array) -> tuple[Array, Array | float]:
        """How much each class counts in a term, and how much that term counts."""
        classes = y.shape[-1]
        share = (t[..., None] == np.arange(classes)).astype(y.dtype) if t.ndim < y.ndim else t
        share = share * (1 - self.label_smoothing) + self.label_smoothing / classes
        if self.ignores(y, t):
            share = share * (t != self.ignore_index)[..., None]
        if not self.class_weights:
            return share, 1.0
        if self.weighting == "per_sample":
            return share, self.sample_weights(y, t)
        return share * np.array(self.class_weights, y.dtype), 1.0

    def total(self, y: Array, t: Array, share: Array) -> Array | float:
        """The sum of a sample's shares: 1, unless they are weighted or t is no distribution."""
        if not self.assume_normalized:
            return share.sum(axis=-1, keepdims=True)
        return (t != self.ignore_index)[..., None] if self.ignores(y, t) else 1

    def log_probabilities(self, y: Array) -> Array:
        match self.inputs, self.safeguard:
            case "logits", _:
                return log_softmax(y)
            case "log_probabilities", _:
                return y
            case _, "rescale_then_clip":
                return np.log(clip(y / y.sum(axis=-1, keepdims=True))[0])
            case _, "clip_then_rescale":
                return log_softmax(np.log(clip(y)[0]))
        return np.log(y)

    def safeguarded_slopes(self, y: Array, share: Array) -> Array:
        """-t / p, carried back through Keras' clipping and rescaling."""
        if self.safeguard == "rescale_then_clip":
            y_sum = y.sum(axis=-1, keepdims=True)
            p, free = clip(y / y_sum)
            share = np.where(free, share, 0)
            return (share.sum(axis=-1, keepdims=True) - share / p) / y_sum
        p, free = clip(y)
        total = share.sum(axis=-1, keepdims=True)
        return np.where(free, total / p.sum(axis=-1, keepdims=True) - share / p, 0)
