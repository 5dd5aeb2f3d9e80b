"""The whole network and its training step in TensorFlow."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import Array, Batches, Key, Record, Spec, State, is_read_twice
from . import arrays, build
from .build import channels_first, channels_last
from .sequences import real_steps

Tensors = list[tf.Tensor]


class Network:
    """Keras layers, a loss and an optimizer. A skip connection reads an earlier value again.

    Eager steps take milliseconds, so a long run is one loop compiled by XLA. That loop hands
    back what its last step computed, so what is judged is the compiled code itself.
    """

    def __init__(self, spec: Spec) -> None:
        self.versions = {"tensorflow": tf.__version__, "keras": keras.__version__}
        self.specs = spec["layers"]
        self.layers = [build.layer(s, spec["dtype"]) for s in self.specs]
        self.sources = [tuple(each) for each in spec["sources"]]
        self.loss = build.loss(spec["loss"], spec["dtype"])
        self.weights = {
            (i, name): parts
            for i, layer in enumerate(self.layers)
            for name, parts in arrays.parts(layer).items()
            if parts[0].variable.trainable
        }
        every = [part for parts in self.weights.values() for part in parts]
        self.variables = list({id(part.variable): part.variable for part in every}.values())
        self.places = {id(variable): place for place, variable in enumerate(self.variables)}
        self.settings = settings = spec["optimizer"]
        # An array's norm is that of all its parts, while the optimizer goes variable by variable.
        is_split = len(every) > min(len(self.weights), len(self.variables))
        self.clips = settings["clip"] == "norm" and is_split
        rest = settings | {"clip": "none"} if self.clips else settings
        self.optimizer = build.optimizer(rest, spec["dtype"])
        self.optimizer.build(self.variables)
        self.l2, everything = settings["l2"], settings["l2_on"] == "all"
        self.penalized = [
            part
            for (i, name), parts in self.weights.items()
            if everything or self.specs[i][name].ndim > 1
            for part in parts
        ]
        self.loop_length = spec["loop_length"]  # the steps that a compiled call holds; 0 for eager
        xla = all(map(suits_xla, self.specs))
        self.compiled = tf.function(self.loop, jit_compile=xla, autograph=False)
        # These networks are many small operations, so tracing pays even for a short run.
        recurs = any("recurrent_weight" in s for s in self.specs)
        is_deep = any(s["kind"] in ("residual", "self_attention") for s in self.specs)
        self.one_step = tf.function(self.step, autograph=False) if recurs or is_deep else self.step
        self.one_pass = tf.function(self.forward, autograph=False) if recurs else self.forward

    def forward(
        self,
        x: tf.Tensor,
        training: bool,
        masks: dict[int, tf.Tensor],
        one: tf.Tensor | None = None,
    ) -> tuple[Tensors, Tensors, dict[int, tf.Tensor]]:
        """x and each layer's output, twice: as the next layer takes them, and as they were made.
        Then the input of each layer that shares it with another.

        XLA likes to recompute a cheap layer for each use of it, rounding differently each time, so
        the recorded output would not be the one that was passed on. It never repeats a division,
        and dividing by a `one` that it cannot foresee changes nothing else.
        """
        taken, made, shared = [x], [x], {}
        for i, (layer, spec) in enumerate(zip(self.layers, self.specs, strict=True)):
            x, *shortcut = (taken[source] for source in self.sources[i])
            if is_read_twice(self.sources[i][0], self.sources):
                x = shared[i] = tf.identity(x)  # so that its gradient can be told from the other's
            if shortcut:
                y = layer([x, *shortcut])
            elif spec.get("masked"):  # a copy, lest Keras hand the mask on to a layer without one
                y = tf.identity(layer(x, mask=real_steps(taken[0])))
            else:
                options = {"keep": masks[i]} if i in masks else {"training": training}
                y = build.called(layer, spec, x, **options)
            made.append(y)
            taken.append(y if one is None else y / one)
        return taken, made, shared

    def measure(self, output: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        # Keras quietly swaps a sigmoid or softmax output for its logits. A copy has none attached.
        output = output * 1
        return self.loss(y, tf.transpose(output, arrays.TO_FIRST) if output.ndim == 4 else output)

    def step(self, x: tf.Tensor, y: tf.Tensor, lr: tf.Tensor, masks: Any, one: Any = None) -> Any:
        weights = self.variables
        with tf.GradientTape() as tape:
            tape.watch(x)
            values, made, shared = self.forward(x, True, masks, one)
            loss = self.measure(values[-1], y)
        # Nothing needs the gradient at the input, so a compiled loop does not pay for it.
        first = min(self.weights)[0] + 1 if self.loop_length else 0
        wanted = (
            dict(list(enumerate(made))[first:]),
            {i: x for i, x in shared.items() if self.sources[i][0] >= first},
        )
        deltas, sent_back, gradients = tape.gradient(loss, [*wanted, weights])
        deltas, sent_back = (
            {i: dense(d) for i, d in found.items() if d is not None}
            for found in (deltas, sent_back)
        )
        total = gradients = [dense(gradient) for gradient in gradients]
        if self.l2:
            with tf.GradientTape() as tape:
                squares = [tf.reduce_sum(tf.square(p.of(p.variable))) for p in self.penalized]
                penalty = self.l2 * sum(squares, tf.zeros_like(loss))
            extra = tape.gradient(penalty, weights)
            total = [g if e is None else g + e for g, e in zip(gradients, extra, strict=True)]
            loss = loss + penalty
        self.optimizer.learning_rate = lr
        self.optimizer.apply(self.clipped(total) if self.clips else total, weights)
        return values, deltas, sent_back, loss, gradients

    def picked(self, key: Key, by_variable: Any) -> list[Any]:
        """A parameter's parts of a list that has an entry for each variable."""
        return [part.of(by_variable[self.places[id(part.variable)]]) for part in self.weights[key]]

    def clipped(self, gradients: Tensors) -> Tensors:
        limit, offset = self.settings["clip_limit"], self.settings["clip_offset"]
        rows: list[Tensors] = [[] for _ in gradients]
        for key, parts in self.weights.items():
            own = self.picked(key, gradients)
            factor = tf.minimum(limit / (tf.linalg.global_norm(own) + offset), 1)
            for part, gradient in zip(parts, own, strict=True):
                rows[self.places[id(part.variable)]].append(gradient * factor)
        return [each[0] if len(each) == 1 else tf.stack(each) for each in rows]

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
        data = each_channels_last(batches["x"]), batches["y"], batches["lr"], masks
        if self.loop_length:  # always the same shapes, so that it is compiled once
            data = tf.nest.map_structure(lambda a: padded(a, self.loop_length), data)
            return self.compiled(data, tf.constant(count))
        for n in range(count):
            last = self.one_step(*tf.nest.map_structure(lambda a, n=n: tf.constant(a[n]), data))
        return last

    def train(self, batches: Batches) -> None:
        self.run(batches)

    def record(self, batches: Batches) -> Record:
        values, deltas, sent_back, loss, gradients = self.run(batches)
        deltas, sent_back = (
            {i: channels_first(d.numpy()) for i, d in found.items()}
            for found in (deltas, sent_back)
        )
        gradients = [gradient.numpy() for gradient in gradients]
        return {
            "values": [channels_first(value.numpy()) for value in values],
            "deltas": [deltas.get(i) for i in range(len(values))],
            "input_gradients": [
                sent_back.get(i) if is_read_twice(source, self.sources) else deltas.get(source)
                for i, (source, *_) in enumerate(self.sources)
            ],
            "loss": np.asarray(loss),
            "gradients": {key: self.ours(key, gradients) for key in self.weights},
        }

    def infer(self, x: Array) -> list[Array]:
        values, _, _ = self.one_pass(tf.constant(channels_last(x)), False, {})
        return [channels_first(value.numpy()) for value in values]

    def score(self, output: Array, y: Array) -> Array:
        return np.asarray(self.measure(tf.constant(channels_last(output)), tf.constant(y)))

    def ours(self, key: Key, by_variable: list[Any]) -> Array:
        """An array shaped like this parameter, in our layout."""
        return arrays.joined(self.specs[key[0]], key[1], self.picked(key, by_variable))

    def save(self) -> Callable[[], None]:
        owners = [*self.layers, self.optimizer]
        saved = [(v, v.value.read_value()) for owner in owners for v in owner.variables]

        def restore() -> None:
            for variable, value in saved:
                variable.value.assign(value)

        return restore

    def state(self) -> State:
        slots = [build.slots(self.optimizer, place) for place in range(len(self.variables))]
        return {
            "arrays": list(map(arrays.read, self.layers, self.specs)),
            "slots": {
                key: {name: self.ours(key, [each[name] for each in slots]) for name in slots[0]}
                for key in self.weights
            },
            "steps": int(self.optimizer.iterations.numpy()),
        }


def suits_xla(spec: Spec) -> bool:
    """XLA breaks ties in a padded max pool otherwise than TensorFlow's own kernel and PyTorch, and
    has no gradient for UpSampling2D's bilinear resizing."""
    if spec["kind"].startswith("max_pool"):
        return not any(spec["margins"])
    return spec.get("mode") != "bilinear"


def dense(gradient: Any) -> tf.Tensor:
    """A lookup's gradient comes as only the rows that were read."""
    return tf.convert_to_tensor(gradient)


def each_channels_last(steps: Array) -> Array:
    return np.moveaxis(steps, 2, -1) if steps.ndim == 5 else steps


def padded(steps: Array, length: int) -> Array:
    full = np.zeros((length, *steps.shape[1:]), steps.dtype)
    full[: len(steps)] = steps
    return full
