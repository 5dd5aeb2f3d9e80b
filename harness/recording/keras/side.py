"""A user's Keras or TensorFlow model, with its loss and optimizer or its own training function."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import keras
import tensorflow as tf

from ...names import name_of
from ...siblings import load_port
from ..nests import flattened, mapped
from ..own_step import Step
from ..recording import Array, Recording, Task
from ..side import Side
from .graph import Variable
from .kernels import to_array
from .losses import is_loss
from .models import Weights, call_model, entry_of, held, key_of, layer_paths
from .obstacles import averaging, built_on, iterators_in, loss_extra, outdated, overrides
from .old_traces import fingerprint, functions_in, is_outdated, traced_afresh
from .own_step import TracedFunction
from .snapshot import HOLDERS, Snapshot, reached
from .step import TracedStep
from .traced import Traced
from .tracing import Function

build = load_port("tensorflow", "build")
KEPT_TRACE = (
    "the tf.function {}, which keeps what it traced before a Python value changed: hold that "
    "value in a tf.Variable, or make the function again"
)
BOTH_WAYS = (
    "a function that branches on its numbers and also changes Python values: keep those values in "
    "a tf.Variable"
)
EAGER_ONLY = (
    "{}\nA training function is traced, as tf.function would trace it. Return the tensors that it "
    "only logs, hold tensors that outlast a step in a tf.Variable, and compute with TensorFlow"
)


class KerasSide(Side):
    framework = "tensorflow"
    optimizer: Any

    def __init__(
        self,
        model: Any,
        argument: str,
        loss: Any = None,
        optimizer: Any = None,
        scheduler: Any = None,
        step: Step | None = None,
    ) -> None:
        super().__init__(model, argument)
        self.require_runnable()
        self.versions = {"tensorflow": tf.__version__, "keras": keras.__version__}
        self.paths, self.weights = layer_paths(model), Weights()
        self.weights.add_model(model)
        own = [held(variable) for variable in self.weights.variables.values()]
        self.dtype = own[0].dtype.name if own else getattr(model, "compute_dtype", "")
        self.device = next((v.device for v in own if "CPU" not in v.device), "cpu")
        self.step, self.is_eager = step, not isinstance(step and step.function, Function)
        if step:
            self.take_step(step)
        else:
            self.take_parts(loss, optimizer, scheduler)
        # By the id of each variable itself.
        self.names = {id(variable): name for name, variable in self.weights.variables.items()}
        function = [self.step.function, *self.step.state] if self.step else []
        self.roots = [model, self.loss, self.optimizer, *function]
        self.within_reach = reached(self.roots)
        self.optimizers = self.reached(keras.Optimizer)
        self.metrics = {key_of(v) for each in self.reached(keras.Metric) for v in each.variables}
        self.assigns = False  # whether a real call at inference would change a variable
        self.start_afresh()

    def require_runnable(self) -> None:
        model = self.model
        if not isinstance(model, keras.Layer):
            self.title = "TensorFlow"
            if entry_of(model) is None:
                raise self.refusal(f"{name_of(model)}, which has no __call__: pass what runs it")
        elif keras.config.backend() != "tensorflow":
            raise self.refusal(f"Keras on {keras.config.backend()}: set KERAS_BACKEND=tensorflow")
        elif not model.built or not all(x.built for x in getattr(model, "layers", ())[:1]):
            raise self.refusal(f"{model.name}, which has no weights yet: call it once first")

    def take_step(self, step: Step) -> None:
        self.compiled, found = False, reached([step.function, *step.state])
        for iterator in iterators_in(reached([step.function], HOLDERS)):
            raise self.refusal(f"a function that draws from a {name_of(iterator)}: use a number")
        for other in step.state:
            if isinstance(other, keras.Layer | tf.Module):
                self.weights.add_model(other, f"{other.name}/")
        optimizers = [x for x in (*step.state, *found) if isinstance(x, keras.Optimizer)]
        losses = [x for x in (*step.state, *found) if isinstance(x, keras.Loss)]
        self.optimizer = optimizers[0] if optimizers else None
        self.loss = losses[0] if losses else None
        if self.loss not in step.state and isinstance(self.model, keras.Model):
            self.loss = self.model.loss or self.loss
        self.loss_name = step.name if self.loss is None else name_of(self.loss)
        self.optimizer_name = step.name if self.optimizer is None else name_of(self.optimizer)

    def take_parts(self, loss: Any, optimizer: Any, scheduler: Any) -> None:
        model = self.model
        is_compiled = loss is None and isinstance(model, keras.Model) and model.compiled
        has_step = is_compiled and overrides(model, "train_step")
        has_loss = is_compiled and (bool(model.loss) or overrides(model, "compute_loss"))
        self.compiled = has_step or has_loss
        self.is_eager = not self.compiled or model.run_eagerly
        self.loss = model.loss if self.compiled else loss
        if isinstance(self.loss, list | tuple) and len(self.loss) == 1:
            [self.loss] = self.loss
        if not (loss is None or is_loss(loss)):
            raise self.refusal(
                f"{name_of(loss)} as a loss: pass an object such as MeanSquaredError()"
            )
        if has_step and optimizer not in (None, model.optimizer):
            raise self.refusal(f"another optimizer for the train_step of {model.name}: compile it")
        if optimizer is None and is_compiled:
            optimizer = model.optimizer
        self.optimizer = (
            keras.optimizers.get(optimizer) if isinstance(optimizer, str) else optimizer
        )
        if not (self.optimizer is None or isinstance(self.optimizer, keras.Optimizer)):
            raise self.refusal(f"{name_of(optimizer)} as the optimizer of a Keras model")
        if scheduler is not None and not any(x is scheduler for x in reached([self.optimizer])):
            raise self.refusal(
                f"{name_of(scheduler)} as a scheduler: give a schedule to the optimizer as its "
                "learning_rate"
            )
        self.loss_extra = loss_extra(model) if self.compiled else ""
        names = [name_of(self.loss or ""), self.loss_extra]
        self.loss_name = " with ".join(filter(None, names)) or None
        self.optimizer_name = self.optimizer and name_of(self.optimizer)
        if has_step:
            self.step = Step(self.train_step, model)
            self.loss_name = self.loss_name or "train_step"
            self.optimizer_name = self.optimizer_name or "train_step"

    def train_step(self, *batch: Any) -> Any:
        """A step that trains on x alone is given that."""
        return self.model.train_step(batch[0] if self.takes_x_alone else batch)

    def reached(self, kind: type) -> list[Any]:
        return [thing for thing in self.within_reach if isinstance(thing, kind)]

    def declared_shapes(self) -> list[tuple[int | None, ...]]:
        if not isinstance(self.model, keras.Layer):
            return []
        built_for = (self.model.get_build_config() or {}).get("input_shape")
        shapes = getattr(self.model, "input_shape", built_for) or ()
        if isinstance(shapes, dict):
            shapes = list(shapes.values())
        elif shapes and not isinstance(shapes[-1], list | tuple):
            shapes = [shapes]
        return [tuple(shape[1:]) for shape in shapes]

    def obstacles(self, task: Task) -> list[str]:
        found, model = super().obstacles(task), self.model
        if overrides(model, "predict_step"):
            found.append(f"the predict_step of {model.name}: put what it does in call")
        if task.update and self.optimizer is not None:
            found += averaging(self.optimizer)
            if not self.step:
                is_traced = not self.is_eager and bool(model.train_function)
                found += outdated(self.optimizer, self.weights, is_traced)
        if task.training and task.y is not None and self.compiled and self.fit_is_outdated:
            found.append(
                f"{model.name}: it was changed after training began, and `fit` keeps the step "
                "that it traced then. Compile the model again"
            )
        return found

    @cached_property
    def fit_is_outdated(self) -> bool:
        with self.borrowed():
            return any(map(is_outdated, functions_in(self.model.train_function)))

    def assign(self, name: str, array: Array) -> None:
        variable = held(self.weights.variables[name])
        variable.assign(array.reshape(variable.shape).astype(variable.dtype.name))

    def batch(self, task: Task) -> tuple[Any, Any, Any]:
        def target(_path: str, y: Array) -> Array:
            return y.astype(self.dtype, order="C") if y.dtype.kind in "fb" else y.copy(order="C")

        return self.typed(task.x), mapped(target, task.y), mapped(target, task.sample_weight)

    def trained(self) -> dict[str, Any]:
        return {k: v for k, v in self.weights.variables.items() if k in self.weights.trained}

    def known_to(self, optimizer: keras.Optimizer) -> list[str | None]:
        return built_on(optimizer, self.weights)

    def predict(self, x: Any) -> dict[str, Array]:
        if self.assigns:  # a metric or a seed, which only a recording leaves alone
            with self.borrowed():
                recording = self.trace(Task(x))[0].record(Task(x), {})
            return {path: recording.real[value] for path, value in recording.outputs.items()}
        with self.borrowed():
            outputs = call_model(
                self.model, mapped(lambda _, a: tf.constant(a), self.typed(x)), False
            )
        return {k: to_array(t) for k, t in flattened(outputs).items() if isinstance(t, tf.Tensor)}

    def start_afresh(self) -> None:
        self.python: Snapshot | None = None  # as the last trace left it
        self.traces: dict[Any, Traced] = {}
        self.variables: dict[int, Variable] = {}
        self.first_traces: dict[Any, Any] = {}  # of each tf.function that eager code calls
        self.accumulates = self.takes_x_alone = False

    @contextmanager
    def borrowed(self, start: Snapshot | None = None) -> Iterator[None]:
        theirs = Snapshot(self.roots)
        try:
            if start:
                start.restore()
            with tf.device("/CPU:0"):
                yield
        finally:
            theirs.restore()

    def run(self, task: Task) -> Recording:
        if not task.resumes:
            self.start_afresh()
        arrays = [(path, a.shape, a.dtype) for path, a in flattened(self.batch(task)).items()]
        key, obstacles = (task.training, task.differentiates, task.update, *arrays), []
        with self.borrowed(self.python):
            own = Snapshot(self.roots if self.step else (), HOLDERS)
            if (traced := self.traces.get(key)) is None:
                traced, changes_python = self.trace(task)
                self.python = Snapshot(self.roots)
                # The step that `fit` traces holds Python's numbers as constants. An eager one
                # does not.
                if changes_python and self.is_eager:
                    self.traces.clear()
                else:
                    self.traces[key] = traced
                obstacles = list(self.kept_traces(traced, key not in self.traces))
            recording = traced.record(task, self.variables)
            if recording.branches and self.is_eager and own.has_changed():  # in either way, maybe
                obstacles.append(BOTH_WAYS)
        for obstacle in obstacles:
            recording.refuse(obstacle)
        self.assigns = self.assigns if task.training else traced.assigns
        return recording

    def trace(self, task: Task) -> tuple[Traced, bool]:
        """Also returns whether the user's code changed anything in Python.

        Converting that code is slow and hides its lines, so that waits until needed.
        """
        is_own = bool(self.step) and task.training and task.y is not None
        if task.update and not is_own and not self.optimizer.built:
            self.optimizer.build(list(self.trained().values()))
        ways = [(False, False), (True, False)]
        ways += [(False, True), (True, True)] if is_own and self.compiled else []
        before, errors = Snapshot(self.roots), []
        for converts, self.takes_x_alone in ways:
            try:
                traced = (TracedFunction if is_own else TracedStep)(self, task, converts)
            except Exception as error:
                if not (is_own or isinstance(error, TypeError)):
                    raise
                errors.append(error)
                before.restore()
            else:
                return traced, before.has_changed()
        if is_own:
            raise ValueError(EAGER_ONLY.format(errors[1])) from errors[1]
        raise errors[1]

    def kept_traces(self, traced: Traced, changes_python: bool) -> Iterator[str]:
        """Each `tf.function` was run from its code, so it must not hold another graph than that."""
        for function, arguments in traced.tracer.inlined:
            with self.borrowed():
                is_kept = is_outdated(function)
                if changes_python:
                    now = fingerprint(traced_afresh(function, arguments))
                    is_kept |= now != self.first_traces.setdefault((function, str(arguments)), now)
            if is_kept:
                yield KEPT_TRACE.format(name_of(function))

    def note_earlier_steps(self, optimizer: keras.Optimizer, recording: Recording) -> None:
        if recording.task.step == 1 and (earlier := int(optimizer.iterations.numpy())):
            has_slots = isinstance(optimizer, tuple(build.SLOTS))
            for place, name in enumerate(self.known_to(optimizer)):
                if weight := recording.weights.get(name or ""):
                    weight.earlier_steps = earlier
                    weight.state = build.slots(optimizer, place) if has_slots else {}


SIDE = KerasSide
