"""Finds what shapes a Keras model's training besides its layers, its loss and its optimizer."""

import keras
import tensorflow as tf

from ..traces import Unsupported, name_of
from .tracing import leaves


def overrides(model: keras.Layer, method: str) -> bool:
    """In its class, or on the object itself."""
    own = getattr(getattr(model, method, None), "__func__", None)
    return isinstance(model, keras.Model) and own is not getattr(keras.Model, method)


def loss_extra(model: keras.Model) -> str:
    """What a compiled model does to its loss."""
    if overrides(model, "compute_loss"):
        return f"the compute_loss of {name_of(model)}"
    return "loss_weights" if model.get_compile_config().get("loss_weights") else ""


def refuse_losses_on_data(
    model: keras.Layer, tape: tf.GradientTape, values: list[tf.Tensor]
) -> None:
    """A penalty on the weights can be judged, but not one on what flows through the model."""
    for layer in (*leaves(model), model) if model.losses else ():
        if layer.activity_regularizer:
            raise Unsupported(f"the activity_regularizer of {layer.name}")
        if layer.losses and any(g is not None for g in tape.gradient(layer.losses, values)):
            raise Unsupported(f"the add_loss in {layer.name}: it depends on the data")


def built_on(optimizer: keras.Optimizer, model: keras.Layer) -> list[keras.Variable]:
    """The model's weights that a built optimizer knows, in its order. It has no accessor."""
    own = {id(weight) for weight in model.weights}
    lists = (value for value in vars(optimizer).values() if isinstance(value, list))
    return next((each for each in lists if any(id(item) in own for item in each)), [])


def refuse_stale(model: keras.Layer, optimizer: keras.Optimizer, compiled: bool) -> None:
    """An optimizer keeps the weights that it was built on. `fit` also keeps the step that it has
    traced, and may go on training a layer that has been frozen since."""
    then = {id(weight) for weight in built_on(optimizer, model)}
    now = {id(weight) for weight in model.trainable_weights}
    traced = compiled and model.train_function and not model.run_eagerly
    for weight in model.weights:
        if id(weight) in now - then:
            raise Unsupported(f"an optimizer that was built without {weight.path}: make a new one")
        if traced and id(weight) in then - now:
            raise Unsupported(
                f"{weight.path}: it was frozen after training began, and `fit` may still train it. "
                "Compile the model again, with a new optimizer"
            )
