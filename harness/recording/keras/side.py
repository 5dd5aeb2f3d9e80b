"""A user's Keras model, loss and optimizer, called as `fit` calls them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from ...names import name_of
from ..nests import arguments_for, flattened, mapped
from ..recording import Array, Recording, Task
from ..side import Side
from .calls import layer_paths, variable_names
from .graph import Variable
from .kernels import to_array
from .obstacles import build, built_copy, built_on, loss_extra, optimizer_obstacles, overrides
from .step import TracedStep

Counters = list[dict[str, Any]]


class KerasSide(Side):
    framework = "tensorflow"

    def __init__(
        self, model: keras.Layer, argument: str, loss: Any = None, optimizer: Any = None
    ) -> None:
        super().__init__(model, argument)
        if keras.config.backend() != "tensorflow":
            raise self.refusal(f"Keras on {keras.config.backend()}: set KERAS_BACKEND=tensorflow")
        if not model.built or not all(layer.built for layer in getattr(model, "layers", ())[:1]):
            raise self.refusal(f"{model.name}, which has no weights yet: call it once first")
        self.compiled = loss is None and bool(getattr(model, "loss", None))
        self.loss = model.loss if self.compiled else loss
        if optimizer is None and (self.compiled or loss is None):
            optimizer = getattr(model, "optimizer", None)
        self.optimizer = (
            keras.optimizers.get(optimizer) if isinstance(optimizer, str) else optimizer
        )
        if isinstance(self.loss, list | tuple) and len(self.loss) == 1:
            [self.loss] = self.loss
        if isinstance(loss, type) or not (loss is None or callable(loss) or isinstance(loss, str)):
            raise self.refusal(
                f"{name_of(loss)} as a loss: pass an object such as MeanSquaredError()"
            )
        if not (self.optimizer is None or isinstance(self.optimizer, keras.Optimizer)):
            raise self.refusal(f"{name_of(optimizer)} as the optimizer of a Keras model")
        floats = (w.dtype for w in model.weights if "float" in w.dtype)
        self.dtype = next(floats, model.compute_dtype)
        gpus = (w.value.device for w in model.weights if "CPU" not in w.value.device)
        self.device = next(gpus, "cpu")
        self.versions = {"tensorflow": tf.__version__, "keras": keras.__version__}
        self.loss_name = None if self.loss is None else name_of(self.loss)
        self.loss_extra = loss_extra(model) if self.compiled else ""
        if self.loss_extra:
            self.loss_name = f"{self.loss_name} with {self.loss_extra}"
        if self.optimizer is not None:
            self.optimizer_name = name_of(self.optimizer)
            rate = getattr(self.optimizer, "learning_rate", None)
            if not isinstance(rate, keras.Variable):
                self.schedule = "learning-rate schedule was followed for these steps only"
        self.paths = layer_paths(model)
        self.names = variable_names(self.paths)
        self.users_layers = [x for x in self.paths if not type(x).__module__.startswith("keras.")]
        self.counters: Counters | None = None  # as the last step left them, if it changed any
        self.traced: TracedStep | None = None
        self.variables: dict[int, Variable] = {}

    def declared_shapes(self) -> list[tuple[int | None, ...]]:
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
        if (
            task.training
            and task.y is not None
            and self.compiled
            and overrides(model, "train_step")
        ):
            found.append(f"the train_step of {model.name}: pass its loss and optimizer")
        if task.update:
            found += optimizer_obstacles(model, self.optimizer, self.compiled)
        return found

    def assign(self, name: str, array: Array) -> None:
        [variable] = (w for w in self.model.weights if self.names[id(w)] == name)
        variable.assign(array.reshape(variable.shape).astype(variable.dtype))

    def typed_target(self, _path: str, y: Array) -> Array:
        return y.astype(self.dtype, order="C") if y.dtype.kind in "fb" else y.copy(order="C")

    def call(self, x: Any, training: bool | None) -> Any:
        args: tuple[Any, ...] = (x,)
        kwargs: dict[str, Any] = {}
        if not isinstance(self.model, keras.Sequential | keras.Function):
            args, kwargs = arguments_for(self.model.call, x)
        args = tuple(list(item) if isinstance(item, tuple) else item for item in args)
        return self.model(*args, **kwargs, **({} if training is None else {"training": training}))

    def score(self, x: Any, output: Any, y: Any, loss: Any) -> tf.Tensor:
        """As `fit` would score it, regularizers included."""
        if isinstance(output, list) and isinstance(y, tuple):
            y = list(y)
        if self.compiled:
            return self.model.compute_loss(x, y, output)
        if isinstance(output, list) and len(output) == 1:
            [output] = output
        terms = (
            tf.reduce_mean(keras.losses.get(loss)(y, output))
            if isinstance(loss, str)
            else loss(y, output)
        )
        for penalty in self.model.losses:
            terms = tf.reduce_sum(terms) + tf.cast(tf.reduce_sum(penalty), terms.dtype)
        return terms

    def predict(self, x: Any) -> dict[str, Array]:
        with self.counters_kept(None), tf.device("/CPU:0"):
            outputs = self.call(mapped(lambda _, a: tf.constant(a), self.typed(x)), False)
        return {k: to_array(t) for k, t in flattened(outputs).items() if isinstance(t, tf.Tensor)}

    def run(self, task: Task) -> Recording:
        if not task.resumes:
            self.counters, self.traced, self.variables = None, None, {}
        if task.update and not self.optimizer.built:
            self.optimizer = built_copy(self.optimizer, self.model)
        # The step that `fit` traces holds Python's numbers as constants. An eager one does not.
        is_eager = not self.compiled or self.model.run_eagerly
        with tf.device("/CPU:0"):
            if self.traced is None or (self.counters and is_eager):
                self.traced = self.trace(task)
            recording = self.traced.record(task, self.variables)
        if task.update and task.step == 1 and (earlier := int(self.optimizer.iterations.numpy())):
            for place, variable in enumerate(built_on(self.optimizer, self.model)):
                weight = recording.weights[self.names[id(variable)]]
                weight.earlier_steps = earlier
                weight.state = build.slots(self.optimizer, place) if weight.optimizer else {}
        return recording

    def trace(self, task: Task) -> TracedStep:
        """Converting the user's code is slow and hides its lines, so that waits until needed."""
        try:
            with self.counters_kept(self.counters):
                return TracedStep(self, task, converts=False)
        except TypeError:
            with self.counters_kept(self.counters):
                return TracedStep(self, task, converts=True)

    @contextmanager
    def counters_kept(self, start: Counters | None) -> Iterator[None]:
        """Puts back the Python numbers that the user's own layers change when they are called."""
        theirs = self.read_counters()
        try:
            self.write_counters(start or theirs)
            yield
            ours = self.read_counters()
            self.counters = None if ours == theirs else ours
        finally:
            self.write_counters(theirs)

    def read_counters(self) -> Counters:
        return [
            {name: value for name, value in vars(layer).items() if type(value) in (int, float)}
            for layer in self.users_layers
        ]

    def write_counters(self, counters: Counters) -> None:
        for layer, now, then in zip(self.users_layers, self.read_counters(), counters, strict=True):
            for name in now.keys() - then.keys():
                if hasattr(type(layer), name):  # it began as the class's attribute
                    del vars(layer)[name]
            vars(layer).update(then)


SIDE = KerasSide
