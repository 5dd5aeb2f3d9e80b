"""From plain data to Keras objects, and their arrays back again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from .. import Array, Spec, builder, call_with, label
from . import activations, images, layers, losses, normalization, optimizers

MODULES = (activations, layers, images, normalization, losses, optimizers)
NAMES = {  # Keras' name for a layer's array, and ours
    "kernel": "weight",
    "gamma": "weight",
    "bias": "bias",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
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
KERNEL_ORDER = {"dense": (1, 0), "conv2d": (2, 3, 1, 0)}  # [in, out], [height, width, in, out]
TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)  # moving an image's channels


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
        if spec.get("frozen") is not None:  # a layer with weights
            built.build((None, *channels_last(np.empty((0, *shape[1:]))).shape[1:]))
    for name, variable in variables(built).items():
        variable.assign(np.transpose(spec[name], keras_order(spec, name)).astype(dtype))
        if name in spec["frozen"]:
            variable.trainable = False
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


def held_axis(axis: int, rank: int) -> int:
    """Where Keras holds one of our axes."""
    held = TO_FIRST[axis] if rank == 4 else axis % rank
    return -1 if held == rank - 1 else held


def keras_order(spec: Spec, name: str) -> tuple[int, ...]:
    """The transposition from our layout of a layer's array to Keras'."""
    if spec["kind"] == "layer_norm":
        rank = len(spec["input_shape"])
        held = [held_axis(a, rank) % rank for a in sorted(axis % rank for axis in spec["axes"])]
        return tuple(np.argsort(held).tolist())
    return KERNEL_ORDER.get(spec["kind"], (0,)) if name == "weight" else (0,)


def variables(built: keras.Layer) -> dict[str, keras.Variable]:
    """A layer's parameters and running statistics, by our names."""
    return {
        NAMES[variable.name]: variable for variable in built.weights if "int" not in variable.dtype
    }


def slots(built: keras.Optimizer, place: int) -> dict[str, Array]:
    """What the optimizer remembers about the weight at this place in its list."""
    names = next((names for kind, names in SLOTS.items() if isinstance(built, kind)), {})
    sign = -1 if isinstance(built, keras.optimizers.SGD) else 1  # its velocity points downhill
    return {
        ours: sign * memory[place].numpy()
        for theirs, ours in names.items()
        if (memory := optimizers.memory(built, theirs))
    }


def chained(layers: list[keras.Layer], input_shape: tuple[int, ...], dtype: str) -> keras.Model:
    """A model from built layers. It takes images channels last."""
    shape = channels_last(np.empty((0, *input_shape))).shape[1:]
    parts = [x.layers if type(x) is keras.Sequential else [x] for x in layers]
    with precision(dtype):
        return keras.Sequential([keras.Input(shape), *(part for group in parts for part in group)])
