"""Runs one line of Keras code on a tiny input, as `explain` prints it.

`names` holds whatever the line needs besides Keras and TensorFlow.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import Array, Spec
from . import arrays, build
from .attention import SelfAttention
from .build import channels_first, channels_last

Names = dict[str, Any]


def evaluate(code: str, names: Names, dtype: str = "float32") -> Any:
    keras.utils.set_random_seed(0)  # for dropout masks and fresh weights
    with build.precision(dtype):
        return eval(code, {"keras": keras, "tf": tf} | names)


def snippet(code: str, names: Names) -> dict[str, Array]:
    """What some lines make of the array x: y, and perhaps dx."""
    keras.utils.set_random_seed(0)
    names = {"keras": keras, "tf": tf} | names | {"x": tf.constant(names["x"])}
    with build.precision("float32"):
        exec(code, names)
    return {name: np.array(names[name].numpy()) for name in ("y", "dx") if name in names}


def layer(code: str, names: Names, spec: Spec, x: Array, dy: Array) -> dict[str, Array]:
    """A forward and a backward pass in training mode, with the arrays that `spec` has."""
    built, inputs = evaluate(code, names, x.dtype.name), tf.constant(channels_last(x))
    if isinstance(built, keras.layers.MultiHeadAttention):
        built = SelfAttention(built, dtype=x.dtype.name)
    held, options = {}, {}
    if isinstance(built, keras.Layer):
        with build.precision(x.dtype.name):
            built.build(build.held_shape(spec))
        arrays.write(built, spec)
        held, options = arrays.parts(built), {"training": True}
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = build.called(built, spec, inputs, **options)
    trained = {
        k: [p.variable for p in parts] for k, parts in held.items() if parts[0].variable.trainable
    }
    upstream = tf.constant(channels_last(dy))
    dx, gradients = tape.gradient(output, [inputs, trained], upstream, "zero")
    results = {
        "output": channels_first(output.numpy()),
        "input gradient": channels_first(dx.numpy()),
    }
    for name, each in gradients.items():
        values = [p.of(tf.convert_to_tensor(g)) for p, g in zip(held[name], each, strict=True)]
        results[f"{name} gradient"] = arrays.joined(spec, name, values)
    return results | (arrays.read(built, spec) if held else {})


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
    built.build(build.held_shape(spec))
    return {name: part.variable.numpy() for name, [part] in arrays.parts(built).items()}
