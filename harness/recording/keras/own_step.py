"""A user's own training function, traced with its tapes and optimizers watched."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...names import name_of
from ..nests import flattened
from ..own_step import Seen, finish
from ..recording import Call, Place, Task, Value
from .calls import source_of
from .models import VARIABLES, key_of
from .traced import Traced, is_float_tensor, scaled
from .tracing import intercepted, replaced, unconverted

OUTSIDE = Call("the training step")  # until it is known what each operation is for


class TracedFunction(Traced):
    def trace(self, task: Task, x: Any, y: Any, sample_weight: Any) -> None:
        side = self.side
        assert side.step
        self.top, self.inputs = tf.compat.v1.get_default_graph(), list(flattened(x).values())
        self.scaled_losses: dict[int, tuple[Any, Any, Any]] = {}  # with each loss and its scaling
        self.calls.on_output = self.mark_outputs
        with ExitStack() as stack:
            stack.enter_context(self.calls.watching())
            stack.enter_context(intercepted(keras.Optimizer, "apply", self.require_known))
            stack.enter_context(self.watching_updates(side.optimizers))
            stack.enter_context(intercepted(tf.GradientTape, "__enter__", self.watch_tape))
            stack.enter_context(intercepted(tf.GradientTape, "gradient", self.watch_gradient))
            functions = list(filter(inspect.isfunction, side.within_reach))
            stack.enter_context(self.tracer.reading_numbers(functions))
            for optimizer in side.optimizers:
                watcher = unconverted(partial(self.watch_scaling, optimizer.scale_loss))
                stack.enter_context(replaced(optimizer, "scale_loss", watcher))
            weights = () if sample_weight is None else (sample_weight,)
            self.tracer.traceable(side.step.function)(x, y, *weights)

    def require_known(
        self, apply: Callable[..., Any], optimizer: Any, *args: Any, **kw: Any
    ) -> Any:
        """One that was not found beforehand could not be put back."""
        if optimizer not in self.side.optimizers:
            raise ValueError(f"it steps {name_of(optimizer)}: give that to Step, after the model")
        return apply(optimizer, *args, **kw)

    def mark_outputs(self, output: Any) -> None:
        tensors = {k: t for k, t in flattened(output).items() if isinstance(t, tf.Tensor)}
        for place, (path, tensor) in enumerate(tensors.items()):
            self.mark(tensor, partial(self.note_output, path, place == 0))

    def note_output(self, path: str, is_first: bool, value: Value) -> None:
        if is_first:
            self.seen.outputs.append({})
        self.seen.outputs[-1][path] = self.keep(value)

    def watch_tape(self, enter: Callable[..., Any], tape: tf.GradientTape) -> Any:
        result = enter(tape)
        tape.watch([x for x in self.inputs if is_float_tensor(x, tf.compat.v1.get_default_graph())])
        return result

    def watch_scaling(self, scale: Callable[[Any], Any], loss: Any) -> Any:
        result = scale(loss)
        if result is not loss:
            self.scaled_losses[id(result)] = result, loss, scale
        return result

    def watch_gradient(
        self,
        gradient: Callable[..., Any],
        tape: Any,
        target: Any,
        sources: Any,
        *args: Any,
        **kw: Any,
    ) -> Any:
        """Only a gradient that reaches a weight starts from a loss. A penalty's does not."""
        given = tf.nest.flatten(sources)
        if not any(isinstance(source, VARIABLES) for source in given):
            return gradient(tape, target, sources, *args, **kw)
        _, target, scale = self.scaled_losses.get(id(target), (None, target, lambda g: g))
        is_top = tf.compat.v1.get_default_graph() is self.top
        watched = self.borders(*self.inputs) if is_top else []
        found = gradient(tape, target, [*given, *watched], *args, **kw)
        for loss in tf.nest.flatten(target):
            self.mark(loss, lambda value: self.seen.losses.append(self.keep(value)))
        once = {
            key_of(v): (v, g)
            for v, g in zip(given, found, strict=False)
            if isinstance(v, VARIABLES)
        }
        for variable, each in once.values():
            if each is not None:
                name = self.weights.add(variable, variable.name.removesuffix(":0"), trains=True)
                self.weights.trained.add(name)
                self.mark_gradient(name, each, partial(self.note_gradient, name))
        for tensor, each in zip(watched, found[len(given) :], strict=True):
            if each is not None:
                self.deltas.append((tensor, tf.convert_to_tensor(each)))
        return tf.nest.pack_sequence_as(sources, [scaled(g, scale) for g in found[: len(given)]])

    def note_gradient(self, name: str, value: Value) -> None:
        self.seen.gradients.setdefault(name, []).append(value)

    def mark_handed(self, gradients: dict[str, Any], scale: float | None) -> None:
        for name, gradient in gradients.items():
            dense = tf.convert_to_tensor(gradient)
            self.mark(dense / scale if scale else dense, partial(self.note_handed, name))

    def note_handed(self, name: str, value: Value) -> None:
        self.run.recording.weights[name].hooked_gradient = value

    def place_of(self, node: Any, is_own: bool) -> Place | None:
        if (place := super().place_of(node, is_own)) or not is_own:
            return place
        return Place(OUTSIDE, "" if node.op == "Const" else source_of(node, self.function.graph))

    def follow(self, task: Task) -> None:
        side, run, recording = self.side, self.run, self.run.recording
        self.seen = seen = Seen()
        for name in self.graph.nodes:
            run.evaluate(name, self.graph.nodes, run.results)
        self.note_layers()
        seen.ends = {name: run.read(variable) for name, variable in self.state.items()}
        weights = recording.weights
        has_stepped = any(seen.ends[name] != weights[name].before for name in seen.gradients)
        seen.unstepped = {
            name
            for name, weight in weights.items()
            if name not in seen.gradients or (has_stepped and weight.hooked_gradient is None)
        }
        if len(seen.losses) > 1:
            self.take_mean()
        recording.changes_state = bool(run.assigned)
        side.accumulates = finish(recording, seen, side.accumulates)
        self.name_places()
        scoring = [operation for operation in recording.operations if operation.stage == "loss"]
        regularized = {
            k for k, v in self.weights.variables.items() if getattr(v, "regularizer", None)
        }
        penalized = {weight.name for weight in recording.used_weights(scoring)}
        side.skips_penalties = bool(regularized) and regularized.isdisjoint(penalized)
        for weight in recording.weights.values() if side.skips_penalties else ():
            weight.optimizer = weight.optimizer and weight.optimizer | {"l2": 0.0}

    def take_mean(self) -> None:
        """If the optimizer gets the mean of several gradients, the loss is the mean of theirs."""
        run, seen, count = self.run, self.seen, len(self.seen.losses)
        means = {}
        for name, parts in seen.gradients.items():
            if (handed := run.recording.weights[name].hooked_gradient) is None:
                return
            mean = np.mean([run.tensors[part] for part in parts], axis=0)
            scale = max(np.abs(run.tensors[part]).max(initial=0) for part in parts)
            if len(parts) != count or not np.allclose(run.tensors[handed], mean, 0, 1e-5 * scale):
                return
            means[name] = [handed]
        run.recording.place = Place(OUTSIDE)
        [loss] = run.apply("Mean", lambda *x: sum(map(tf.reduce_sum, x)) / count, *seen.losses)
        seen.losses, seen.gradients = [self.keep(loss)], means

    def name_places(self) -> None:
        side, recording = self.side, self.run.recording
        loss = Call(f"the loss ({side.loss_name})")
        calls = {"forward": Call("the code before the model"), "loss": loss, "backward": loss}
        calls["update"] = Call(f"the optimizer ({side.optimizer_name})")
        for operation in recording.operations:
            if operation.place.call is not OUTSIDE:
                continue
            operation.place = Place(calls[operation.stage], operation.place.source)
            last = recording.maker.get(max(operation.inputs, default=-1))
            if last and last.stage == operation.stage == "backward":
                operation.place = last.place
