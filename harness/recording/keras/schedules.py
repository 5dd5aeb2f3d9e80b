"""The rates that a Keras optimizer's schedule will give."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras.optimizers import schedules

from ...names import name_of
from ..recording import Array
from ..schedule import Extent, Recipe, Schedule
from ..user_code import numbers_in


def schedule_of(side: Any) -> Schedule | None:
    optimizer = getattr(side.optimizer, "inner_optimizer", side.optimizer)  # under a loss scale
    held = (x for x in vars(optimizer).values() if isinstance(x, schedules.LearningRateSchedule))
    if (schedule := next(held, None)) is None:
        return None
    batches = int(optimizer.iterations.numpy()) * (optimizer.gradient_accumulation_steps or 1)
    return described(schedule, batches)


def pace(side: Any, batches: int, updates: int) -> int | None:
    """Keras moves along a schedule at every batch, also while it accumulates gradients."""
    return side.optimizer.gradient_accumulation_steps or 1


def built(recipe: Recipe, rate: float) -> Schedule:
    return described(getattr(schedules, recipe.kind)(**recipe.arguments), 0)


def described(schedule: Any, start: int) -> Schedule:
    recipe = recipe_of(schedule)

    def rate(step: int) -> float:
        if recipe and is_late_restart(recipe, step):
            return math.nan
        return float(schedule(tf.constant(step, tf.int64)))

    def rates(steps: Sequence[int]) -> Array:
        with tf.device("/CPU:0"):
            return np.array([[rate(start + step)] for step in steps])

    extent = extent_of(recipe) if recipe else Extent.guessed(numbers_in([schedule]))
    found = Schedule(name_of(schedule), rates, extent.shifted(-start), recipe)
    if recipe is None:
        found.period = 1000  # a guess: its formula is not known
    elif recipe.kind in ("ExponentialDecay", "CosineDecayRestarts"):
        found.period = extent.landmarks[0]
    return found


def recipe_of(schedule: Any) -> Recipe | None:
    if type(schedule) is not getattr(schedules, type(schedule).__name__, None):
        return None
    config, parameters = schedule.get_config(), inspect.signature(type(schedule)).parameters
    arguments = {name: np.asarray(config[name]).tolist() for name in parameters if name != "name"}
    return Recipe(type(schedule).__name__, arguments)


def extent_of(recipe: Recipe) -> Extent:
    kind, given = recipe
    if kind == "PiecewiseConstantDecay":
        return Extent([int(boundary) + 1 for boundary in given["boundaries"]])
    steps = given.get("decay_steps") or given["first_decay_steps"]
    if kind == "CosineDecay":
        warmup = 0 if given["warmup_target"] is None else given["warmup_steps"]
        return Extent([round(warmup), round(warmup + steps)], ends=True)
    if kind == "PolynomialDecay" and not given["cycle"]:
        falls = given["end_learning_rate"] < given["initial_learning_rate"]
        return Extent([round(steps)], ends=falls)
    return Extent.repeating(max(steps, 1))


def is_late_restart(recipe: Recipe, step: int) -> bool:
    """Keras finds these by a logarithm in float32, whose rounding decides which side they fall."""
    if recipe.kind != "CosineDecayRestarts" or (growth := recipe.arguments["t_mul"]) <= 1:
        return False
    count = math.log(1 + step / recipe.arguments["first_decay_steps"] * (growth - 1), growth)
    return count > 1.5 and abs(count - round(count)) < 1e-5
