"""The side-by-side table of a check, and how much of its allowance each place used."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..causes.context import Context
from ..causes.stretches import place_of
from ..judge.findings import Finding
from ..judge.measure import Measure
from ..names import both, element, number, share_text
from ..report import Table

WIDEST = 44  # so that a row fits in 100 columns


def row(label: str, a: Any, b: Any, share: float) -> list[str]:
    label = label if len(label) <= WIDEST else f"{label[: WIDEST - 23]}...{label[-20:]}"
    if a is None or b is None or math.isnan(a + b):
        return [label, "-", "-", "-", share_text(share)]
    gap = f"{abs(a - b):.0e}".replace("0e+00", "0")
    return [label, number(a, 8), number(b, 8), gap, share_text(share)]


def row_of(label: str, measure: Measure) -> list[str]:
    label = f"{label} {element(measure.index)}".strip()
    return row(label, measure.expected, measure.got, measure.share)


def short(name: str) -> str:
    return name.partition(" (")[0]


@dataclass
class Scores:
    judged: int = 0
    usage: dict[str, float] = field(default_factory=dict)
    rows: list[list[str]] = field(default_factory=list)

    def use(self, name: str, share: float) -> None:
        self.judged += 1
        self.usage[name] = max(self.usage.get(name, 0), share)

    def count(self, context: Context, with_rows: bool) -> None:
        """With `with_rows`, this pass becomes the one that the table shows."""
        sweep, layers = context.outcome.sweep, dict[Any, tuple[int, list[str]]]()
        first, second = sweep.first.recording, sweep.second.recording
        for value, twin in sweep.twins.items():
            if twin.shown and (maker := second.maker.get(value)):
                call = maker.place.call
                self.use(call.name, twin.shown.share)
                other = first.maker.get(first.unmoved(twin.first[0]))
                is_output = call.y is None or second.unmoved(call.y) == value
                if with_rows and maker.stage == "forward" and other and is_output:
                    label = both([short(other.place.call.name), short(call.name)])
                    layers[call] = value, row_of(label, twin.shown)
        results = []
        for result, measure in sweep.judged:
            self.use(result.quantity, measure.share)
            results.append(row_of(result.quantity.replace("gradient of ", "d "), measure))
        shown = {measure for _, measure in sweep.judged}
        for fault in context.outcome.faults:
            where = place_of(context, fault)
            if fault.worst not in shown:
                self.use(f"{where.text}: {fault.stage}", fault.worst.share)
            if fault.stage == "forward" and fault.worst not in shown:
                label = both(short(name) for name in where.names if name)
                layers[fault] = fault.ends[1] or 0, row_of(label, fault.worst)
        if with_rows:
            self.rows = [cells for _, cells in sorted(layers.values())] + results

    def shown(
        self,
        titles: Sequence[str],
        heading: str,
        findings: Sequence[Finding],
        allowed: Sequence[Finding],
    ) -> dict[str, Any]:
        """The fields of a `Report` that come from the scores."""
        note = (
            "Each side's own operations in float64, from the same numbers. Used: how much of its "
            "rounding allowance the worst element took."
        )
        table = Table("", [heading, *titles, "Gap", "Used"], self.rows, note)
        return {"judged": self.judged, "usage": self.usage, "tables": [table] if self.rows else []}
