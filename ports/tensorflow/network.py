"""The whole network and its training step in TensorFlow."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import Array, Batches, Key, Record, Spec, State
from . import build
from .build import channels_first, channels_last

Tensors = list[tf.Tensor]


class Network:
    """A list of Keras layers, its loss and its optimizer.

    Eager steps take milliseconds, so a long run is one loop compiled by XLA. That loop hands
    back what its last step computed, so what is judged is the compiled code itself.
    """

    def __init__(self, spec: Spec) -> None:
        self.versions = {"tensorflow": tf.__version__, "keras": keras.__version__}
        self.specs = spec["layers"]
        self.layers = [build.layer(s, spec["dtype"]) for s in self.specs]
        self.loss = build.loss(spec["loss"], spec["dtype"])
        self.weights = {
            (i, name): variable
            for i, layer in enumerate(self.layers)
            for name, variable in build.variables(layer).items()
            if variable.trainable
        }
        self.optimizer = build.optimizer(spec["optimizer"], spec["dtype"])
        self.optimizer.build(list(self.weights.values()))
        self.l2, self.l2_on = spec["optimizer"]["l2"], spec["optimizer"]["l2_on"]
        self.loop_length = spec["loop_length"]  # the steps that a compiled call holds; 0 for eager
        # XLA breaks ties in a padded max pool otherwise than TensorFlow's own kernel and PyTorch.
        xla = not any(s["kind"] == "max_pool2d" and any(s["margins"]) for s in self.specs)
        self.compiled = tf.function(self.loop, jit_compile=xla, autograph=False)

    def forward(
        self,
        x: tf.Tensor,
        training: bool,
        masks: dict[int, tf.Tensor],
        one: tf.Tensor | None = None,
    ) -> tuple[Tensors, Tensors]:
        """x and each layer's output, twice: as the next layer takes them, and as they were made.

        XLA likes to recompute a cheap layer for each use of it, rounding differently each time, so
        the recorded output would not be the one that was passed on. It never repeats a division,
        and dividing by a `one` that it cannot foresee changes nothing else.
        """
        taken, made = [x], [x]
        for i, layer in enumerate(self.layers):
            options = {"keep": masks[i]} if i in masks else {"training": training}
            made.append(layer(taken[-1], **options))
            taken.append(made[-1] if one is None else made[-1] / one)
        return taken, made

    def measure(self, output: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        # Keras quietly swaps a sigmoid or softmax output for its logits. A copy has none attached.
        output = output * 1
        return self.loss(y, tf.transpose(output, build.TO_FIRST) if output.ndim == 4 else output)

    def step(self, x: tf.Tensor, y: tf.Tensor, lr: tf.Tensor, masks: Any, one: Any = None) -> Any:
        weights = list(self.weights.values())
        with tf.GradientTape() as tape:
            tape.watch(x)
            values, made = self.forward(x, True, masks, one)
            loss = self.measure(values[-1], y)
        # Nothing needs the gradient at the input, so a compiled loop does not pay for it.
        watched = made[min(self.weights)[0] + 1 :] if self.loop_length else made
        deltas, gradients = tape.gradient(loss, [watched, weights])
        total = gradients
        if self.l2:
            with tf.GradientTape() as tape:
                squares = [tf.reduce_sum(tf.square(w)) for w in weights if self.penalizes(w)]
                penalty = self.l2 * sum(squares, tf.zeros_like(loss))
            extra = tape.gradient(penalty, weights)
            total = [g if e is None else g + e for g, e in zip(gradients, extra, strict=True)]
            loss = loss + penalty
        self.optimizer.learning_rate = lr
        self.optimizer.apply(total, weights)
        return values, deltas, loss, gradients

    def penalizes(self, weight: keras.Variable) -> bool:
        return self.l2_on == "all" or weight.ndim > 1

    def loop(self, batches: Any, count: tf.Tensor) -> Any:
        def step(n: tf.Tensor, _last: Any = None) -> Any:
            x, y, lr, masks = tf.nest.map_structure(lambda array: array[n], batches)
            return n + 1, self.step(x, y, lr, masks, one=tf.cast(n < count, x.dtype))

        shapes = tf.function(step, autograph=False).get_concrete_function(count).structured_outputs
        blank = tf.nest.map_structure(lambda t: tf.zeros(t.shape, t.dtype), shapes)
        return tf.while_loop(lambda n, _: n < count, step, blank)[1]

    def run(self, batches: Batches) -> Any:
        """Takes the steps, and returns what the last one computed."""
        count = len(batches["lr"])
        masks = {i: each_channels_last(mask) for i, mask in batches["masks"].items()}
        arrays = each_channels_last(batches["x"]), batches["y"], batches["lr"], masks
        if self.loop_length:  # always the same shapes, so that it is compiled once
            arrays = tf.nest.map_structure(lambda a: padded(a, self.loop_length), arrays)
            return self.compiled(arrays, tf.constant(count))
        for n in range(count):
            last = self.step(*tf.nest.map_structure(lambda a, n=n: tf.constant(a[n]), arrays))
        return last

    def train(self, batches: Batches) -> None:
        self.run(batches)

    def record(self, batches: Batches) -> Record:
        values, deltas, loss, gradients = self.run(batches)
        deltas = [None] * (len(values) - len(deltas)) + list(deltas)
        return {
            "values": [channels_first(value.numpy()) for value in values],
            "deltas": [None if d is None else channels_first(d.numpy()) for d in deltas],
            "loss": np.asarray(loss),
            "gradients": {
                key: self.ours(key, g.numpy())
                for key, g in zip(self.weights, gradients, strict=True)
            },
        }

    def infer(self, x: Array) -> list[Array]:
        values, _ = self.forward(tf.constant(channels_last(x)), False, {})
        return [channels_first(value.numpy()) for value in values]

    def score(self, output: Array, y: Array) -> Array:
        return np.asarray(self.measure(tf.constant(channels_last(output)), tf.constant(y)))

    def ours(self, key: Key, array: Array) -> Array:
        """An array shaped like this parameter, in our layout."""
        return array.transpose(np.argsort(build.keras_order(self.specs[key[0]], key[1])))

    def save(self) -> Callable[[], None]:
        owners = [*self.layers, self.optimizer]
        saved = [(v, v.value.read_value()) for owner in owners for v in owner.variables]

        def restore() -> None:
            for variable, value in saved:
                variable.value.assign(value)

        return restore

    def state(self) -> State:
        return {
            "arrays": [
                {name: self.ours((i, name), v.numpy()) for name, v in build.variables(x).items()}
                for i, x in enumerate(self.layers)
            ],
            "slots": {
                key: {s: self.ours(key, a) for s, a in build.slots(self.optimizer, place).items()}
                for place, key in enumerate(self.weights)
            },
            "steps": int(self.optimizer.iterations.numpy()),
        }


def each_channels_last(steps: Array) -> Array:
    return np.moveaxis(steps, 2, -1) if steps.ndim == 5 else steps


def padded(steps: Array, length: int) -> Array:
    full = np.zeros((length, *steps.shape[1:]), steps.dtype)
    full[: len(steps)] = steps
    return full
