"""A fixed change of units, such as pixels divided by 255."""

from dataclasses import dataclass

from .activations import Activation
from .layer import Array


@dataclass(eq=False)
class Rescale(Activation):
    """Multiplies by one constant and adds another.

    y = scale * x + offset
    dx = scale * dy
    """

    kind = "rescale"

    scale: float = 1.0
    offset: float = 0.0

    def forward(self, x: Array) -> Array:
        return self.scale * x + self.offset

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return self.scale * dy
