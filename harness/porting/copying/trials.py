"""Tries rival links for one weight side by side, until twins have told them apart.

Each link puts the same stand-in numbers into both sides. If it is right, the two still compute the
same function, and the tensors that follow are twins. They are evidence only if they would not be
with the target's weight left blank.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...recording.recording import Array, Value
from ...twins.arrangements import Shape, channel_moves, in_order, transpositions
from ...twins.rounding import largest, relative_gap, sample_places
from .flow import Flow, Run
from .links import Link

# These are shares of a tensor's size.
NEAR = 0.05  # what another epsilon or form of GELU may leave between twins
ROUNDING = 2e-5
FELT = 2e-4  # the least effect of a weight that is evidence
CLEARLY = 8  # times nearer
MOST_TENSORS = 80  # that are compared after a weight, in a layer as long as a recurrent one
FURTHEST = 2  # matrices beyond the last evidence, or beyond where rival branches have joined
SMALL = 1 << 16  # tensors up to this size are always compared in any order too


class Sighting(NamedTuple):
    """The source's tensor that is nearest to one of the target's."""

    gap: float = np.inf
    blank_gap: float = 0.0  # to the same tensor with the weight left blank
    value: Value = -1
    is_shuffled: bool = False  # its order is no transposition

    def is_evidence(self, near: float) -> bool:
        return self.gap < near and self.blank_gap > CLEARLY * self.gap + FELT


def sample(array: Array, places: Array | None = None) -> Array:
    numbers = array.flat[sample_places(array.size) if places is None else places]
    return np.clip(numbers.astype(float), -1e30, 1e30)


def summary(array: Array) -> Array:
    """What no order changes."""
    flat = array.ravel(order="K").astype(float)
    return np.array([flat.min(), flat.max(), flat.mean(), np.sqrt(flat @ flat / flat.size)])


class Lookout:
    """The source's tensors after one part of a weight has got its stand-in numbers."""

    def __init__(self, run: Run) -> None:
        self.run, self.by_size = run, dict[int, list[Value]]()
        self.tables: dict[Shape | int, tuple[int, list[Value], Array]] = {}

    def advance(self, depth: int, count: float) -> None:
        run = self.run
        while run.reaches(depth) and run.count < count:
            for value in filter(run.flow.is_float_data, run.step().outputs):
                self.by_size.setdefault(run.values[value].size, []).append(value)

    def nearest(
        self, key: Shape | int, size: int, rows: Callable[[Array], Array], own: Array, blank: Array
    ) -> Sighting:
        """`rows` describes a tensor as `own` does the target's. They are kept under `key`."""
        values = self.by_size[size]
        count, owners, table = self.tables.get(key, (0, [], np.empty((0, len(own)))))
        if new := [rows(self.run.values[value]) for value in values[count:]]:
            owners += (v for v, each in zip(values[count:], new, strict=True) for _ in each)
            table = np.concatenate([table, *new])
            self.tables[key] = len(values), owners, table
        gaps, scale = np.abs(table - own).max(axis=1), np.abs(own).max()
        if not 0 < scale < np.inf:
            return Sighting()
        best = np.where(np.isnan(gaps), np.inf, gaps).argmin()
        return Sighting(gaps[best] / scale, np.abs(table[best] - blank).max() / scale, owners[best])

    def sight(self, array: Array, blank: Array, in_any_order: bool) -> Sighting:
        def samples(other: Array) -> Array:
            return sample(other, transpositions(other.shape, array.shape)[1])

        if array.size not in self.by_size:
            return Sighting()
        found = self.nearest(array.shape, array.size, samples, sample(array), sample(blank))
        if found.gap > ROUNDING and (in_any_order or array.size <= SMALL):
            own = summary(array), summary(blank)
            other = self.nearest(array.size, array.size, lambda x: summary(x)[None], *own)
            if other.gap < ROUNDING / CLEARLY:
                return other._replace(is_shuffled=True)
        return found


@dataclass(eq=False)
class Trial:
    link: Link
    source: Lookout
    target: Run
    evidence: int = 0
    twins: int = 0  # whether or not the weight has an effect on them
    misses: int = 0  # the tensors at which a rival had evidence, and this one no twin
    shuffles: int = 0

    def is_idle(self) -> bool:
        """Whether the twins remain, and on one side the weight is not seen to do anything."""
        runs = self.target, self.source.run
        return bool(self.twins) and any(run.largest_effect() < FELT for run in runs)


def output_gap(source: Array, target: Array) -> float:
    """In the nearest layout that an output may have."""
    if source.size != target.size or source.dtype.kind != "f":
        return relative_gap(source, target)
    ways = [way for way in channel_moves(source.shape) if way.result == target.shape]
    return min(relative_gap(way(source), target) for way in [in_order(target.shape), *ways])


class Contest:
    def __init__(
        self, trials: Sequence[Trial], blank: Run, outputs: Mapping[Value, Value], is_cut: bool
    ) -> None:
        """`outputs` has the source's for each of the target's. If the weight `is_cut` into gates
        or the like, their order shows only some way further on."""
        self.trials, self.blank, self.outputs, self.is_cut = list(trials), blank, outputs, is_cut
        self.has_joined = False  # whether twins have been seen after the rivals' branches join

    def run(self, source: Flow, is_wide: bool) -> list[Trial]:
        """The trials that did best. In a wide search the source is run further ahead, and only
        exact twins count, since among so many some would be near by chance."""
        blank, target = self.blank, self.blank.flow
        hidden = max(source.hidden_depth, target.hidden_depth)
        lead, near = (hidden + 1, FELT) if is_wide else (hidden, NEAR)
        horizon, compared = lead, 0
        while blank.reaches(horizon) and (hidden or compared < MOST_TENSORS):
            operation = blank.step()
            depth = max(target.depth[operation] - blank.base, 0)
            count = 2 * blank.count + 24 if self.is_cut else 3 * blank.count + 60
            for trial in self.trials:
                trial.target.step()
                trial.source.advance(depth + lead, np.inf if hidden else count)
            for value in filter(target.is_float_data, operation.outputs):
                if value in self.outputs:
                    self.compare_outputs(value)
                size = target.recording.size
                if operation.moves and size(value) == size(operation.inputs[0]):
                    continue
                compared, had_joined = compared + 1, self.has_joined
                if self.compare(value, near) and not had_joined:
                    horizon, compared = max(horizon, depth + FURTHEST), 0
            self.drop_losers()
            if len(self.trials) == 1 and self.trials[0].evidence:
                break
        least = min(trial.misses for trial in self.trials)
        best = [trial for trial in self.trials if trial.misses == least]
        return sorted(best, key=lambda trial: (not trial.evidence, trial.shuffles))

    def compare(self, value: Value, near: float) -> bool:
        """Whether this tensor is evidence for any trial."""
        blank, trials = self.blank.values[value], self.trials
        seen = [t.source.sight(t.target.values[value], blank, self.is_cut) for t in trials]
        for trial, sighting in zip(trials, seen, strict=True):
            trial.twins += sighting.gap < ROUNDING
        if not (evidence := [sighting for sighting in seen if sighting.is_evidence(near)]):
            return False
        best, level = min(evidence), []
        for trial, sighting in zip(trials, seen, strict=True):
            if sighting.gap <= min(CLEARLY * best.gap + ROUNDING, NEAR):
                trial.evidence += sighting.is_evidence(near)
                trial.shuffles += sighting.is_shuffled
                level.append(trial)
            elif best.gap > ROUNDING / CLEARLY and self.holds_all_gates(value):
                trial.shuffles += 1  # only exact twins can be seen in any order
            else:
                trial.misses += 1
        self.has_joined |= len(level) > 1 and all(
            best.value in trial.source.run.values for trial in trials
        )
        return True

    def holds_all_gates(self, value: Value) -> bool:
        target = self.blank.flow
        own = target.recording.shapes[value]
        first = target.result_shape(self.trials[0].link.target.name)
        return self.is_cut and not target.hidden_depth and own[-1:] == first[-1:]

    def compare_outputs(self, value: Value) -> None:
        """An output needs more than some twin: it must equal the source's, as that is laid out."""
        gaps = []
        for trial in self.trials:
            theirs, own = (
                trial.source.run.values.get(self.outputs[value]),
                trial.target.values[value],
            )
            gaps.append(np.inf if theirs is None or not largest(own) else output_gap(theirs, own))
        for trial, gap in zip(self.trials, gaps, strict=True):
            trial.misses += min(gaps) < NEAR and gap > CLEARLY * min(gaps) + ROUNDING

    def drop_losers(self) -> None:
        """One miss may be luck between two matrices, of which only one has its bias fused in."""
        leader = min(self.trials, key=lambda trial: trial.misses)
        source, kept = leader.source.run.flow, []
        for trial in self.trials:
            is_other = trial.source is not leader.source
            may_be_luck = is_other and source.is_matrix(trial.link.source.name)
            patience = 1 if self.is_cut or may_be_luck or trial.evidence else 0
            if trial.misses <= leader.misses + patience:
                kept.append(trial)
        self.trials = kept
