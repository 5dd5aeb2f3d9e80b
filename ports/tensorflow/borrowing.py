"""Runs a user's own objects on copies of their state, and puts everything back afterwards."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from .build import precision
from .tracing import parts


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
        self.owners = list(users_own(model))
        self.numbers = self.counters()

    def counters(self) -> list[dict[str, Any]]:
        return [numbers_of(owner) for owner in self.owners]

    def set_counters(self, numbers: list[dict[str, Any]]) -> None:
        for owner, each in zip(self.owners, numbers, strict=True):
            for name in numbers_of(owner).keys() - each.keys():
                if hasattr(type(owner), name):  # it began as the class's attribute
                    del vars(owner)[name]
            vars(owner).update(each)

    def read(self) -> list[tf.Tensor]:
        return [variable.value.read_value() for variable in self.variables]

    def write(self, values: list[tf.Tensor]) -> None:
        for variable, value in zip(self.variables, values, strict=True):
            variable.value.assign(value)

    @contextmanager
    def borrowed(self, carry_over: bool) -> Iterator[None]:
        """The next loan has the variables as this one ends; with `carry_over`, the counters too."""
        theirs, their_numbers = self.read(), self.counters()
        try:
            self.write(self.values)
            self.set_counters(self.numbers)
            with tf.device("/CPU:0"):
                yield
            self.values = self.read()
            self.numbers = self.counters() if carry_over else self.numbers
        finally:
            self.write(theirs)
            self.set_counters(their_numbers)


def numbers_of(layer: keras.Layer) -> dict[str, Any]:
    """The Python numbers that a layer holds, and may change when it is called."""
    return {name: value for name, value in vars(layer).items() if type(value) in (int, float)}


def users_own(layer: keras.Layer) -> Iterator[keras.Layer]:
    if not type(layer).__module__.startswith("keras."):
        yield layer
    for part in parts(layer):
        yield from users_own(part)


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
