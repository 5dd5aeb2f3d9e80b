"""From plain data to Keras objects, and their arrays back again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from .. import Array, Spec, builder, call_with, label
from . import (
    activations,
    arrays,
    attention,
    distributions,
    images,
    layers,
    losses,
    normalization,
    optimizers,
    recurrence,
    sequences,
    upsampling,
)
from .arrays import NAMES as NAMES
from .arrays import TO_FIRST, TO_LAST, held_axis
from .arrays import keras_order as keras_order

MODULES = (
    *(activations, layers, images, upsampling, normalization),
    *(sequences, recurrence, attention),
    *(losses, distributions, optimizers),
)
SLOTS = {  # Keras' name for what an optimizer remembers, and ours
    keras.optimizers.SGD: {"momentum": "velocity"},
    keras.optimizers.Adam: {"momentum": "mean", "velocity": "square", "velocity_hat": "peak"},
    keras.optimizers.Adagrad: {"accumulator": "square"},
    keras.optimizers.RMSprop: {
        "velocity": "square",
        "average_gradient": "mean",
        "momentum": "velocity",
    },
}
CLIPPING = {"value": "clipvalue", "norm": "clipnorm", "global_norm": "global_clipnorm"}


@contextmanager
def precision(dtype: str) -> Iterator[None]:
    """Layers, losses and optimizers made inside this block have this dtype throughout."""
    policy, floatx = keras.config.dtype_policy(), keras.config.floatx()
    layout = keras.config.image_data_format()
    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(dtype)
    keras.config.set_image_data_format("channels_last")
    try:
        yield
    finally:
        keras.config.set_floatx(floatx)
        keras.config.set_dtype_policy(policy)
        keras.config.set_image_data_format(layout)


def layer(spec: Spec, dtype: str = "float32") -> keras.Layer:
    """The layer that `spec` describes, holding its arrays."""
    shape = spec["input_shape"]
    axes = sorted(held_axis(axis, len(shape)) % len(shape) for axis in spec.get("axes", ()))
    moved = {
        "dtype": dtype,
        "axis": held_axis(spec.get("axis", 1), len(shape)),
        "axes": [-1] if axes == [len(shape) - 1] else axes,
    }
    with precision(dtype):
        built = call_with(builder(spec["kind"], MODULES), spec | moved)
        if spec.get("masked") and not spec["shared_mask"]:  # no network will hand it a mask
            built = keras.Sequential([sequences.MaskPadding(), built])
        if spec.get("frozen") is not None:  # a layer with weights
            built.build((None, *held_shape(spec)[1:]))
    arrays.write(built, spec)
    for name, parts in arrays.parts(built).items():
        for part in parts if name in spec["frozen"] else ():
            part.variable.trainable = False
    if built.weights and not built.trainable_weights and spec["kind"] != "batch_norm":
        built.trainable = False  # which, unlike a variable's flag, is saved with the model
    if not is_builtin(built):
        label(built, spec)
    return built


def loss(spec: Spec, dtype: str = "float32") -> losses.Loss:
    """The loss that `spec` describes."""
    with precision(dtype):
        built = call_with(builder(spec["kind"], MODULES), spec)
    if not is_builtin(built):
        label(built, spec)
    return built


def optimizer(spec: Spec, dtype: str = "float32") -> keras.Optimizer:
    """The optimizer that `spec` describes. The L2 penalty belongs to the loss, and is left out."""
    exact = dict(spec)
    if dtype == "float64":  # Keras passes Python floats through float32
        exact |= {name: np.float64(v) for name, v in spec.items() if isinstance(v, float)}
    shared = {"learning_rate": float(spec["lr"])}
    if spec["weight_decay"]:
        name = "coupled_decay" if spec["decay"] == "coupled" else "weight_decay"
        shared[name] = exact["weight_decay"]
    if spec["clip"] != "none":
        shared[CLIPPING[spec["clip"]]] = exact["clip_limit"]
    if spec["clip_offset"] and "norm" in spec["clip"]:
        shared["clip_offset"] = spec["clip_offset"]
    with precision(dtype):
        return call_with(builder(spec["kind"], MODULES), exact | {"shared": shared})


def is_builtin(built: Any) -> bool:
    return type(built).__module__.startswith("keras.")


def channels_last(x: Array) -> Array:
    return x.transpose(TO_LAST) if x.ndim == 4 else x


def channels_first(x: Array) -> Array:
    return x.transpose(TO_FIRST) if x.ndim == 4 else x


def takes_signal(spec: Spec) -> bool:
    """Whether a layer takes [batch, length, channel] for our [batch, channel, length]. Any other
    layer takes three axes in our order, which for a sequence is Keras' too."""
    by_channel = spec["kind"].endswith("1d") or spec["kind"] in ("group_norm", "instance_norm")
    return by_channel and len(spec["input_shape"]) == 3


def swaps(spec: Spec) -> tuple[bool, bool]:
    """Whether a layer's input, and its output, have their last two axes swapped."""
    return takes_signal(spec), takes_signal(spec) and not spec["kind"].startswith("global")


def called(layer: Any, spec: Spec, x: Any, **options: Any) -> Any:
    """The layer's output. A signal goes in, and comes out, in our order."""
    before, after = swaps(spec)
    y = layer(keras.ops.swapaxes(x, 1, 2) if before else x, **options)
    return keras.ops.swapaxes(y, 1, 2) if after else y


def held_shape(spec: Spec) -> tuple[int, ...]:
    """The shape of a layer's input, as it takes it."""
    batch, *sizes = spec["input_shape"]
    return (
        (batch, *sizes[1:], sizes[0]) if len(sizes) == 3 or takes_signal(spec) else (batch, *sizes)
    )


def slots(built: keras.Optimizer, place: int) -> dict[str, Array]:
    """What the optimizer remembers about the weight at this place in its list."""
    names = next((names for kind, names in SLOTS.items() if isinstance(built, kind)), {})
    sign = -1 if isinstance(built, keras.optimizers.SGD) else 1  # its velocity points downhill
    return {
        ours: sign * memory[place].numpy()
        for theirs, ours in names.items()
        if (memory := optimizers.memory(built, theirs))
    }
