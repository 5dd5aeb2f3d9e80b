"""Layers that make an image larger, with no weights."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .layer import Array, Layer
from .windows import Pair


@dataclass(eq=False)
class Upsample(Layer):
    """Each new pixel copies the old one that it lies in, or mixes the four around it.

    y = rows @ x @ columns.T, where each row of those holds the shares of the old pixels
    dx = rows.T @ dy @ columns
    """

    kind = "upsample2d"

    scale: Pair = (2, 2)
    mode: Literal["nearest", "bilinear"] = "nearest"
    # What the two grids share: their outer edges, the centres of their corner pixels, or only the
    # centre of their first pixel, as in TensorFlow 1. It matters only to "bilinear".
    align: Literal["edges", "corners", "origin"] = "edges"

    def positions(self, length: int, scale: int) -> Array:
        """Where each new pixel's centre lies, counted in old pixels."""
        new = np.arange(length * scale)
        if self.mode == "nearest":
            return new // scale
        if self.align == "corners":
            return np.linspace(0, length - 1, length * scale)
        if self.align == "origin":
            return new / scale
        return (new + 0.5) / scale - 0.5

    def shares(self, x: Array, axis: int) -> Array:  # [new, old]
        length = x.shape[2 + axis]
        positions = np.clip(self.positions(length, self.scale[axis]), 0, length - 1)
        return np.maximum(1 - np.abs(positions[:, None] - np.arange(length)), 0).astype(x.dtype)

    def forward(self, x: Array) -> Array:
        return self.shares(x, 0) @ x @ self.shares(x, 1).T

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return self.shares(x, 0).T @ dy @ self.shares(x, 1)


@dataclass(eq=False)
class PixelShuffle(Layer):
    """Spreads every factor^2 channels over a square of pixels.

    y[c, r * factor + u, s * factor + v] = x[k, r, s]
    k counts through (c, u, v) with channels_first, and through (u, v, c) with channels_last
    dx = dy put back where it came from
    """

    kind = "pixel_shuffle"

    factor: int = 2
    order: Literal["channels_first", "channels_last"] = "channels_first"

    def forward(self, x: Array) -> Array:
        (batch, _, height, width), n = x.shape, self.factor
        if self.order == "channels_first":
            squares = x.reshape(batch, -1, n, n, height, width)
        else:
            squares = np.moveaxis(x.reshape(batch, n, n, -1, height, width), 3, 1)
        return squares.transpose(0, 1, 4, 2, 5, 3).reshape(batch, -1, height * n, width * n)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        (batch, _, height, width), n = x.shape, self.factor
        squares = dy.reshape(batch, -1, height, n, width, n).transpose(0, 1, 3, 5, 2, 4)
        if self.order == "channels_last":
            squares = np.moveaxis(squares, 1, 3)
        return squares.reshape(x.shape)
