"""The parts and weights of a Keras model, a `tf.Module` or a SavedModel, and how each is called."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from ..nests import arguments_for, flattened, found_in

Signature = tf.types.experimental.ConcreteFunction
VARIABLES = keras.Variable, tf.Variable


def held(variable: Any) -> tf.Variable:
    return variable.value if isinstance(variable, keras.Variable) else variable


def key_of(variable: Any) -> int:
    """The same for a Keras variable, the TensorFlow one inside it, and a graph's capture of it."""
    return id(held(variable).handle)


def is_saved(model: Any) -> bool:
    return not isinstance(model, keras.Layer | tf.Module)


def attributes(module: Any) -> Iterator[tuple[str, Any]]:
    """What an object holds, also in lists and dicts, by its path. Public names come first."""
    for name, value in sorted(vars(module).items(), key=lambda item: item[0].startswith("_")):
        if not name.startswith("_self_"):  # TensorFlow's own records
            is_nest = isinstance(value, Mapping | list | tuple)
            yield from flattened(value, name).items() if is_nest else [(name, value)]


def parts(layer: Any) -> dict[Any, str]:
    if not isinstance(layer, keras.Layer):
        kinds = keras.Layer | tf.Module
        return {part: path for path, part in attributes(layer) if isinstance(part, kinds)}
    inner = layer.layers if isinstance(layer, keras.Model) else found_in(vars(layer), keras.Layer)
    return {part: part.name for part in inner if part is not layer}


def layer_paths(model: Any) -> dict[Any, str]:
    """Every layer in a model by the names that lead to it. The model's own is left out of them."""
    if is_saved(model):
        return {}
    paths, waiting = {model: getattr(model, "name", type(model).__name__)}, [(model, "")]
    for layer, prefix in waiting:
        for part, name in parts(layer).items():
            if part not in paths:
                paths[part] = prefix + name
                waiting.append(
                    (part, paths[part] + ("/" if isinstance(part, keras.Layer) else "."))
                )
    return paths


def own_variables(model: Any) -> Iterator[tuple[str, Any]]:
    """A variable that comes again has a better name, after a layer further in."""
    if isinstance(model, Signature):
        yield from ((v.name.removesuffix(":0"), v) for v in model.variables)
    elif is_saved(model):
        inner = tf.train.TrackableView(model).descendants()
        yield from ((v.name.removesuffix(":0"), v) for v in inner if isinstance(v, tf.Variable))
    for layer, path in layer_paths(model).items():
        if isinstance(layer, keras.Layer):
            yield from ((f"{path}/{weight.name}", weight) for weight in layer.weights)
        else:
            prefix = "" if layer is model else f"{path}."
            yield from ((prefix + k, v) for k, v in attributes(layer) if isinstance(v, VARIABLES))


class Weights:
    """Float variables by their names."""

    def __init__(self) -> None:
        self.variables: dict[str, Any] = {}
        self.names: dict[int, str] = {}  # by `key_of`
        self.trained: set[str] = set()

    def add_model(self, model: Any, prefix: str = "") -> None:
        named = {key_of(variable): (name, variable) for name, variable in own_variables(model)}
        layers = [layer for layer in layer_paths(model) if isinstance(layer, keras.Layer)]
        frozen = {key_of(w) for layer in layers[:1] for w in layer.non_trainable_weights}
        for key, (name, variable) in named.items():
            if held(variable).dtype.is_floating:
                self.add(variable, prefix + name, variable.trainable and key not in frozen)
            else:  # such as a count of batches, which is named but not compared
                self.names[key] = prefix + name

    def add(self, variable: Any, name: str, trains: bool) -> str:
        if (key := key_of(variable)) not in self.names:
            name = f"{name}_{len(self.names)}" if name in self.variables else name
            self.variables[name], self.names[key] = variable, name
            self.trained |= {name} if trains else set()
        return self.names[key]


def entry_of(model: Any) -> Callable[..., Any] | None:
    """What runs the model, if anything does."""
    if callable(model):
        return model
    return getattr(model, "serve", None) or getattr(model, "signatures", {}).get("serving_default")


def takes_training(model: Any) -> bool:
    if isinstance(entry := entry_of(model), Signature):
        return False
    return "training" in inspect.signature(code_of(entry)).parameters


def code_of(entry: Any) -> Callable[..., Any]:
    if isinstance(entry, keras.Layer):
        return entry.call
    return entry if hasattr(entry, "python_function") else entry.__call__


def call_model(model: Any, x: Any, training: bool | None) -> Any:
    entry: Any = entry_of(model)
    if isinstance(entry, Signature):
        return call_signature(entry, x)
    args: tuple[Any, ...] = (x,)
    kwargs: dict[str, Any] = {}
    if not isinstance(model, keras.Sequential | keras.Function):
        args, kwargs = arguments_for(code_of(entry), x)
    if training is not None and (isinstance(model, keras.Layer) or takes_training(model)):
        kwargs = kwargs | {"training": training}
    return entry(*(list(item) if isinstance(item, tuple) else item for item in args), **kwargs)


def call_signature(signature: Any, x: Any) -> Any:
    """A saved signature takes its inputs by name, and names even a lone output."""
    positional, named = signature.structured_input_signature
    if not isinstance(x, dict) and not positional:
        if len(named) > 1:
            raise ValueError(f"it takes its inputs by name: give x as a dict of {', '.join(named)}")
        x = dict.fromkeys(named, x)
    outputs = signature(**x) if isinstance(x, dict) else signature(*flattened(x).values())
    return (
        next(iter(outputs.values())) if isinstance(outputs, dict) and len(outputs) == 1 else outputs
    )
