"""Probes for clipping, decay and constraints: an update again, from larger gradients or weights."""

import copy
from dataclasses import replace

import numpy as np

from ..recording.recording import Array, Value
from .results import Outcome, judge_updates, operations_of, start_of_update
from .rounding import largest

LARGE_GRADIENT = 1e5
LARGER_WEIGHTS = 1e4


def boost_for(outcome: Outcome) -> float:
    """What makes the gradients so large that any limit on them is reached."""
    steepest = max((largest(pair.second.signal) for pair in outcome.parameters), default=0)
    return max(LARGE_GRADIENT / steepest, 2.0) if steepest else 1.0


def with_larger_gradients(outcome: Outcome, boost: float) -> Outcome:
    changes: list[dict[Value, Array]] = []
    for replay in (outcome.sweep.first, outcome.sweep.second):
        recording = replay.recording
        read = {v for operation in operations_of(replay, "update") for v in operation.inputs}
        read |= {w.gradient for w in recording.weights.values() if w.gradient is not None}
        made = {v for operation in operations_of(replay, "backward") for v in operation.outputs}
        gradients = filter(recording.is_float, read & made)
        changes.append({value: replay[value] * boost for value in gradients})
    return updated_again(outcome, changes, penalty=1 - boost)


def with_larger_weights(outcome: Outcome) -> Outcome:
    changes: list[dict[Value, Array]] = [{}, {}]
    for pair in outcome.parameters:
        for own, replay, terms in (
            (changes[0], outcome.sweep.first, pair.first),
            (changes[1], outcome.sweep.second, [pair.second]),
        ):
            starts = (start_of_update(weight) for term in terms for weight in term.weights)
            own |= {value: replay[value] * LARGER_WEIGHTS for value in starts}
    return updated_again(outcome, changes, penalty=LARGER_WEIGHTS - 1)


def updated_again(outcome: Outcome, changes: list[dict[Value, Array]], penalty: float) -> Outcome:
    """An L2 penalty in one side's gradients is added `penalty` more times, to fit the weights."""
    sweep = copy.copy(outcome.sweep)
    sweep.first, sweep.second = replays = [copy.copy(sweep.first), copy.copy(sweep.second)]
    for replay, own in zip(replays, changes, strict=True):
        replay.values = replay.values | {value: np.asarray(array) for value, array in own.items()}
    for pair, excess in outcome.penalties.items():
        side = int(excess > 0)
        for term in [pair.second] if side else pair.first:
            gradient = term.weights[0].gradient or 0
            extra = 2 * abs(excess) * penalty * term.value
            replays[side].values[gradient] = np.asarray(replays[side][gradient] + extra)
    for replay in replays:
        replay.values |= replay.rerun(operations_of(replay, "update"))
    sweep.faults, sweep.judged = [], []
    probed = replace(outcome, sweep=sweep)
    judge_updates(probed)
    return probed
