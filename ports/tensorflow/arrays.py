"""Where a Keras layer holds each of our arrays, and in which layout."""

from typing import Any, NamedTuple

import keras
import numpy as np

from .. import Array, Spec

NAMES = {  # Keras' name for a layer's array, and ours
    "kernel": "weight",
    "gamma": "weight",
    "scale": "weight",
    "embeddings": "weight",
    "recurrent_kernel": "recurrent_weight",
    "bias": "bias",
    "beta": "bias",
    "recurrent_bias": "recurrent_bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
ATTENTION_ORDER = {  # of each projection's part, once it is cut into heads
    "weight": (2, 0, 1),  # [feature, head, head size]
    "bias": (0, 1),
    "output_weight": (1, 2, 0),  # [head, head size, feature]
    "output_bias": (0,),
}
TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)  # moving an image's channels


class Part(NamedTuple):
    """Where all of an array is held, or one direction's or projection's share of it."""

    variable: keras.Variable
    row: int | None = None  # a GRU's two biases are the rows of one variable

    def of(self, values: Any) -> Any:
        """This part of anything that is shaped like its variable."""
        return values if self.row is None else values[self.row]


def parts(layer: keras.Layer) -> dict[str, list[Part]]:
    """A layer's parameters and running statistics, by our names."""
    output = output_projection(layer)
    found: dict[str, list[Part]] = {}
    for variable in layer.weights:
        if "int" in variable.dtype:
            continue
        name = NAMES[variable.name]
        if output is not None:
            name = f"output_{name}" if any(variable is own for own in output.weights) else name
        elif name == "bias" and "recurrent_weight" in found and variable.ndim == 2:
            found.setdefault("bias", []).append(Part(variable, 0))
            found.setdefault("recurrent_bias", []).append(Part(variable, 1))
            continue
        found.setdefault(name, []).append(Part(variable))
    return found


def output_projection(layer: keras.Layer) -> keras.Layer | None:
    """The last dense layer of an attention layer, which may be wrapped."""
    if isinstance(layer, keras.Sequential):
        return output_projection(layer.layers[-1])
    if isinstance(layer, keras.layers.Wrapper):
        return output_projection(layer.layer)
    return getattr(layer, "output_dense", None)


def held_axis(axis: int, rank: int) -> int:
    """Where Keras holds one of our axes."""
    held = TO_FIRST[axis] if rank == 4 else axis % rank
    return -1 if held == rank - 1 else held


def keras_order(spec: Spec, name: str) -> tuple[int, ...]:
    """The transposition from our layout of each part of a layer's array to Keras'."""
    kind, rank = spec["kind"], len(spec["input_shape"])
    if kind in ("layer_norm", "rms_norm"):
        held = [held_axis(a, rank) % rank for a in sorted(axis % rank for axis in spec["axes"])]
        return tuple(np.argsort(held).tolist())
    if kind == "self_attention":
        return ATTENTION_ORDER[name]
    if not name.endswith("weight") or kind.endswith("norm"):
        return (0,)
    if kind.startswith("conv"):
        return *range(2, rank), 1, 0  # [*window, in, out], or [*window, out, in] if transposed
    return (0, 1) if kind in ("embedding", "position_table") else (1, 0)


def joined(spec: Spec, name: str, values: list[Any]) -> Array:
    """One of our arrays, or its gradient, from the values of its parts."""
    order = np.argsort(keras_order(spec, name))
    return np.stack([np.transpose(value, order) for value in values]).reshape(spec[name].shape)


def read(layer: keras.Layer, spec: Spec) -> dict[str, Array]:
    return {
        name: joined(spec, name, [part.of(part.variable.numpy()) for part in held])
        for name, held in parts(layer).items()
    }


def write(layer: keras.Layer, spec: Spec) -> None:
    for name, held in parts(layer).items():
        order = keras_order(spec, name)
        for part, share in zip(held, np.reshape(spec[name], (len(held), -1)), strict=True):
            values = np.array(part.variable.numpy())
            place = part.of(values).transpose(np.argsort(order))  # a view, in our layout
            place[...] = share.reshape(place.shape)
            part.variable.assign(values)
