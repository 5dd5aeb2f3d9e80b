"""Functions applied to each number on its own. None overflows at extreme inputs."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .layer import Array, Layer

erf: Any = np.frompyfunc(math.erf, 1, 1)  # NumPy has no error function


def sigmoid(x: Array) -> Array:
    e = np.exp(-np.abs(x))  # at most 1, so it cannot overflow
    return np.where(x >= 0, 1, e) / (1 + e)


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@dataclass(eq=False)
class Activation(Layer):
    """A layer whose output at each place depends on the input at that place alone."""


@dataclass(eq=False)
class Sigmoid(Activation):
    """Squashes any number into (0, 1).

    y = 1 / (1 + exp(-x))
    dx = dy * y * (1 - y)
    """

    kind = "sigmoid"

    def forward(self, x: Array) -> Array:
        return sigmoid(x)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return dy * y * (1 - y)


@dataclass(eq=False)
class Tanh(Activation):
    """Squashes any number into (-1, 1).

    y = (exp(x) - exp(-x)) / (exp(x) + exp(-x))
    dx = dy * (1 - y^2)
    """

    kind = "tanh"

    def forward(self, x: Array) -> Array:
        return np.tanh(x)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return dy * (1 - y * y)


@dataclass(eq=False)
class ReLU(Activation):
    """Keeps what is positive.

    y = max(x, 0)
    dx = dy if x > 0, else 0
    """

    kind = "relu"

    slope_at_zero: float = 0.0  # the kink has no derivative, so this is a choice

    def forward(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        dx = np.where(x > 0, dy, 0)
        return np.where(x == 0, dy * self.slope_at_zero, dx) if self.slope_at_zero else dx


@dataclass(eq=False)
class LeakyReLU(Activation):
    """A ReLU that lets a share of what is negative through.

    y = x if x > 0, else slope * x
    dx = dy if x > 0, else slope * dy
    """

    kind = "leaky_relu"

    slope: float = 0.01

    def forward(self, x: Array) -> Array:
        return np.where(x > 0, x, self.slope * x)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return np.where(x > 0, dy, self.slope * dy)


@dataclass(eq=False)
class ELU(Activation):
    """Linear above zero, and levelling off at -alpha below it.

    y = x if x > 0, else alpha * (exp(x) - 1)
    dx = dy if x > 0, else dy * (y + alpha)
    """

    kind = "elu"

    alpha: float = 1.0

    def forward(self, x: Array) -> Array:
        return np.where(x > 0, x, self.alpha * np.expm1(np.minimum(x, 0)))

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return np.where(x > 0, dy, dy * (y + self.alpha))


@dataclass(eq=False)
class GELU(Activation):
    """Weighs x by the chance that a standard normal number is below it.

    y = x * cdf(x)
    dx = dy * (cdf(x) + x * cdf'(x))
    cdf(x) = (1 + erf(x / sqrt(2))) / 2
    or, if approximate, (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2
    """

    kind = "gelu"

    approximate: bool = False

    def forward(self, x: Array) -> Array:
        return x * self.normal(x)[0]

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        cdf, density = self.normal(x)
        return dy * (cdf + x * density)

    def normal(self, x: Array) -> tuple[Array, Array]:
        x = np.clip(x, -40, 40)  # both are flat by now, and x^3 stays finite
        if self.approximate:
            c = math.sqrt(2 / math.pi)
            t = np.tanh(c * (x + 0.044715 * x * x * x))
            return (1 + t) / 2, (1 - t * t) / 2 * c * (1 + 3 * 0.044715 * x * x)
        cdf = (1 + erf(x / math.sqrt(2)).astype(x.dtype)) / 2
        return cdf, np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


@dataclass(eq=False)
class SiLU(Activation):
    """Weighs x by its own sigmoid. Also called swish.

    y = x * sigmoid(x)
    dx = dy * s * (1 + x * (1 - s)), where s = sigmoid(x)
    """

    kind = "silu"

    def forward(self, x: Array) -> Array:
        return x * sigmoid(x)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        s = sigmoid(x)
        return dy * s * (1 + x * (1 - s))


@dataclass(eq=False)
class Softplus(Activation):
    """A smooth ReLU.

    y = log(1 + exp(x))
    dx = dy * sigmoid(x)
    """

    kind = "softplus"

    threshold: float = math.inf  # above this, y is taken to be x

    def forward(self, x: Array) -> Array:
        return np.where(x > self.threshold, x, softplus(x))

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return np.where(x > self.threshold, dy, dy * sigmoid(x))


@dataclass(eq=False)
class SELU(Activation):
    """An ELU whose two constants keep the mean at 0 and the variance at 1.

    y = scale * x if x > 0, else scale * alpha * (exp(x) - 1)
    dx = dy * scale if x > 0, else dy * (y + scale * alpha)
    """

    kind = "selu"
    scale, alpha = 1.0507009873554805, 1.6732632423543772

    kink: Literal["left", "right"] = "left"  # which side's slope is used at zero

    def forward(self, x: Array) -> Array:
        return self.scale * ELU(self.alpha).forward(x)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        linear = x > 0 if self.kink == "left" else x >= 0
        return np.where(linear, dy * self.scale, dy * (y + self.scale * self.alpha))


@dataclass(eq=False)
class ReLU6(Activation):
    """A ReLU that levels off at 6.

    y = min(max(x, 0), 6)
    dx = dy if 0 < x < 6, else 0
    """

    kind = "relu6"

    def forward(self, x: Array) -> Array:
        return np.clip(x, 0, 6)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return np.where((x > 0) & (x < 6), dy, 0)


@dataclass(eq=False)
class HardSigmoid(Activation):
    """Three straight lines in the shape of a sigmoid.

    y = relu6(x + 3) / 6
    dx = dy / 6 if -3 < x < 3, else 0
    """

    kind = "hard_sigmoid"

    def forward(self, x: Array) -> Array:
        return ReLU6().forward(x + 3) / 6

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return ReLU6().backward(x + 3, y, dy / 6)


@dataclass(eq=False)
class Clip(Activation):
    """Holds each number between two limits, as a capped ReLU or a clamp does.

    y = min(max(x, low), high)
    dx = dy if low < x < high, else 0
    """

    low: float = -math.inf
    high: float = math.inf

    def forward(self, x: Array) -> Array:
        return np.clip(x, self.low, self.high)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return np.where((x > self.low) & (x < self.high), dy, 0)


Clip.kind = "clip"  # set afterwards, which keeps it out of case files: only `check` reads a clip
