"""A user's Keras model, really run, with everything that it computes recorded."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import Array
from ..traces import Call, Noise, Trace, Unsupported, Weight, mark_cut, name_of
from . import build
from .attachments import built_on, loss_extra, overrides, refuse_losses_on_data, refuse_stale
from .borrowing import Borrower
from .reading import read_loss, read_optimizer
from .tracing import Node, Tracer, replaced

EXTRAS = ("use_ema", "gradient_accumulation_steps")  # of an optimizer; they cannot be judged
SPARSE = keras.losses.SparseCategoricalCrossentropy
Layout = Callable[[Any], Array]  # from Keras' layout of an array to ours
Held = dict[int, tuple[keras.Variable, Weight, Layout]]  # by the variable's id


def owns(thing: Any) -> bool:
    return isinstance(thing, keras.Layer)


def to_array(value: Any) -> Array:
    return np.asarray(value)


class Subject:
    def __init__(self, model: keras.Layer, loss: Any = None, optimizer: Any = None) -> None:
        if keras.config.backend() != "tensorflow":
            raise Unsupported(f"Keras on {keras.config.backend()}: set KERAS_BACKEND=tensorflow")
        if not model.built or not all(layer.built for layer in getattr(model, "layers", ())[:1]):
            raise Unsupported(f"{model.name}, which has no weights yet: call it once first")
        self.model, self.compiled = model, loss is None and bool(getattr(model, "loss", None))
        self.loss = model.loss if self.compiled else loss
        if optimizer is None and (self.compiled or loss is None):
            optimizer = getattr(model, "optimizer", None)
        optimizer = keras.optimizers.get(optimizer) if isinstance(optimizer, str) else optimizer
        if isinstance(self.loss, list | tuple) and len(self.loss) == 1:
            [self.loss] = self.loss
        if isinstance(loss, type) or not (loss is None or callable(loss) or isinstance(loss, str)):
            raise Unsupported(f"{loss!r} as a loss: pass an object such as MeanSquaredError()")
        if not (optimizer is None or isinstance(optimizer, keras.Optimizer)):
            raise Unsupported(f"{optimizer!r} as the optimizer of a Keras model")
        if isinstance(optimizer, keras.optimizers.MultiOptimizer):
            raise Unsupported("the optimizer MultiOptimizer")
        self.own_step = self.compiled and overrides(model, "train_step")
        # The step that `fit` traces holds Python's numbers as constants.
        self.eager = not self.compiled or model.run_eagerly
        self.dtype = next(
            (w.dtype for w in model.weights if "float" in w.dtype), model.compute_dtype
        )
        gpus = (w.value.device for w in model.weights if "CPU" not in w.value.device)
        self.device = next(gpus, "cpu")
        self.versions = {"tensorflow": tf.__version__, "keras": keras.__version__}
        self.loss_name = None if self.loss is None else name_of(self.loss)
        self.loss_extra = loss_extra(model) if self.compiled else ""
        if isinstance(self.loss, SPARSE) and self.loss.get_config()["ignore_class"] is not None:
            self.loss_name = f"{self.loss_name} with ignore_class"
        if self.loss_extra:
            self.loss_name = f"{self.loss_name} with {self.loss_extra}"
        scheduled = optimizer is not None and not isinstance(
            optimizer.learning_rate, keras.Variable
        )
        self.schedule = "learning-rate schedule was followed for these steps only" * scheduled
        self.optimizer_name = None if optimizer is None else name_of(optimizer)
        self.extras = [name for name in EXTRAS if getattr(optimizer, name, None)]
        self.extras += [f"constraint on {w.path}" for w in model.weights if w.constraint]
        self.borrower = Borrower(model, None if self.extras else optimizer)

    def input_shapes(self) -> list[tuple[int, ...]]:
        built_for = (self.model.get_build_config() or {}).get("input_shape")
        shape = getattr(self.model, "input_shape", built_for) or ()
        if shape and not isinstance(shape[-1], list | tuple):
            return [tuple(size or 32 for size in shape[1:])]
        return []

    def trace(
        self,
        x: Array,
        training: bool,
        noise: Noise,
        y: Array | None = None,
        upstream: Array | None = None,
        update: bool = False,
    ) -> Trace:
        if y is not None and self.own_step:
            raise Unsupported(f"the train_step of {self.model.name}: pass its loss and optimizer")
        if training and overrides(self.model, "predict_step"):
            raise Unsupported(f"the predict_step of {self.model.name}: put what it does in call")
        if update and self.extras:
            raise Unsupported(f"the optimizer {self.optimizer_name} with {self.extras[0]}")
        if update:
            refuse_stale(self.model, self.borrower.optimizer, self.compiled)
        with (
            self.borrower.borrowed(carry_over=update and self.eager),
            warnings.catch_warnings(action="ignore"),
        ):
            before = {id(w): w.value.read_value() for w in self.model.weights}
            with tf.GradientTape(persistent=True) as tape:
                tape.watch(start := tf.constant(x))
                chain = Tracer(noise).run(self.model, start, training)
            weights: Held = {}
            calls = [Call(n.name, n.spec, to_array(n.x), to_array(n.y), axes=n.axes) for n in chain]
            for call, node in zip(calls, chain, strict=True):
                call.weights = dict(held(node, before, weights))
                call.again = partial(self.again, node) if node.function and not node.spec else None
            trained = self.model.trainable_weights
            trace = Trace(calls, unused=[w.path for w in trained if id(w) not in weights])
            for variable, weight, _ in weights.values():
                weight.trainable = any(variable is w for w in trained)
            if y is not None or upstream is not None:
                values = [start, *(node.y for node in chain)]
                if y is not None:
                    refuse_losses_on_data(self.model, tape, values)
                totals = self.backward(trace, tape, values, weights, y, upstream)
                variables = {weight: variable for variable, weight, _ in weights.values()}
                mark_cut(calls, lambda w, n: tape.gradient(values[n + 1], variables[w]) is not None)
                if update:
                    self.step(weights, totals)
            for variable, weight, layout in weights.values():
                weight.after = layout(variable.value.read_value())
            return trace

    def again(self, node: Node, other: Array) -> Array:
        """What a call makes of another input."""
        with self.borrower.borrowed(carry_over=False):
            return to_array(node.function(tf.constant(other)))

    def backward(
        self, trace: Trace, tape: Any, values: Any, weights: Held, y: Array | None, upstream: Any
    ) -> list[tf.Tensor | None]:
        """Fills in the gradients. Returns those for the optimizer, with any penalty."""
        trained, output = self.model.trainable_weights, values[-1]
        direct = [None] * len(trained)
        if y is None:
            seed = tf.constant(upstream, output.dtype)
            deltas, totals = tape.gradient(output, [values, trained], seed)
        else:
            with tape:
                terms = self.scored(values[0], output, y)
                loss = tf.reduce_sum(terms) if terms.ndim else terms
            trace.loss, trace.loss_terms = to_array(loss), terms.shape.num_elements()
            trace.loss_guess = read_loss(self.loss)
            deltas, totals = tape.gradient(loss, [values, trained])
            if self.model.losses or not type(self.loss).__module__.startswith("keras."):
                with tf.GradientTape() as apart:  # what reaches the weights without the layers
                    penalty = tf.reduce_sum(self.scored(values[0], tf.stop_gradient(output), y))
                direct = apart.gradient(penalty, trained)
        through_layers = totals
        reached = [(v, d) for v, d in zip(values, deltas, strict=True) if d is not None]
        if reached and any(g is not None for g in direct):
            through_layers = tape.gradient(reached[-1][0], trained, reached[-1][1])
        for call, dx, dy in zip(trace.calls, deltas, deltas[1:], strict=False):
            call.dx, call.dy = (None if d is None else to_array(d) for d in (dx, dy))
        for variable, gradient, extra in zip(trained, through_layers, direct, strict=True):
            if id(variable) in weights:
                _, weight, layout = weights[id(variable)]
                weight.gradient = None if gradient is None else layout(gradient)
                weight.penalty_gradient = None if extra is None else layout(extra)
            elif gradient is not None:
                raise Unsupported(f"{variable.path}: it is trained, but used outside any layer")
        return totals

    def scored(self, x: tf.Tensor, output: tf.Tensor, y: Array) -> tf.Tensor:
        """As `fit` would score it, regularizers included."""
        target = tf.constant(y, output.dtype if y.dtype.kind in "fb" else None)
        if self.compiled:
            return self.model.compute_loss(x, target, output)
        if isinstance(self.loss, str):
            terms = tf.reduce_mean(keras.losses.get(self.loss)(target, output))
        else:
            terms = self.loss(target, output)
        if penalties := self.model.losses:
            return tf.reduce_sum(terms) + tf.cast(tf.add_n(penalties), terms.dtype)
        return terms

    def step(self, weights: Held, totals: list[tf.Tensor | None]) -> None:
        optimizer, trained = self.borrower.optimizer, self.model.trainable_weights
        assert optimizer is not None
        spec = read_optimizer(optimizer, self.dtype)
        pairs = [(g, w) for g, w in zip(totals, trained, strict=True) if g is not None]
        places = {id(w): place for place, w in enumerate(built_on(optimizer, self.model))}
        stepped = [(places[id(w)], *weights[id(w)][1:]) for _, w in pairs if id(w) in weights]

        def slots(place: int, layout: Layout) -> dict[str, Array]:
            return {name: layout(a) for name, a in build.slots(optimizer, place).items()}

        for place, weight, layout in stepped:
            weight.optimizer, weight.slots = spec, slots(place, layout)
            weight.t = int(optimizer.iterations.numpy()) + 1
        with replaced(optimizer, "loss_scale_factor", None):  # `fit` multiplies by it, to cancel it
            optimizer.apply_gradients(pairs)
        for place, weight, layout in stepped:
            weight.slots_after = slots(place, layout)


def held(node: Node, before: dict[int, tf.Tensor], weights: Held) -> Iterator[tuple[str, Weight]]:
    """The variables behind a call's arrays."""
    for variable in node.layer.weights if node.layer else ():
        doubtful = node.spec and node.spec.get("doubtful")
        role = ("bias", "weight")[variable.ndim - 1] if doubtful else build.NAMES.get(variable.name)
        if node.spec is None:
            raise Unsupported(node.name)
        if role is None:
            raise Unsupported(f"{node.name} with its {variable.name}")
        if id(variable) in weights:
            raise Unsupported(f"{node.name}: its weights are used more than once")
        order = build.keras_order(node.spec | {"input_shape": node.x.shape}, role)
        shape = tuple(variable.shape)
        if isinstance(node.layer, keras.layers.DepthwiseConv2D) and role == "weight":
            shape = (*shape[:2], 1, shape[2] * shape[3])  # one group for each channel

        def layout(value: Any, order: Any = order, shape: Any = shape) -> Array:
            return to_array(value).reshape(shape).transpose(np.argsort(order))

        def assign(array: Array, order: Any = order, variable: Any = variable) -> None:
            variable.assign(array.transpose(order).reshape(variable.shape).astype(variable.dtype))

        value = layout(before[id(variable)])
        weight = Weight(
            f"{node.name.partition(' (')[0]}/{variable.name}", value, value, assign, False
        )
        weights[id(variable)] = variable, weight, layout
        yield role, weight


def chained(layers: list[keras.Layer], input_shape: tuple[int, ...], dtype: str) -> keras.Model:
    """A model from built layers. It takes images channels last."""
    shape = build.channels_last(np.empty((0, *input_shape))).shape[1:]
    parts = [x.layers if type(x) is keras.Sequential else [x] for x in layers]
    with build.precision(dtype):
        return keras.Sequential([keras.Input(shape), *(part for group in parts for part in group)])
