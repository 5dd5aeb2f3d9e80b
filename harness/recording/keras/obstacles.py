"""What shapes a Keras model's training besides its layers, its loss and its optimizer."""

import re
from collections.abc import Iterator
from typing import Any

import keras

from ...names import name_of
from ...siblings import load_port

build = load_port("tensorflow", "build")


def overrides(model: keras.Layer, method: str) -> bool:
    """In its class, or on the object itself."""
    own = getattr(getattr(model, method, None), "__func__", None)
    return isinstance(model, keras.Model) and own is not getattr(keras.Model, method)


def loss_extra(model: keras.Model) -> str:
    """What a compiled model does to its loss."""
    if overrides(model, "compute_loss"):
        return f"the compute_loss of {name_of(model)}"
    return "loss_weights" if model.get_compile_config().get("loss_weights") else ""


def built_on(optimizer: keras.Optimizer, model: keras.Layer) -> list[keras.Variable]:
    """The model's weights that a built optimizer knows, in its order. It has no accessor."""
    own = {id(weight) for weight in model.weights}
    lists = (value for value in vars(optimizer).values() if isinstance(value, list))
    return next((each for each in lists if any(id(item) in own for item in each)), [])


def optimizer_obstacles(
    model: keras.Layer, optimizer: keras.Optimizer, compiled: bool
) -> Iterator[str]:
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        yield "the optimizer MultiOptimizer: check with one of its optimizers at a time"
        return
    for extra in ("use_ema", "gradient_accumulation_steps"):  # they act beyond the steps taken
        if getattr(optimizer, extra, None):
            yield f"the optimizer {name_of(optimizer)} with {extra}: check with one that lacks it"
    if not optimizer.built:
        return
    # An optimizer keeps the weights that it was built on, and `fit` the step that it has traced.
    then = {id(weight) for weight in built_on(optimizer, model)}
    now = {id(weight) for weight in model.trainable_weights}
    traced = compiled and model.train_function and not model.run_eagerly
    if new := [weight.path for weight in model.weights if id(weight) in now - then]:
        yield f"an optimizer that was built without {new[0]}: make a new one"
    if traced and (old := [weight.path for weight in model.weights if id(weight) in then - now]):
        yield (
            f"{old[0]}: it was frozen after training began, and `fit` may still train it. "
            "Compile the model again, with a new optimizer"
        )


def built_copy(optimizer: keras.Optimizer, model: keras.Layer) -> keras.Optimizer:
    """An optimizer like this unbuilt one, down to its dtypes: building cannot be undone."""
    rate = optimizer.learning_rate
    config, held = optimizer.get_config(), isinstance(rate, keras.Variable)
    with build.precision(rate.dtype if held else keras.config.floatx()):
        other = type(optimizer).from_config(config if held else config | {"learning_rate": 0.0})
    plain: Any = float | str | set | re.Pattern
    for name, value in vars(optimizer).items():
        if not held and name.endswith("learning_rate"):  # a schedule or a function
            other.learning_rate = value
        elif isinstance(value, plain):
            setattr(other, name, value)
    other.iterations.assign(optimizer.iterations)
    other.build(model.trainable_weights)
    return other
