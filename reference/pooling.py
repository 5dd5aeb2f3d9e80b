"""Layers that shrink a signal or an image by summarising its windows."""

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

import numpy as np

from .layer import Array, Layer
from .windows import Margins, Pair, Sizes, Sliding, place_axes


def first_largest(x: Array, window: Sizes) -> Array:
    """True at the largest value of each window, in x's last axes. On a tie, the first."""
    winner = x.reshape(*x.shape[: -len(window)], -1).argmax(axis=-1)
    return np.arange(math.prod(window)).reshape(window) == repeated(winner, window)


def repeated(x: Array, window: Sizes) -> Array:
    """x with new last axes, so that each of its values goes to a whole window."""
    return x.reshape(*x.shape, *[1] * len(window))


@dataclass(eq=False)
class Pool(Sliding):
    """What max and average pooling share."""

    size: Sizes = ()
    stride: Sizes | None = None  # by default the size, so that windows do not overlap

    def geometry(self) -> tuple[Sizes, Sizes, Sizes]:
        return self.size, self.stride or self.size, (1,) * len(self.size)

    def window_axes(self) -> Sizes:
        return tuple(range(-len(self.size), 0))


@dataclass(eq=False)
class MaxPool(Pool):
    """Keeps the largest value of each window.

    y = max(window)
    dx = dy at the window's largest value (the first, on a tie), and 0 elsewhere
    """

    pad_value: float = -math.inf  # so that padding never wins

    def forward(self, x: Array) -> Array:
        windows = self.windows(x, self.pad_value)  # NumPy's max is slow along such short axes
        return reduce(np.maximum, (windows[..., *place] for place in np.ndindex(self.size)))

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        winners = first_largest(self.windows(x, self.pad_value), self.size)
        return self.add_back(x.shape, np.where(winners, repeated(dy, self.size), 0))


@dataclass(eq=False)
class AvgPool(Pool):
    """Takes the mean of each window.

    y = sum(window) / count
    dx = dy / count, at every place in the window
    """

    count_padding: bool = True  # whether the padding's zeros count towards the mean

    def forward(self, x: Array) -> Array:
        return self.windows(x).sum(axis=self.window_axes()) / self.count(x)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        share = repeated(dy / self.count(x), self.size)
        return self.add_back(x.shape, np.broadcast_to(share, dy.shape + self.size))

    def count(self, x: Array) -> Array:
        ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
        return self.windows(ones, pad_value=self.count_padding).sum(axis=self.window_axes())


@dataclass(eq=False)
class GlobalAvgPool(Layer):
    """Takes the mean of each channel, giving [batch, channel].

    y = sum(channel) / places
    dx = dy / places, at every place
    """

    def forward(self, x: Array) -> Array:
        return x.mean(axis=place_axes(x))

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return np.broadcast_to(repeated(dy, x.shape[2:]) / math.prod(x.shape[2:]), x.shape)


@dataclass(eq=False)
class GlobalMaxPool(Layer):
    """Keeps the largest value of each channel, giving [batch, channel].

    y = max(channel)
    dx = dy at the largest value, and 0 elsewhere
    """

    ties: Literal["first", "shared"] = "first"  # who gets dy when several values are largest

    def forward(self, x: Array) -> Array:
        return x.max(axis=place_axes(x))

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        places = x.shape[2:]
        if self.ties == "first":
            return np.where(first_largest(x, places), repeated(dy, places), 0)
        winners = (x == repeated(y, places)).astype(x.dtype)
        return repeated(dy, places) * winners / winners.sum(axis=place_axes(x), keepdims=True)


# The same layers by their number of axes, which says how many sizes each option holds.


@dataclass(eq=False)
class Pool1d(Pool):
    padding: tuple[int, int] | Literal["same"] = field(default=(0, 0), kw_only=True)
    size: tuple[int] = (2,)
    stride: tuple[int] | None = None


@dataclass(eq=False)
class Pool2d(Pool):
    padding: Margins | Literal["same"] = field(default=(0, 0, 0, 0), kw_only=True)
    size: Pair = (2, 2)
    stride: Pair | None = None


@dataclass(eq=False)
class MaxPool1d(Pool1d, MaxPool):
    __doc__ = MaxPool.__doc__
    kind = "max_pool1d"


@dataclass(eq=False)
class MaxPool2d(Pool2d, MaxPool):
    __doc__ = MaxPool.__doc__
    kind = "max_pool2d"


@dataclass(eq=False)
class AvgPool1d(Pool1d, AvgPool):
    __doc__ = AvgPool.__doc__
    kind = "avg_pool1d"


@dataclass(eq=False)
class AvgPool2d(Pool2d, AvgPool):
    __doc__ = AvgPool.__doc__
    kind = "avg_pool2d"


@dataclass(eq=False)
class GlobalAvgPool1d(GlobalAvgPool):
    __doc__ = GlobalAvgPool.__doc__
    kind = "global_avg_pool1d"


@dataclass(eq=False)
class GlobalAvgPool2d(GlobalAvgPool):
    __doc__ = GlobalAvgPool.__doc__
    kind = "global_avg_pool2d"


@dataclass(eq=False)
class GlobalMaxPool1d(GlobalMaxPool):
    __doc__ = GlobalMaxPool.__doc__
    kind = "global_max_pool1d"


@dataclass(eq=False)
class GlobalMaxPool2d(GlobalMaxPool):
    __doc__ = GlobalMaxPool.__doc__
    kind = "global_max_pool2d"
