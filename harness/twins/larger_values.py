"""A probe for caps and kinks that the batch does not reach, wherever in the model they lie.

Larger inputs would not get past a norm. But what a layer with weights puts out could be anything,
given other weights. So those twins are all replaced at once, alike on both sides, and whatever
goes into the next weights must still be twins. No weight is multiplied, which keeps it cheap.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..recording.recording import Array, Recording, Value
from .arrangements import by_rank, likeliest
from .locate import Locator
from .lockstep import Match, Result
from .pool import Pool, norm
from .replay import Replay
from .results import Outcome, operations_of
from .rounding import largest

REACH = 12.0  # past ReLU6 and the hard activations, but short of where a sigmoid rounds to 1
FAR = 3e4  # for what is compared with a limit. Short of the guards against float16 overflow
LIMITS = ("clamp", "hardtanh", "minimum", "maximum", "clipbyvalue", "less", "greater", "threshold")
COMPARISONS = ("lt", "le", "gt", "ge")
GUARD = 1e-4  # a constant this near 0 or 1 guards against saturation, and is no cap
CLEAR = 1e-4  # of their size: tensors further apart under a probe differ
ALIKE = 1e-6
Change = Callable[[Array, bool], Array]  # of a tensor, and whether it is one of the model's inputs
Spot = tuple[int, Value]  # a side, and one of its values


def spread(reach: float) -> Change:
    """Depends on each number alone, so the layout is no matter. An input keeps its sign."""

    def change(array: Array, is_input: bool) -> Array:
        size = largest(array) or 1
        if is_input:
            return np.asarray(array * max(reach / size, 1))
        folded = np.arcsin(np.sin(array * (37 / size))) * (2 / np.pi)
        return np.asarray(reach * folded * np.abs(folded))

    return change


def nudged(array: Array, _is_input: bool) -> Array:
    """The control. Sides that part under this too do not hang on these twins in the same way."""
    return np.asarray(array * (1 + 0.01 * np.cos(array * (37 / (largest(array) or 1)))))


def borders(recording: Recording) -> tuple[set[Value], set[Value]]:
    """The values that come out of an operation with weights, and those that go into one."""
    derived, made, taken = (
        {w.before for w in recording.weights.values()},
        set[Value](),
        set[Value](),
    )
    for operation in recording.operations:
        if operation.stage != "forward":
            continue
        data = [value for value in operation.inputs if value in recording.data]
        if derived.isdisjoint(operation.inputs):
            if operation.moves and operation.inputs[0] in made:
                made.update(operation.outputs)
        elif data:
            made.add(operation.outputs[0])
            taken.update(data)
        else:
            derived.update(operation.outputs)
    for value in [*taken, *recording.outputs.values()]:
        taken.add(value)
        while value in recording.maker and recording.maker[value].moves:
            taken.add(value := recording.maker[value].inputs[0])
    return made | set(recording.inputs.values()), taken


class LargerValues:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome, sweep = outcome, outcome.sweep
        self.replays = sweep.first, sweep.second
        self.made, self.taken = zip(*(borders(r.recording) for r in self.replays), strict=True)
        self.entries: tuple[set[Value], set[Value]] = set(), set()
        self.exits: dict[Spot, list[Value]] = {}  # each with its twins on the other side
        for b, twin in sweep.twins.items():
            own = [a for a in twin.first if a in self.made[0]]
            if own and b in self.made[1] and is_free(sweep.second[b]):
                self.entries[0].update(own)
                self.entries[1].add(b)
            if b in self.taken[1]:
                self.exits[1, b] = twin.first
            for a in self.taken[0].intersection(twin.first):
                self.exits.setdefault((0, a), []).append(b)
        a, b = (replay.recording.loss for replay in self.replays)  # type: ignore[assignment]
        if a is not None and b in sweep.second.values:
            self.exits[1, b] = [a]

    def outcomes(self) -> Iterator[Outcome]:
        """The pass again under each probe that parts the sides, with its faults located."""
        limited = [self.after_limits(side) for side in (0, 1)]
        far = [
            (side, value)
            for (side, value), others in self.exits.items()
            if value in limited[side] or not limited[1 - side].isdisjoint(others)
        ]
        for reach, spots in ((REACH, list(self.exits)), (FAR, far)):
            spots = self.parted(spots, spread(reach), CLEAR)
            spots = self.parted(spots, spread(reach), CLEAR, guarded=False)
            unsound = set(self.parted(spots, nudged, ALIKE))
            if spots := [spot for spot in spots if spot not in unsound]:
                yield self.located(spots, spread(reach))

    def after_limits(self, side: int) -> set[Value]:
        """The values that follow from a comparison, with no entry in between."""
        recording, found = self.replays[side].recording, set[Value]()
        for operation in operations_of(self.replays[side], "forward", "loss"):
            name = operation.name.lower()
            compares = name.startswith(LIMITS) or name in COMPARISONS
            is_limit = compares and any(
                value in recording.data and recording.is_float(value) for value in operation.inputs
            )
            if is_limit or not found.isdisjoint(operation.inputs):
                found.update(set(operation.outputs) - self.entries[side])
        return found

    def pinned(self, side: int, values: Iterable[Value], change: Change) -> dict[Value, Array]:
        replay = self.replays[side]
        inputs = set(replay.recording.inputs.values())
        return {v: change(replay[v], replay.recording.unmoved(v) in inputs) for v in values}

    def rerun(
        self, side: int, ends: set[Value], change: Change, guarded: bool
    ) -> dict[Value, Array]:
        replay, entries = self.replays[side], self.entries[side]
        operations = replay.recording.stretch(ends - entries, entries.__contains__)
        read = {value for operation in operations for value in operation.inputs}
        given = self.pinned(side, (read | ends) & entries, change)
        if not guarded:
            given |= without_guards(replay, read)
        return {value: replay[value] for value in ends} | replay.rerun(operations, given)

    def parted(
        self, spots: list[Spot], change: Change, within: float, guarded: bool = True
    ) -> list[Spot]:
        """Those of the spots whose numbers the other side no longer has anywhere."""
        ends: tuple[set[Value], set[Value]] = set(), set()
        for side, value in spots:
            ends[side].add(value)
            ends[1 - side].update(self.exits[side, value])
        try:
            values = [self.rerun(side, ends[side], change, guarded) for side in (0, 1)]
        except Exception:  # the user's operations, on numbers that they may refuse
            return []
        found = []
        for side, value in spots:
            own, twins = values[side][value], self.exits[side, value]
            others = [values[1 - side][twin] for twin in twins]
            if value == self.replays[side].recording.loss:  # one of them may hold a penalty
                others = [others[0] - self.replays[0][twins[0]] + self.replays[1][value]]
            if not all(np.isfinite(np.linalg.norm(array)) for array in (own, *others)):
                continue  # a probe that overflows says nothing
            others += (x for x in values[1 - side].values() if x.size == own.size > 1)
            if not any(are_alike(own, other, within) for other in others):
                found.append((side, value))
        return found

    def located(self, spots: list[Spot], change: Change) -> Outcome:
        base, replays = self.outcome.sweep, []
        for side, replay in enumerate(self.replays):
            pinned = self.pinned(side, self.entries[side], change)
            replays.append(replay.restarted(pinned))
            replays[-1].pinned = pinned
        first = replays[0].run(operations_of(replays[0], "forward", "loss", "backward"))
        sweep = Locator(Pool(first), replays[1], base.moves_channels)
        waiting = operations_of(sweep.second, "forward", "loss", "backward")
        for a, b in sorted({self.pair(spot) for spot in spots}, key=lambda pair: pair[1]):
            maker, is_loss = sweep.second.recording.maker.get(b), b == sweep.second.recording.loss
            count = sum(op.position <= maker.position for op in waiting) if maker else 0
            sweep.run([op for op in waiting[:count] if op.stage != "backward"])
            waiting[:count] = [op for op in waiting[:count] if op.stage == "backward"]
            if is_loss and sweep.faults:
                continue
            ways = likeliest(base.first[a], base.second[b], ALIKE)
            way = next((way for _, way in ways), None) or by_rank(base.first[a], base.second[b])
            match = Match((a,), (b,), lambda arrays, way=way: way(arrays[0]))  # type: ignore[misc]
            stage, quantity = ("loss", "loss") if is_loss else ("forward", "output")
            sweep.require(Result(stage, quantity, [match]))
        sweep.second.run(waiting)
        known = {op for fault in base.faults for stretch in fault.stretches for op in stretch}
        sweep.faults = [
            fault
            for fault in sweep.faults
            if known.isdisjoint(op for ops in fault.stretches for op in ops if not op.moves)
        ]
        return Outcome(sweep)

    def pair(self, spot: Spot) -> tuple[Value, Value]:
        """The spot, and the last of its twins that weights go on to read."""
        side, value = spot
        twins = self.exits[spot]
        other = max(self.taken[1 - side].intersection(twins) or twins)
        return (other, value) if side else (value, other)


def is_free(array: Array) -> bool:
    """Whether it may hold any numbers, as a mask may not."""
    low, high = float(array.min(initial=0)), float(array.max(initial=0))
    is_mask = (low, high) == (0, 1) and not (array % 1).any()
    return array.dtype.kind == "f" and not is_mask and high - low < FAR


def without_guards(replay: Replay, values: set[Value]) -> dict[Value, Array]:
    recording, changes = replay.recording, {}
    for value in values - recording.data:
        if recording.is_float(value) and recording.size(value) == 1:
            edge = np.clip(np.round(replay[value]), -1, 1)
            if abs(replay[value] - edge) <= GUARD:
                changes[value] = np.asarray(edge)
    return changes


def are_alike(a: Array, b: Array, within: float) -> bool:
    """By summaries that no arrangement changes."""
    if (
        a.dtype.kind != "f"
        or b.dtype.kind != "f"
        or not math.isclose(norm(a), norm(b), rel_tol=within)
    ):
        return False
    summaries = np.array([[x.min(), x.max(), x.mean()] for x in (a, b)])
    return bool(np.ptp(summaries, axis=0).max() <= within * np.abs(summaries).max())
