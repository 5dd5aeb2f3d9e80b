"""Measures an allowance: runs a stretch again with what enters it rounded at random."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from ..recording.recording import Array, Operation, Value
from .replay import Change, Replay
from .rounding import GOLDEN, distance, largest

T = TypeVar("T")
Formula = Callable[[Sequence[Array]], Array]
# The bits of a float64 that a rounding drops. A replay in float64 has rounding errors of its own,
# so there the jitter is 64 times as large as one of those.
DROPPED_BITS = {"float32": 29, "float64": 6}
REROLLING_BITS = 22  # enough to change how a sum of millions rounds, and too few to show curvature
TRIALS = 8
LONG = 200  # operations. So long a stretch has no need to reach further back


@dataclass
class Stretch:
    """The operations behind one side of a match."""

    replay: Replay
    operations: list[Operation]
    ends: Sequence[Value]
    formula: Formula
    shared_weights: Collection[Value]  # which the other side holds too, to the last bit

    def __post_init__(self) -> None:
        updating = [operation for operation in self.operations if operation.stage == "update"]
        self.is_update, self.operations = bool(updating), updating or self.operations
        self.made = {value for operation in self.operations for value in operation.outputs}

    def result(self, operations: Sequence[Operation], change: Change | None) -> Array:
        values = self.replay.rerun(operations, change=change)
        return self.formula([values.get(value, self.replay[value]) for value in self.ends])

    @cached_property
    def unmoved(self) -> Array:
        return self.result([], None)

    def is_rounded(self, value: Value) -> bool:
        if self.replay.precision == "float64":
            return True
        if self.is_update:  # a step can be far smaller than the rounding of the weight it moves
            return value in self.replay.inexact
        return value not in self.made and value not in self.shared_weights

    def movement(self, trial: int) -> Array:
        """How far the result moves with one rounding of the model's dtype."""
        recording, bits = self.replay.recording, DROPPED_BITS[self.replay.precision]

        def change(value: Value, array: Array) -> Array:
            if not self.is_rounded(value):
                return array
            is_constant = (
                array.size == 1 and value in recording.leaves and value not in recording.data
            )
            if is_constant and array % 1:  # all of the result may rest on it, so it gets the most
                sign = 1 if (value + 1) * (trial + 1) * GOLDEN % 1 < 0.5 else -1
                return np.asarray(array * (1 + sign * 2.0 ** (bits - 53)))
            return jitter(array, trial, bits)

        return distance(self.result(self.operations, change), self.unmoved)

    def replay_rounding(self, trial: int, has_twin: Callable[[Value], bool] | None) -> Array:
        """The rounding errors of float64 itself, where they are larger than usual.

        Twins can be alike in those errors too, which one side may then magnify or correct. So
        with `has_twin`, they are tried from the twins before. A long sum of equal terms keeps its
        error under a small jitter. That shows when two large and opposite ones fail to cancel.
        """
        moved, recording = np.zeros(()), self.replay.recording
        if has_twin and len(self.operations) < LONG:
            values = (v for op in self.operations for v in (*op.inputs, *op.outputs))
            longer = self.operations if self.is_update else recording.stretch(values, has_twin)
            result = self.result(longer, lambda _, a: jitter(a, trial, DROPPED_BITS["float64"]))
            moved = moved + distance(result, self.unmoved)
        if self.replay.precision == "float64" and not self.is_update:

            def shifted(sign: int) -> Array:
                def change(value: Value, array: Array) -> Array:
                    if value in self.made or value not in recording.data:
                        return array
                    shift = np.nan_to_num(jitter(array, trial, REROLLING_BITS) - array)
                    return np.asarray(array + sign * np.where(np.abs(array) == 1, 0, shift))

                return self.result(self.operations, change)

            moved = moved + distance((shifted(1) + shifted(-1)) / 2, self.unmoved)
        return moved


def jitter(array: Array, trial: int, dropped_bits: int) -> Array:
    """Rounds to a grid that is shifted for each trial. Equal numbers stay equal, order is kept,
    and no number passes a whole one, so no tie, kink or range check is upset."""
    shift = 1 + (trial + 1) * GOLDEN % 1
    shifted = np.asarray(array * (shift / 2))
    bits = shifted.view(np.int64)
    bits += 1 << (dropped_bits - 1)
    bits &= -(1 << dropped_bits)
    shifted /= shift / 2
    floor, size = np.floor(array), np.abs(array)
    result = np.where(size < 2**20, np.clip(shifted, floor, np.ceil(array)), shifted)
    if (size == 1).any() and (floor != array).any():  # among fractions, a 1 has been rounded too
        result = np.where(size == 1, array * (1 - shift * 2.0 ** (dropped_bits - 54)), result)
    return result


def trials(attempt: Callable[[int], T], count: int = TRIALS) -> Iterator[T]:
    for trial in range(count):
        try:
            yield attempt(trial)
        except Exception:  # the user's operations, on numbers that they may refuse
            continue


def step_slack(step: Array, new: Array, precision: str) -> Array:
    """A step may be off by what neither shows in the weight, nor is over 1e-4 of the step."""
    unit = 2 * float(np.finfo(precision).eps)
    return np.minimum(unit * np.abs(new), 1e-4 * largest(step))
