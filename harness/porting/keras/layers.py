"""The Keras layers that are layers of the catalogue."""

import inspect
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ...causes.readers.keras.layers import read_activation, read_layer
from ...names import name_of
from ...pieces import Spec
from ...recording.keras.models import key_of
from ...siblings import load_port, ports
from ..graph import Node, Untranslatable, Value
from ..pieces import add_piece, piece_of
from ..sizes import to_first, to_last

if TYPE_CHECKING:
    from .reader import Reader

arrays = load_port("tensorflow", "arrays")
CONVOLUTIONS = layers.Conv1D, layers.Conv2D, layers.Conv1DTranspose, layers.Conv2DTranspose
DEPTHWISE = layers.DepthwiseConv1D, layers.DepthwiseConv2D
SEPARABLE = layers.SeparableConv1D, layers.SeparableConv2D
ACTIVATED = layers.Dense, *CONVOLUTIONS, *DEPTHWISE, *SEPARABLE
BY_CHANNEL = (
    *(*CONVOLUTIONS, *DEPTHWISE, *SEPARABLE, layers.UpSampling2D),
    *(layers.MaxPooling1D, layers.MaxPooling2D, layers.AveragePooling1D, layers.AveragePooling2D),
    *(layers.BatchNormalization, layers.GroupNormalization),
    *(layers.SpatialDropout1D, layers.SpatialDropout2D),
)
SEQUENCES = layers.RNN, layers.Bidirectional, layers.MultiHeadAttention
WHOLE = (
    *(*BY_CHANNEL, *SEQUENCES, layers.Dense, layers.Embedding, layers.Dropout),
    *(layers.LayerNormalization, layers.RMSNormalization, layers.GlobalAveragePooling1D),
    *(layers.ReLU, layers.LeakyReLU, layers.ELU, layers.Softmax),
)
VARIANTS: dict[str, Spec] = {  # as the ports and converted models have them
    "UnbiasedBatchNorm": {"running_variance": "unbiased"},
    "FixedScaleBatchNorm": {"running_variance": "unbiased"},
    "CumulativeBatchNorm": {"running_variance": "unbiased"},
    "FrozenBatchNorm": {},
    "FixedPaddingEmbedding": {"trains_padding": False},
    "GeneralConv1D": {},
    "GeneralConv2D": {},
}
OPERATIONS = {
    "Gelu": "gelu",
    "Silu": "silu",
    "HardSigmoid": "hard_sigmoid",
    "HardSilu": "hard_silu",
}
OTHER_ACTIVATIONS = "hard_silu", "mish"
EXTRAS = "_regularizer", "_constraint"


def is_whole(layer: Any) -> bool:
    """A subclass that has a `call` of its own is read from what that runs."""
    if isinstance(layer, layers.TimeDistributed):
        return type(layer.layer) is layers.Dense and name_of(layer.layer.activation) == "linear"
    owner = next(kind for kind in type(layer).__mro__ if "call" in vars(kind))
    return isinstance(layer, WHOLE) and (
        owner.__module__.startswith("keras.") or name_of(layer) in VARIANTS
    )


def is_known_activation(function: Any) -> bool:
    is_stock = getattr(function, "__module__", "").startswith("keras.src.activations")
    return is_stock and (
        name_of(function) in OTHER_ACTIVATIONS or bool(read_activation(function, 2)[0])
    )


def activation(reader: "Reader", function: Any, x: tf.Tensor) -> Value:
    if name_of(function) in OTHER_ACTIVATIONS:
        return reader.graph.elementwise(name_of(function), reader.value(x))
    spec: Any = read_activation(function, 2)[0]
    return elementwise(reader, spec | {"axis": -1}, x)


def operation(reader: "Reader", operation: Any, x: tf.Tensor) -> Value:
    if (kind := OPERATIONS[name_of(operation)]) in OTHER_ACTIVATIONS:
        return reader.graph.elementwise(kind, reader.value(x))
    return elementwise(
        reader, {"kind": kind, "approximate": getattr(operation, "approximate", False)}, x
    )


def elementwise(reader: "Reader", spec: Spec, x: tf.Tensor) -> Value:
    piece = piece_of(spec | {"kink": "right"})
    return add_piece(reader.graph, piece, reader.value(x), tuple(x.shape))


def extras_of(layer: Any) -> dict[str, Any]:
    """Its regularizers and constraints, by the arguments that they were given as."""
    layer = getattr(
        layer, "forward_layer", layer.layer if isinstance(layer, layers.TimeDistributed) else layer
    )
    names = [*inspect.signature(type(layer)).parameters, "activity_regularizer"]
    found = {name: getattr(layer, name, None) for name in names if name.endswith(EXTRAS)}
    return {name: extra for name, extra in found.items() if extra is not None}


def require_nothing_lost(reader: "Reader", layer: Any) -> None:
    """Only a layer with weights that is read whole takes its extras along."""
    graph, activated = reader.graph, name_of(getattr(layer, "activation", "linear")) != "linear"
    if layer.activity_regularizer is not None:
        is_unknown = activated and not is_known_activation(layer.activation)
        if not (is_whole(layer) and layer.weights) or is_unknown:
            graph.refuse("its activity_regularizer")
    for method in ("train_step", "compute_loss") if isinstance(layer, keras.Model) else ():
        if not getattr(type(layer), method).__module__.startswith("keras."):
            graph.refuse(f"its own {method}; training=False converts its inference")


def require_no_added_losses(reader: "Reader") -> None:
    for layer, path in reader.paths.items():
        if isinstance(layer, keras.Layer) and layer.activity_regularizer is None and layer._losses:
            reader.graph.refusals.append(f"{path!r}: the loss that it adds with add_loss")


def weight(reader: "Reader", name: str, variable: Any) -> Value:
    """A variable that is no part of a layer of the catalogue."""
    for extra in ("regularizer", "constraint") if reader.with_gradients else ():
        if getattr(variable, extra, None) is not None:
            raise Untranslatable(f"the {extra} of {name}")
    if "float" not in str(variable.dtype):
        raise Untranslatable(f"{name}, a variable of whole numbers")
    return reader.graph.weight(name, reader.numbers(variable), reader.trains(variable))


def held(reader: "Reader", spec: Spec, variables: dict[str, Any]) -> tuple[Any, dict[str, str]]:
    """The piece, and the name of each of its weights. `spec` has their arrays."""
    variables = {role: variable for role, variable in variables.items() if variable is not None}
    frozen = (
        role for role, v in variables.items() if not reader.trains(v) and "running" not in role
    )
    names = {role: reader.variables[key_of(variable)][0] for role, variable in variables.items()}
    return piece_of(spec | {"frozen": tuple(frozen)}), names


def finish(reader: "Reader", node: Node, layer: Any, names: dict[str, str]) -> None:
    node.weights, node.extras = names, extras_of(layer) if reader.with_gradients else {}


def read(reader: "Reader", layer: Any, args: Any, kwargs: Any) -> Any:
    if getattr(layer, "lora_enabled", False) or getattr(layer, "quantization_mode", None):
        raise Untranslatable("a layer with LoRA or quantized weights")
    if layer.compute_dtype != layer.variable_dtype:
        raise Untranslatable(f"the dtype policy {layer.dtype_policy.name}")
    given = inspect.signature(type(layer).call).bind(layer, *args, **kwargs).arguments
    graph, tensor = reader.graph, list(given.values())[1]
    x, mask = reader.value(tensor), given.get("mask")
    if isinstance(layer, layers.GlobalAveragePooling1D):
        if mask is not None:
            return graph.masked_mean(x, reader.value(mask), layer.keepdims)
        return graph.reduce(
            "mean", x, 1 if layer.data_format == "channels_last" else 2, layer.keepdims
        )
    if isinstance(layer, layers.TimeDistributed):
        layer = layer.layer
    elif mask is not None and not isinstance(layer, layers.Dense):
        raise Untranslatable("a mask on this layer")
    x = graph.cast(x, "int" if isinstance(layer, layers.Embedding) else "float")
    shape = tuple(layer.compute_output_shape(x.shape))
    order = tuple(range(x.rank))
    if isinstance(layer, BY_CHANNEL):
        is_last = getattr(layer, "data_format", "channels_last") == "channels_last"
        axis = getattr(layer, "axis", -1 if is_last else 1) % x.rank
        order = (0, axis, *(a for a in range(1, x.rank) if a != axis))
        shape = tuple(shape[axis] for axis in order)
    y = graph.transpose(x, order)
    for spec, variables in specs(reader, layer, tensor, y.shape):
        piece, names = held(reader, spec, variables)
        made = (shape[0], len(piece.weight), *shape[2:]) if isinstance(layer, SEPARABLE) else shape
        y = add_piece(graph, piece, y, made)
        if y.node.piece is piece:
            finish(reader, y.node, layer, names)
            is_frozen = isinstance(layer, layers.BatchNormalization) and not layer.trainable
            y.node.active = bool(given.get("training")) and not (
                is_frozen or name_of(layer) == "FrozenBatchNorm"
            )
        if isinstance(layer, SEPARABLE):
            half = "depthwise" if "bias" not in variables else "pointwise"
            y.node.place = y.node.place._replace(name=f"{y.node.place.name}_{half}")
            if y.node.extras:
                raise Untranslatable("the regularizers or constraints of a separable convolution")
    return graph.transpose(y, np.argsort(order).tolist()) if y.rank == x.rank else y


def specs(
    reader: "Reader", layer: Any, x: tf.Tensor, shape: Any
) -> list[tuple[Spec, dict[str, Any]]]:
    """Each piece that a layer is, with its variables. `shape` is the input's, channels first."""
    if isinstance(layer, (*CONVOLUTIONS, *DEPTHWISE, *SEPARABLE)):
        return convolutions(reader, layer, shape)
    variables = {arrays.NAMES[v.name]: v for v in layer.weights if "int" not in v.dtype}
    numbers = {role: reader.numbers(variable) for role, variable in variables.items()}
    spec = settings(reader, layer, x) | numbers | VARIANTS.get(name_of(layer), {})
    if isinstance(layer, layers.Dense):
        spec["weight"] = numbers["weight"].T
    return [(spec, variables)]


def settings(reader: "Reader", layer: Any, x: tf.Tensor) -> Spec:
    if isinstance(layer, layers.LayerNormalization | layers.RMSNormalization):
        is_rms = isinstance(layer, layers.RMSNormalization)
        if getattr(layer, "rms_scaling", False):
            raise Untranslatable("rms_scaling")
        axes = tuple(sorted(np.atleast_1d(layer.axis) % len(x.shape)))
        return {
            "kind": "rms_norm" if is_rms else "layer_norm",
            "eps": layer.epsilon,
            "axes": tuple(map(int, axes)),
        }
    if isinstance(layer, layers.Embedding):
        return {"kind": "embedding"}
    if isinstance(layer, layers.GroupNormalization):
        return {"kind": "group_norm", "eps": layer.epsilon, "groups": layer.groups}
    if isinstance(layer, layers.Softmax) and isinstance(layer.axis, int):
        return {"kind": "softmax", "axis": layer.axis}
    if isinstance(layer, layers.Dropout) and isinstance(layer, BY_CHANNEL):
        return {"kind": "dropout", "rate": float(layer.rate), "whole_channels": True}
    if isinstance(layer, layers.Dropout) and not reader.with_gradients:
        return {"kind": "dropout", "rate": float(layer.rate)}
    spec = read_layer(layer, x, True)[0]
    if spec is None or getattr(layer, "renorm", False):
        raise Untranslatable("this layer with these settings")
    if spec["kind"] == "batch_norm":
        spec["trains_on"] = "batch"
        if name_of(layer) == "CumulativeBatchNorm":
            spec["momentum"] = ports.Cumulative(int(reader.numbers(layer.num_batches_tracked)))
    return spec


def convolutions(reader: "Reader", layer: Any, shape: Any) -> list[tuple[Spec, dict[str, Any]]]:
    rank, is_transposed = len(shape) - 2, "Transpose" in name_of(layer)
    kind = f"conv_transpose{rank}d" if is_transposed else f"conv{rank}d"
    padding: Any = {"valid": (0,) * 2 * rank, "same": "same"}.get(layer.padding)
    if layer.padding == "causal":
        padding = (layer.dilation_rate[0] * (layer.kernel_size[0] - 1), 0)
    spec = {"kind": kind, "stride": tuple(layer.strides), "dilation": tuple(layer.dilation_rate)}
    spec |= {"padding": padding, "groups": getattr(layer, "groups", 1)}
    if is_transposed:
        spec |= transposed_margins(layer, shape)

    def with_weights(
        spec: Spec, kernel: Any, by_channel: bool, **more: Any
    ) -> tuple[Spec, dict[str, Any]]:
        numbers = reader.numbers(kernel)
        if by_channel:
            numbers, spec = numbers.reshape(*numbers.shape[:-2], 1, -1), spec | {"groups": shape[1]}
        bias = None if more.get("bias") is None else reader.numbers(more["bias"])
        weights = {"weight": numbers.transpose(rank + 1, rank, *range(rank)), "bias": bias}
        return spec | weights, {"weight": kernel} | more

    if not isinstance(layer, SEPARABLE):
        return [with_weights(spec, layer.kernel, isinstance(layer, DEPTHWISE), bias=layer.bias)]
    return [
        with_weights(spec, layer.depthwise_kernel, True),
        with_weights({"kind": kind}, layer.pointwise_kernel, False, bias=layer.bias),
    ]


def transposed_margins(layer: Any, shape: Any) -> Spec:
    """What it crops from all that its kernel reaches, and what it adds at the end."""
    is_last = layer.data_format == "channels_last"
    order = to_last(len(shape)) if is_last else range(len(shape))
    output = layer.compute_output_shape(tuple(shape[axis] for axis in order))
    lengths = [output[axis] for axis in (to_first(len(shape)) if is_last else order)][2:]
    margins, added = list[int](), list[int]()
    sizes = zip(
        shape[2:], lengths, layer.kernel_size, layer.strides, layer.dilation_rate, strict=True
    )
    for before, after, size, stride, gap in sizes:
        cropped = (before - 1) * stride + (size - 1) * gap + 1 - after
        start = max(cropped, 0) // 2 if layer.padding == "same" else 0
        margins += start, max(cropped - start, 0)
        added.append(max(start - cropped, 0))
    return {"padding": tuple(margins), "output_padding": tuple(added)}
