"""What shapes a Keras model's training besides its layers, its loss and its optimizer."""

import inspect
import io
from collections.abc import Iterator
from typing import Any

import keras

from ...names import name_of
from ..closures import variables_of
from .models import VARIABLES, Weights, key_of


def overrides(model: keras.Layer, method: str) -> bool:
    """In its class, or on the object itself."""
    own = getattr(getattr(model, method, None), "__func__", None)
    return isinstance(model, keras.Model) and own is not getattr(keras.Model, method)


def loss_extra(model: keras.Model) -> str:
    """What a compiled model does to its loss."""
    if overrides(model, "compute_loss"):
        return f"the compute_loss of {name_of(model)}"
    try:
        return "loss_weights" if model.get_compile_config().get("loss_weights") else ""
    except (NotImplementedError, TypeError):  # a loss or schedule of the user's has no config
        return ""


def inner_optimizers(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """Those that take the steps: itself, unless it only hands the gradients on."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return inner_optimizers(optimizer.inner_optimizer)
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        return list(optimizer.optimizers)
    return [optimizer]


def built_on(optimizer: keras.Optimizer, weights: Weights) -> list[str | None]:
    """The weights that a built optimizer knows, in its order. It has no accessor."""
    for value in vars(optimizer).values():
        is_list = isinstance(value, list) and all(isinstance(item, VARIABLES) for item in value)
        if is_list and any(names := [weights.names.get(key_of(item)) for item in value]):
            return names
    return []


def iterators_in(things: list[Any]) -> list[Any]:
    """Those that the user's functions name. They cannot be wound back."""
    named = (x for f in filter(inspect.isfunction, things) for x in variables_of(f).values())
    return [x for x in named if isinstance(x, Iterator) and not isinstance(x, io.IOBase)]


def averaging(optimizer: keras.Optimizer) -> Iterator[str]:
    """The average replaces the weights when `fit` ends, which no step shows."""
    for inner in inner_optimizers(optimizer):
        if inner.use_ema:
            yield f"the optimizer {name_of(inner)} with use_ema: check with one that lacks it"


def outdated(optimizer: keras.Optimizer, weights: Weights, is_traced: bool) -> Iterator[str]:
    """An optimizer keeps the weights that it was built on, and `fit` the step that it traced."""
    if not optimizer.built:
        return
    then, now = set(built_on(optimizer, weights)), weights.trained
    if new := [name for name in weights.variables if name in now - then]:
        yield f"an optimizer that was built without {new[0]}: make a new one"
    if is_traced and (old := [name for name in weights.variables if name in then - now]):
        yield (
            f"{old[0]}: it was frozen after training began, and `fit` may still train it. "
            "Compile the model again, with a new optimizer"
        )
