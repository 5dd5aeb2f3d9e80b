"""Scores turned into probabilities."""

from dataclasses import dataclass

import numpy as np

from .layer import Array, Layer


def softmax(x: Array, axis: int = -1) -> Array:
    e = np.exp(x - x.max(axis=axis, keepdims=True))  # the shift cancels, and prevents overflow
    return e / e.sum(axis=axis, keepdims=True)


def log_softmax(x: Array, axis: int = -1) -> Array:
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))


@dataclass(eq=False)
class Softmax(Layer):
    """Makes the scores along one axis positive, with a sum of 1.

    y[i] = exp(x[i]) / sum(exp(x))
    dx = y * (dy - sum(dy * y))
    """

    kind = "softmax"

    axis: int = -1

    def forward(self, x: Array) -> Array:
        return softmax(x, self.axis)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return y * (dy - (dy * y).sum(axis=self.axis, keepdims=True))


@dataclass(eq=False)
class LogSoftmax(Layer):
    """The logarithm of softmax, without ever forming a probability too small to store.

    y[i] = x[i] - log(sum(exp(x)))
    dx = dy - exp(y) * sum(dy)
    """

    kind = "log_softmax"

    axis: int = -1

    def forward(self, x: Array) -> Array:
        return log_softmax(x, self.axis)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return dy - np.exp(y) * dy.sum(axis=self.axis, keepdims=True)
