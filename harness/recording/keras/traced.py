"""What every traced pass has: a graph, marks on its tensors, and a run of it into a recording."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from ...causes.readers.keras.optimizers import read_optimizer
from ..nests import flattened, mapped
from ..recording import Place, Recording, Task, Value, Weight
from .calls import NUMBERS, Calls
from .graph import Graph, Interpreter, Variable
from .kernels import to_array
from .losses import spec_of
from .models import held, key_of
from .obstacles import inner_optimizers
from .tracing import Tracer, replaced, unconverted

if TYPE_CHECKING:
    from .side import KerasSide


class Traced:
    run: Interpreter  # the one under way

    def __init__(self, side: "KerasSide", task: Task, converts: bool) -> None:
        self.side, self.weights, self.tracer = side, side.weights, Tracer(converts)
        self.calls = Calls(side.model, side.paths, side.weights.names, self.tracer)
        self.marks: dict[str, Callable[[Value], None]] = {}
        self.sliced: set[str] = set()  # the weights whose gradient comes as rows
        self.deltas: list[tuple[tf.Tensor, tf.Tensor]] = []  # tensors, and the gradient at each
        self.boosted: set[Value] = set()
        self.state: dict[str, Variable] = {}  # of each weight, by its name
        arrays = flattened(batch := side.batch(task))

        def step(*tensors: tf.Tensor) -> None:
            given = dict(zip(arrays, tensors, strict=True))
            self.trace(task, *mapped(lambda path, _: given[path], batch))

        specs = [tf.TensorSpec(array.shape, array.dtype) for array in arrays.values()]
        self.function = self.tracer.graph_of(step, specs)
        self.graph = Graph(self.function.graph)

    def trace(self, task: Task, x: Any, y: Any, sample_weight: Any) -> None:
        raise NotImplementedError

    def follow(self, task: Task) -> None:
        """Runs the graph, and fills in the recording's results."""
        raise NotImplementedError

    def place_of(self, node: Any, is_own: bool) -> Place | None:
        return self.calls.place_of(node, self.function.graph if is_own else None)

    def mark(self, tensor: Any, note: Callable[[Value], None]) -> None:
        """`note` gets the tensor's value each time it is computed, also in a loop or a branch."""
        name = f"gradparity_mark{next(NUMBERS)}"
        tf.raw_ops.Identity(input=tf.convert_to_tensor(tensor), name=name)
        self.marks[name] = note

    def mark_gradient(self, name: str, gradient: Any, note: Callable[[Value], None]) -> None:
        def noted(value: Value) -> None:
            run = self.run
            note(value)
            if not np.isfinite(run.tensors[value]).all():
                run.recording.not_finite.append(f"the gradient of {name}")
            if value not in self.boosted:
                run.tensors[value] *= run.recording.task.boost
                self.boosted.add(value)

        if isinstance(gradient, tf.IndexedSlices):
            self.sliced.add(name)
        self.mark(gradient, noted)

    def borders(self, *others: Any) -> list[tf.Tensor]:
        """The float tensors between the layers so far, in the graph that is being traced."""
        ends: list[Any] = [
            *others,
            *(t for scope in self.calls.scopes.values() for t in (scope.y, scope.x)),
        ]
        graph = tf.compat.v1.get_default_graph()
        return list({t.name: t for t in ends if is_float_tensor(t, graph)}.values())

    @contextmanager
    def watching_updates(self, optimizers: list[keras.Optimizer]) -> Iterator[None]:
        inner = {id(each): each for outer in optimizers for each in inner_optimizers(outer)}
        with ExitStack() as stack:
            for optimizer in inner.values():
                watcher = partial(self.watch_update, optimizer, optimizer.apply)
                stack.enter_context(replaced(optimizer, "apply", unconverted(watcher)))
            yield

    def watch_update(
        self, optimizer: Any, apply: Any, grads: Any, trainable_variables: Any = None
    ) -> Any:
        grads, names = list(grads), self.side.known_to(optimizer)
        if trainable_variables is not None:
            trainable_variables = list(trainable_variables)
            names = [self.weights.names.get(key_of(variable)) for variable in trainable_variables]
        handed = {k: g for k, g in zip(names, grads, strict=False) if k and g is not None}
        self.mark_handed(handed, optimizer.loss_scale_factor)
        self.mark(optimizer.learning_rate, partial(self.note_update, optimizer, list(handed)))
        return apply(grads, trainable_variables)

    def mark_handed(self, gradients: dict[str, Any], scale: float | None) -> None:
        """The gradients as an optimizer gets them."""

    def note_update(self, optimizer: keras.Optimizer, names: list[str], rate: Value) -> None:
        spec = read_optimizer(optimizer, float(str(to_array(self.run.tensors[rate])[()])))
        for name in names:
            l2 = getattr(getattr(self.weights.variables[name], "regularizer", None), "l2", 0)
            weight = self.run.recording.weights[name]
            weight.optimizer = spec and spec | {"l2": float(l2), "l2_on": "all"}
        self.side.note_earlier_steps(optimizer, self.run.recording)

    def record(self, task: Task, variables: dict[int, Variable]) -> Recording:
        """`variables` holds, by `key_of`, what the steps so far have made of each."""
        recording, own = Recording(task), self.weights.variables
        self.run = run = Interpreter(self.graph, recording, self.place_of)
        run.marks, self.boosted = self.marks, set()
        for variable in variables.values():
            variable.earlier, variable.value = variable.value, None
        for each in (*own.values(), *self.function.graph.variables):
            if key_of(each) not in variables:
                variables[key_of(each)] = Variable(tf.identity(held(each)), each)
        self.state = {name: variables[key_of(each)] for name, each in own.items()}
        for name, variable in self.state.items():
            recording.weights[name] = Weight(name, run.read(variable), name in self.weights.trained)
            recording.weights[name].comes_as_rows = name in self.sliced
        for variable in variables.values():  # one that this step skips must reach the next
            if variable.earlier is not None:
                run.read(variable)
        self.feed(task, variables)
        self.follow(task)
        for name, weight in recording.weights.items():
            if (new := weight.after_update) is not None and not np.isfinite(run.tensors[new]).all():
                recording.not_finite.append(f"the new {name}")
        if recording.loss is not None:
            ends = recording.outputs.values(), recording.targets.values()
            outputs, targets = ([recording.shapes[value] for value in each] for each in ends)
            recording.loss_spec = spec_of(self.side.loss, outputs, targets)
        for variable in variables.values():
            if variable.value is not None:
                variable.tensor = run.tensors[variable.value]
        self.assigns = bool(run.assigned)
        del self.run  # its memory is needed
        return recording

    def feed(self, task: Task, variables: dict[int, Variable]) -> None:
        graph, run = self.function.graph, self.run
        placeholders = iter(graph.inputs)
        names: list[dict[str, Value]] = [run.recording.inputs, run.recording.targets, {}]
        for nest, named in zip(self.side.batch(task), names, strict=True):
            for path, array in flattened(nest).items():
                named[path] = run.leaf(tf.constant(array), data=True)
                run.results[next(placeholders).op.name] = [named[path]]
        for outer, inner in graph.captures:
            if id(outer) in variables:
                run.results[inner.op.name] = [variables[id(outer)]]
            elif outer.dtype == tf.resource:
                raise NotImplementedError("gradparity cannot follow a lookup table or an iterator")
            elif tf.is_symbolic_tensor(outer):
                raise NotImplementedError(
                    "it keeps a tensor from one step for the next: keep that in a tf.Variable"
                )
            else:
                run.results[inner.op.name] = [run.constant(outer)]

    def value(self, tensor: tf.Tensor) -> Value:
        return self.run.evaluate(tensor.name, self.graph.nodes, self.run.results)

    def keep(self, value: Value) -> Value:
        self.run.recording.real[value] = to_array(self.run.tensors[value])
        return value

    def note_layers(self) -> None:
        recording, graph = self.run.recording, self.function.graph
        for tensor, gradient in self.deltas:
            found = recording.gradients.setdefault(self.value(tensor), [])
            found[:] = sorted({*found, self.value(gradient)})
        for scope in self.calls.scopes.values():
            ends = [t for t in (scope.x, scope.y) if getattr(t, "graph", None) is graph]
            if len(ends) == 2 and not scope.holds_layers:
                scope.call.x, scope.call.y = map(self.value, ends)
                recording.calls.append(scope.call)


def is_float_tensor(thing: Any, graph: tf.Graph | None = None) -> bool:
    if not (isinstance(thing, tf.Tensor) and thing.dtype.is_floating):
        return False
    return graph is None or getattr(thing, "graph", None) is graph


def scaled(gradient: Any, scale: Callable[[Any], Any]) -> Any:
    """The gradient of a scaled loss, from that of the loss itself."""
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(scale(gradient.values), gradient.indices, gradient.dense_shape)
    return None if gradient is None else scale(gradient)
