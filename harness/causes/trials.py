"""Follows both sides' updates through a run of steps, and keeps what can explain them."""

import copy
import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..judge.diagnosis import simplest
from ..judge.measure import Measure
from ..recording.recording import Array, Weight, total
from ..twins.pool import norm
from ..twins.replay import Replay
from ..twins.results import Outcome, final, start_of_update
from ..twins.rounding import PLAIN, largest
from ..twins.weights import Pair, Term
from .readers.updates import OWN_KIND
from .steps import MOST_KEPT, History, Two, Update, completed, kept, share_between
from .trainers import Trainer, Trainers

MOST_OPERATIONS = 30  # that are shown of an update


@dataclass
class Miss:
    """A parameter whose steps differ."""

    steps: dict[int, Measure]
    share: float  # the most by which they do, of a step's size
    names: tuple[tuple[str, ...], tuple[str, ...]]
    operations: tuple[list[str], list[str]]
    summed: int | None  # the side that steps several weights for it
    in_rows: int | None  # the side that gets its gradient as rows
    is_in_repeated_rows: bool = False  # whether at its first step it is those that differ


@dataclass
class Track:
    """One side's part of a trial."""

    histories: dict[str, History] = field(default_factory=dict)
    moves: list[int] = field(default_factory=list)  # the steps that were updates
    waiting: dict[str, Array] = field(default_factory=dict)  # the gradients since the last of them

    def copy(self) -> "Track":
        histories = {k: replace(h, updates=list(h.updates)) for k, h in self.histories.items()}
        return Track(histories, list(self.moves), dict(self.waiting))

    def follow(self, trainer: Trainer, replay: Replay, penalties: dict[Weight, float]) -> None:
        """`penalties` has the weights to follow, and the l2 that each one's gradient holds."""
        recording, step = replay.recording, replay.recording.task.step or 0
        trained = [w for w in recording.weights.values() if w.after_update is not None]
        sums = self.waiting
        for weight in (w for w in trained if w.gradient is not None):
            g = replay[weight.gradient or 0]
            g = g if recording.loss_scale == 1 else g / recording.loss_scale
            sums[weight.name] = sums[weight.name] + g if weight.name in sums else g
        if is_waiting(trainer, replay, trained):
            return
        batches = step - (self.moves[-1] if self.moves else 0)
        self.waiting, self.moves = {}, [*self.moves, step]
        norms = {name: norm(g) / batches for name, g in sums.items()}
        total_norm = math.hypot(*norms.values())
        for weight, l2 in penalties.items():
            if weight.name not in sums:
                continue
            if weight.name not in self.histories:
                state = {name: kept(array).astype(float) for name, array in weight.state.items()}
                history = History(weight.name, replay.precision, weight.earlier_steps, state)
                self.histories[weight.name] = history
            whole, w = sums[weight.name], kept(replay[start_of_update(weight)])
            g, sizes, hooked = kept(whole) / batches, (norms[weight.name], 0.0), None
            if weight.hooked_gradient is not None:
                given = replay[weight.hooked_gradient]
                if (
                    given.shape == whole.shape
                    and share_between(kept(given), g) > PLAIN[replay.precision] / 4
                ):
                    sizes, hooked = (norm(given), largest(given)), kept(given) - 2 * l2 * w
            self.histories[weight.name].updates.append(
                Update(
                    step,
                    batches,
                    spec_of(trainer, weight, l2, whole.ndim),
                    w,
                    g - 2 * l2 * w,
                    kept(replay[final(weight)]) - w,
                    (norms[weight.name], total_norm),
                    hooked,
                    sizes,
                    whole.size < 2 * MOST_KEPT,
                )
            )


def is_waiting(trainer: Trainer, replay: Replay, trained: list[Weight]) -> bool:
    """Whether it only gathered gradients. At a rate of 0 an update moves no weight either."""
    if trainer.setup.is_plain and trainer.setup.accumulation == 1:
        return False
    if any(not np.array_equal(replay[final(w)], replay[start_of_update(w)]) for w in trained):
        return False
    if trainer.setup.accumulation > 1:
        return True
    has_gradients = any(w.gradient is not None and replay[w.gradient].any() for w in trained)
    return has_gradients and not any(w.optimizer and not w.optimizer["lr"] for w in trained)


def spec_of(trainer: Trainer, weight: Weight, l2: float, rank: int) -> dict[str, object]:
    spec = completed(weight.optimizer or {"kind": OWN_KIND, "lr": math.nan})
    if weight.name in trainer.setup.spared:
        spec["weight_decay"] = 0.0
    if trainer.framework != "reference" or l2:
        spec["l2"] = l2
    elif rank < 2 and spec["l2_on"] != "all":  # a reference optimizer adds its own penalty
        spec["l2"] = 0.0
    return spec | {"l2_on": "all"}


@dataclass
class Trial:
    """The steps taken, or those with the last one replayed as a probe."""

    probe: str = ""
    tracks: tuple[Track, Track] = field(default_factory=lambda: (Track(), Track()))
    pairs: dict[tuple[str, str], None] = field(default_factory=dict)  # of the weights' names
    misses: dict[str, Miss] = field(default_factory=dict)  # by the second side's name

    @property
    def twos(self) -> list[Two]:
        first, second = (track.histories for track in self.tracks)
        return [(first[a], second[b]) for a, b in self.pairs if a in first and b in second]

    def followed(self, outcome: Outcome, trainers: Trainers, probe: str = "") -> "Trial":
        """This trial with one more step. A probe keeps only its own misses."""
        tracks = self.tracks[0].copy(), self.tracks[1].copy()
        trial = Trial(probe, tracks, dict(self.pairs), {} if probe else copy.deepcopy(self.misses))
        replays = outcome.sweep.first, outcome.sweep.second
        faults = {f.weights[1]: f.worst for f in outcome.faults if f.stage == "update"}
        penalties: list[dict[Weight, float]] = [{}, {}]
        for pair in outcome.parameters:
            second = pair.second.weights[0]
            l2 = penalties_of(pair, outcome.penalties.get(pair, 0.0), trainers)
            penalties[1][second] = l2[1]
            for term in pair.first:
                penalties[0][term.weights[0]] = l2[0]
                trial.pairs[term.names[0], second.name] = None
            if worst := faults.get(pair.names[1]):
                trial.note_miss(pair, replays, worst)
        for track, trainer, replay, own in zip(tracks, trainers, replays, penalties, strict=True):
            track.follow(trainer, replay, own)
        return trial

    def note_miss(self, pair: Pair, replays: tuple[Replay, Replay], worst: Measure) -> None:
        def change(replay: Replay, term: Term) -> Array:
            return total([replay[final(w)] - replay[start_of_update(w)] for w in term.weights])

        terms = pair.first[0], pair.second
        if terms[1].names[0] not in self.misses:
            counts = [sum(w.after_update is not None for w in term.weights) for term in terms]
            self.misses[terms[1].names[0]] = Miss(
                {},
                0.0,
                (terms[0].names, terms[1].names),
                (operations(replays[0], terms[0]), operations(replays[1], terms[1])),
                None if counts[0] == counts[1] else int(counts[1] > counts[0]),
                next((side for side in (1, 0) if terms[side].weights[0].comes_as_rows), None),
            )
        miss = self.misses[terms[1].names[0]]
        miss.steps[replays[0].recording.task.step or 0] = worst
        first = pair.arrange([change(replays[0], term) for term in pair.first])
        second = change(replays[1], pair.second)
        if miss.in_rows is not None and len(miss.steps) == 1:
            miss.is_in_repeated_rows = lies_in_repeated_rows(first, second, replays[miss.in_rows])
        miss.share = max(miss.share, share_between(first, second))


def lies_in_repeated_rows(first: Array, second: Array, replay: Replay) -> bool:
    """Whether the typical gap in the rows of repeated ids is far above that in the other rows."""
    recording, gaps = replay.recording, np.abs(first - second).reshape(len(second), -1).mean(axis=1)
    updating = (operation for operation in recording.operations if operation.stage == "update")
    for value in {v for operation in updating for v in operation.inputs} & recording.data:
        ids = replay[value].ravel()
        if ids.dtype.kind == "i" and ids.size and ids.min() >= 0 and ids.max() < len(gaps):
            repeats = np.bincount(ids, minlength=len(gaps)) > 1
            if repeats.any() and np.median(gaps[repeats]) > 4 * gaps[~repeats].max(initial=0):
                return True
    return False


def operations(replay: Replay, term: Term) -> list[str]:
    """The last operations of a weight's update, each with the single numbers that it takes."""
    recording, lines = replay.recording, []
    ends = [final(term.weights[0])]
    for operation in recording.stretch(ends, lambda v: recording.maker[v].stage != "update"):
        if operation.stage != "update" or operation.moves:
            continue
        single = (v for v in operation.inputs if recording.size(v) == 1 and recording.is_float(v))
        numbers = ", ".join(f"{replay[v].item():.7g}" for v in single if v in replay.values)
        if not numbers or any(recording.size(v) == term.value.size for v in operation.outputs):
            lines.append(f"{operation.name}({numbers})" if numbers else operation.name)
    return lines[-MOST_OPERATIONS:]


def penalties_of(pair: Pair, excess: float, trainers: Trainers) -> list[float]:
    """The l2 in each side's gradient, from their difference and from Keras' regularizers."""
    specs = [term.weights[0].optimizer or {} for term in (pair.first[0], pair.second)]
    is_keras = [trainer.framework == "tensorflow" for trainer in trainers]
    told = [spec.get("l2", 0.0) if own else 0.0 for spec, own in zip(specs, is_keras, strict=True)]
    exact = (x for x in simplest(excess) if math.isclose(x, excess, rel_tol=1e-9))
    excess = next(exact, excess) if abs(excess) > 1e-12 else 0.0
    if not excess and 2 * max(told) * largest(pair.second.value) <= 1e-4 * largest(
        pair.second.signal
    ):
        # Too small to show in the gradient. A side without decay is taken to have it in its loss.
        return [
            l2 if own or spec.get("weight_decay") else max(told)
            for l2, own, spec in zip(told, is_keras, specs, strict=True)
        ]
    first = told[0] or max(told[1] - excess, -excess, 0.0)
    first = first if first > 1e-7 * abs(excess) else 0.0
    return [first, first + excess]
