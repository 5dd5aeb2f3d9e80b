"""The single numbers in a stretch of operations, and the value for one that closes a gap."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..judge.diagnosis import constant_factor, simplest
from ..recording.recording import Array, Operation, Value
from ..twins.pool import norm
from ..twins.replay import Replay
from ..twins.rounding import relative_gap
from .readers.attributes import attributes_of, with_attribute

MOST_CONSTANTS = 4
MOST_ROUNDS = 12
CLOSED = 1e-6  # some of TensorFlow's kernels compute in float32 even in a replay
HUGE = 1e8  # a constant beyond this is a mask, whose exact size does not matter
Constants = dict[float, list[Value]]


def constants_in(replay: Replay, stretch: list[Operation]) -> Constants:
    recording, found = replay.recording, Constants()
    weights = {weight.before for weight in recording.weights.values()}
    for value in dict.fromkeys(value for operation in stretch for value in operation.inputs):
        is_constant = (
            value in recording.leaves and value not in weights and value not in recording.data
        )
        if is_constant and recording.is_float(value) and recording.size(value) == 1:
            found.setdefault(float(replay[value].flat[0]), []).append(value)
    return found


class Setting(NamedTuple):
    """A constant or an attribute, which can be given another value."""

    name: str  # empty if it has none
    value: float
    operation: Operation
    rerun: Callable[[float], dict[Value, Array]]  # the stretch, with that other value


def settings_in(replay: Replay, stretch: list[Operation]) -> Iterator[Setting]:
    for value, leaves in constants_in(replay, stretch).items():
        reader = replay.readers[leaves[0]][0]
        named = reader.place.call.settings.items()

        def with_constant(other: float, leaves: list[Value] = leaves) -> dict[Value, Array]:
            return replay.rerun(stretch, {v: np.full(replay[v].shape, other) for v in leaves})

        name = next((name for name, own in named if math.isclose(own, value)), "")
        yield Setting(name, value, reader, with_constant)
    for holder in stretch:
        for name, value in attributes_of(holder).items():

            def with_other(
                other: float, at: Operation = holder, name: str = name
            ) -> dict[Value, Array]:
                return replay.rerun(
                    with_attribute(at, name, other) if op is at else op for op in stretch
                )

            yield Setting(name, value, holder, with_other)


def closing_value(setting: Setting, end: Value, expected: Array) -> float | None:
    """Found by the secant method, and then verified in its plainest form."""

    def gap(value: float) -> Array:
        return np.asarray(setting.rerun(value)[end], float) - expected

    old, new = setting.value, setting.value * 0.99
    old_gap = gap(old)
    limit = min(CLOSED, relative_gap(expected, expected + old_gap) / 1000)
    for turn in range(MOST_ROUNDS):
        new_gap = gap(new)
        if turn > 1 and not norm(new_gap) < 0.9 * norm(old_gap):
            new = new if norm(new_gap) < norm(old_gap) else old
            break
        if (share := constant_factor(new_gap, new_gap - old_gap)) is None:
            break
        old, old_gap, new = new, new_gap, new - share * (new - old)
    plain = simplest(new) if math.isfinite(new) else ()
    return next((v for v in plain if relative_gap(expected, expected + gap(v)) <= limit), None)
