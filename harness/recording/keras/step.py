"""One pass of a Keras model traced into a graph, and that graph run into a recording."""

import inspect
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from ...causes.readers.keras.losses import read_loss
from ...causes.readers.keras.optimizers import read_optimizer
from ...names import name_of
from ..nests import flattened, mapped
from ..recording import Call, Place, Recording, Task, Value, Weight
from .calls import Calls, replaced
from .graph import Graph, Interpreter, Variable
from .kernels import to_array

if TYPE_CHECKING:
    from .side import KerasSide

STAGES = ("loss", "backward", "update")  # each has a name scope; the forward pass has none


class TracedStep:
    def __init__(self, side: "KerasSide", task: Task, converts: bool) -> None:
        self.side, self.calls = side, Calls(side.paths, side.names, converts)
        self.outputs: dict[str, Any] = {}
        self.loss = self.rate = None
        self.loss_terms = 1
        self.seeds: dict[str, str] = {}  # the node of each upstream gradient, and its output
        self.gradients: dict[str, tf.Tensor] = {}  # by the weight's name
        self.sliced: set[str] = set()  # the weights whose gradient comes as rows
        self.deltas: list[tuple[tf.Tensor, tf.Tensor]] = []  # tensors, and the gradient at each
        self.batch = side.typed(task.x), mapped(side.typed_target, task.y)
        arrays = flattened(self.batch)

        def step(*tensors: tf.Tensor) -> None:
            given = dict(zip(arrays, tensors, strict=True))
            self.trace(task, *mapped(lambda path, _: given[path], self.batch))

        specs = [tf.TensorSpec(array.shape, array.dtype) for array in arrays.values()]
        function = tf.function(step, autograph=False)
        self.function = function.get_concrete_function(*specs)
        self.graph = Graph(self.function.graph)

    def trace(self, task: Task, x: Any, y: Any) -> None:
        side, model = self.side, self.side.model
        self.calls.scopes.clear()  # a first trace that makes variables is followed by a second
        self.deltas.clear()
        # `fit` says that it is training only to a model whose `call` asks.
        asks = "training" in inspect.signature(model.call).parameters
        with self.calls.watching():
            output = side.call(x, task.training if asks or not side.compiled else None)
        self.outputs = flattened(output)
        ends = {k: t for k, t in self.outputs.items() if is_float_tensor(t)}
        seeds = None
        with tf.name_scope("loss"):
            if y is not None:
                terms = side.score(x, output, y, self.calls.traceable(side.loss))
                self.loss, self.loss_terms = tf.reduce_sum(terms), terms.shape.num_elements() or 1
                ends = {"loss": self.loss}
            elif task.differentiates:
                seeds = [tf.identity(tf.zeros_like(end)) for end in ends.values()]
                self.seeds = {seed.op.name: path for seed, path in zip(seeds, ends, strict=True)}
        if not (task.differentiates and ends):
            return
        trained = model.trainable_weights
        watched = [*flattened(x).values(), *self.outputs.values()]
        watched += (t for scope in self.calls.scopes.values() for t in (scope.y, scope.x))
        graph = tf.compat.v1.get_default_graph()
        watched = list({t.name: t for t in watched if is_float_tensor(t, graph)}.values())
        sources = [*(weight.value for weight in trained), *watched]
        found = tf.gradients(list(ends.values()), sources, seeds, name="backward")
        pairs = [(g, w) for g, w in zip(found, trained, strict=False) if g is not None]
        with tf.name_scope("backward/"):
            self.sliced = {side.names[id(w)] for g, w in pairs if isinstance(g, tf.IndexedSlices)}
            self.gradients = {side.names[id(w)]: tf.convert_to_tensor(g) for g, w in pairs}
            for tensor, gradient in zip(watched, found[len(trained) :], strict=True):
                if gradient is not None:
                    self.deltas.append((tensor, tf.convert_to_tensor(gradient)))
        if task.update and pairs:
            # `fit` multiplies the loss by the scale factor, only for the optimizer to cancel it.
            with tf.name_scope("update"), replaced(side.optimizer, "loss_scale_factor", None):
                self.rate = tf.identity(tf.convert_to_tensor(side.optimizer.learning_rate))
                side.optimizer.apply_gradients(pairs)

    def record(self, task: Task, variables: dict[int, Variable]) -> Recording:
        """`variables` holds, by the id of each handle, what the steps so far have made of it."""
        side, graph, recording = self.side, self.function.graph, Recording(task)
        run = Interpreter(
            self.graph,
            recording,
            lambda node, own: self.calls.place_of(node, graph if own else None),
        )
        for variable in variables.values():
            variable.earlier, variable.value = variable.value, None
        own = {side.names[id(w)]: w for w in side.model.weights if "float" in w.dtype}
        for held in (*(w.value for w in own.values()), *graph.variables):
            if id(held.handle) not in variables:
                variables[id(held.handle)] = Variable(tf.identity(held))
        state = {name: variables[id(w.value.handle)] for name, w in own.items()}
        trained = {id(w) for w in side.model.trainable_weights}
        for name, variable in state.items():
            recording.weights[name] = Weight(name, run.read(variable), id(own[name]) in trained)
        self.feed(run, variables)

        def value(tensor: tf.Tensor) -> Value:
            return run.evaluate(tensor.name, self.graph.nodes, run.results)

        for stage in ("forward", *STAGES):
            recording.stage = stage
            whose = f"the loss ({side.loss_name})"
            if stage == "update":
                whose = f"the optimizer ({side.optimizer_name})"
            if stage != "backward" and stage != "forward":
                recording.place = Place(Call(whose))
            self.run_stage(run, task, value)
            for name, weight in recording.weights.items() if stage == "forward" else ():
                if state[name].value != weight.before:
                    weight.after_forward = state[name].value
        self.note_results(run, value)
        if self.rate is not None:
            rate = to_array(run.tensors[value(self.rate)])[()]
            spec = read_optimizer(side.optimizer, float(str(rate)))
            for name in self.gradients:
                weight = recording.weights[name]
                weight.after_update, l2 = state[name].value, getattr(own[name].regularizer, "l2", 0)
                weight.optimizer = spec and spec | {"l2": float(l2), "l2_on": "all"}
                if not np.isfinite(run.tensors[run.read(state[name])]).all():
                    recording.not_finite.append(f"the new {name}")
        for variable in variables.values():
            if variable.value is not None:
                variable.tensor = run.tensors[variable.value]
        recording.changes_state = run.has_assigned
        return recording

    def feed(self, run: Interpreter, variables: dict[int, Variable]) -> None:
        graph, recording = self.function.graph, run.recording
        placeholders = iter(graph.inputs)
        for nest, named in zip(self.batch, (recording.inputs, recording.targets), strict=True):
            for path, array in flattened(nest).items():
                named[path] = run.leaf(tf.constant(array), data=True)
                run.results[next(placeholders).op.name] = [named[path]]
        for outer, inner in graph.captures:
            if id(outer) in variables:
                run.results[inner.op.name] = [variables[id(outer)]]
            elif outer.dtype == tf.resource:
                raise NotImplementedError("gradparity cannot follow a lookup table")
            else:
                run.results[inner.op.name] = [run.constant(outer)]

    def run_stage(self, run: Interpreter, task: Task, value: Any) -> None:
        recording = run.recording
        for name in self.graph.nodes:
            scope = name.replace("gradient_tape/", "").partition("/")[
                0
            ]  # as a user's own tape adds
            if (scope if scope in STAGES else "forward") != recording.stage:
                continue
            if name in self.seeds and task.upstream:
                like = run.tensors[value(self.outputs[self.seeds[name]])]
                seed = task.upstream(self.seeds[name], tuple(like.shape))
                run.results[name] = [run.leaf(tf.constant(seed, like.dtype), data=True)]
            run.evaluate(name, self.graph.nodes, run.results)

    def note_results(self, run: Interpreter, value: Any) -> None:
        recording, graph = run.recording, self.function.graph
        for path, thing in self.outputs.items():
            if isinstance(thing, tf.Tensor):
                recording.outputs[path] = value(thing)
            else:
                recording.other_outputs.append(path or name_of(thing))
        if self.loss is not None:
            recording.loss, recording.loss_terms = value(self.loss), self.loss_terms
            recording.loss_spec = read_loss(self.side.loss)
            recording.real[value(self.loss)] = to_array(run.tensors[value(self.loss)])
        recording.real |= {v: to_array(run.tensors[v]) for v in recording.outputs.values()}
        for name, gradient in self.gradients.items():
            recording.weights[name].gradient = value(gradient)
            recording.weights[name].comes_as_rows = name in self.sliced
            if not np.isfinite(run.tensors[value(gradient)]).all():
                recording.not_finite.append(f"the gradient of {name}")
        for tensor, gradient in self.deltas:
            found = recording.gradients.setdefault(value(tensor), [])
            found[:] = sorted({*found, value(gradient)})
        for scope in self.calls.scopes.values():
            ends = [t for t in (scope.x, scope.y) if getattr(t, "graph", None) is graph]
            if len(ends) == 2 and not scope.holds_layers:
                scope.call.x, scope.call.y = map(value, ends)
                recording.calls.append(scope.call)


def is_float_tensor(thing: Any, graph: tf.Graph | None = None) -> bool:
    if not (isinstance(thing, tf.Tensor) and thing.dtype.is_floating):
        return False
    return graph is None or getattr(thing, "graph", None) is graph
