"""Reads a Keras model, or a `tf.Module`, from the graph that TensorFlow traces of it.

A layer of the catalogue is read whole, from its settings. Anything else, from `Add` to a user's
own `call`, is read from the operations that it runs.
"""

import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...names import name_of
from ...recording.keras.kernels import NodeKernel
from ...recording.keras.models import call_model, key_of, layer_paths, own_variables, parts
from ...recording.keras.tracing import replaced
from ...recording.nests import found_in, mapped
from ...recording.source_lines import users_line
from ..graph import Graph, Place, Scope, Untranslatable, Value, dtype_of, substituted
from . import layers, sequences
from .operations import RANDOM, translate

SIZES = "Shape", "Size", "Rank", "ShapeN", "ZerosLike", "OnesLike"  # which read no numbers


def trace(side: Any, with_gradients: bool, x: Any, training: bool) -> Graph:
    graph = Graph("tensorflow", title_of(side.model))
    reader, arrays = Reader(graph, side.model, with_gradients), side.typed(x)

    def run() -> None:
        inputs = mapped(lambda _, a: tf.compat.v1.placeholder(a.dtype, a.shape), arrays)
        graph.inputs = substituted(inputs, reader.enter)
        with reader.watching():
            output = call_model(side.model, inputs, training)
        reader.read(output)

    with side.borrowed():
        try:
            tf.compat.v1.wrap_function(run, [])
        except tf.errors.OperatorNotAllowedInGraphError as error:
            frames = reversed(traceback.extract_tb(error.__traceback__))
            line = users_line((f.filename, f.lineno or 0) for f in frames if f.filename != __file__)
            graph.place = reader.failed_at._replace(line=line)
            graph.refuse("Python reads a tensor's numbers here, as in a branch on the data")
    if isinstance(x, tuple) and isinstance(side.model, keras.Function):
        graph.input_names = [tensor.name for tensor in side.model.inputs]
    return graph


def title_of(model: Any) -> str:
    if not type(model).__module__.startswith("keras."):
        return name_of(type(model))
    return "Model" if model.name.startswith(("functional", "sequential")) else model.name


def value_like(tensor: tf.Tensor) -> Value:
    shape = tuple(size or 1 for size in tensor.shape) if tensor.shape.rank else ()
    is_number = tensor.dtype.is_numeric or tensor.dtype.is_bool
    return Value(
        shape, dtype_of(np.empty(0, tensor.dtype.as_numpy_dtype)) if is_number else "float"
    )


class Reader:
    def __init__(self, graph: Graph, model: Any, with_gradients: bool) -> None:
        self.graph, self.model, self.with_gradients = graph, model, with_gradients
        self.paths = layer_paths(model)
        self.variables = {key_of(v): (name, v) for name, v in own_variables(model)}
        self.frozen = {key_of(v) for v in getattr(model, "non_trainable_variables", ())}
        self.values: dict[Any, Value] = {}  # of the tensors that come from inputs or weights
        self.arrays: dict[Any, Any] = {}  # of those that do not
        self.stack: list[Any] = []
        self.is_sealed = False
        self.failed_at = Place()
        # Each by the count of operations in TensorFlow's graph when it began.
        self.places: dict[int, Place] = {}
        self.calls: dict[int, tuple[int, Callable[[], Any], Any, Any]] = {}

    @property
    def traced(self) -> Any:
        return tf.compat.v1.get_default_graph()

    def enter(self, tensor: tf.Tensor) -> Value:
        self.values[tensor.ref()] = value_like(tensor)
        return self.values[tensor.ref()]

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for layer in (each for each in self.paths if isinstance(each, keras.Layer)):
                stack.enter_context(replaced(layer, "call", partial(self.watch, layer, layer.call)))
                for operation in getattr(layer, "operations", ()):
                    if name_of(operation) in layers.OPERATIONS:
                        watcher = partial(self.watch_operation, operation, operation.call)
                        stack.enter_context(replaced(operation, "call", watcher))
            yield

    def place(self) -> Place:
        if not self.stack or (layer := self.stack[-1]) is self.model:
            return Place(title=self.paths.get(self.model, ""))
        outer = [
            each
            for each in self.stack
            if each is not self.model and parts(each) and not layers.is_whole(each)
        ]
        scopes = tuple(Scope(f"{self.paths[each]}/", name_of(type(each))) for each in outer)
        name = "" if layer in outer else self.paths[layer]
        return Place(name, scopes, f"{self.paths[layer]} ({name_of(layer)})")

    @contextmanager
    def inside(self, layer: Any) -> Iterator[None]:
        self.stack.append(layer)
        self.places[self.traced.version] = self.failed_at = self.place()
        yield
        self.stack.pop()
        self.places[self.traced.version] = self.failed_at = self.place()

    def watch(self, layer: keras.Layer, call: Any, *args: Any, **kwargs: Any) -> Any:
        if self.is_sealed:
            return call(*args, **kwargs)
        with self.inside(layer):
            self.graph.place = self.place()
            if self.with_gradients:
                layers.require_nothing_lost(self, layer)
            if isinstance(layer, keras.layers.Activation):
                return self.activate(layer.activation, *args)
            if not layers.is_whole(layer):
                return call(*args, **kwargs)
            module = sequences if isinstance(layer, layers.SEQUENCES) else layers
            read = partial(module.read, self, layer, args, kwargs)
            if not isinstance(layer, layers.ACTIVATED):
                return self.whole(partial(call, *args, **kwargs), read, [args, kwargs])
            activation = layer.activation
            with replaced(layer, "activation", None):
                y = self.whole(partial(call, *args, **kwargs), read, [args, kwargs])
            self.places[self.traced.version] = self.place()._replace(name="")
            return self.activate(activation, y) if activation else y

    def watch_operation(self, operation: Any, call: Any, x: Any) -> Any:
        read = partial(layers.operation, self, operation, x)
        return self.whole(partial(call, x), read, x)

    def activate(self, function: Any, x: tf.Tensor) -> tf.Tensor:
        if not layers.is_known_activation(function):
            return function(x)
        return self.whole(partial(function, x), partial(layers.activation, self, function, x), x)

    def whole(self, run: Callable[[], Any], read: Callable[[], Any], arguments: Any) -> Any:
        start, self.is_sealed = self.traced.version, True
        result = tf.nest.map_structure(tf.identity, run())
        self.calls[start], self.is_sealed = (self.traced.version, read, arguments, result), False
        return result

    def read(self, output: Any) -> None:
        graph, resume, place = self.graph, 0, self.place()
        self.captures = {inner.ref(): outer for outer, inner in self.traced.captures}
        for count, operation in enumerate(self.traced.get_operations()):
            graph.place = place = self.places.get(count, place)
            if count in self.calls:
                resume, *call = self.calls[count]
                self.note(*call)
            elif count >= resume and self.reads_data(operation):
                frames = ((f.filename, f.lineno) for f in reversed(list(operation.traceback)))
                graph.place = place._replace(line=users_line(self.within_model(frames)))
                self.note(
                    partial(translate, self, operation), list(operation.inputs), operation.outputs
                )
        graph.place = Place(title="the output")
        graph.outputs = substituted(output, self.leave)
        if self.with_gradients:
            layers.require_no_added_losses(self)

    def within_model(self, frames: Iterator[tuple[str, int]]) -> Iterator[tuple[str, int]]:
        for filename, line in frames:
            if filename == call_model.__code__.co_filename:
                return
            if filename != __file__:
                yield filename, line

    def leave(self, thing: Any) -> Any:
        if isinstance(thing, tf.Tensor) and isinstance(value := self.value(thing), Value):
            return value
        self.graph.refuse(f"a {name_of(type(thing))}: return tensors, in tuples, lists or dicts")
        return None

    def reads_data(self, operation: Any) -> bool:
        if operation.type.startswith("Assign") and self.variable(operation.inputs[0]):
            name, variable = self.variable(operation.inputs[0])
            if "float" in str(variable.dtype):
                self.graph.refuse(f"it changes {name} as it runs")
        is_drawn = "Random" in operation.type or operation.type == "ReadVariableOp"
        has_data = any(tensor.ref() in self.values for tensor in operation.inputs)
        return (
            bool(operation.outputs)
            and operation.type not in SIZES
            and (has_data or is_drawn or any(map(self.variable, operation.inputs)))
        )

    def variable(self, handle: tf.Tensor) -> Any:
        """The name and the variable, if it is one of the model's."""
        return self.variables.get(id(self.captures.get(handle.ref())))

    def trains(self, variable: Any) -> bool:
        return variable.trainable and key_of(variable) not in self.frozen

    def numbers(self, variable: Any) -> Any:
        with tf.init_scope():
            return np.array(variable.numpy())

    def note(self, read: Callable[[], Any], arguments: Any, result: Any) -> None:
        """What cannot be read is refused only if an output needs it."""
        tensors = list(found_in(result, tf.Tensor))
        try:
            values = list(found_in(read(), Value))
        except Untranslatable as error:
            earlier = [self.values.get(t.ref()) for t in found_in(arguments, tf.Tensor)]
            made = list(map(value_like, tensors))
            values = self.graph.node("refused", earlier, made, what=str(error)).outputs
        self.values.update(zip((tensor.ref() for tensor in tensors), values, strict=False))

    def value(self, tensor: Any) -> Any:
        """What stands for a tensor in the graph."""
        if tensor is None:
            return None
        if isinstance(tensor, tf.Tensor) and tensor.ref() in self.values:
            return self.values[tensor.ref()]
        return self.graph.constant(self.array(tensor))

    def array(self, tensor: Any) -> Any:
        """The numbers in a tensor that depends on no input or weight."""
        if not tf.is_symbolic_tensor(tensor):
            return np.asarray(tensor)
        if tensor.ref() in self.values:
            raise Untranslatable("a size or an axis that is computed from the data")
        if tensor.dtype == tf.resource:
            raise Untranslatable(
                RANDOM if self.graph.place.name else "a variable that is not the model's"
            )
        if tensor.ref() in self.captures:
            return self.captures[tensor.ref()].numpy()
        if tensor.ref() not in self.arrays:
            self.arrays[tensor.ref()] = self.computed(tensor.op)[tensor.value_index]
        return self.arrays[tensor.ref()]

    def computed(self, operation: Any) -> list[Any]:
        if operation.type == "Const":
            return [np.asarray(tf.get_static_value(operation.outputs[0]))]
        if operation.type in SIZES:
            if not all(x.shape.is_fully_defined() for x in operation.inputs):
                raise Untranslatable("a shape that depends on the data")
            inputs = [np.zeros(x.shape, x.dtype.as_numpy_dtype) for x in operation.inputs]
        else:
            inputs = [self.array(x) for x in operation.inputs]
        with tf.init_scope():
            return NodeKernel(operation.node_def, operation.op_def)(inputs, False)
