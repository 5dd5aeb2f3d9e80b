"""A window sliding over an image: the geometry that convolution and pooling share."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .layer import Array, Layer

Pair = tuple[int, int]  # (height, width)
Margins = tuple[int, int, int, int]  # (top, bottom, left, right)


def pad(x: Array, margins: Margins, value: float = 0.0) -> Array:
    top, bottom, left, right = margins
    return np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=value)


def crop(x: Array, margins: Margins) -> Array:
    top, bottom, left, right = margins
    return x[:, :, top : x.shape[2] - bottom, left : x.shape[3] - right]


@dataclass(eq=False)
class Sliding(Layer):
    """A layer that looks at an image through a moving window."""

    padding: Margins | Literal["same"] = field(default=(0, 0, 0, 0), kw_only=True)

    def geometry(self) -> tuple[Pair, Pair, Pair]:
        """The window's size, stride and dilation."""
        raise NotImplementedError

    def span(self) -> Pair:
        """How many pixels a window reaches across."""
        size, _, dilation = self.geometry()
        return (size[0] - 1) * dilation[0] + 1, (size[1] - 1) * dilation[1] + 1

    def margins(self, shape: tuple[int, ...]) -> Margins:
        """The padding on each side. "same" gives ceil(length / stride) outputs and, when it
        cannot be even, puts the odd pixel at the bottom and right, as TensorFlow does."""
        if self.padding != "same":
            return self.padding
        rows, columns = (
            max((length - 1) // step * step + reach - length, 0)
            for length, step, reach in zip(shape[2:], self.geometry()[1], self.span(), strict=True)
        )
        return rows // 2, rows - rows // 2, columns // 2, columns - columns // 2

    def windows(self, x: Array, pad_value: float = 0.0) -> Array:
        """Every window of x: [batch, channel, out height, out width, window height, width]."""
        _, stride, dilation = self.geometry()
        padded = pad(x, self.margins(x.shape), pad_value)
        everywhere = sliding_window_view(padded, self.span(), axis=(2, 3))
        return everywhere[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]

    def add_back(self, x: Array, dwindows: Array) -> Array:
        """The reverse of `windows`: each pixel collects from every window that it was in."""
        size, stride, dilation = self.geometry()
        top, bottom, left, right = margins = self.margins(x.shape)
        batch, channels, height, width = x.shape
        rows, columns = dwindows.shape[2:4]
        padded_shape = (batch, channels, top + height + bottom, left + width + right)
        dx = np.zeros_like(dwindows, shape=padded_shape)
        for i, j in np.ndindex(size):  # the few places in a window, not the pixels
            down = slice(i * dilation[0], i * dilation[0] + rows * stride[0], stride[0])
            across = slice(j * dilation[1], j * dilation[1] + columns * stride[1], stride[1])
            dx[:, :, down, across] += dwindows[..., i, j]
        return crop(dx, margins)
