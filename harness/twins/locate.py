"""Finds each fault in a pass that is known to disagree.

After a fault no tensor has a twin. The sides meet again at the first tensor which, overwritten
with one of the first side's, brings twins back. That is overwritten for good, and the replay goes
on, so each independent fault is found once.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from ..recording.recording import Array, Operation, Value
from .arrangements import Arrangement, channel_moves, likeliest
from .lockstep import Fault, Lockstep, Match, Result
from .pool import Pool, norm
from .replay import Replay
from .rounding import distance, plainly_equal

PATIENCE = 5  # places in a row with no twin, after which a fault is looked for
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


class Locator(Lockstep):
    def __init__(self, pool: Pool, second: Replay, moves_channels: bool) -> None:
        super().__init__(pool, second, moves_channels)
        self.strayed: dict[Value, tuple[int, int]] = {}  # places since a twin, and the patience
        self.draws.keeps_guesses = False
        self.forced: set[Value] = set()
        self.diversions: Counter[Value] = Counter()
        self.done: set[Operation] = set()
        self.waiting: list[int] = []  # a heap of the positions of operations to run

    def run(self, operations: Sequence[Operation]) -> None:
        self.waiting = sorted([*self.waiting, *(operation.position for operation in operations)])
        while self.waiting:
            operation = self.second.recording.operations[heapq.heappop(self.waiting)]
            if operation not in self.done:
                self.step(operation)
                self.done.add(operation)
                if operation.stage != "update":
                    self.follow(operation)

    def step(self, operation: Operation) -> None:
        kept = {v: (self.twins[v], self.second[v]) for v in operation.outputs if v in self.forced}
        super().step(operation)
        for value, (twin, array) in kept.items():
            self.overwrite(value, twin.first, array)

    def follow(self, operation: Operation) -> None:
        earlier = [self.strayed[v] for v in operation.inputs if v in self.strayed]
        count = max((count for count, _ in earlier), default=0)
        patience = max((patience for _, patience in earlier), default=PATIENCE)
        for value in operation.outputs:
            if value in self.twins or operation not in self.done:
                continue
            is_next = is_border(self.second, value) and not operation.moves
            self.strayed[value] = count + is_next, patience
            if is_next and count + 1 >= patience:
                if meeting := self.search(value, None):
                    self.mend(meeting)
                else:
                    self.strayed[value] = count + 1, 2 * patience

    def require(self, result: Result) -> Match:
        match, measure = self.best(result)
        while not measure.passed and result.stage in ("forward", "statistics", "backward"):
            if (meeting := self.search(match.second[0], result)) is None:
                break
            self.mend(meeting, result)
            match, measure = self.best(result)
        self.conclude(result, match, measure)
        if not measure.passed and result.stage == "forward" and self.faults[-1].arrays:
            self.force(match.second[0], list(match.first), self.faults[-1].arrays[0])
            self.run([])
        return match

    def search(self, end: Value, result: Result | None) -> Meeting | None:
        forward, second = is_forward(self.second, end), self.second
        stretch = [] if end in self.twins else second.recording.stretch([end], self.has_twin(1))
        twins = [v for step in stretch for v in step.inputs if v in self.twins]
        twins += [end] if end in self.twins else []
        own = [value for step in stretch for value in step.outputs if value not in self.twins]
        # A norm can hide a forward fault from what follows, but not from its own gradient.
        for phase in dict.fromkeys([True, forward]):
            partners = self.frontier(twins, phase)
            lost, entering = (
                [v for v in dict.fromkeys(values) if self.may_meet(second, v, phase)]
                for values in (own, twins)
            )
            entering = [value for value in entering if self.diversions[value] < MOST_PARTNERS]
            computed = [value for value in lost if not self.is_moved_twin(value)]
            nearest = next(self.meetings(computed[0], partners), None) if computed else None
            is_slight = phase != forward or (nearest and nearest.gap < NEAR_MISS)
            for value in (entering + lost)[:MOST_TRIED]:
                meetings = itertools.islice(self.meetings(value, partners), MOST_PARTNERS)
                if is_slight and (phase != forward or value not in computed):
                    meetings = (meeting for meeting in meetings if meeting.gap < NEAR_MISS)  # type: ignore[assignment]
                if found := self.best_meeting(meetings, stretch, result):
                    return self.earlier_miss(found.match, entering + computed, partners) or found
        return (
            self.earlier_miss(result.matches[0], entering + computed, partners) if result else None
        )

    def may_meet(self, replay: Replay, value: Value, forward: bool) -> bool:
        is_target = value in replay.recording.targets.values()
        return is_border(replay, value) and is_forward(replay, value) == forward and not is_target

    def frontier(self, twins: list[Value], forward: bool) -> list[Value]:
        """The first side's tensors at these twins, and after them up to its next twins."""
        first = self.first
        found = {other: None for value in twins for other in self.twins[value].first}
        if forward and not found:
            found = dict.fromkeys(first.recording.inputs.values())
        waiting = list(found)
        for value in itertools.islice(waiting, 2000):
            for reader in first.readers.get(value, ()):
                if reader.stage != "update" and (reader.stage == "forward") == forward:
                    new = [other for other in reader.outputs if other not in found]
                    found |= dict.fromkeys(new)
                    waiting += (other for other in new if not self.matched[other])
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
            if related and plainly_equal(related[0][1](array), own, self.precision):
                related = []  # they are twins, so only another arrangement could help
            elif related:
                gap, way = related[0]
                found.append((gap, rank, Meeting(other, value, way, gap)))
            for way in self.usual(array.shape, own.shape, ways):
                is_new = not (related and np.array_equal(way(array), related[0][1](array)))
                if is_new and not plainly_equal(way(array), own, self.precision):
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
        if source == result and not (self.moves_channels and moved):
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
                if (
                    is_next
                    and value not in self.twins
                    and np.ptp(values[value]) + (given.size == 1)
                ):
                    if (twin := self.twin_of(values[value])) is None:
                        continue
                    if twin in self.pool.copies(meeting.first):  # it only passed the numbers on
                        meeting.witnesses.clear()
                        return
                    if twin > meeting.first:
                        meeting.witnesses[value] = twin
        meeting.until = next(
            iter(meeting.witnesses), result.matches[0].second[0] if result else None
        )
        for match in result.matches if result and result.matches[0].second[0] in values else ():
            expected = match.expected([self.first[value] for value in match.first])
            got = match.got([values.get(value, second[value]) for value in match.second])
            meeting.mends_result |= plainly_equal(expected, got, self.precision)

    def twin_of(self, array: Array) -> Value | None:
        for other, way in self.pool.candidates(array):
            if plainly_equal(way(self.first[other]), array, self.precision):
                return other
        return None

    def earlier_miss(
        self, ends: Match, values: list[Value], partners: list[Value]
    ) -> Meeting | None:
        """Two small faults in a row bring no twin back between them, but leave a near miss."""
        stretches = self.untwinned(ends)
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
            passed = [{op.place.call.name for op in ops} for ops in self.untwinned(meeting.match)]
            if any(passed) and last[0] not in passed[0] and last[1] not in passed[1]:
                meeting.until = ends.second[0]
                return meeting
        return None

    def mend(self, meeting: Meeting, result: Result | None = None) -> None:
        a, b, match = meeting.first, meeting.second, meeting.match
        forward = is_forward(self.second, b)
        is_result = result is not None and b == result.matches[0].second[0]
        quantity = result.quantity if result and is_result else "output" if forward else "gradient"
        measure = self.measure(quantity, match)
        fault = Fault("forward" if forward else "backward", measure, ends=(a, b))
        fault.stretches, fault.arrays = self.untwinned(match), self.arrays(match)
        if result and is_result:
            fault.weights = result.weights
        for witness, twin in list(meeting.witnesses.items())[:1]:
            fault.next = (
                self.first.recording.stretch([twin], lambda v: v == a or self.matched[v] > 0),
                self.second.recording.stretch([witness], lambda v: v == b or v in self.twins),
            )
        is_bare = all(operation.moves for stretch in fault.stretches for operation in stretch)
        copies = self.pool.copies(a)  # one fault can show at each of several readers
        if not (measure.passed or (is_bare and any(f.ends[0] in copies for f in self.faults))):
            self.faults.append(fault)
        if b not in self.twins or is_result or self.stands_in(b, fault.stretches[0]):
            self.overruled[b] = measure
            self.force(b, copies, fault.arrays[0])
        else:
            self.divert(b, copies, fault.arrays[0], meeting.until or b)
        if result:
            self.run([])

    def stands_in(self, twin: Value, stretch: list[Operation]) -> bool:
        """Whether all that follows from a twin on the first side goes through this stretch."""
        recording, inside = self.first.recording, set(stretch)
        others = self.twins[twin].first
        return (
            bool(stretch)
            and all(
                reader in inside or reader.moves or reader.stage != stretch[-1].stage
                for value in others
                for reader in self.first.readers.get(value, ())
            )
            and set(others).isdisjoint(recording.outputs.values())
        )

    def force(self, value: Value, others: list[Value], array: Array) -> None:
        """Overwrites a tensor for good."""
        maker, readers = self.second.recording.maker.get(value), self.second.readers.get(value, [])
        for reader in readers if value in self.twins and maker else ():
            if reader.place.call is maker.place.call:  # type: ignore[union-attr]  # its own gradient needs it as it was
                self.second.diverted.setdefault(reader, {}).setdefault(value, self.second[value])
        self.diversions[value] += 1
        laid_out = np.empty_like(self.second[value])
        laid_out[...] = array
        self.overwrite(value, others, laid_out)
        self.forced.add(value)
        self.strayed.pop(value, None)
        self.run_again(readers)

    def divert(self, value: Value, others: list[Value], array: Array, end: Value) -> None:
        """Overwrites a twin only for the layers on the way to `end`. It is right for the rest."""
        path = self.second.recording.stretch([end], self.has_twin(1))
        calls = {operation.place.call for operation in path}
        readers = [reader for reader in self.second.readers[value] if reader.place.call in calls]
        for reader in readers:
            self.second.diverted.setdefault(reader, {})[value] = np.array(array)
        self.matched.update(others)
        self.diversions[value] += 1
        self.run_again(readers)

    def run_again(self, operations: list[Operation]) -> None:
        """Has these run again, and all that followed from them."""
        stale = list(operations)
        for operation in stale:
            if operation in self.done:
                self.done.remove(operation)
                heapq.heappush(self.waiting, operation.position)
                for value in set(operation.outputs) - self.forced:
                    self.forget(value)
                    self.strayed.pop(value, None)
                    stale += self.second.readers.get(value, [])
