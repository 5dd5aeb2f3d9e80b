"""One pass through a model, with its loss and its optimizer called as `fit` calls them."""

from functools import partial
from typing import Any

import tensorflow as tf

from ...names import name_of
from ..nests import flattened
from ..recording import Call, Place, Task, Value
from .losses import given_score
from .models import call_model, held, takes_training
from .traced import Traced, is_float_tensor, scaled

STAGES = ("loss", "backward", "update")  # each has a name scope; the forward pass has none


class TracedStep(Traced):
    def trace(self, task: Task, x: Any, y: Any, sample_weight: Any) -> None:
        side = self.side
        self.loss: tf.Tensor | None = None
        self.seeds: dict[str, str] = {}  # the node of each upstream gradient, and its output
        # `fit` says that it is training only to a model whose `call` asks.
        is_told = takes_training(side.model) or not side.compiled
        with self.calls.watching():
            output = call_model(side.model, x, task.training if is_told else None)
        self.outputs = flattened(output)
        ends = {k: t for k, t in self.outputs.items() if is_float_tensor(t)}
        seeds = None
        with tf.name_scope("loss"):
            if y is not None:
                terms = self.score(x, output, y, sample_weight)
                self.loss, self.loss_terms = tf.reduce_sum(terms), terms.shape.num_elements() or 1
                ends = {"loss": self.loss}
            elif task.differentiates:
                seeds = [tf.identity(tf.zeros_like(end)) for end in ends.values()]
                self.seeds = {seed.op.name: path for seed, path in zip(seeds, ends, strict=True)}
        if not (task.differentiates and ends):
            return
        pairs = self.differentiate(list(ends.values()), seeds, x)
        if task.update and pairs:
            with tf.name_scope("update"), self.watching_updates([side.optimizer]):
                scale = side.optimizer.scale_loss
                side.optimizer.apply_gradients([(scaled(g, scale), w) for g, w in pairs])

    def score(self, x: Any, output: Any, y: Any, sample_weight: Any) -> tf.Tensor:
        side = self.side
        if isinstance(output, list):
            y, sample_weight = (list(t) if isinstance(t, tuple) else t for t in (y, sample_weight))
        if side.compiled:
            return side.model.compute_loss(x, y, output, sample_weight)
        return given_score(self.tracer.traceable(side.loss), side.model, output, y, sample_weight)

    def differentiate(self, ends: list[tf.Tensor], seeds: Any, x: Any) -> list[tuple[Any, Any]]:
        """Returns each gradient with its weight."""
        trained = self.side.trained()
        watched = self.borders(*flattened(x).values(), *self.outputs.values())
        sources = [*map(held, trained.values()), *watched]
        found = tf.gradients(ends, sources, seeds, name="backward")
        gradients = {k: g for k, g in zip(trained, found, strict=False) if g is not None}
        with tf.name_scope("backward/"):
            for name, gradient in gradients.items():
                self.mark_gradient(name, gradient, partial(self.note_gradient, name))
            for tensor, gradient in zip(watched, found[len(trained) :], strict=True):
                if gradient is not None:
                    self.deltas.append((tensor, tf.convert_to_tensor(gradient)))
        return [(gradient, trained[name]) for name, gradient in gradients.items()]

    def note_gradient(self, name: str, value: Value) -> None:
        self.run.recording.weights[name].gradient = value

    def follow(self, task: Task) -> None:
        side, recording = self.side, self.run.recording
        self.run_stage(task)
        changed = self.run.assigned - {side.variables.get(key) for key in side.metrics}
        recording.changes_state = any(variable.tensor.dtype.is_floating for variable in changed)
        for name, weight in recording.weights.items():
            if self.state[name].value != weight.before:
                weight.after_forward = self.state[name].value
        names = {"loss": f"the loss ({side.loss_name})"}
        names["update"] = f"the optimizer ({side.optimizer_name})"
        for stage in STAGES:
            recording.stage = stage
            if stage in names:
                recording.place = Place(Call(names[stage]))
            self.run_stage(task)
        for path, thing in self.outputs.items():
            if isinstance(thing, tf.Tensor):
                recording.outputs[path] = self.keep(self.value(thing))
            else:
                recording.other_outputs.append(path or name_of(thing))
        if self.loss is not None:
            recording.loss, recording.loss_terms = self.keep(self.value(self.loss)), self.loss_terms
        self.note_layers()
        for name, weight in recording.weights.items():
            if task.update and weight.gradient is not None:
                weight.after_update = self.state[name].value

    def run_stage(self, task: Task) -> None:
        run = self.run
        for name in self.graph.nodes:
            scope = name.replace("gradient_tape/", "").partition("/")[0]  # a layer's own tape
            if (scope if scope in STAGES else "forward") != run.recording.stage:
                continue
            if name in self.seeds and task.upstream:
                like = run.tensors[self.value(self.outputs[self.seeds[name]])]
                seed = task.upstream(self.seeds[name], tuple(like.shape))
                run.results[name] = [run.leaf(tf.constant(seed, like.dtype), data=True)]
            run.evaluate(name, self.graph.nodes, run.results)
