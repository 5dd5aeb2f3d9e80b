"""A window sliding over a signal or an image: the geometry that convolution and pooling share.

x is [batch, channel, *places], with any number of axes of places.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .layer import Array, Layer

Sizes = tuple[int, ...]  # one for each axis of places, or two for margins: before it, and after
Pair = tuple[int, int]  # (height, width)
Margins = tuple[int, int, int, int]  # (top, bottom, left, right)


def by_axis(margins: Sizes) -> list[tuple[int, int]]:
    return list(zip(margins[::2], margins[1::2], strict=True))


def pad(x: Array, margins: Sizes, value: float = 0.0) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *by_axis(margins)], constant_values=value)


def crop(x: Array, margins: Sizes) -> Array:
    kept = [slice(before, -after or None) for before, after in by_axis(margins)]
    return x[:, :, *kept]


def place_axes(x: Array) -> Sizes:
    return tuple(range(2, x.ndim))


@dataclass(eq=False)
class Sliding(Layer):
    """A layer that looks at its input through a moving window."""

    padding: Sizes | Literal["same"] = field(default=(), kw_only=True)

    def geometry(self) -> tuple[Sizes, Sizes, Sizes]:
        """The window's size, stride and dilation."""
        raise NotImplementedError

    def span(self) -> Sizes:
        """How many places a window reaches across."""
        size, _, dilation = self.geometry()
        return tuple((count - 1) * gap + 1 for count, gap in zip(size, dilation, strict=True))

    def margins(self, shape: Sizes) -> Sizes:
        """The padding on each side. "same" gives ceil(length / stride) outputs and, when it
        cannot be even, puts the odd place at the end, as TensorFlow does."""
        if self.padding != "same":
            return self.padding
        margins: list[int] = []
        for length, step, reach in zip(shape[2:], self.geometry()[1], self.span(), strict=True):
            total = max((length - 1) // step * step + reach - length, 0)
            margins += total // 2, total - total // 2
        return tuple(margins)

    def windows(self, x: Array, pad_value: float = 0.0) -> Array:
        """Every window of x: [batch, channel, *output places, *places in the window]."""
        _, stride, dilation = self.geometry()
        padded = pad(x, self.margins(x.shape), pad_value)
        everywhere = sliding_window_view(padded, self.span(), axis=place_axes(x))
        return everywhere[:, :, *(slice(None, None, step) for step in (*stride, *dilation))]

    def add_back(self, shape: Sizes, dwindows: Array) -> Array:
        """The reverse of `windows`: each place collects from every window that it was in."""
        size, stride, dilation = self.geometry()
        margins, counts = self.margins(shape), dwindows.shape[2 : len(shape)]
        padded = [n + sum(ends) for n, ends in zip(shape[2:], by_axis(margins), strict=True)]
        dx = np.zeros_like(dwindows, shape=(*shape[:2], *padded))
        for offsets in np.ndindex(size):  # the few places in a window, not those of x
            visited = [
                slice(offset * gap, offset * gap + count * step, step)
                for offset, gap, count, step in zip(offsets, dilation, counts, stride, strict=True)
            ]
            dx[:, :, *visited] += dwindows[..., *offsets]
        return crop(dx, margins)
