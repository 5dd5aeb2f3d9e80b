"""Looks for where two sides meet again after a fault.

That is the first of the second side's tensors which, overwritten with one of the first side's,
brings twins back. Those twins are the meeting's witnesses.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from ..recording.recording import Array, Operation, Value
from .arrangements import Arrangement, channel_moves, likeliest
from .lockstep import Lockstep, Match, Result
from .pool import norm
from .replay import Replay
from .rounding import distance, plainly_equal

LOOK_AHEAD = 3  # places after a meeting, in which twins should come back
NEAR_MISS = 1e-2
RELATED = 0.9  # tensors that are further apart than this say nothing about each other
MOST_TRIED = 24  # of the second side's tensors in one search
MOST_PARTNERS = 6  # for each of those


@dataclass
class Meeting:
    first: Value
    second: Value
    way: Arrangement
    gap: float
    witnesses: dict[Value, Value] = field(default_factory=dict)  # the twins that come back
    until: Value | None = None  # where it is borne out: its first witness, or a result
    mends_result: bool = False

    @property
    def match(self) -> Match:
        return Match((self.first,), (self.second,), lambda arrays: self.way(arrays[0]))


def typical_gap(way: Arrangement, a: Array, b: Array) -> float:
    """The root mean square of the differences, as a share of the numbers'. Unrelated: about 1.4."""
    return norm(distance(way(a), b)) / (max(norm(a), norm(b)) or 1)


def is_forward(replay: Replay, value: Value) -> bool:
    maker = replay.recording.maker.get(value)
    return maker.stage == "forward" if maker else value in replay.recording.inputs.values()


def is_border(replay: Replay, value: Value) -> bool:
    """Whether it is a tensor that passes from one place in the model to another, or leaves it."""
    recording, maker = replay.recording, replay.recording.maker.get(value)
    if value not in recording.data or not recording.is_float(value) or (maker and maker.draws):
        return False
    readers = replay.readers.get(value, [])
    if is_forward(replay, value) and value not in recording.outputs.values():
        readers = [reader for reader in readers if reader.stage == "forward"]
        if not readers:
            return False
    return not (maker and readers) or any(reader.place != maker.place for reader in readers)


class Search:
    def __init__(self, sweep: Lockstep, is_spent: Callable[[Value], bool]) -> None:
        """A twin that `is_spent` has been overwritten often enough."""
        self.sweep, self.first, self.second = sweep, sweep.first, sweep.second
        self.is_spent = is_spent

    def before(self, end: Value, result: Result | None) -> Meeting | None:
        """The earliest meeting on the way to `end`, which is the result's value if there is one."""
        sweep, second, forward = self.sweep, self.second, is_forward(self.second, end)
        stretch, twins = [], [end]
        if end not in sweep.twins:
            stretch = second.recording.stretch([end], sweep.has_twin(1))
            twins = [v for step in stretch for v in step.inputs if v in sweep.twins]
        own = [value for step in stretch for value in step.outputs if value not in sweep.twins]
        # A norm can hide a forward fault from what follows, but not from its own gradient.
        for phase in dict.fromkeys([True, forward]):
            partners = self.frontier(twins, phase)
            lost = [v for v in own if self.may_meet(second, v, phase)]
            entering = [v for v in dict.fromkeys(twins) if self.may_meet(second, v, phase)]
            entering = [value for value in entering if not self.is_spent(value)]
            computed = [value for value in lost if not sweep.is_moved_twin(value)]
            nearest = next(self.meetings(computed[0], partners), None) if computed else None
            is_slight = nearest is not None and nearest.gap < NEAR_MISS
            for value in (entering + lost)[:MOST_TRIED]:
                meetings = list(itertools.islice(self.meetings(value, partners), MOST_PARTNERS))
                if phase != forward or (is_slight and value not in computed):
                    meetings = [meeting for meeting in meetings if meeting.gap < NEAR_MISS]
                if found := self.best_meeting(meetings, stretch, result):
                    return self.earlier_miss(found.match, entering + computed, partners) or found
        if result is None:
            return None
        return self.earlier_miss(result.matches[0], entering + computed, partners)

    def may_meet(self, replay: Replay, value: Value, forward: bool) -> bool:
        is_target = value in replay.recording.targets.values()
        return is_border(replay, value) and is_forward(replay, value) == forward and not is_target

    def frontier(self, twins: list[Value], forward: bool) -> list[Value]:
        """The first side's tensors at these twins, and after them up to its next twins."""
        first = self.first
        found = {other: None for value in twins for other in self.sweep.twins[value].first}
        if forward and not found:
            found = dict.fromkeys(first.recording.inputs.values())
        waiting = list(found)
        for value in itertools.islice(waiting, 2000):
            for reader in first.readers.get(value, ()):
                if reader.stage != "update" and (reader.stage == "forward") == forward:
                    new = [other for other in reader.outputs if other not in found]
                    found |= dict.fromkeys(new)
                    waiting += (other for other in new if not self.sweep.matched[other])
        return sorted(value for value in found if self.may_meet(first, value, forward))

    def meetings(self, value: Value, partners: list[Value]) -> Iterator[Meeting]:
        """The likeliest first: related tensors by their gap, and then the earliest."""
        own, found = self.second[value], []
        for rank, other in enumerate(v for v in partners if self.first[v].size == own.size):
            if rank >= 8 * MOST_PARTNERS:
                break
            array = self.first[other]
            ways = list(likeliest(array, own))
            ways[:3] = sorted(
                ((typical_gap(way, array, own), way) for _, way in ways[:3]), key=itemgetter(0)
            )
            related = [(gap, way) for gap, way in ways[:1] if gap < RELATED]
            if related and plainly_equal(related[0][1](array), own, self.sweep.precision):
                related = []  # they are twins, so only another arrangement could help
            elif related:
                gap, way = related[0]
                found.append((gap, rank, Meeting(other, value, way, gap)))
            for way in self.usual(array.shape, own.shape, ways):
                is_new = not (related and np.array_equal(way(array), related[0][1](array)))
                if is_new and not plainly_equal(way(array), own, self.sweep.precision):
                    found.append((1, rank, Meeting(other, value, way, 1)))
        return (meeting for *_, meeting in sorted(found, key=lambda entry: entry[:2]))

    def usual(
        self,
        source: tuple[int, ...],
        result: tuple[int, ...],
        ways: list[tuple[float, Arrangement]],
    ) -> list[Arrangement]:
        """The arrangements to try where the numbers give no hint."""
        moved = [way for way in channel_moves(source) if way.result == result]
        same = [way for _, way in ways if list(way.order) == sorted(way.order)][:1]
        if source == result and not (self.sweep.moves_channels and moved):
            return same
        fitting = [way for _, way in ways if tuple(way.shape[a] for a in way.order) == result]
        return (moved or fitting)[:2] + same

    def best_meeting(
        self, meetings: Iterable[Meeting], stretch: list[Operation], result: Result | None
    ) -> Meeting | None:
        best = None
        for meeting in meetings:
            self.try_out(meeting, stretch, result)
            if meeting.mends_result or (meeting.witnesses and meeting.gap < RELATED):
                return meeting
            if len(meeting.witnesses) > (len(best.witnesses) if best else 0):
                best = meeting
        return best

    def try_out(self, meeting: Meeting, stretch: list[Operation], result: Result | None) -> None:
        second, given = self.second, meeting.way(self.first[meeting.first])
        values, places = {meeting.second: given}, {meeting.second: 0}
        for operation in stretch:
            reached = [places[value] for value in operation.inputs if value in places]
            if not reached or max(reached) >= LOOK_AHEAD or meeting.second in operation.outputs:
                continue
            try:
                inputs = [values.get(value, second[value]) for value in operation.inputs]
                values |= second.compute(operation, inputs)
            except Exception:  # the user's operations, on numbers that were not meant for them
                return
            for value in operation.outputs:
                is_next = is_border(second, value) and not operation.moves
                places[value] = max(reached) + is_next
                says_nothing = given.size > 1 and is_next and not np.ptp(values[value])
                if not is_next or says_nothing or value in self.sweep.twins:
                    continue
                twin = self.twin_of(values[value])
                if twin in self.sweep.pool.copies(meeting.first):  # it only passed the numbers on
                    meeting.witnesses.clear()
                    return
                if twin is not None and twin > meeting.first:
                    meeting.witnesses[value] = twin
        end = result.matches[0].second[0] if result else None
        meeting.until = next(iter(meeting.witnesses), end)
        for match in result.matches if result and end in values else ():
            expected = match.expected([self.first[value] for value in match.first])
            got = match.got([values.get(value, second[value]) for value in match.second])
            meeting.mends_result |= plainly_equal(expected, got, self.sweep.precision)

    def twin_of(self, array: Array) -> Value | None:
        for other, way in self.sweep.pool.candidates(array):
            if plainly_equal(way(self.first[other]), array, self.sweep.precision):
                return other
        return None

    def earlier_miss(
        self, ends: Match, values: list[Value], partners: list[Value]
    ) -> Meeting | None:
        """Two small faults in a row bring no twin back between them, but leave a near miss."""
        stretches = self.sweep.untwinned(ends)
        inside = [{v for op in ops for v in (*op.inputs, *op.outputs)} for ops in stretches]
        last = [
            next((op.place.call.name for op in reversed(ops) if not op.moves), "")
            for ops in stretches
        ]
        partners = [value for value in partners if value in inside[0] and value not in ends.first]
        for value in [value for value in values if value in inside[1]][:MOST_TRIED]:
            meeting = next(self.meetings(value, partners), None)
            if not (meeting and meeting.gap < NEAR_MISS and np.ptp(self.second[value])):
                continue
            passed = [
                {op.place.call.name for op in ops} for ops in self.sweep.untwinned(meeting.match)
            ]
            if any(passed) and last[0] not in passed[0] and last[1] not in passed[1]:
                meeting.until = ends.second[0]
                return meeting
        return None
