"""Convolution, padding and pooling in Keras, over one axis or two. The channels come last."""

from typing import Any

import keras
import tensorflow as tf
from keras import Layer, Sequential, layers

from .. import Array, Saved, Sizes, by_axis

# Keras has a class for each number of axes.
CONV = {1: layers.Conv1D, 2: layers.Conv2D}
MAX_POOL = {1: layers.MaxPooling1D, 2: layers.MaxPooling2D}
AVG_POOL = {1: layers.AveragePooling1D, 2: layers.AveragePooling2D}
GLOBAL_MAX_POOL = {1: layers.GlobalMaxPooling1D, 2: layers.GlobalMaxPooling2D}
GLOBAL_AVG_POOL = {1: layers.GlobalAveragePooling1D, 2: layers.GlobalAveragePooling2D}


def convolution(
    weight: Array,
    bias: Array | None,
    padding: Sizes | str,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
) -> Layer:
    filters, _, *window = weight.shape
    plain = groups == 1 and (max(stride) == 1 or max(dilation) == 1)
    conv = (CONV if plain else GENERAL_CONV)[len(window)](
        filters,
        kernel_size=window,
        strides=stride,
        padding="same" if padding == "same" else "valid",
        dilation_rate=dilation,
        groups=groups,
        use_bias=bias is not None,
    )
    if isinstance(padding, str) or not any(padding):
        return conv
    return Sequential([zero_pad(padding), conv])


def zero_pad(padding: Sizes) -> Layer:
    if len(padding) == 2:
        return layers.ZeroPadding1D(padding)
    return layers.ZeroPadding2D(by_axis(padding))


def max_pool(
    size: Sizes, stride: Sizes, padding: Sizes | str, margins: Sizes, pad_value: float
) -> Layer:
    pool = MAX_POOL[len(size)]
    if not any(margins):
        return pool(size, stride)
    if padding == "same" and pad_value == -float("inf"):
        return pool(size, stride, "same")
    if pad_value == 0:
        return Sequential([zero_pad(margins), pool(size, stride)])
    return PaddedMaxPool(size, stride, margins, None if pad_value == -float("inf") else pad_value)


def avg_pool(
    size: Sizes, stride: Sizes, padding: Sizes | str, margins: Sizes, count_padding: bool
) -> Layer:
    pool = AVG_POOL[len(size)]
    if not any(margins):
        return pool(size, stride)
    if count_padding:
        return Sequential([zero_pad(margins), pool(size, stride)])
    if padding == "same":
        return pool(size, stride, "same")
    return PaddedAvgPool(size, stride, margins)


def global_avg_pool(input_shape: Sizes) -> Layer:
    return GLOBAL_AVG_POOL[len(input_shape) - 2]()


def global_max_pool(ties: str, input_shape: Sizes) -> Layer:
    places = input_shape[2:]
    if ties == "shared":
        return GLOBAL_MAX_POOL[len(places)]()
    return Sequential([MAX_POOL[len(places)](places), layers.Flatten()])


conv1d = conv2d = convolution
zero_pad2d = zero_pad
max_pool1d = max_pool2d = max_pool
avg_pool1d = avg_pool2d = avg_pool
global_avg_pool1d = global_avg_pool2d = global_avg_pool
global_max_pool1d = global_max_pool2d = global_max_pool


class PaddedPool(Saved, Layer):
    """Pooling with any margins (top, bottom, left, right)."""

    def __init__(
        self,
        pool_size: Sizes,
        strides: Sizes,
        margins: Sizes,
        pad_value: float | None = None,
        data_format: str = "channels_last",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.pool_size, self.strides, self.margins = pool_size, strides, tuple(margins)
        self.pad_value, self.data_format = pad_value, data_format

    def pooled(self, pool: Any, x: tf.Tensor, value: float) -> tf.Tensor:
        first = self.data_format == "channels_first"
        x = keras.ops.moveaxis(x, 1, -1) if first else x
        margins = [(0, 0), *by_axis(self.margins), (0, 0)]
        x = tf.pad(x, margins, constant_values=tf.constant(value, x.dtype))
        y = pool(x, self.pool_size, self.strides, "VALID")
        return keras.ops.moveaxis(y, -1, 1) if first else y


@keras.saving.register_keras_serializable("gradparity")
class PaddedMaxPool(PaddedPool):
    """Its margins never win, unless they are given a value."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        value = -float("inf") if self.pad_value is None else self.pad_value
        return self.pooled(tf.nn.max_pool, x, value)


@keras.saving.register_keras_serializable("gradparity")
class PaddedAvgPool(PaddedPool):
    """Its margins are left out of the average."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        share = self.pooled(tf.nn.avg_pool, tf.ones_like(x), 0)
        return self.pooled(tf.nn.avg_pool, x, 0) / share


class GeneralConv(Saved, Layer):
    """Conv2D refuses a stride together with a dilation, and compiles each eager grouped call
    afresh. This one runs an ordinary convolution for each group, and allows both."""

    def __init__(self, *arguments: Any, strides: Any = 1, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.strides = (strides,) * self.rank if isinstance(strides, int) else tuple(strides)

    def convolution_op(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        axis = 1 if self.data_format == "channels_first" else -1
        parts = zip(tf.split(x, self.groups, axis), tf.split(kernel, self.groups, -1), strict=True)
        settings = self.strides, self.padding, self.data_format, self.dilation_rate
        return tf.concat([keras.ops.conv(*part, *settings) for part in parts], axis)


@keras.saving.register_keras_serializable("gradparity")
class GeneralConv1D(GeneralConv, layers.Conv1D):
    pass


@keras.saving.register_keras_serializable("gradparity")
class GeneralConv2D(GeneralConv, layers.Conv2D):
    pass


GENERAL_CONV = {1: GeneralConv1D, 2: GeneralConv2D}
