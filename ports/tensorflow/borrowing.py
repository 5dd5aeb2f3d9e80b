"""Runs a user's own objects on copies of their state, and puts everything back afterwards."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from .build import precision


class Borrower:
    def __init__(self, model: keras.Layer, optimizer: keras.Optimizer | None) -> None:
        self.optimizer = optimizer
        self.variables = [*model.variables, *getattr(model, "metrics_variables", ())]
        if optimizer is not None and optimizer.built:
            self.variables += optimizer.variables
        elif optimizer is not None:  # building cannot be undone, so a twin is built
            self.optimizer = twin(optimizer)
            self.optimizer.build(model.trainable_weights)
        self.values = self.read()

    def read(self) -> list[tf.Tensor]:
        return [variable.value.read_value() for variable in self.variables]

    def write(self, values: list[tf.Tensor]) -> None:
        for variable, value in zip(self.variables, values, strict=True):
            variable.value.assign(value)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        theirs = self.read()
        try:
            self.write(self.values)
            with tf.device("/CPU:0"):
                yield
            self.values = self.read()
        finally:
            self.write(theirs)


def twin(optimizer: keras.Optimizer) -> keras.Optimizer:
    """An optimizer like this unbuilt one, down to the dtypes of its numbers."""
    rate = optimizer.learning_rate
    config, held = optimizer.get_config(), isinstance(rate, keras.Variable)
    with precision(rate.dtype if held else keras.config.floatx()):
        other = type(optimizer).from_config(config if held else config | {"learning_rate": 0.0})
    plain: Any = float | str | set | re.Pattern
    for name, value in vars(optimizer).items():
        if not held and name.endswith("learning_rate"):  # a schedule or a function
            other.learning_rate = value
        elif isinstance(value, plain):
            setattr(other, name, value)
    other.iterations.assign(optimizer.iterations)
    return other
