"""A pass that has been compared, as the explanations see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..judge.findings import Cause
from ..judge.measure import Measure
from ..recording.recording import Call, Value
from ..twins.replay import Replay
from ..twins.results import Outcome
from .findings import Entry, Findings, Where
from .replacements import Edit
from .segments import Segment, segments_before


@dataclass
class Context:
    findings: Findings
    outcome: Outcome
    probe: str = ""  # what this pass ran on, if not the user's own batch

    @property
    def replays(self) -> tuple[Replay, Replay]:
        return self.outcome.sweep.first, self.outcome.sweep.second

    @property
    def titles(self) -> tuple[str, str]:
        return self.findings.titles

    @property
    def step(self) -> int | None:
        return self.replays[0].recording.task.step

    @property
    def precision(self) -> str:
        return self.replays[0].precision

    def framework(self, side: int) -> str:
        return self.findings.sides[side].framework

    def add(self, stage: str, where: Where, cause: Cause, worst: Measure, side: int = 1) -> Entry:
        if stage == "backward":  # which runs the other way
            where = where._replace(position=1 - where.position)
        return self.findings.add(stage, where, cause, worst, side, self.step, self.probe)

    def position(self, side: int, value: Value) -> float:
        """How far through the forward pass a value is made."""
        return value / (max(self.replays[side].recording.outputs.values()) + 1)

    def where(self, segments: Sequence[Segment | None]) -> Where:
        a, b = segments
        position = self.position(1, b.end) if b else self.position(0, a.end) if a else 0
        names = a.name if a else "", b.name if b else ""
        return Where(names, (a.source if a else "", b.source if b else ""), position)

    def add_edit(self, stage: str, where: Where, cause: Cause, worst: Measure, edit: Edit) -> Entry:
        """A finding whose fix replaces a layer. That is written once all its edits are known."""
        entry = self.add(stage, where, cause, worst, edit.side)
        entry.edit = entry.edit or edit
        return entry

    @cached_property
    def partners(self) -> tuple[dict[Value, list[Value]], dict[Value, list[Value]]]:
        """For each side's values, their twins on the other."""
        of_first: dict[Value, list[Value]] = {}
        of_second = {value: twin.first for value, twin in self.outcome.sweep.twins.items()}
        for value, others in of_second.items():
            for other in others:
                of_first.setdefault(other, []).append(value)
        return of_first, of_second

    def twins(self, side: int, value: Value | None) -> set[Value]:
        """The other side's values with this one's numbers, each as it was before any move."""
        if value is None:
            return set()
        own, other = self.replays[side].recording, self.replays[1 - side].recording
        found = self.partners[side].get(value) or self.partners[side].get(own.unmoved(value), [])
        return set(map(other.unmoved, found))

    @cached_property
    def calls_by_output(self) -> list[dict[Value, list[Call]]]:
        tables: list[dict[Value, list[Call]]] = [{}, {}]
        for table, replay in zip(tables, self.replays, strict=True):
            for call in replay.recording.calls:
                if call.spec and call.y is not None:
                    table.setdefault(replay.recording.unmoved(call.y), []).append(call)
        return tables

    def calls_like(self, side: int, value: Value | None) -> list[Call]:
        """The other side's known layers whose output is a twin of this value."""
        table = self.calls_by_output[1 - side]
        return [call for twin in sorted(self.twins(side, value)) for call in table.get(twin, ())]

    def segment(self, side: int, end: Value | None) -> Segment | None:
        """The last segment before a value that does more than move numbers."""
        found = () if end is None else segments_before(self.replays[side], end)
        return next((segment for segment in found if segment.kind != "move"), None)

    def counterpart(self, side: int, segment: Segment) -> Segment | None:
        """The other side's segment with the same output, of the same kind if there is one."""
        ends = [call.y for call in self.calls_like(side, segment.end)]
        found = [self.segment(1 - side, end) for end in [*ends, *self.twins(side, segment.end)]]
        others = [other for other in found if other]
        return next((o for o in others if o.kind == segment.kind), others[0] if others else None)

    def pair_at(self, side: int, segment: Segment | None) -> tuple[Segment, Segment] | None:
        if segment is None or (other := self.counterpart(side, segment)) is None:
            return None
        return (other, segment) if side else (segment, other)

    def holder(self, side: int, weight: str) -> tuple[Segment, str] | None:
        """The known layer that holds a weight, and the reference's name for that weight."""
        for call in self.replays[side].recording.calls:
            for role, held in call.weights.items():
                if held.name == weight and (segment := self.segment(side, call.y)):
                    return segment, role
        return None

    def holders(self, side: int, weight: str) -> tuple[tuple[Segment, Segment], str] | None:
        """The same, with the other side's layer of that kind in the same place."""
        held = self.holder(side, weight)
        pair = self.pair_at(side, held[0]) if held else None
        return (pair, held[1]) if held and pair and pair[0].kind == pair[1].kind else None
