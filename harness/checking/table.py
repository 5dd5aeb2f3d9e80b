"""The side-by-side table of a check, and how much of its allowance each place used."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..causes.context import Context
from ..causes.findings import Entry
from ..causes.stretches import place_of
from ..judge.findings import Finding
from ..judge.measure import Measure
from ..names import both, element, module_path, number, share_text, short_name
from ..report import Models, Table
from ..report.rows import Fold, Row, Twins, folded
from .alignment import Link, aligned
from .blame import Blame
from .scores import Score, fault_score, layer_scores, result_scores

MOST_UNFOLDED = 48  # rows
VISIBLY = 1e-4  # of their size: numbers so far apart show no passing share
SECTIONS = {
    "forward": "Outputs",
    "statistics": "Running statistics",
    "loss": "Loss",
    "backward": "Gradients",
    "update": "Steps",
}
NOTE = (
    "Each side's own operations in float64, from the same numbers. Used: how much of its "
    "rounding allowance the worst element took."
)
AFTER_A_FAULT = "After a row that differs, both sides go on from {}'s numbers."
NOISE = "noise"
ON_NOISE = "Noise: rounding alone can move that number so far."
FOLDS = "A module shows the worst of its rows. The names are {}'s."


def row_of(label: str, measure: Measure) -> list[str]:
    label, a, b = f"{label} {element(measure.index)}".strip(), measure.expected, measure.got
    used = "-" if measure.overflowed else share_text(measure.share)
    if math.isnan(a) and math.isnan(b):
        return [label, "-", "-", "-", used]
    gap = "0" if a == b else f"{abs(a - b):.0e}"
    return [label, number(a, 8), number(b, 8), gap, used]


@dataclass
class Scores:
    judged: int = 0
    usage: dict[str, float] = field(default_factory=dict)
    scores: list[Score] = field(default_factory=list)  # of the pass that the table shows
    links: list[Link] = field(default_factory=list)  # likewise
    misses: dict[str, list[Score]] = field(default_factory=dict)  # of every pass, by its title
    entries: dict[tuple[str, str], Entry] = field(
        default_factory=dict
    )  # the findings, as they come

    def use(self, name: str, share: float) -> None:
        self.judged += 1
        self.usage[name] = max(self.usage.get(name, 0), share)

    def count(self, context: Context, with_rows: bool) -> None:
        """With `with_rows`, this pass becomes the one that the table shows."""
        sweep, self.entries = context.outcome.sweep, context.findings.entries
        for value, twin in sweep.twins.items():
            if twin.shown and (maker := sweep.second.recording.maker.get(value)):
                self.use(maker.place.call.name, twin.shown.share)
        for result, measure in sweep.judged:
            self.use(result.quantity, measure.share)
        scores, results = result_scores(sweep), {measure for _, measure in sweep.judged}
        for fault in context.outcome.faults:
            if fault.worst not in results:
                self.use(f"{place_of(context, fault).text}: {fault.stage}", fault.worst.share)
            if fault.worst not in results or (fault.stage == "forward" and any(fault.stretches)):
                scores.append(fault_score(context, fault))
        title = f"Step {context.step}" if context.step else "Inference"
        title += f", with {context.probe}" if context.probe else ""
        self.misses.setdefault(title, []).extend(s for s in scores if not s.measure.passed)
        if with_rows:
            self.scores, self.links = [*layer_scores(sweep), *scores], aligned(context.outcome)

    def shown(
        self,
        titles: Sequence[str],
        heading: str,
        findings: Sequence[Finding],
        allowed: Sequence[Finding],
    ) -> dict[str, Any]:
        """The fields of a `Report` that come from the scores."""
        blame = Blame(findings, allowed, (entry.finding for entry in self.entries.values()))
        layout = Layout(blame, self.links)
        extra = self.other_misses() if blame.differences else {}
        return {
            "judged": self.judged,
            "usage": self.usage,
            "tables": [layout.table(titles, heading, self.scores, extra)] if self.scores else [],
            "models": layout.models(titles, self.scores) if self.links else None,
        }

    def other_misses(self) -> dict[str, list[Score]]:
        """What differs only in a pass that the table does not show, where it first does."""
        seen = {score.key for score in self.scores if not score.measure.passed}
        found = {}
        for title, misses in self.misses.items():
            if new := [score for score in misses if score.key not in seen]:
                found[title] = new
                seen.update(score.key for score in new)
        return found


class Layout:
    """Turns scores and links into marked rows, and folds them if they are many."""

    def __init__(self, blame: Blame, links: list[Link]) -> None:
        self.blame, self.links = blame, links
        is_nested = [
            any(len(module_path(layer.name)) > 1 for link in links for layer in link.sides[side])
            for side in (0, 1)
        ]
        self.side = int(is_nested == [False, True])  # whose modules the folds are
        self.is_flat = not any(is_nested)

    def table(
        self,
        titles: Sequence[str],
        heading: str,
        scores: list[Score],
        extra: dict[str, list[Score]],
    ) -> Table:
        groups: dict[str, list[Score]] = {}
        for score in sorted(scores, key=order):
            groups.setdefault(SECTIONS.get(score.stage, score.stage), []).append(score)
        is_long = len(scores) + sum(map(len, extra.values())) > MOST_UNFOLDED
        if not is_long or len(groups) == 1:
            groups = {"": [score for group in groups.values() for score in group]}
        groups |= {
            f"{title}, where it differs": sorted(own, key=order) for title, own in extra.items()
        }
        sections = []
        for title, group in groups.items():
            rows = [self.row(score, is_long) for score in group]
            sections.append(folded(title, rows) if is_long else Fold(title, list(rows)))
        if others := self.rows_of_other_findings(titles, sections):
            sections.append(Fold("Other findings", list(others)))
        notes = [NOTE]
        if any(row.cells[-1] == NOISE for section in sections for row in section.rows):
            notes.append(ON_NOISE)
        if any(not score.measure.passed for score in scores):
            notes.append(AFTER_A_FAULT.format(titles[0]))
        if is_long:
            notes.append(FOLDS.format(titles[self.side]))
        cells = [list(row.cells) for section in sections for row in section.rows]
        return Table("", [heading, *titles, "Gap", "Used"], cells, " ".join(notes), sections)

    def row(self, score: Score, by_one_name: bool) -> Row:
        own = score.names[self.side] or score.names[1 - self.side]
        name = both(map(short_name, [own] if by_one_name else filter(None, score.names)))
        measure = score.measure
        cells = row_of(score.wording.replace("{}", name), measure)
        size = max(abs(measure.expected), abs(measure.got))
        if measure.passed and abs(measure.expected - measure.got) > VISIBLY * size:
            cells[-1] = NOISE
        row = Row(cells=cells, path=module_path(own, self.is_flat), share=measure.share)
        if not measure.passed:
            row.findings = tuple(self.blame.behind(score))
            row.mark = self.blame.mark(row.findings)
        return row

    def rows_of_other_findings(self, titles: Sequence[str], sections: list[Fold]) -> list[Row]:
        """For those that no row stands for, as one that was read from the settings."""
        rows, marked = [], {n for section in sections for n in section.findings}
        for n, found in enumerate(self.blame.differences):
            if n not in marked:
                a, b = (found.values.get(title, math.nan) for title in titles)
                cells = row_of(found.code, Measure("", found.share, (), b, a))
                if not 1 < found.share < math.inf:
                    cells[-1] = "-"
                rows.append(Row(cells=cells, mark=self.blame.mark([n]), findings=(n,)))
        return rows

    def models(self, titles: Sequence[str], scores: list[Score]) -> Models:
        misses = {score.measure: score for score in scores if not score.measure.passed}
        rows, path = list[Row](), tuple[str, ...]()
        for link in reversed(self.links):  # a layer of the other side's goes with what follows it
            if own := link.sides[self.side]:
                path = module_path(own[-1].name, self.is_flat)
            row = Twins(sides=link.sides, is_compared=link.is_compared, path=path)
            a, b = (tuple(layer.name for layer in layers) for layers in link.sides)
            behind = self.blame.at((a, b))
            if link.stage != "forward":
                behind = [n for n, f in enumerate(self.blame.differences) if f.stage == link.stage]
            if link.fault in misses:
                behind += self.blame.behind(misses[link.fault])
            if behind or link.fault:
                row.findings, row.mark = tuple(sorted(set(behind))), self.blame.mark(behind)
            rows.insert(0, row)
        whole = folded("", rows) if len(rows) > MOST_UNFOLDED // 2 else Fold("", list(rows))
        return Models((titles[0], titles[1]), whole)


def order(score: Score) -> tuple[int, float]:
    """As things are computed, so gradients from the output back."""
    stage = list(SECTIONS).index(score.stage) if score.stage in SECTIONS else len(SECTIONS)
    return stage, -score.position if score.stage == "backward" else score.position
