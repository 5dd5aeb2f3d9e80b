"""Dropout. The mask is given from outside, so that several networks can share one."""

from dataclasses import dataclass, field

import numpy as np

from .layer import Array, Layer, Mode


@dataclass(eq=False)
class Dropout(Layer):
    """Zeroes a random share of its input in training, and scales up the rest to make up for it.

    y = x * mask / (1 - rate), where the mask is 0 with probability rate, else 1
    dx = dy * mask / (1 - rate)
    """

    kind = "dropout"

    rate: float = 0.5
    whole_channels: bool = False  # one draw for each channel of an image, not for each pixel
    mask: Array | None = field(default=None, init=False)  # None at inference

    def mask_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:2] + (1,) * (len(shape) - 2) if self.whole_channels else shape

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """A mask for an input of this shape: True where the value is kept."""
        return rng.random(self.mask_shape(shape)) >= self.rate

    def prepare(self, x: Array, mode: Mode) -> None:
        self.mask = mode.mask if mode.training else None
        if mode.training and self.mask is None:
            self.mask = self.draw(x.shape, mode.rng or np.random.default_rng())

    def forward(self, x: Array) -> Array:
        return x if self.mask is None else x * self.mask / (1 - self.rate)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return dy if self.mask is None else dy * self.mask / (1 - self.rate)
