"""Runs one line of Keras code on a tiny input, as `explain` prints it.

`names` holds whatever the line needs besides Keras and TensorFlow.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import Array, Spec
from . import build
from .build import channels_first, channels_last

Names = dict[str, Any]


def evaluate(code: str, names: Names, dtype: str = "float32") -> Any:
    keras.utils.set_random_seed(0)  # for dropout masks and fresh weights
    with build.precision(dtype):
        return eval(code, {"keras": keras, "tf": tf} | names)


def layer(code: str, names: Names, spec: Spec, x: Array, dy: Array) -> dict[str, Array]:
    """A forward and a backward pass in training mode, with the arrays that `spec` has."""
    built, inputs = evaluate(code, names, x.dtype.name), tf.constant(channels_last(x))
    held, options = {}, {}
    if isinstance(built, keras.Layer):
        built.build(tuple(inputs.shape))
        held, options = build.variables(built), {"training": True}
    for name, variable in held.items():
        variable.assign(spec[name].transpose(build.keras_order(spec, name)))
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = built(inputs, **options)
    trained = {name: variable for name, variable in held.items() if variable.trainable}
    dx, gradients = tape.gradient(output, [inputs, trained], tf.constant(channels_last(dy)))

    def ours(name: str, tensor: Any) -> Array:
        return tensor.numpy().transpose(np.argsort(build.keras_order(spec, name)))

    return {
        "output": channels_first(output.numpy()),
        "input gradient": channels_first(dx.numpy()),
        **{f"{name} gradient": ours(name, g) for name, g in gradients.items()},
        **{name: ours(name, variable) for name, variable in held.items()},
    }


def loss(code: str, names: Names, output: Array, target: Array) -> dict[str, Array]:
    built, outputs = evaluate(code, names, output.dtype.name), tf.constant(output)
    with tf.GradientTape() as tape:
        tape.watch(outputs)
        value = built(tf.constant(target), outputs)
    return {"loss": np.asarray(value), "output gradient": tape.gradient(value, outputs).numpy()}


def optimizer(
    code: str, names: Names, start: Array, gradients: Array, rates: Sequence[float]
) -> list[list[Array]]:
    """The weights after each step."""
    weights = [keras.Variable(w, dtype=start.dtype.name) for w in start]
    built, history = evaluate(code, names, start.dtype.name), []
    for n, step in enumerate(gradients):
        if rates:
            built.learning_rate = rates[n]
        built.apply([tf.constant(g) for g in step], weights)
        history.append([w.numpy() for w in weights])
    return history


def fresh(code: str, names: Names, spec: Spec) -> dict[str, Array]:
    """The arrays that a new layer starts with, in Keras' own layout."""
    built = evaluate(code, names)
    built.build(channels_last(np.empty(spec["input_shape"])).shape)
    return {name: variable.numpy() for name, variable in build.variables(built).items()}
