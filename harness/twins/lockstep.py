"""Replays the second side, and overwrites each tensor that has a twin with the first side's.

So rounding never piles up, and no kink or tie can fall differently on the two sides.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..judge.measure import Measure
from ..recording.recording import Array, Operation, Value
from .allowance import Formula, Stretch, trials
from .arrangements import Arrangement
from .draws import Draws
from .pool import Pool
from .replay import Replay
from .rounding import MARGIN, compare, distance, largest, relative_gap

MOST_NEAR_MISSES = 4
NEGLIGIBLE = 0.01  # of an allowance
UNSEEN = 2.0**-48  # of a tensor's size: less than float64 can add to it


def only(arrays: Sequence[Array]) -> Array:
    return arrays[0]


class Match(NamedTuple):
    """A claim that `expected` of the first side's values equals `got` of the second's."""

    first: tuple[Value, ...]
    second: tuple[Value, ...]
    expected: Formula
    got: Formula = only
    way: Arrangement | None = None  # of an output, from the first side's layout to the second's
    remark: str = ""  # what the reader should know if this is the match that holds


@dataclass
class Result:
    """Something that must agree for the sides to agree. One of its matches must hold."""

    stage: str  # forward, statistics, loss, backward or update
    quantity: str
    matches: list[Match]
    weights: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())  # whose it is, on each side
    slack: Array | float = 0.0


class Twin(NamedTuple):
    first: list[Value]  # it and its copies
    shown: Measure | None  # at the largest element, with the share of the worst. None if forced


@dataclass(eq=False)
class Fault:
    """Where the sides part: the operations between their last twins and where they meet again."""

    stage: str
    worst: Measure
    stretches: tuple[list[Operation], list[Operation]] = field(default_factory=lambda: ([], []))
    ends: tuple[Value | None, Value | None] = (None, None)
    arrays: tuple[Array, Array] | None = None  # at the ends, both in the second side's layout
    next: tuple[list[Operation], list[Operation]] = field(default_factory=lambda: ([], []))
    weights: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())

    @property
    def is_unpaired(self) -> bool:
        """Whether it is a weight with no counterpart."""
        return self.ends == (None, None)


class Lockstep:
    def __init__(self, pool: Pool, second: Replay, moves_channels: bool) -> None:
        self.pool, self.first, self.second = pool, pool.replay, second
        self.precision, self.moves_channels = second.precision, moves_channels
        self.draws = Draws(self.first, second, moves_channels)
        self.twins: dict[Value, Twin] = {}  # by the second side's value
        self.matched: Counter[Value] = Counter()  # the first side's values that have a twin
        self.near_misses: dict[Value, int] = {}  # on the way to a value since its last twins
        self.replaced: dict[Value, Array] = {}  # its own numbers, where a twin's differ much
        self.overruled: dict[Value, Measure] = {}  # what a value was before a fault was mended
        self.judged: list[tuple[Result, Measure]] = []
        self.faults: list[Fault] = []
        self.remarks: list[str] = []
        self.on_step: Callable[[int], None] = lambda _: None  # is told each operation's position
        for value in second.recording.leaves.keys() & second.recording.data:
            self.settle(value, 0)

    def has_twin(self, side: int) -> Callable[[Value], bool]:
        return self.twins.__contains__ if side else self.matched.__getitem__  # type: ignore[return-value]

    def run(self, operations: Sequence[Operation]) -> None:
        for operation in operations:
            self.step(operation)

    def step(self, operation: Operation) -> None:
        second, recording = self.second, self.second.recording
        self.on_step(operation.position)
        if operation.draws and (adopted := self.draws.adopt(operation)):
            self.overwrite(operation.outputs[0], [adopted[0]], adopted[1])
            return
        second.run([operation])
        near_misses = max((self.near_misses.get(v, 0) for v in operation.inputs), default=0)
        for value in operation.outputs:
            if operation.stage == "update" or value not in recording.data:
                continue
            if not (operation.moves and self.is_moved_twin(value)):
                self.settle(value, near_misses)

    def is_moved_twin(self, value: Value) -> bool:
        maker = self.second.recording.maker
        while value not in self.twins and value in maker and maker[value].moves:
            value = maker[value].inputs[0]
        return value in self.twins

    def settle(self, value: Value, near_misses: int) -> None:
        """Looks for a twin. After a fault every tensor is a near miss, with ever more operations
        behind it, so only the first few have their allowance measured."""
        own, nearest = self.second[value], None
        self.near_misses[value] = near_misses
        for other, way in self.pool.candidates(own) if own.dtype.kind == "f" else ():
            expected = np.empty_like(own)
            expected[...] = way(self.first[other])
            measure = compare("", expected, own, self.precision)
            if measure.passed:
                self.accept(value, other, expected, measure)
                return
            if nearest is None or measure.share < nearest[0]:
                nearest = measure.share, other, way, expected
        if nearest is None:
            return
        self.near_misses[value] += 1
        if near_misses < MOST_NEAR_MISSES:
            _, other, way, expected = nearest
            match = Match((other,), (value,), lambda arrays: way(arrays[0]))
            if (measure := self.measure("", match)).passed:
                self.accept(value, other, expected, measure)

    def accept(self, value: Value, other: Value, expected: Array, measure: Measure) -> None:
        shown = at_largest(measure, expected, self.second[value])
        if measure.share > NEGLIGIBLE:
            self.replaced[value] = self.second[value]
        elif self.matched[other] and self.replaced:  # it may only have passed such a twin on
            stretch = self.second.recording.stretch([value], self.has_twin(1))
            if (own := self.without_overwrites(stretch, [value])) is not None:
                self.replaced[value] = own[0]
        self.overwrite(value, self.pool.copies(other), expected, shown)

    def overwrite(
        self, value: Value, others: list[Value], array: Array, shown: Measure | None = None
    ) -> None:
        if twin := self.twins.get(value):
            self.matched.subtract(twin.first)
        self.second.values[value] = array.astype(
            self.second.values.get(value, array).dtype, copy=False
        )
        self.twins[value] = Twin(others, shown)
        self.near_misses.pop(value, None)
        if shown is None:
            self.replaced.pop(value, None)
        self.matched.update(others)

    def forget(self, value: Value) -> None:
        self.near_misses.pop(value, None)
        self.replaced.pop(value, None)
        if twin := self.twins.pop(value, None):
            self.matched.subtract(twin.first)

    def arrays(self, match: Match) -> tuple[Array, Array]:
        return (
            match.expected([self.first[value] for value in match.first]),
            match.got([self.second[value] for value in match.second]),
        )

    def stretches(self, match: Match) -> tuple[list[Operation], list[Operation]]:
        return (
            self.first.recording.stretch(match.first, self.has_twin(0)),
            self.second.recording.stretch(match.second, self.has_twin(1)),
        )

    def untwinned(self, match: Match) -> tuple[list[Operation], list[Operation]]:
        """The operations behind a match's values that have no twin."""
        first, second = self.first.recording, self.second.recording
        return (
            first.stretch([v for v in match.first if not self.matched[v]], self.has_twin(0)),
            second.stretch([v for v in match.second if v not in self.twins], self.has_twin(1)),
        )

    def measure(self, quantity: str, match: Match, slack: Array | float = 0.0) -> Measure:
        """A twin that is only being tried has no `quantity`."""
        arrays = self.arrays(match)
        if quantity:  # nothing follows from a result, so numbers that are lost in it do not count
            slack = slack + UNSEEN * min(largest(arrays[0]), 1)
        movements = partial(self.movements, match, arrays, bool(quantity))
        return compare(quantity, *arrays, self.precision, movements, slack)

    def movements(self, match: Match, arrays: Sequence[Array], is_result: bool) -> Iterator[Array]:
        """How far rounding can move the gap of a match, by one trial after another."""
        first, second = self.stretches(match)
        sides = [
            Stretch(self.first, first, match.first, match.expected, self.shared_weights[0]),
            Stretch(self.second, second, match.second, match.got, self.shared_weights[1]),
        ]
        if (own := self.without_overwrites(second, match.second)) is not None:
            overwritten = distance(match.got(own), arrays[1]) * (2 / MARGIN)
        else:
            overwritten = np.zeros(())

        def movement(trial: int) -> Array:
            moved = overwritten + sides[0].movement(trial) + sides[1].movement(trial)
            for n, side in enumerate(sides if trial % 3 == 1 else ()):
                moved = moved + side.replay_rounding(trial, self.has_twin(n) if is_result else None)
            return moved

        return trials(movement)

    def without_overwrites(
        self, stretch: list[Operation], ends: Sequence[Value]
    ) -> list[Array] | None:
        """The second side's values, had it kept its own numbers at the twins before them.

        Two tensors can be twins by chance, as a variance is with itself plus an epsilon. What
        overwriting one does further on is no difference between the sides.
        """
        entering = {value for operation in stretch for value in operation.inputs}
        if not (own := {v: self.replaced[v] for v in entering & self.replaced.keys()}):
            return None
        values = self.second.rerun(stretch, own)
        return [values.get(value, self.second[value]) for value in ends]

    @cached_property
    def shared_weights(self) -> tuple[set[Value], set[Value]]:
        return self.pool.shared_weights(self.second)

    def best(self, result: Result) -> tuple[Match, Measure]:
        """The match that holds or, if none does, the first of the nearest."""
        matches = result.matches
        if len(matches) > 1:
            matches = sorted(matches, key=lambda m: min(relative_gap(*self.arrays(m)), 1e-3))
        measure = self.measure(result.quantity, matches[0], result.slack)
        if not measure.passed and len(matches) > 1:
            plain = [match for match in matches if not match.remark] or matches
            nearest = min(plain, key=lambda match: relative_gap(*self.arrays(match)))
            if nearest is not matches[0]:
                return nearest, self.measure(result.quantity, nearest, result.slack)
        return matches[0], measure

    def require(self, result: Result) -> Match:
        """Judges a result, and returns the match that it went by."""
        match, measure = self.best(result)
        self.conclude(result, match, measure)
        return match

    def conclude(self, result: Result, match: Match, measure: Measure) -> None:
        expected, got = self.arrays(match)
        if measure.passed:
            twin = self.twins.get(match.second[0]) if match.got is only else None
            shown = twin.shown if twin and twin.shown else at_largest(measure, expected, got)
            shown = self.overruled.get(match.second[0], shown)
            self.judged.append((result, shown))
            self.remarks += [match.remark] if match.remark else []
            return
        self.judged.append((result, measure))
        fault = Fault(result.stage, measure, weights=result.weights)
        fault.ends = match.first[0], match.second[0]
        if result.stage != "update":
            fault.stretches = self.untwinned(match)
            fault.arrays = (expected, got) if expected.shape == got.shape else None
        self.faults.append(fault)


def at_largest(measure: Measure, expected: Array, got: Array) -> Measure:
    """The largest element of the first row, for show: a typical one might well be zero."""
    if not got.size:
        return measure
    head = got[:1] if got.ndim > 1 else got
    index = tuple(map(int, np.unravel_index(np.abs(head * 1.0).argmax(), head.shape)))
    numbers = float(got[index].real), float(expected[index].real)
    return Measure(measure.quantity, measure.share, index, *numbers)
