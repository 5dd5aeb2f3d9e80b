"""Names each node of a graph after the layer and the line of the user's that called for it.

While the model is traced, each call of a layer opens a name scope with a number of its own. The
nodes of its gradient carry that scope in their names too.
"""

import inspect
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from ...causes.readers.keras.layers import read_activation, read_layer, read_weight
from ...names import name_of
from ...siblings import ports
from ..nests import found_in
from ..recording import Call, Place
from ..source_lines import is_users, running_frames, users_line

NUMBERS = itertools.count()  # for the whole process: a user's tf.function keeps what it has traced
SCOPE = re.compile(r"gradparity(\d+)/")
DIFFERENTIATED = re.compile(r"(?:backward|gradients)/(.*?)_grad(?:_\d+)?/")


@dataclass
class Scope:
    call: Call
    source: str
    holds_layers: bool = False
    is_builtin: bool = True
    x: tf.Tensor | None = None
    y: tf.Tensor | None = None


def parts(layer: keras.Layer) -> list[keras.Layer]:
    held = layer.layers if isinstance(layer, keras.Model) else found_in(vars(layer), keras.Layer)
    return [part for part in held if part is not layer]


def layer_paths(model: keras.Layer) -> dict[keras.Layer, str]:
    """Every layer in a model by the names that lead to it. The model's own is left out of them."""
    paths, waiting = {model: model.name}, [(model, "")]
    for layer, prefix in waiting:
        for part in parts(layer):
            if part not in paths:
                paths[part] = prefix + part.name
                waiting.append((part, f"{paths[part]}/"))
    return paths


def variable_names(paths: dict[keras.Layer, str]) -> dict[int, str]:
    """Each variable, by its id, after the innermost layer that holds it."""
    owners = {id(w): (path, w) for layer, path in paths.items() for w in layer.weights}
    names: dict[int, str] = {}
    taken = set()
    for key, (path, variable) in owners.items():
        name = f"{path}/{variable.name}"
        names[key] = f"{name}_{len(names)}" if name in taken else name
        taken.add(name)
    return names


@contextmanager
def replaced(owner: Any, name: str, stand_in: Any) -> Iterator[None]:
    own = vars(owner)
    kept = {name: own[name]} if name in own else {}
    own[name] = stand_in
    try:
        yield
    finally:
        del own[name]
        own.update(kept)


class Calls:
    def __init__(
        self, paths: dict[keras.Layer, str], names: dict[int, str], converts: bool
    ) -> None:
        """With `converts`, the user's code may use `len`, `if` and `for` on tensors."""
        self.paths, self.names, self.converts = paths, names, converts
        self.scopes: dict[int, Scope] = {}
        self.places: dict[str, Place | None] = {}  # by the node's name
        self.between: dict[tuple[str, str], Place] = {}  # code between layers, by name and line
        self.last_layer = "the input"

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for layer in self.paths:
                watcher = self.watcher(layer, self.traceable(layer.call))
                stack.enter_context(replaced(layer, "call", watcher))
                if isinstance(layer, keras.layers.Lambda):
                    stack.enter_context(replaced(layer, "function", self.traceable(layer.function)))
            yield

    def traceable(self, function: Any) -> Any:
        code = getattr(function, "__code__", None)
        if not (self.converts and code and is_users(code.co_filename)):
            return function
        converted = tf.autograph.to_graph(getattr(function, "__func__", function))
        return partial(converted, function.__self__) if inspect.ismethod(function) else converted

    def within(self, scope: Scope, function: Callable[[], Any]) -> Any:
        self.scopes[number := next(NUMBERS)] = scope
        with tf.name_scope(f"gradparity{number}"):
            result = function()
        if scope.y is None:
            scope.y = next(found_in(result, tf.Tensor), None)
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
        call = Call(f"{self.paths[layer]} ({name_of(layer)})", layer=layer)
        call.settings = {k: v for k, v in vars(layer).items() if type(v) is float and k[0] != "_"}
        is_ours = bool(ports.label_of(layer)) or "ports.tensorflow" in type(layer).__module__
        is_builtin = type(layer).__module__.startswith("keras.") or is_ours
        scope = Scope(call, users_line(running_frames()))
        scope.is_builtin = is_builtin and not isinstance(layer, keras.layers.Lambda)
        scope.holds_layers = isinstance(layer, keras.Model) or not (is_builtin or not parts(layer))
        scope.x = x = next(found_in(args, tf.Tensor), None)
        if x is None or args[0] is not x or scope.holds_layers or x.shape.rank is None:
            return scope
        spec, axes = read_layer(layer, x, bool(kwargs.get("training")))
        if spec and (hasattr(layer, "kernel") or not parts(layer)):
            roles = [read_weight(layer, w, self.names[id(w)], spec, x) for w in layer.weights]
            if all(roles):
                call.spec, call.axes, call.weights = spec, axes, dict(filter(None, roles))
        return scope

    def place_of(self, node: Any, graph: tf.Graph | None) -> Place | None:
        """`graph` is the node's own, unless it is in a function. None: its caller's place."""
        if graph is None or node.name not in self.places:
            self.places[node.name] = self.find_place(node, graph)
        return self.places[node.name]

    def find_place(self, node: Any, graph: tf.Graph | None) -> Place | None:
        forward = DIFFERENTIATED.match(node.name)
        if forward and self.places.get(forward[1]):
            return self.places[forward[1]]
        scopes = (self.scopes.get(int(number)) for number in reversed(SCOPE.findall(node.name)))
        if (scope := next(filter(None, scopes), None)) is None:
            return None
        if node.op == "StopGradient" and not scope.is_builtin:
            scope.call.cuts_gradient = True
        source = scope.source
        if graph is not None and not scope.is_builtin and node.op != "Const":
            frames = reversed(list(graph.get_operation_by_name(node.name).traceback))
            source = users_line((frame.filename, frame.lineno) for frame in frames) or source
        if not scope.holds_layers:
            is_idle_at_inference = (scope.call.spec or {}).get("kind") == "dropout"
            if not (forward or is_idle_at_inference):
                self.last_layer = scope.call.name.partition(" (")[0]
            return Place(scope.call, source)
        name = f"the code after {self.last_layer}"
        if scope is not next(iter(self.scopes.values())):  # the model's own
            name += f" in {scope.call.name}"
        place = self.between.setdefault((name, source), Place(Call(name), source))
        place.call.cuts_gradient |= node.op == "StopGradient"
        return place
