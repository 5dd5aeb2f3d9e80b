"""Convolution, padding and pooling in Keras."""

from typing import Any

import keras
import tensorflow as tf
from keras import Layer, Sequential, layers

from .. import Array, Margins, Pair, Saved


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
    if pad_value == 0:
        return Sequential([zero_pad2d(margins), layers.MaxPooling2D(size, stride)])
    return PaddedMaxPool(size, stride, margins, None if pad_value == -float("inf") else pad_value)


def avg_pool2d(
    size: Pair, stride: Pair, padding: Margins | str, margins: Margins, count_padding: bool
) -> Layer:
    if not any(margins):
        return layers.AveragePooling2D(size, stride)
    if count_padding:
        return Sequential([zero_pad2d(margins), layers.AveragePooling2D(size, stride)])
    if padding == "same":
        return layers.AveragePooling2D(size, stride, "same")
    return PaddedAvgPool(size, stride, margins)


def global_avg_pool2d() -> Layer:
    return layers.GlobalAveragePooling2D()


def global_max_pool2d(ties: str, input_shape: tuple[int, ...]) -> Layer:
    if ties == "shared":
        return layers.GlobalMaxPooling2D()
    return Sequential([layers.MaxPooling2D(input_shape[2:]), layers.Flatten()])


class PaddedPool(Saved, Layer):
    """Pooling with any margins (top, bottom, left, right)."""

    def __init__(
        self,
        pool_size: Pair,
        strides: Pair,
        margins: Margins,
        pad_value: float | None = None,
        data_format: str = "channels_last",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.pool_size, self.strides, self.margins = pool_size, strides, tuple(margins)
        self.pad_value, self.data_format = pad_value, data_format

    def pooled(self, pool: Any, x: tf.Tensor, value: float) -> tf.Tensor:
        first = self.data_format == "channels_first"
        x = tf.transpose(x, (0, 2, 3, 1)) if first else x
        top, bottom, left, right = self.margins
        margins = [(0, 0), (top, bottom), (left, right), (0, 0)]
        x = tf.pad(x, margins, constant_values=tf.constant(value, x.dtype))
        y = pool(x, self.pool_size, self.strides, "VALID")
        return tf.transpose(y, (0, 3, 1, 2)) if first else y


@keras.saving.register_keras_serializable("gradparity")
class PaddedMaxPool(PaddedPool):
    """Its margins never win, unless they are given a value."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        value = -float("inf") if self.pad_value is None else self.pad_value
        return self.pooled(tf.nn.max_pool2d, x, value)


@keras.saving.register_keras_serializable("gradparity")
class PaddedAvgPool(PaddedPool):
    """Its margins are left out of the average."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        share = self.pooled(tf.nn.avg_pool2d, tf.ones_like(x), 0)
        return self.pooled(tf.nn.avg_pool2d, x, 0) / share


@keras.saving.register_keras_serializable("gradparity")
class GeneralConv2D(Saved, layers.Conv2D):
    """Conv2D refuses a stride together with a dilation, and compiles each eager grouped call
    afresh. This one runs an ordinary convolution for each group, and allows both."""

    def __init__(self, *arguments: Any, strides: Any = 1, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.strides = (strides, strides) if isinstance(strides, int) else tuple(strides)

    def convolution_op(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        axis = 1 if self.data_format == "channels_first" else -1
        parts = zip(tf.split(x, self.groups, axis), tf.split(kernel, self.groups, -1), strict=True)
        settings = self.strides, self.padding, self.data_format, self.dilation_rate
        return tf.concat([keras.ops.conv(*part, *settings) for part in parts], axis)
