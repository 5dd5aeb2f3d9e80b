"""One run of a recurrent or attention layer: its operations, and what enters and leaves them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from ...judge.measure import Measure
from ...recording.recording import Array, Call, Operation, Value
from ...twins.arrangements import Arrangement, likeliest
from ...twins.replay import Replay
from ..context import Context
from ..findings import Where
from ..readers.sequences import Part, SequenceCall
from ..readings import fits
from ..replacements import Edit
from ..segments import Segment

T = TypeVar("T")
Changes = dict[Value, Array]


@dataclass
class Account:
    """What the findings about a pair of layers account for."""

    changes: Changes = field(default_factory=dict)  # the second side's values, as the first's are
    inputs_agree: bool = True  # or they differ only through another such layer
    rearranges: bool = False  # one side's layer reads its axes in another order


class Comparison(NamedTuple):
    """A pair of layers, to be compared only if a fault reaches their operations."""

    operations: set[Operation]
    explain: Callable[[Measure], Account | None]  # None: it found no difference


@dataclass(eq=False)
class Whole:
    replay: Replay
    call: SequenceCall

    @cached_property
    def operations(self) -> list[Operation]:
        call, recording = self.call, self.replay.recording
        outer = [call.layer, *call.inner]
        layers = {id(x) for layer in outer for x in (layer, getattr(layer, "cell", layer))}
        layers.discard(id(None))
        own = [
            op.position
            for op in recording.operations
            if op.stage == "forward"
            and (op.place.call is call or id(op.place.call.layer) in layers)
        ]
        runs = [c.y or 0 for c in recording.calls if is_another_run(c, call)]
        if runs:
            start, end = max((y for y in runs if y < (call.y or 0)), default=-1), call.y or 0
            own = [n for n in own if start < recording.operations[n].outputs[0] <= end]
        return recording.operations[own[0] : own[-1] + 1] if own else []

    @cached_property
    def sources(self) -> list[Value]:
        """What goes in: x, or else the query, the key and the value."""
        call = self.call
        if call.sources or "heads" not in call.options:
            return list(call.sources or [call.x or 0])
        places = {id(op.place.call.layer): op.place.call.x for op in self.operations}
        return [places.get(id(layer)) or call.x or 0 for layer in (*call.inner, None, None, None)][
            :3
        ]

    @cached_property
    def values(self) -> Changes:
        """As this side computes them from what goes in, though the replay may have overwritten
        them."""
        recording = self.replay.recording
        given = {value: self.replay[value] for value in map(recording.unmoved, self.sources)}
        moved = [value for value in self.sources if value not in given]
        moves = recording.stretch(moved, given.__contains__)
        ordered = sorted({*moves, *self.operations}, key=lambda operation: operation.position)
        return self.replay.rerun(ordered, given)

    @cached_property
    def leaving(self) -> list[Value]:
        """The results that the rest of the model reads."""
        replay, own = self.replay, set(self.operations)
        recording = replay.recording

        def leaves(value: Value) -> bool:
            readers = replay.readers.get(value, ())
            is_read = any(op.stage == "forward" and op not in own for op in readers)
            return is_read or value in recording.outputs.values()

        made = (v for op in self.operations for v in op.outputs if v in replay.from_inputs)
        floats = filter(recording.is_float, made)
        return [v for v in floats if recording.maker.get(recording.unmoved(v)) in own and leaves(v)]

    def layouts(self, results: Sequence[Array]) -> dict[Value, tuple[int, Arrangement]]:
        """For each value that leaves, which of these results it is, and in what layout."""
        found: dict[Value, tuple[int, Arrangement]] = {}
        for value in self.leaving:
            own = self.values[value]
            for place, result in enumerate(results):
                for _, way in likeliest(result, own, 1e-4) if result.size == own.size else ():
                    if value not in found and fits(way(result), own, self.replay.precision):
                        found[value] = place, way
        return found

    def changes(self, own: Sequence[Array], others: Sequence[Array]) -> Changes:
        """What would leave it, if its results were the others."""
        layouts = self.layouts(own).items()
        return {v: way(others[n]) for v, (n, way) in layouts if others[n].shape == own[n].shape}

    def array(self, part: Part) -> Array:
        return part.of(self.replay[self.replay.recording.weights[part.held.name].before])

    @cached_property
    def segment(self) -> Segment:
        call = self.call
        return Segment(self.replay, call.x, call.y or 0, call.name, call.spec, call.axes, call)

    def edit(self, side: int, **options: Any) -> Edit:
        """A change to the reference's options, or to the framework's arguments of those names."""
        if self.call.spec:
            return Edit.of(side, self.segment, options=options)
        return Edit(side, self.call.name, self.call.layer, settings=options)


def is_another_run(other: Call, call: Call) -> bool:
    is_same = call.layer is not None and other.layer is call.layer
    return is_same and isinstance(other, SequenceCall) and other is not call


def wholes(replay: Replay) -> Iterator[Whole]:
    """A side's layers of this kind, without the two that a bidirectional one holds."""
    calls = [c for c in replay.recording.calls if isinstance(c, SequenceCall) and c.options]
    held = {id(layer) for call in calls for layer in call.inner if layer is not call.layer}
    made = (call for call in calls if id(call.layer) not in held and call.y in replay.values)
    return (Whole(replay, call) for call in sorted(made, key=lambda call: call.y or 0))


def paired(first: list[T], second: list[T], are_alike: Callable[[T, T], bool]) -> list[tuple[T, T]]:
    """Those that are alike, and then the rest in order, if there are as many on each side."""
    pairs, left, right = [], [], list(second)
    for a in first:
        if (b := next((b for b in right if are_alike(a, b)), None)) is None:
            left.append(a)
        else:
            pairs.append((a, b))
            right.remove(b)
    return pairs + (list(zip(left, right, strict=True)) if len(left) == len(right) else [])


def where_of(context: Context, stretches: Sequence[Sequence[Operation]], names: Any) -> Where:
    where = Where.of(stretches, context.position(1, stretches[1][-1].outputs[0]))
    return where._replace(names=tuple(names))


def reaches_the_output(replay: Replay, own: Changes, changes: Changes) -> bool:
    """Whether the model's output would differ with the changed values."""
    ends = list(replay.recording.outputs.values())
    after = replay.recording.stretch(ends, lambda value: value < min(changes, default=0))
    before, now = (replay.rerun(after, given) for given in ({v: own[v] for v in changes}, changes))
    return not all(fits(before[v], now[v], replay.precision) for v in ends if v in before)


def are_equal(a: Array, b: Array) -> bool:
    return a.shape == b.shape and fits(a, b, "float32")


def is_swapped(a: Array, b: Array) -> bool:
    """Whether one has the other's batch for its steps."""
    return not are_equal(a, b) and are_equal(a, b.swapaxes(0, 1))
