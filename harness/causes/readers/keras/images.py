"""Reads Keras' convolution, pooling, padding and upsampling, over one axis or two."""

from typing import Any

import numpy as np
from keras import layers

from ....pieces import Spec

DEPTHWISE = layers.DepthwiseConv1D, layers.DepthwiseConv2D
CONVOLUTIONS = layers.Conv1D, layers.Conv2D, *DEPTHWISE
TRANSPOSED = layers.Conv1DTranspose, layers.Conv2DTranspose
POOLS = {
    "max_pool": (layers.MaxPooling1D, layers.MaxPooling2D),
    "avg_pool": (layers.AveragePooling1D, layers.AveragePooling2D),
}
GLOBAL_POOLS = {
    "global_avg_pool": (layers.GlobalAveragePooling1D, layers.GlobalAveragePooling2D),
    "global_max_pool": (layers.GlobalMaxPooling1D, layers.GlobalMaxPooling2D),
}


def read_image_layer(layer: Any, shape: tuple[int, ...], channels_last: bool) -> Spec | None:
    axes = f"{len(shape) - 2}d"
    if isinstance(layer, (*CONVOLUTIONS, *TRANSPOSED)):
        spec = {"stride": layer.strides, "dilation": layer.dilation_rate} | padding_of(layer)
        if isinstance(layer, TRANSPOSED):
            return spec | {"kind": f"conv_transpose{axes}", "output_padding": added_by(layer)}
        groups = getattr(layer, "groups", shape[-1 if channels_last else 1])
        return spec | {"kind": f"conv{axes}", "groups": groups}
    for family, kinds in POOLS.items():
        if isinstance(layer, kinds):
            sizes = {"size": layer.pool_size, "stride": layer.strides, "count_padding": False}
            return {"kind": family + axes} | padding_of(layer) | sizes
    for family, kinds in GLOBAL_POOLS.items():
        if isinstance(layer, kinds):
            return {"kind": family + axes, "ties": "shared"}
    if isinstance(layer, layers.ZeroPadding1D | layers.ZeroPadding2D):
        return {"kind": "zero_pad2d", "padding": tuple(np.ravel(layer.padding).tolist())}
    if isinstance(layer, layers.Cropping1D | layers.Cropping2D):
        return {"kind": "zero_pad2d", "padding": tuple((-np.ravel(layer.cropping)).tolist())}
    if isinstance(layer, layers.UpSampling2D) and layer.interpolation in ("nearest", "bilinear"):
        return {"kind": "upsample2d", "scale": tuple(layer.size), "mode": layer.interpolation}
    return None


def spans(layer: Any) -> list[int]:
    sizes = zip(layer.kernel_size, layer.dilation_rate, strict=True)
    return [(size - 1) * gap + 1 for size, gap in sizes]


def padding_of(layer: Any) -> Spec:
    if layer.padding == "causal":
        return {"padding": (spans(layer)[0] - 1, 0)}
    return {"padding": "same" if layer.padding == "same" else (0, 0) * len(layer.strides)}


def added_by(layer: Any) -> tuple[int, ...]:
    """The places that a transposed convolution's output has beyond its kernel's reach."""
    if layer.output_padding is not None:
        return tuple(layer.output_padding)
    return tuple(
        max(step - span, 0) for step, span in zip(layer.strides, spans(layer), strict=True)
    )
