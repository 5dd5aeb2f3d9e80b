"""A Keras layer, loss or optimizer as a line of code."""

import inspect
import re
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..spelling import (
    Source,
    Unspellable,
    call_text,
    constructor_parameters,
    is_named,
    is_ours,
    lambda_text,
    literal,
    own_parameters,
    shortest,
)
from .images import CONV, GENERAL_CONV

SAME_AS_DEFAULT = {"activation": "linear", "data_format": "channels_last"}
HELPERS = {  # the objects that a layer's arguments name, by how those arguments' names end
    "initializer": keras.initializers,
    "regularizer": keras.regularizers,
    "constraint": keras.constraints,
}


def spell(built: Any) -> str:
    if isinstance(built, keras.Sequential):
        return chain_text(list(map(spell, built.layers)), {})
    if isinstance(built, keras.Layer):
        return layer_text(known_class(built), settings_of(built))
    if not isinstance(built, keras.Loss | keras.Optimizer):
        raise Unspellable
    settings, namespace = built.get_config() | {"name": {}, "dtype": {}}, "keras.losses"
    if isinstance(built, keras.Optimizer):
        namespace = "keras.optimizers"
        settings["learning_rate"] = float(str(built.learning_rate.numpy()))
    elif is_ours(type(built)):
        del settings["reduction"]
    if "terms" in settings:
        settings["terms"] = Source(spell(built.terms))
    wide = ["dtype='float64'"] * (getattr(built, "dtype", None) == "float64")
    return call_text(type(built), namespace, [*arguments(type(built), settings), *wide])


def parts_of(built: keras.Layer) -> list[keras.Layer]:
    return built.layers if type(built) is keras.Sequential else [built]


def chain_text(parts: list[str], settings: dict[str, Any]) -> str:
    """`settings` are those of the layer that it stands for."""
    name = f", name={settings['name']!r}" if settings.get("name") else ""
    return f"keras.Sequential([{', '.join(parts)}]{name})"


def known_class(layer: keras.Layer) -> type:
    """Its own class, or the nearest one that a fix can name."""
    kinds = type(layer).__mro__
    return next(k for k in kinds if is_ours(k) or getattr(keras.layers, k.__name__, None) is k)


def stock_class(user: type, wanted: type, settings: dict[str, Any]) -> type:
    """The built-in class that does what the wanted one does with these settings, if any."""
    if wanted not in (*CONV.values(), *GENERAL_CONV.values()):
        return wanted
    if max(settings["strides"]) > 1 and max(settings["dilation_rate"]) > 1:
        return wanted
    depthwise = keras.layers.DepthwiseConv1D, keras.layers.DepthwiseConv2D
    if user in depthwise and settings["groups"] > 1:
        return user
    return next(kind for kind in CONV.values() if issubclass(wanted, kind))


def settings_of(layer: keras.Layer) -> dict[str, Any]:
    """The arguments that would build it again. A name that Keras made up is left out."""
    parameters = own_parameters(known_class(layer))
    defaults = {"activity_regularizer": None} | {p.name: p.default for p in parameters}
    settings = {
        name: argument(name, getattr(layer, name), default)
        for name, default in defaults.items()
        if hasattr(layer, name)
    }
    if isinstance(layer, keras.layers.RNN):
        settings["zero_output_for_mask"] = layer.zero_output_for_mask
    if isinstance(layer, keras.layers.MultiHeadAttention) and layer.value_dim == layer.key_dim:
        settings["value_dim"] = None
    if isinstance(layer, keras.layers.MultiHeadAttention) and layer.attention_axes == (1,):
        settings["attention_axes"] = None
    if isinstance(layer, keras.layers.Bidirectional):  # it makes its own copies of the layer
        own = settings_of(layer.forward_layer) | {"name": None, "zero_output_for_mask": False}
        settings |= {"layer": Source(layer_text(known_class(layer.forward_layer), own))}
        settings |= {"backward_layer": None}
    made_up = type(layer).__name__.lower() + r"\d*"
    settings["name"] = None if re.fullmatch(made_up, layer.name.replace("_", "")) else layer.name
    policy = layer.dtype_policy.name
    is_usual = policy == keras.config.dtype_policy().name == "float32"
    settings |= {"trainable": layer.trainable, "dtype": None if is_usual else policy}
    if (
        isinstance(layer, keras.layers.LayerNormalization | keras.layers.RMSNormalization)
        and layer.built
    ):
        last = len(layer.get_build_config()["input_shape"]) - 1
        settings["axis"] = -1 if settings["axis"] in ([-1], [last]) else settings["axis"]
    return settings


def argument(name: str, value: Any, default: Any) -> Any:
    """A layer's attribute as its constructor takes it."""
    if name == "weights":  # the arrays to start from
        return None
    if isinstance(value, list | tuple):
        return list(value) if isinstance(value, list) else tuple(value)
    if isinstance(value, keras.Layer) and known_class(value) is type(value):
        return Source(spell(value))
    if not callable(value):
        return value
    if helpers := HELPERS.get(name.rpartition("_")[2]):
        usual: Any = helpers.get(default) if isinstance(default, str) else None
        if type(usual) is type(value) and usual.get_config() == value.get_config():
            return default
    if hasattr(value, "__name__"):
        return function_text(value)
    kind = type(value)
    is_stock = getattr(helpers, kind.__name__, None) is kind
    path = f"keras.{name.rpartition('_')[2]}s." if is_stock else ""
    try:
        config = value.get_config()
    except (AttributeError, NotImplementedError):
        config = {k: v for k, v in vars(value).items() if k in inspect.signature(kind).parameters}
    texts = (f"{key}={literal(each)}" for key, each in config.items() if each is not None)
    return Source(f"{path}{kind.__name__}({', '.join(texts)})")


def function_text(function: Any) -> str:
    """A function of the user's own goes by its name, as it does in their code."""
    name = function.__name__
    if getattr(keras.activations, name, None) is function:
        return str(name)
    for path, module in {"keras.ops": keras.ops, "tf.nn": tf.nn, "tf": tf}.items():
        if getattr(module, name, None) is function:
            return Source(f"{path}.{name}")
    if name != "<lambda>":
        return Source(name)
    try:
        return Source(lambda_text(function))
    except (OSError, SyntaxError, ValueError, Unspellable):
        return Source("your_lambda")


def layer_text(kind: type, settings: dict[str, Any], given: list[str] | None = None) -> str:
    """`given` stands in for its arguments."""
    if (
        "pool_size" in settings
        and not is_ours(kind)
        and settings["strides"] == settings["pool_size"]
    ):
        settings = settings | {"strides": None}
    if settings.get("data_format") != keras.config.image_data_format() == "channels_first":
        settings = settings | {"data_format": Source("'channels_last'")}
    return call_text(kind, "keras.layers", given or arguments(kind, settings))


def arguments(kind: type, settings: dict[str, Any]) -> list[str]:
    """The required arguments by position, then those that are not at their default."""
    texts = []
    for parameter in constructor_parameters(kind):
        name, default = parameter.name, shortest(parameter.default)
        if isinstance(settings.get(name, {}), dict):
            continue
        value = (
            settings[name]
            if name in ("target_shape", "noise_shape", "margins")
            else shortest(settings[name])
        )
        if default is parameter.empty:
            by_name = parameter.kind is parameter.KEYWORD_ONLY
            texts.append(f"{name}={literal(value)}" if by_name else literal(value))
        elif value not in (default, SAME_AS_DEFAULT.get(name, default)) or (
            isinstance(value, np.float64) and np.float32(value) != value
        ):
            texts.append(f"{name}={literal(value)}")
    return sorted(texts, key=is_named)
