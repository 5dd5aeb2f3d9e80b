"""Convolution, padding and pooling in Keras."""

from typing import Any

import keras
import tensorflow as tf
from keras import Layer, Sequential, layers

from .. import Array, Margins, Pair


def conv2d(
    weight: Array,
    bias: Array | None,
    padding: Margins | str,
    stride: Pair,
    dilation: Pair,
    groups: int,
) -> Layer:
    filters, _, height, width = weight.shape
    plain = groups == 1 and (max(stride) == 1 or max(dilation) == 1)
    conv = (layers.Conv2D if plain else GeneralConv2D)(
        filters,
        kernel_size=(height, width),
        strides=stride,
        padding="same" if padding == "same" else "valid",
        dilation_rate=dilation,
        groups=groups,
        use_bias=bias is not None,
    )
    if isinstance(padding, str) or not any(padding):
        return conv
    return Sequential([zero_pad2d(padding), conv])


def zero_pad2d(padding: Margins) -> Layer:
    top, bottom, left, right = padding
    return layers.ZeroPadding2D(((top, bottom), (left, right)))


def max_pool2d(
    size: Pair, stride: Pair, padding: Margins | str, margins: Margins, pad_value: float
) -> Layer:
    if not any(margins):
        return layers.MaxPooling2D(size, stride)
    if padding == "same" and pad_value == -float("inf"):
        return layers.MaxPooling2D(size, stride, "same")
    return layers.Lambda(
        lambda x: tf.nn.max_pool2d(pad(x, margins, pad_value), size, stride, "VALID")
    )


def avg_pool2d(
    size: Pair, stride: Pair, padding: Margins | str, margins: Margins, count_padding: bool
) -> Layer:
    if not any(margins):
        return layers.AveragePooling2D(size, stride)
    if count_padding:
        return Sequential([zero_pad2d(margins), layers.AveragePooling2D(size, stride)])
    if padding == "same":
        return layers.AveragePooling2D(size, stride, "same")

    def average(x: tf.Tensor) -> tf.Tensor:
        return tf.nn.avg_pool2d(pad(x, margins, 0), size, stride, "VALID")

    return layers.Lambda(lambda x: average(x) / average(tf.ones_like(x)))


def global_avg_pool2d() -> Layer:
    return layers.GlobalAveragePooling2D()


def global_max_pool2d(ties: str, input_shape: tuple[int, ...]) -> Layer:
    if ties == "shared":
        return layers.GlobalMaxPooling2D()
    return Sequential([layers.MaxPooling2D(input_shape[2:]), layers.Flatten()])


def pad(x: tf.Tensor, margins: Margins, value: float) -> tf.Tensor:
    top, bottom, left, right = margins
    value = tf.constant(value, x.dtype)
    return tf.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=value)


@keras.saving.register_keras_serializable("gradparity")
class GeneralConv2D(layers.Conv2D):
    """Conv2D refuses a stride together with a dilation, and compiles each eager grouped call
    afresh. This one runs an ordinary convolution for each group, and allows both."""

    def __init__(self, *arguments: Any, strides: Pair, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.strides = tuple(strides)

    def convolution_op(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        parts = zip(tf.split(x, self.groups, -1), tf.split(kernel, self.groups, -1), strict=True)
        settings = self.strides, self.padding, "channels_last", self.dilation_rate
        return tf.concat([keras.ops.conv(*part, *settings) for part in parts], -1)
