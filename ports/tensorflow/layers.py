"""Dense, residual, reshaping and dropout layers in Keras."""

import tensorflow as tf
from keras import Layer, Sequential, layers

from .. import Array


def dense(weight: Array, bias: Array | None) -> Layer:
    return layers.Dense(units=len(weight), use_bias=bias is not None)


def residual() -> Layer:
    return layers.Add()  # called on the list [branch, shortcut]


def transpose() -> Layer:
    return layers.Permute((2, 1))


def flatten(order: str, input_shape: tuple[int, ...]) -> Layer:
    match order, len(input_shape):
        case "channels_first", 4:  # Keras holds images channels last
            return Sequential([layers.Permute((3, 1, 2)), layers.Flatten()])
        case "channels_last", 3:
            return Sequential([layers.Permute((2, 1)), layers.Flatten()])
    return layers.Flatten()


def reshape(shape: tuple[int, ...], input_shape: tuple[int, ...]) -> Layer:
    before = [layers.Permute((3, 1, 2))] if len(input_shape) == 4 else []
    after = [layers.Permute((2, 3, 1))] if len(shape) == 3 else []
    return Sequential([*before, layers.Reshape(shape), *after])


def dropout(
    rate: float, whole_channels: bool, shared_mask: bool, input_shape: tuple[int, ...]
) -> Layer:
    if shared_mask:
        return SharedDropout(rate)
    if whole_channels and len(input_shape) == 3:
        return layers.Dropout(rate, noise_shape=(None, None, 1))
    return layers.SpatialDropout2D(rate) if whole_channels else layers.Dropout(rate)


class SharedDropout(Layer):
    """Dropout with a given mask: no seed makes two frameworks draw the same one."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def call(self, x: tf.Tensor, keep: tf.Tensor | None = None) -> tf.Tensor:
        return x if keep is None else x * tf.cast(keep, x.dtype) / (1 - self.rate)
