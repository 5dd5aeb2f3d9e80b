"""Says which findings are behind a row that differs, and so whether the user allowed it."""

from collections.abc import Iterable, Sequence

from ..judge.findings import Finding
from ..names import mentions
from ..report.rows import Mark
from .scores import Names, Score

# For a row that no finding names: the stages whose faults it can follow from, the nearest first.
FOLLOWS_FROM = {
    "forward": ["forward", "weights", "loss"],
    "statistics": ["statistics", "forward", "weights"],
    "loss": ["loss", "forward", "weights"],
    "backward": ["backward", "loss", "forward", "weights"],
    "update": ["update", "backward", "loss", "forward"],
}


class Blame:
    def __init__(
        self, findings: Sequence[Finding], allowed: Sequence[Finding], each_place: Iterable[Finding]
    ) -> None:
        """`each_place` has the findings as they were before those of one cause were merged."""
        self.differences, self.failing = [*findings, *allowed], len(findings)
        self.by_evidence: dict[object, list[int]] = {}
        for part in each_place:
            for n, whole in enumerate(self.differences):
                if part.code == whole.code and part.where in (whole.where, *whole.places):
                    evidence = part.quantity, part.element, part.share
                    self.by_evidence.setdefault(evidence, []).append(n)

    def at(self, names: Names) -> list[int]:
        """The findings that name one of these layers or weights."""
        return [
            n
            for n, finding in enumerate(self.differences)
            if any(mentions(place, names) for place in finding.places or [finding.where])
        ]

    def behind(self, score: Score) -> list[int]:
        measure, (a, b) = score.measure, score.layers
        shown_by_it = self.by_evidence.get((measure.quantity, measure.index, measure.share), [])
        here = self.at(((*a, score.names[0]), (*b, score.names[1])))
        everywhere = list(range(len(self.differences)))
        if shown_by_it:  # one row can hold several differences
            return sorted({*shown_by_it, *(n for n in here if self.stage(n) == score.stage)})
        return self.nearest(here, score) or self.nearest(everywhere, score)

    def stage(self, n: int) -> str:
        return self.differences[n].stage

    def nearest(self, candidates: list[int], score: Score) -> list[int]:
        for stage in FOLLOWS_FROM.get(score.stage, [score.stage]):
            if found := [n for n in candidates if self.stage(n) == stage]:
                return found
        return []

    def mark(self, behind: Sequence[int]) -> Mark:
        """Of a row that differs."""
        suspects = behind or range(len(self.differences))
        return Mark.ALLOWED if suspects and min(suspects) >= self.failing else Mark.FAILS
