"""Layers that make a signal or an image larger, in Keras."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import Layer, Sequential, layers

from .. import Array, Pair, Saved, Sizes, by_axis

CONV_TRANSPOSE = {1: layers.Conv1DTranspose, 2: layers.Conv2DTranspose}
CROPPING = {1: layers.Cropping1D, 2: layers.Cropping2D}


def transposed_convolution(
    weight: Array,
    bias: Array | None,
    padding: Sizes | str,
    margins: Sizes,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
) -> Layer:
    _, filters_per_group, *window = weight.shape
    filters, use_bias = filters_per_group * groups, bias is not None
    if groups > 1 or max(dilation) > 1:
        sizes = tuple(window), stride, margins, dilation
        return GeneralConvTranspose(filters, *sizes, groups, use_bias)
    kind = CONV_TRANSPOSE[len(window)]
    if padding == "same":
        return kind(filters, window, stride, "same", use_bias=use_bias)
    added = tuple(max(-after, 0) for after in margins[1::2])
    usual = tuple(max(step - size, 0) for step, size in zip(stride, window, strict=True))
    extra = None if added == usual else added
    conv = kind(filters, window, stride, output_padding=extra, use_bias=use_bias)
    if max(margins) <= 0:
        return conv
    crops = by_axis(tuple(max(margin, 0) for margin in margins))
    return Sequential([conv, CROPPING[len(crops)](crops if len(crops) > 1 else crops[0])])


conv_transpose1d = conv_transpose2d = transposed_convolution


def upsample2d(scale: Pair, mode: str, align: str, dtype: str) -> Layer:
    if mode == "nearest" or (align == "edges" and dtype == "float32"):
        return layers.UpSampling2D(scale, interpolation=mode)
    return Bilinear(scale, align)


def pixel_shuffle(factor: int, order: str) -> Layer:
    return PixelShuffle(factor, order)


@keras.saving.register_keras_serializable("gradparity")
class GeneralConvTranspose(Saved, Layer):
    """With groups and a dilation. It crops `margins` (top, bottom, left, right) from its output."""

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sizes,
        strides: int | Sizes,
        margins: Sizes,
        dilation_rate: int | Sizes = 1,
        groups: int = 1,
        use_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.filters, self.groups, self.use_bias = filters, groups, use_bias
        self.margins = tuple(margins)
        self.kernel_size, self.strides, self.dilation_rate = (
            tuple(np.broadcast_to(sizes, len(margins) // 2).tolist())
            for sizes in (kernel_size, strides, dilation_rate)
        )

    def build(self, input_shape: Sizes) -> None:
        shape = *self.kernel_size, self.filters // self.groups, input_shape[-1]
        self.kernel = self.add_weight(shape, "glorot_uniform", name="kernel")
        if self.use_bias:
            self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        kernel = tf.convert_to_tensor(self.kernel)
        for axis, gap in enumerate(self.dilation_rate):  # a dilated kernel has zeros in its gaps
            spread = np.eye((kernel.shape[axis] - 1) * gap + 1)[:, ::gap]
            kernel = mixed(kernel, spread, axis)
        groups = zip(tf.split(x, self.groups, -1), tf.split(kernel, self.groups, -1), strict=True)
        added = [max(-after, 0) for after in self.margins[1::2]]
        each = [
            keras.ops.conv_transpose(*g, self.strides, "valid", added, "channels_last")
            for g in groups
        ]
        kept = [
            slice(before, -after if after > 0 else None) for before, after in by_axis(self.margins)
        ]
        y = tf.concat(each, -1)[:, *kept]
        return y + self.bias if self.use_bias else y


def mixed(x: tf.Tensor, shares: Array, axis: int) -> tf.Tensor:
    """Along this axis, each new place takes its `shares` [new, old] of the old ones."""
    product = tf.tensordot(x, tf.constant(shares, x.dtype), [[axis], [1]])
    return keras.ops.moveaxis(product, -1, axis)


@keras.saving.register_keras_serializable("gradparity")
class Bilinear(Saved, Layer):
    """UpSampling2D computes in float32 whatever its dtype, and always aligns the outer edges."""

    def __init__(self, size: int | Pair, align: str = "edges", **options: Any) -> None:
        super().__init__(**options)
        self.size, self.align = (size, size) if isinstance(size, int) else tuple(size), align

    def call(self, x: tf.Tensor) -> tf.Tensor:
        for axis, scale in enumerate(self.size, 1):
            old, new = np.arange(x.shape[axis]), np.arange(x.shape[axis] * scale)
            positions = {
                "edges": (new + 0.5) / scale - 0.5,
                "corners": np.linspace(0, old[-1], len(new)),
                "origin": new / scale,
            }[self.align]
            shares = [np.interp(positions, old, pixel) for pixel in np.eye(len(old))]
            x = mixed(x, np.transpose(shares), axis)
        return x


@keras.saving.register_keras_serializable("gradparity")
class PixelShuffle(Saved, Layer):
    """Keras has no layer for depth_to_space. With "channels_first" this has PyTorch's order."""

    def __init__(self, factor: int, order: str = "channels_last", **options: Any) -> None:
        super().__init__(**options)
        self.factor, self.order = factor, order

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if self.order == "channels_first":
            by_channel = np.arange(x.shape[-1]).reshape(-1, self.factor**2)
            x = mixed(x, np.eye(x.shape[-1])[by_channel.T.ravel()], axis=3)
        return tf.nn.depth_to_space(x, self.factor)
