"""A Keras layer, loss or optimizer as a line of code."""

from typing import Any

import keras
import numpy as np

from ..spelling import (
    Unspellable,
    call_text,
    constructor_parameters,
    lambda_text,
    literal,
    shortest,
)

NEVER_SHOWN = ("name", "dtype", "data_format", "autocast", "renorm_clipping")
SAME_AS_DEFAULT = {"activation": "linear"}


def spell(built: Any) -> str:
    if isinstance(built, keras.Sequential):
        return f"keras.Sequential([{', '.join(map(spell, built.layers))}])"
    if not isinstance(built, keras.Layer | keras.Loss | keras.Optimizer):
        raise Unspellable
    wide = ["dtype='float64'"] * (getattr(built, "dtype", None) == "float64")
    if isinstance(built, keras.layers.Lambda):
        return call_text(type(built), "keras.layers", [lambda_text(built.function), *wide])
    settings = built.get_config()
    namespace = "keras.layers" if isinstance(built, keras.Layer) else "keras.losses"
    if isinstance(built, keras.Optimizer):
        namespace = "keras.optimizers"
        settings["learning_rate"] = float(str(built.learning_rate.numpy()))
    if isinstance(built, keras.layers.LayerNormalization):
        last = len(built.get_build_config()["input_shape"]) - 1
        settings["axis"] = -1 if settings["axis"] in ([-1], [last]) else settings["axis"]
    if "pool_size" in settings and settings["strides"] == settings["pool_size"]:
        del settings["strides"]
    return call_text(type(built), namespace, [*arguments(type(built), settings), *wide])


def arguments(kind: type, settings: dict[str, Any]) -> list[str]:
    """The required arguments by position, then those that are not at their default."""
    texts = []
    for parameter in constructor_parameters(kind):
        name, default = parameter.name, shortest(parameter.default)
        if name in NEVER_SHOWN or isinstance(settings.get(name, {}), dict):
            continue
        value = settings[name] if name == "target_shape" else shortest(settings[name])
        if default is parameter.empty:
            by_name = parameter.kind is parameter.KEYWORD_ONLY
            texts.append(f"{name}={literal(value)}" if by_name else literal(value))
        elif value not in (default, SAME_AS_DEFAULT.get(name, default)) or (
            isinstance(value, np.float64) and np.float32(value) != value
        ):
            texts.append(f"{name}={literal(value)}")
    return sorted(texts, key=lambda text: "=" in text)
