"""Layers that move numbers about without changing them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .layer import Array, Layer
from .windows import Margins, crop, pad


@dataclass(eq=False)
class Flatten(Layer):
    """Lays each sample out in one row.

    y = x read channel by channel (channels_first) or pixel by pixel (channels_last)
    dx = dy put back into the shape of x
    """

    kind = "flatten"

    order: Literal["channels_first", "channels_last"] = "channels_first"

    def forward(self, x: Array) -> Array:
        if self.order == "channels_last":
            x = np.moveaxis(x, 1, -1)
        return x.reshape(len(x), -1)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        if self.order == "channels_last":
            return np.moveaxis(dy.reshape(np.moveaxis(x, 1, -1).shape), -1, 1)
        return dy.reshape(x.shape)


@dataclass(eq=False)
class Reshape(Layer):
    """Gives each sample a new shape.

    y = the numbers of x, in the same order
    dx = dy put back into the shape of x
    """

    kind = "reshape"

    shape: tuple[int, ...]  # of one sample

    def forward(self, x: Array) -> Array:
        return x.reshape(len(x), *self.shape)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return dy.reshape(x.shape)


@dataclass(eq=False)
class Transpose(Layer):
    """Turns a sequence [batch, step, feature] into a signal [batch, channel, length], or back.

    y[i, j] = x[j, i]
    dx[j, i] = dy[i, j]
    """

    kind = "transpose"

    def forward(self, x: Array) -> Array:
        return x.mT

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return dy.mT


@dataclass(eq=False)
class Pad2d(Layer):
    """Surrounds an image with zeros.

    y = x with rows and columns of zeros around it
    dx = dy with that border cut off
    """

    kind = "zero_pad2d"

    padding: Margins = (1, 1, 1, 1)

    def forward(self, x: Array) -> Array:
        return pad(x, self.padding)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return crop(dy, self.padding)
