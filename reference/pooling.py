"""Layers that shrink an image by summarising its windows."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .layer import Array, Layer
from .windows import Pair, Sliding


def first_largest(x: Array) -> Array:
    """True at the largest value of the last two axes. On a tie the first, in reading order."""
    height, width = x.shape[-2:]
    winner = x.reshape(*x.shape[:-2], -1).argmax(axis=-1)
    return np.arange(height * width).reshape(height, width) == winner[..., None, None]


@dataclass(eq=False)
class Pool2d(Sliding):
    """What max and average pooling share."""

    size: Pair = (2, 2)
    stride: Pair | None = None  # by default the size, so that windows do not overlap

    def geometry(self) -> tuple[Pair, Pair, Pair]:
        return self.size, self.stride or self.size, (1, 1)


@dataclass(eq=False)
class MaxPool2d(Pool2d):
    """Keeps the largest value of each window.

    y = max(window)
    dx = dy at the window's largest value (the first, on a tie), and 0 elsewhere
    """

    kind = "max_pool2d"

    pad_value: float = -math.inf  # so that padding never wins

    def forward(self, x: Array) -> Array:
        return self.windows(x, self.pad_value).max(axis=(4, 5))

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        winners = first_largest(self.windows(x, self.pad_value))
        return self.add_back(x, np.where(winners, dy[..., None, None], 0))


@dataclass(eq=False)
class AvgPool2d(Pool2d):
    """Takes the mean of each window.

    y = sum(window) / count
    dx = dy / count, at every place in the window
    """

    kind = "avg_pool2d"

    count_padding: bool = True  # whether the padding's zeros count towards the mean

    def forward(self, x: Array) -> Array:
        return self.windows(x).sum(axis=(4, 5)) / self.count(x)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        share = (dy / self.count(x))[..., None, None]
        return self.add_back(x, np.broadcast_to(share, dy.shape + self.size))

    def count(self, x: Array) -> Array:
        ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
        return self.windows(ones, pad_value=self.count_padding).sum(axis=(4, 5))


@dataclass(eq=False)
class GlobalAvgPool2d(Layer):
    """Takes the mean of each channel, giving [batch, channel].

    y = sum(channel) / pixels
    dx = dy / pixels, at every pixel
    """

    kind = "global_avg_pool2d"

    def forward(self, x: Array) -> Array:
        return x.mean(axis=(2, 3))

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return np.broadcast_to(dy[..., None, None] / (x.shape[2] * x.shape[3]), x.shape)


@dataclass(eq=False)
class GlobalMaxPool2d(Layer):
    """Keeps the largest value of each channel, giving [batch, channel].

    y = max(channel)
    dx = dy at the largest value, and 0 elsewhere
    """

    kind = "global_max_pool2d"

    ties: Literal["first", "shared"] = "first"  # who gets dy when several values are largest

    def forward(self, x: Array) -> Array:
        return x.max(axis=(2, 3))

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        if self.ties == "first":
            return np.where(first_largest(x), dy[..., None, None], 0)
        winners = (x == y[..., None, None]).astype(x.dtype)
        return dy[..., None, None] * winners / winners.sum(axis=(2, 3), keepdims=True)
