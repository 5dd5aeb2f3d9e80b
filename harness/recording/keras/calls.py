"""Names each node of a graph after the layer and the line of the user's that called for it.

While the model is traced, each call of a layer opens a name scope with a number of its own. The
nodes of its gradient carry that scope in their names too.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from ...causes.readers.keras.layers import read_activation, read_layer, read_weight
from ...causes.readers.keras.sequences import SEQUENCE_LAYERS, read_sequence_layer
from ...causes.readers.sequences import SequenceCall
from ...names import name_of
from ...siblings import ports
from ..nests import found_in
from ..recording import Call, Place
from ..source_lines import running_frames, users_line
from .models import key_of, parts
from .tracing import Tracer, intercepted, replaced

NUMBERS = itertools.count()  # for the whole process: a user's tf.function keeps what it has traced
SCOPE = re.compile(r"gradparity(\d+)/")
DIFFERENTIATED = re.compile(r"(?:backward|gradients)/(.*?)_grad(?:_\d+)?/")
TAPED = re.compile(r"gradient_tape/(.*)/")


@dataclass
class Scope:
    call: Call
    source: str
    holds_layers: bool = False
    is_builtin: bool = True
    x: tf.Tensor | None = None
    y: tf.Tensor | None = None


class Calls:
    def __init__(self, model: Any, paths: dict[Any, str], names: dict[int, str], tracer: Tracer):
        self.model, self.paths, self.names, self.traceable = model, paths, names, tracer.traceable
        self.scopes: dict[int, Scope] = {}
        self.places: dict[str, Place | None] = {}  # by the node's name
        self.between: dict[tuple[str, str], Place] = {}  # code between layers, by name and line
        self.last_layer = "the input"
        self.on_output: Callable[[Any], None] = lambda _: None  # of each call of the model

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for layer in (x for x in self.paths if isinstance(x, keras.Layer)):
                watcher = self.watcher(layer, self.traceable(layer.call))
                stack.enter_context(replaced(layer, "call", watcher))
                if isinstance(layer, keras.layers.Lambda):
                    stack.enter_context(replaced(layer, "function", self.traceable(layer.function)))
            others = (x for x in (self.model, *self.paths) if not isinstance(x, keras.Layer))
            for kind in {type(module) for module in others if callable(module)}:
                stack.enter_context(intercepted(kind, "__call__", self.watch_module))
            yield

    def watch_module(self, method: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        """Python looks for `__call__` on the class, so that is where a module is watched."""
        call = self.traceable(method.__get__(module, type(module)))
        if module is not self.model and module not in self.paths:
            return call(*args, **kwargs)
        name = f"{self.paths[module]} ({name_of(type(module))})" if self.paths else "the SavedModel"
        scope = Scope(Call(name, layer=module), users_line(running_frames()), is_builtin=False)
        scope.holds_layers = bool(self.paths and parts(module))
        scope.x = next(found_in(args, tf.Tensor), None)
        return self.within(scope, lambda: call(*args, **kwargs))

    def within(self, scope: Scope, function: Callable[[], Any]) -> Any:
        self.scopes[number := next(NUMBERS)] = scope
        with tf.name_scope(f"gradparity{number}"):
            result = function()
        if scope.y is None:
            scope.y = next(found_in(result, tf.Tensor), None)
        if scope.call.layer is self.model:
            self.on_output(result)
        return result

    def watcher(self, layer: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
        def watch(*args: Any, **kwargs: Any) -> Any:
            scope = self.describe(layer, args, kwargs)
            activation = getattr(layer, "activation", None)
            if not (scope.call.weights and callable(activation)):
                return self.within(scope, lambda: call(*args, **kwargs))

            def activate(z: tf.Tensor) -> tf.Tensor:  # as a call of its own
                scope.y = z
                if isinstance(activation, keras.Layer) or name_of(activation) == "linear":
                    return activation(z)
                name = f"the {name_of(activation)} of {self.paths[layer]}"
                own = Call(name, *read_activation(activation, len(z.shape)))
                is_builtin = own.spec is not None
                return self.within(
                    Scope(own, scope.source, False, is_builtin, z), lambda: activation(z)
                )

            with replaced(layer, "activation", activate):
                return self.within(scope, lambda: call(*args, **kwargs))

        return watch

    def describe(self, layer: keras.Layer, args: Any, kwargs: Any) -> Scope:
        kind = SequenceCall if isinstance(layer, SEQUENCE_LAYERS) else Call
        call = kind(f"{self.paths[layer]} ({name_of(layer)})", layer=layer)
        call.settings = {k: v for k, v in vars(layer).items() if type(v) is float and k[0] != "_"}
        is_ours = bool(ports.label_of(layer)) or "ports.tensorflow" in type(layer).__module__
        is_builtin = type(layer).__module__.startswith("keras.") or is_ours
        scope = Scope(call, users_line(running_frames()))
        scope.is_builtin = is_builtin and not isinstance(layer, keras.layers.Lambda)
        scope.holds_layers = isinstance(layer, keras.Model) or not (is_builtin or not parts(layer))
        scope.x = x = next(found_in(args, tf.Tensor), None)
        if isinstance(call, SequenceCall):
            if not scope.holds_layers and all(key_of(w) in self.names for w in layer.weights):
                scope.x = next(found_in([args, kwargs], tf.Tensor), None)
                read_sequence_layer(call, lambda variable: self.names[key_of(variable)])
            return scope
        if x is None or args[0] is not x or scope.holds_layers or x.shape.rank is None:
            return scope
        spec, axes = read_layer(layer, x, bool(kwargs.get("training")))
        if spec and (hasattr(layer, "kernel") or not parts(layer)):
            names = [self.names.get(key_of(w)) for w in layer.weights]
            pairs = zip(layer.weights, names, strict=True)
            roles = [read_weight(layer, w, name, spec, x) if name else None for w, name in pairs]
            if all(roles):
                call.spec, call.axes, call.weights = spec, axes, dict(filter(None, roles))
        return scope

    def place_of(self, node: Any, graph: tf.Graph | None) -> Place | None:
        """`graph` is the node's own, unless it is in a function. None: its caller's place."""
        if graph is None or node.name not in self.places:
            self.places[node.name] = self.find_place(node, graph)
        return self.places[node.name]

    def find_place(self, node: Any, graph: tf.Graph | None) -> Place | None:
        forward = DIFFERENTIATED.match(node.name) or TAPED.match(node.name)
        if forward and self.places.get(forward[1]):
            return self.places[forward[1]]
        scopes = (self.scopes.get(int(number)) for number in reversed(SCOPE.findall(node.name)))
        if (scope := next(filter(None, scopes), None)) is None:
            return None
        if node.op == "StopGradient" and not scope.is_builtin:
            scope.call.cuts_gradient = True
        source = scope.source
        if graph is not None and not scope.is_builtin and node.op != "Const":
            source = source_of(node, graph) or source
        if not scope.holds_layers:
            is_idle_at_inference = (scope.call.spec or {}).get("kind") == "dropout"
            if not (forward or is_idle_at_inference):
                self.last_layer = scope.call.name.partition(" (")[0]
            return Place(scope.call, source)
        if forward and forward.re is TAPED:
            return None
        name = f"the code after {self.last_layer}"
        if scope is not next(iter(self.scopes.values())):  # the model's own
            name += f" in {scope.call.name}"
        place = self.between.setdefault((name, source), Place(Call(name), source))
        place.call.cuts_gradient |= node.op == "StopGradient"
        return place


def source_of(node: Any, graph: tf.Graph) -> str:
    frames = reversed(list(graph.get_operation_by_name(node.name).traceback))
    return users_line((frame.filename, frame.lineno) for frame in frames)
