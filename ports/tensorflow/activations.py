"""Activations in Keras.

Some built-ins round their constants to float32, so in float64 they are written out here.
"""

import math
from typing import Any

import tensorflow as tf
from keras import Layer, layers
from keras.saving import register_keras_serializable

from .. import Saved


def sigmoid() -> Layer:
    return layers.Activation("sigmoid")


def tanh() -> Layer:
    return layers.Activation("tanh")


def relu(slope_at_zero: float) -> Layer:
    if slope_at_zero == 0:
        return layers.ReLU()
    return KinkedReLU(slope_at_zero)


def leaky_relu(slope: float, dtype: str) -> Layer:
    if dtype == "float32":
        return layers.LeakyReLU(negative_slope=slope)
    return ExactLeakyReLU(slope)


def elu(alpha: float) -> Layer:
    return layers.ELU(alpha)


def selu(kink: str) -> Layer:
    if kink == "right":
        return layers.Activation("selu")
    return LeftSELU()


def gelu(approximate: bool, dtype: str) -> Layer:
    if dtype == "float32" and not approximate:
        return layers.Activation("gelu")
    return GELU(approximate)


def silu() -> Layer:
    return layers.Activation("silu")


def softplus(threshold: float) -> Layer:
    if threshold >= 40:  # above 40, log(1 + exp(x)) is x even in float64
        return layers.Activation("softplus")
    return LinearSoftplus(threshold)


def relu6() -> Layer:
    return layers.Activation("relu6")


def hard_sigmoid() -> Layer:
    return layers.Activation("hard_sigmoid")


def softmax(axis: int) -> Layer:
    return layers.Softmax(axis)


def log_softmax(axis: int) -> Layer:
    if axis == -1:
        return layers.Activation("log_softmax")
    return LogSoftmax(axis)


def rescale(scale: float, offset: float, dtype: str) -> Layer:
    if dtype == "float32":
        return layers.Rescaling(scale, offset)
    return ExactRescaling(scale, offset)


def clip(low: float, high: float) -> Layer:
    if low == 0:
        return layers.ReLU(max_value=None if high == math.inf else high)
    return Clip(None if low == -math.inf else low, None if high == math.inf else high)


class Elementwise(Saved, Layer):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.supports_masking = True

    def build(self, input_shape: tuple[int, ...]) -> None:
        """It has no weights."""

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


@register_keras_serializable("gradparity")
class KinkedReLU(Elementwise):
    """A ReLU with any slope at exactly zero."""

    def __init__(self, slope_at_zero: float, **options: Any) -> None:
        super().__init__(**options)
        self.slope_at_zero = slope_at_zero

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(x == 0, self.slope_at_zero * x, tf.nn.relu(x))


@register_keras_serializable("gradparity")
class ExactLeakyReLU(Elementwise):
    """The built-in's slope is a float32."""

    def __init__(self, slope: float, **options: Any) -> None:
        super().__init__(**options)
        self.slope = slope

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(x > 0, x, self.slope * x)


@register_keras_serializable("gradparity")
class LeftSELU(Elementwise):
    """Takes its slope at zero from the left of the kink, as PyTorch does."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(x == 0, 1.7580993408473766 * x, tf.nn.selu(x))


@register_keras_serializable("gradparity")
class GELU(Elementwise):
    """Either form, with constants that are exact in float64 too."""

    def __init__(self, approximate: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.approximate = approximate

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if self.approximate:
            c = math.sqrt(2 / math.pi)
            return x * (1 + tf.tanh(c * (x + 0.044715 * x * x * x))) / 2
        return x * (1 + tf.math.erf(x / 2**0.5)) / 2


@register_keras_serializable("gradparity")
class LinearSoftplus(Elementwise):
    """Returns x itself above a threshold, as PyTorch does."""

    def __init__(self, threshold: float, **options: Any) -> None:
        super().__init__(**options)
        self.threshold = threshold

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(x > self.threshold, x, tf.nn.softplus(x))


@register_keras_serializable("gradparity")
class LogSoftmax(Elementwise):
    """Over any axis. The built-in takes only the last."""

    def __init__(self, axis: int = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.log_softmax(x, self.axis)


@register_keras_serializable("gradparity")
class ExactRescaling(Elementwise):
    """The built-in's constants are float32."""

    def __init__(self, scale: float, offset: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.scale, self.offset = scale, offset

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.scale * x + self.offset


@register_keras_serializable("gradparity")
class Clip(Elementwise):
    """Holds each number between two limits. None is no limit."""

    def __init__(self, low: float | None = None, high: float | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.low, self.high = low, high

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if self.low is not None:
            x = tf.where(x <= self.low, tf.constant(self.low, x.dtype), x)
        if self.high is not None:
            x = tf.where(x >= self.high, tf.constant(self.high, x.dtype), x)
        return x
