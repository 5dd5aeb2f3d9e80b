"""Guesses what a Keras layer is, in the reference's terms."""

import math
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from ....names import name_of
from ....pieces import Spec
from ....recording.recording import Held
from ....siblings import load_port, ports
from ....siblings import reference as ref
from .images import DEPTHWISE, read_image_layer

build = load_port("tensorflow", "build")
activations = load_port("tensorflow", "activations")
norms = load_port("tensorflow", "normalization")
label_of, shortest, TO_FIRST = ports.label_of, ports.spelling.shortest, build.TO_FIRST
Axes = tuple[int, ...] | None


def read_layer(layer: keras.Layer, x: tf.Tensor, training: bool) -> tuple[Spec | None, Axes]:
    """The guess, or None, and the transposition of the layer's tensors to our layout."""
    rank = len(x.shape)
    last = getattr(layer, "data_format", "channels_last") == "channels_last"
    image = TO_FIRST if rank == 4 and last else None
    if isinstance(layer, layers.BatchNormalization):
        axis = layer.axis % rank
        spec: Any = {"kind": "batch_norm", "eps": layer.epsilon, "running_variance": "biased"}
        spec |= {"momentum": shortest(round(1 - layer.momentum, 15))}
        spec |= {k: v for k, v in (label_of(layer) or {}).items() if k == "running_variance"}
        if isinstance(layer, norms.UnbiasedBatchNorm):
            spec["running_variance"] = "unbiased"
        frozen = not layer.trainable or isinstance(layer, norms.FrozenBatchNorm)
        spec["trains_on"] = "batch" if training and not frozen else "running"
        return spec, (0, axis, *(a for a in range(1, rank) if a != axis))
    to_first = (0, rank - 1, *range(1, rank - 1)) if last and rank > 2 else None
    spec = read_image_layer(layer, tuple(x.shape), last)
    if spec and (spec["kind"].startswith("conv") or not label_of(layer)):
        return spec, to_first
    if spec := label_of(layer):
        return spec, to_first if spec["kind"].endswith("1d") else image
    if isinstance(layer, layers.GroupNormalization):
        axis = layer.axis % rank
        kind = "instance_norm" if layer.groups == x.shape[axis] and rank > 2 else "group_norm"
        spec = {"kind": kind, "eps": layer.epsilon, "groups": layer.groups}
        return spec, (0, axis, *(a for a in range(1, rank) if a != axis))
    if isinstance(layer, layers.Embedding):
        return {"kind": "embedding"}, None
    if isinstance(layer, layers.Dense):
        return {"kind": "dense"}, None
    if isinstance(layer, layers.LayerNormalization | layers.RMSNormalization):
        held = [layer.axis] if isinstance(layer.axis, int) else layer.axis
        axes = tuple(sorted(our_axis(axis, rank) for axis in held))
        kind = "rms_norm" if isinstance(layer, layers.RMSNormalization) else "layer_norm"
        return {"kind": kind, "eps": layer.epsilon, "axes": axes}, image
    if isinstance(layer, layers.Softmax) and isinstance(layer.axis, int):
        return {"kind": "softmax", "axis": our_axis(layer.axis, rank)}, image
    if isinstance(layer, layers.SpatialDropout2D):
        return {"kind": "dropout", "rate": float(layer.rate), "whole_channels": True}, image
    if isinstance(layer, layers.Dropout) and layer.noise_shape is None:
        return {"kind": "dropout", "rate": float(layer.rate)}, None
    if isinstance(layer, layers.Activation):
        return read_activation(layer.activation, rank)
    return read_other(layer), None


def read_other(layer: keras.Layer) -> Spec | None:
    if isinstance(layer, layers.ReLU) and layer.max_value is None and not layer.threshold:
        slope = layer.negative_slope
        return {"kind": "leaky_relu", "slope": float(slope)} if slope else {"kind": "relu"}
    if isinstance(layer, layers.ReLU) and not (layer.threshold or layer.negative_slope):
        return {"kind": "relu6"} if layer.max_value == 6 else clip(0, layer.max_value)
    if isinstance(layer, activations.Clip):
        return clip(layer.low, layer.high)
    if isinstance(layer, layers.LeakyReLU):
        return {"kind": "leaky_relu", "slope": float(layer.negative_slope)}
    if isinstance(layer, layers.ELU):
        return {"kind": "elu", "alpha": float(layer.alpha)}
    if [len(weight.shape) for weight in layer.weights] in ([2], [2, 1]):
        return {"kind": "dense"}  # perhaps one written by hand
    return None


def clip(low: float | None, high: float | None) -> Spec:
    limits = -math.inf if low is None else low, math.inf if high is None else high
    return {"kind": "clip", "low": float(limits[0]), "high": float(limits[1])}


def read_weight(
    layer: keras.Layer, variable: keras.Variable, name: str, spec: Spec, x: tf.Tensor
) -> tuple[str, Held] | None:
    """The reference's name for one of a layer's variables, and how the layer holds it."""
    role, shape = build.NAMES.get(variable.name), tuple(variable.shape)
    if variable.name == "num_batches_tracked":
        return "count", Held(name, (), ())
    if role is None and spec["kind"] == "dense" and "lora" not in variable.name:
        role = "bias" if len(shape) == 1 else "weight"
    if role is None:
        return None
    if isinstance(layer, DEPTHWISE) and role == "weight":
        shape = (*shape[:-2], 1, shape[-2] * shape[-1])  # one group for each channel
    order = build.keras_order(spec | {"input_shape": x.shape}, role)
    return role, Held(name, shape, tuple(order.index(axis) for axis in range(len(order))))


def read_activation(function: Any, rank: int) -> tuple[Spec | None, Axes]:
    name = {"swish": "silu"}.get(name_of(function), name_of(function))
    if not getattr(function, "__module__", "").startswith(("keras.", "tensorflow.")):
        return None, None
    if name in ("softmax", "log_softmax"):
        return {"kind": name, "axis": our_axis(-1, rank)}, TO_FIRST if rank == 4 else None
    if issubclass(ref.LAYERS.get(name, object), ref.Activation):
        return {"kind": name, "slope": 0.2}, None
    return None, None


def our_axis(axis: int, rank: int) -> int:
    return TO_FIRST.index(axis % rank) if rank == 4 else axis % rank
