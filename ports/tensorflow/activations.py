"""Activations in Keras.

Some built-ins round their constants to float32, so in float64 they are written out here.
"""

import math

import tensorflow as tf
from keras import Layer, layers


def sigmoid() -> Layer:
    return layers.Activation("sigmoid")


def tanh() -> Layer:
    return layers.Activation("tanh")


def relu(slope_at_zero: float) -> Layer:
    if slope_at_zero == 0:
        return layers.ReLU()
    return layers.Lambda(lambda x: tf.where(x == 0, slope_at_zero * x, tf.nn.relu(x)))


def leaky_relu(slope: float, dtype: str) -> Layer:
    if dtype == "float32":
        return layers.LeakyReLU(negative_slope=slope)
    return layers.Lambda(lambda x: tf.where(x > 0, x, slope * x))


def elu(alpha: float) -> Layer:
    return layers.ELU(alpha)


def selu(kink: str) -> Layer:
    if kink == "right":
        return layers.Activation("selu")
    return layers.Lambda(lambda x: tf.where(x == 0, 1.7580993408473766 * x, tf.nn.selu(x)))


def gelu(approximate: bool, dtype: str) -> Layer:
    if approximate:
        c = math.sqrt(2 / math.pi)
        return layers.Lambda(lambda x: x * (1 + tf.tanh(c * (x + 0.044715 * x * x * x))) / 2)
    if dtype == "float32":
        return layers.Activation("gelu")
    return layers.Lambda(lambda x: x * (1 + tf.math.erf(x / 2**0.5)) / 2)


def silu() -> Layer:
    return layers.Activation("silu")


def softplus(threshold: float) -> Layer:
    if threshold >= 40:  # above 40, log(1 + exp(x)) is x even in float64
        return layers.Activation("softplus")
    return layers.Lambda(lambda x: tf.where(x > threshold, x, tf.nn.softplus(x)))


def relu6() -> Layer:
    return layers.Activation("relu6")


def hard_sigmoid() -> Layer:
    return layers.Activation("hard_sigmoid")


def softmax(axis: int) -> Layer:
    return layers.Softmax(axis)


def log_softmax(axis: int) -> Layer:
    if axis == -1:
        return layers.Activation("log_softmax")
    return layers.Lambda(lambda x: tf.nn.log_softmax(x, axis))


def rescale(scale: float, offset: float, dtype: str) -> Layer:
    if dtype == "float32":
        return layers.Rescaling(scale, offset)
    return layers.Lambda(lambda x: scale * x + offset)
