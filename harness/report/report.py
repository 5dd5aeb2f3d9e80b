"""The result of a comparison."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..judge.findings import Finding
from ..names import Exceeded, counted, listed, share_text
from ..siblings import reference as ref
from .rows import Fold, Mark, Row


@dataclass
class Table:
    """Cells are finished text. The first column is words, and the rest are aligned as numbers."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    note: str = ""
    sections: list[Fold] = field(default_factory=list)  # the same rows, marked and folded

    def outline(self) -> list[Fold]:
        """Without sections of its own, a table is one, marked where a share is exceeded."""
        if self.sections:
            return self.sections
        rows = [Row(cells=cells) for cells in self.rows]
        for row in rows:
            if any(isinstance(cell, Exceeded) for cell in row.cells):
                row.mark = Mark.FAILS
        return [Fold("", list(rows))]


class Models(NamedTuple):
    """The layers of two models, side by side."""

    titles: tuple[str, str]
    layers: Fold  # of `Twins`


@dataclass
class Curves:
    steps: list[int]
    caption: str  # what the loss is taken over
    losses: dict[str, list[float]]  # by side
    drift: dict[str, list[float]]  # by side: its largest gap from the first side's outputs


class Picture(NamedTuple):
    pixels: ref.Array  # [channel, height, width]
    label: int
    predictions: dict[str, int]  # by side


@dataclass
class Diagram:
    """A small dense network on its first sample, as `side` computed the first step."""

    side: str
    activations: list[ref.Array]  # the input, then each layer of neurons
    deltas: list[ref.Array]  # for each layer of neurons, the gradient before its activation
    weights: list[ref.Array]  # [out, in]
    gradients: list[ref.Array | None]  # of the weights; None if they are frozen


@dataclass(repr=False, kw_only=True)
class Report:
    """`agrees` is the verdict, and `findings` the faults in the order things are computed."""

    title: str
    subtitle: str = ""
    findings: list[Finding]
    allowed: list[Finding] = field(default_factory=list)  # differences that the user accepts
    scope: str  # who agrees, and on what
    judged: int  # operations
    usage: dict[str, float]  # for each operation, the most of its allowance that was used
    tables: list[Table]
    notes: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    command: str = ""  # repeats the comparison
    next_step: str = ""
    curves: Curves | None = None
    pictures: list[Picture] = field(default_factory=list)
    diagram: Diagram | None = None
    models: Models | None = None

    @property
    def differences(self) -> list[Finding]:
        return [*self.findings, *self.allowed]

    @property
    def agrees(self) -> bool:
        return not self.findings

    @property
    def verdict(self) -> str:
        if self.findings:
            first = self.findings[0].heading()
            more = "the first " if len(self.findings) > 1 else ""
            return f"DISAGREE: {counted(len(self.findings), 'finding')}, {more}at {first}."
        shares, judged = list(self.usage.values()), f"All {self.judged:,} operations judged"
        if self.allowed:
            shares = [share for share in shares if share <= 1]
            codes = listed(list(dict.fromkeys(finding.code for finding in self.allowed)))
            judged = (
                f"{counted(len(self.allowed), 'difference')} allowed: {codes}. "
                f"The rest of the {self.judged:,} operations judged"
            )
        closest = share_text(max(shares, default=0))
        return (
            f"AGREE: {self.scope}. {judged} are within rounding; "
            f"the closest call used {closest} of its allowance."
        )

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes the report as one page that needs no other file and no network."""
        from .page import render

        Path(path).write_text(render(self), encoding="utf-8")

    def _repr_html_(self) -> str:
        """How a notebook shows the report."""
        from .page import render

        return render(self, whole=False)

    def __bool__(self) -> bool:
        """So that `assert check(...)` cannot pass by accident."""
        return self.agrees

    def __str__(self) -> str:
        from .text import render

        return render(self)

    __repr__ = __str__
