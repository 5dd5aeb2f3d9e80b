"""Finds each fault in a pass that is known to disagree.

After a fault no tensor has a twin. Where the sides meet again, the second side's tensor is
overwritten for good and the replay goes on, so each independent fault is found once.
"""

import heapq
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..recording.recording import Array, Operation, Value
from .lockstep import Fault, Lockstep, Match, Result
from .meetings import MOST_PARTNERS, Meeting, Search, is_border, is_forward
from .pool import Pool
from .replay import Replay

PATIENCE = 5  # places in a row with no twin, after which a fault is looked for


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
        return Search(self, lambda v: self.diversions[v] >= MOST_PARTNERS).before(end, result)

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
        others, inside = self.twins[twin].first, set(stretch)
        if not stretch or not set(others).isdisjoint(self.first.recording.outputs.values()):
            return False
        readers = (reader for value in others for reader in self.first.readers.get(value, ()))
        return all(r in inside or r.moves or r.stage != stretch[-1].stage for r in readers)

    def force(self, value: Value, others: list[Value], array: Array) -> None:
        """Overwrites a tensor for good."""
        maker, readers = self.second.recording.maker.get(value), self.second.readers.get(value, [])
        if maker and value in self.twins:  # its own layer's gradient needs it as it was
            for reader in readers:
                if reader.place.call is maker.place.call:
                    self.second.diverted.setdefault(reader, {}).setdefault(
                        value, self.second[value]
                    )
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
