"""A probe for what a loss does to the classes that the batch does not hold."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..recording.recording import Array, Value
from .replay import Replay
from .results import Outcome

MOST_NUMBERS = 2e7  # of outputs, over all the labels that are tried
MOST_SHIFTS = 32


class Labels(NamedTuple):
    value: Value
    classes: int
    indices: Array
    shifted: Callable[[int], Array]  # the target with each class moved on by so many


def labels_of(replay: Replay) -> Labels | None:
    """The side's target, if that is class indices, one-hot rows, or zeros and ones."""
    recording = replay.recording
    if len(recording.targets) != 1 or not recording.outputs:
        return None
    [value] = recording.targets.values()
    y, size = replay[value], recording.size(next(iter(recording.outputs.values())))
    classes, rest = divmod(size, y.size)
    if rest or not classes or (y % 1).any():
        return None
    if classes > 1:
        is_class = (y >= 0) & (y < classes)  # any other is a label to be ignored

        def moved(shift: int) -> Array:
            return np.where(is_class, (y.astype(int) + shift) % classes, y).astype(y.dtype)

        return Labels(value, classes, y[is_class].astype(int), moved)
    if not np.isin(y, (0, 1)).all():
        return None
    for axis in (-1, 1) if y.ndim > 1 else ():
        if y.shape[axis] > 1 and (y.sum(axis) == 1).all():
            indices = y.argmax(axis).ravel()
            return Labels(value, y.shape[axis], indices, lambda n, a=axis: np.roll(y, n, a))  # type: ignore[misc]
    return Labels(value, 2, y.ravel().astype(int), lambda _: 1 - y)


def shifts(labels: Labels, replays: list[Replay]) -> Iterator[int]:
    """Enough to bring in every class. Those that stand out in a table of weights come first."""
    tables = [
        replay[value].ravel()
        for replay in replays
        for operation in replay.recording.operations
        if operation.stage == "loss"
        for value in set(operation.inputs) - replay.recording.data
        if replay.recording.size(value) == labels.classes and replay.recording.is_float(value)
    ]
    oddness = sum((np.abs(t - np.median(t)) for t in tables), np.zeros(labels.classes))
    seen = set(labels.indices.tolist())
    for wanted in np.argsort(-oddness, kind="stable").tolist():
        if wanted not in seen:
            yield (shift := wanted - int(labels.indices[0]))
            seen.update(((labels.indices + shift) % labels.classes).tolist())


def parting_labels(outcome: Outcome) -> list[dict[Value, Array]] | None:
    """Other targets for each side, on which their losses part."""
    replays = [outcome.sweep.first, outcome.sweep.second]
    a, b = map(labels_of, replays)
    if not (a and b and a.indices.size and a.classes == b.classes):
        return None
    is_weighted = {replay.recording.task.sample_weight is None for replay in replays}
    if len(is_weighted) > 1 or not np.array_equal(np.sort(a.indices), np.sort(b.indices)):
        return None  # the sides were given different things, which may follow from the labels
    losses = [
        r.function(x.value, r.recording.loss or 0) for r, x in zip(replays, (a, b), strict=True)
    ]
    usual = [float(replay[replay.recording.loss or 0].sum()) for replay in replays]
    most = min(MOST_SHIFTS, max(2, MOST_NUMBERS // (a.indices.size * a.classes)))
    for _, shift in zip(range(int(most)), shifts(a, replays), strict=False):
        targets = a.shifted(shift), b.shifted(shift)
        try:
            first, second = (float(f(y).sum()) for f, y in zip(losses, targets, strict=True))
        except Exception:  # the user's operations, on labels that they may refuse
            return None
        second += usual[0] - usual[1]  # one of them may hold a penalty
        if math.isfinite(first - second) and not math.isclose(first, second, rel_tol=1e-5):
            return [{a.value: targets[0]}, {b.value: targets[1]}]
    return None
