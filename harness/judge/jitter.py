"""A measured allowance, for the layers whose formulas are too long to bound.

A bound takes the worst case at every operation, so through a recurrence it soon outgrows the
numbers. Here the formula is run again with each operation's result moved at random by about its
own rounding. Those errors grow, fade and cancel as real ones do.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..siblings import reference as ref
from .bounded import EPS, Bounded, no_rule
from .measure import TELLING, Measure, measure
from .sums import product_error, sum_error

Arrays = dict[str, ref.Array]
Entry = Callable[..., ref.Array]  # takes an array into a formula, and perhaps a count of roundings

TRIALS = 16  # at most. They stop once every result is well within its allowance
WELL_WITHIN = 0.5
SPREAD = 2  # the error that is taken, as a multiple of the largest movement
POOL = 1 << 16  # random numbers
EXACT = {np.negative, np.absolute, np.maximum, np.greater, np.greater_equal}
ROUNDINGS = {np.add: 1, np.subtract: 1, np.multiply: 1, np.divide: 1, np.exp: 2, np.tanh: 2}


def is_measured(piece: object) -> bool:
    return isinstance(piece, ref.Recurrent | ref.SelfAttention)


@cache
def random_pool() -> ref.Array:
    return np.random.default_rng(0).uniform(-1, 1, 2 * POOL)


class Trial:
    """One run's random errors. In every other trial an operation errs the same way at each step
    of a sequence, as it does where the input stays the same."""

    def __init__(self, number: int, dtype: np.dtype[Any]) -> None:
        self.dtype, self.eps, self.is_steady = dtype, EPS[dtype.itemsize], number % 2 == 1
        self.place = number * 7919
        self.drawn: dict[object, ref.Array] = {}

    def noise(self, operation: object, like: ref.Array) -> ref.Array:
        """Numbers between -1 and 1."""
        if self.is_steady and (operation, like.shape) in self.drawn:
            return self.drawn[operation, like.shape]
        self.place = (self.place + 40_503) % POOL  # an odd stride, so every place is visited
        pool = random_pool()[self.place :]
        noise = pool[: like.size] if like.size <= POOL else np.resize(pool, like.size)
        self.drawn[operation, like.shape] = noise = noise.reshape(like.shape)
        return noise

    def rounded(self, operation: object, array: ref.Array, roundings: float) -> ref.Array:
        factor = self.noise(operation, array) * (roundings * self.eps)
        factor += 1
        factor *= array
        return factor

    def enter(self, array: ref.Array, roundings: float = 1) -> ref.Array:
        return self.holding(self.rounded(None, array, roundings))

    def holding(self, array: ref.Array) -> "Jittered":
        jittered = array.view(Jittered)
        jittered.trial = self
        return jittered


class Jittered(np.ndarray):
    """An array in a trial. Whatever is computed from it is rounded at random."""

    trial: Trial

    def __array_finalize__(self, original: Any) -> None:
        self.trial = getattr(original, "trial", None)  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **how: Any) -> Any:
        trial, plain = self.trial, [np.asarray(each) for each in inputs]
        value = getattr(ufunc, method)(*plain, **how)
        if method == "__call__" and ufunc in ROUNDINGS and not how:
            return trial.holding(trial.rounded(ufunc, value, ROUNDINGS[ufunc]))
        if ufunc in EXACT:
            return trial.holding(value)
        if (ufunc, method) == (np.matmul, "__call__"):
            error = product_error(plain[0], plain[1], value, trial.dtype)
        elif (ufunc, method) == (np.add, "reduce"):
            error = sum_error(plain[0], value, trial.eps, how["axis"], keepdims=how["keepdims"])
        else:
            raise no_rule(f"{ufunc.__name__}.{method}", __name__)
        return trial.holding(value + error * trial.noise(ufunc, value))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result: Any = super().__array_function__(function, types, args, kwargs)
        return self.trial.holding(result) if type(result) is np.ndarray else result


def unrounded(array: ref.Array, _roundings: float = 0) -> ref.Array:
    return np.asarray(array, np.float64)


def measured(
    formula: Callable[[Entry], Arrays],
    results: Mapping[str, ref.Array | None],
    dtype: np.dtype[Any],
    trials: int = TRIALS,
) -> tuple[dict[str, Bounded], list[Measure]]:
    """What the formula gives, with the errors that were seen, and each result against that."""
    exact = formula(unrounded)
    if unexpected := results.keys() - exact.keys():
        raise ValueError(f"no {min(unexpected)} is expected")
    errors = {name: EPS[dtype.itemsize] * with_its_row(np.abs(exact[name])) for name in results}
    is_near = {name: is_close(got, exact[name]) for name, got in results.items()}
    for number in range(trials + 1):
        expected = {name: Bounded(exact[name], errors[name], dtype) for name in results}
        measures = [measure(name, got, expected[name]) for name, got in results.items()]
        is_settled = all(is_near.values()) and all(m.share <= WELL_WITHIN for m in measures)
        if is_settled or number == trials or any(m.problem for m in measures):
            break
        moved = formula(Trial(number, dtype).enter)
        for name, got in results.items():
            movement = np.abs(np.asarray(moved[name]) - exact[name])
            errors[name] = np.maximum(errors[name], SPREAD * with_its_row(movement))
            is_near[name] = is_near[name] or is_close(got, np.asarray(moved[name]))
    return expected, [
        replace(m, blind_to=float(np.abs(exact[m.quantity]).max()))
        if m.passed and not is_near[m.quantity]
        else replace(m, blind_to=0.0)
        for m in measures
    ]


def with_its_row(sizes: ref.Array) -> ref.Array:
    """Each size, or the mean of its row if that is larger: one trial may leave a number still."""
    return np.maximum(sizes, sizes.mean(axis=-1, keepdims=True))


def is_close(got: ref.Array | None, run: ref.Array) -> bool:
    """A recurrence can be chaotic, and then allows anything. So a result must be close to one of
    the runs as well. That need not be the exact one, since rounding may flip a ReLU."""
    if got is None or got.shape != run.shape:
        return False
    return bool(np.abs(got - run).max() <= TELLING * np.abs(run).max())
