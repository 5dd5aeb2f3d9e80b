"""Collects a check's findings: each cause once, in the order in which things are computed."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..judge.findings import Cause, Finding
from ..judge.measure import Measure
from ..names import both, calls_text
from ..recording.recording import Operation
from ..recording.side import Side
from ..spelling import Code
from .replacements import Edit, Replacement, fix_text, written

SETTINGS = "the settings"  # as a probe: they differ, although no step showed it
IN_SETTINGS = Measure(SETTINGS, math.inf, problem="they differ")
STAGES = ["dtype", "forward", "loss", "backward", "update"]
COPY = "gradparity.copy_weights(first, second)  # the two models, in the order given"
WIDEN = {
    "torch": "model.double()",
    "tensorflow": "keras.config.set_floatx('float64'); keras.config.set_dtype_policy('float64')"
    "  # before any layer, loss or optimizer is made",
}


class Where(NamedTuple):
    names: tuple[str, str]  # on each side; empty if that side has nothing here
    sources: tuple[str, str] = ("", "")
    position: float = 0  # how far through its pass, from 0 to 1

    @property
    def text(self) -> str:
        return both(filter(None, self.names))

    @classmethod
    def of(cls, stretches: Sequence[Sequence[Operation]], position: float = 0) -> "Where":
        names, sources = [], []
        for stretch in stretches:
            working = [operation for operation in stretch if not operation.moves] or stretch
            names.append(calls_text(op.place.call.name for op in working))
            sources.append(next((op.place.source for op in working if op.place.source), ""))
        return cls((names[0], names[1]), (sources[0], sources[1]), position)


@dataclass
class Entry:
    finding: Finding
    position: float
    late_fix: Callable[[], tuple[str, int]] | None = None  # once every difference here is known
    edit: Edit | None = None  # if the fix replaces a layer


@dataclass
class Findings:
    sides: tuple[Side, Side]
    allow: frozenset[str] = frozenset()  # the codes of the differences that the user accepts
    entries: dict[tuple[str, str], Entry] = field(default_factory=dict)  # by place and code
    notes: dict[str, None] = field(default_factory=dict)
    uncompared: list[str] = field(default_factory=list)  # what the verdict says that it left out
    layout: str = ""  # how the second side took x, if not as given
    undecided: str = ""  # something that rules out a verdict of agreement, but is no finding
    faulty: set[str] = field(default_factory=set)  # the calls with a forward fault, by name

    @property
    def titles(self) -> tuple[str, str]:
        return self.sides[0].title, self.sides[1].title

    def has(self, where: Where, code: str) -> bool:
        return (where.text, code) in self.entries

    def has_code(self, code: str) -> bool:
        return any(own == code for _, own in self.entries)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def remarks(self) -> list[str]:
        return list(self.notes)

    def add(
        self,
        stage: str,
        where: Where,
        cause: Cause,
        worst: Measure,
        side: int,
        step: int | None,
        probe: str = "",
    ) -> Entry:
        """`worst.got` is the second side's number, and the fix is for `side`."""
        finding = Finding.of(stage, where.text, cause, worst, self.titles, self.titles[side], step)
        lines = zip(self.titles, where.sources, strict=True)
        sources = {title: line for title, line in lines if line}
        finding = replace(finding, sources=sources, probe=probe)
        return self.entries.setdefault((where.text, cause.code), Entry(finding, where.position))

    def easier(
        self, mended: Callable[[int], Code], at_fault: int | None = None
    ) -> tuple[int, Code]:
        """The side to mend, and how. That is the port, unless the first is plainly at fault."""
        side = 1 if at_fault is None else at_fault
        return side, mended(side)

    def collected(self) -> list[Finding]:
        """One cause in many places is one finding."""
        groups: dict[object, list[Entry]] = {}
        for entry in sorted(self.entries.values(), key=order):
            finding = entry.finding
            key: object = finding.stage, finding.code, finding.cause, finding.side
            if finding.code == "unknown":  # the same only if it is the very same line
                key = finding.stage, *(finding.sources.items() or [finding.where]), finding.cause
            if entry.late_fix:
                fix, side = entry.late_fix()
                finding = replace(finding, fix=fix, side=self.titles[side])
            groups.setdefault(key, []).append(replace(entry, finding=finding))
        findings, printed = [], list[Entry]()
        for group in groups.values():
            printed += group
            finding = merged([entry.finding for entry in group])
            if edited := [entry for entry in group if entry.edit]:
                finding = self.with_replacements(finding, edited, printed)
            findings.append(finding)
        return findings

    def with_replacements(
        self, finding: Finding, group: list[Entry], printed: list[Entry]
    ) -> Finding:
        """A replacement also holds the layer's fixes that are stock or were printed before it, so
        that pasting one never undoes another."""
        places, stock, error = {}, {}, ""
        for entry in group:
            edit = entry.edit
            assert edit
            others = [
                other.edit
                for other in self.entries.values()
                if other.edit
                and other.edit is not edit
                and (other.edit.side, other.edit.name) == (edit.side, edit.name)
                and other.finding.code not in self.allow
            ]
            earlier = {id(other.edit) for other in printed}
            held = [e for e in others if id(e) in earlier or self.written([e]).native]
            places[edit.name] = self.written([*held, edit])
            for options, remaining in () if places[edit.name].native else edit.near:
                if (near := self.written([*held, replace(edit, options=options)])).native:
                    stock[edit.name], error = near, error or remaining
                    break
        finding = replace(finding, fix=fix_text(list(places.items())))
        if not stock:
            return finding
        return replace(finding, stock_fix=fix_text(list(stock.items())), stock_error=error)

    def written(self, edits: list[Edit]) -> Replacement:
        # The fix for a frozen layer finds it by its name.
        return written(self.sides[edits[0].side], edits, keeps_name=self.has_code("frozen"))


def order(entry: Entry) -> tuple[int, float, bool]:
    stage = entry.finding.stage
    rank = STAGES.index("forward" if stage in ("weights", "statistics") else stage)
    return rank, entry.position, stage == "statistics"


def merged(group: list[Finding]) -> Finding:
    if len(group) == 1:
        return group[0]
    return replace(
        group[0], places=tuple(f.where for f in group), fix=one_fix(f.fix for f in group)
    )


def one_fix(each: Iterable[str]) -> str:
    fixes = list(dict.fromkeys(each))
    if len(fixes) == 1:
        return fixes[0]
    if not any("  # " in fix for fix in fixes) and len(fixes) <= 4:
        return "; ".join(fixes)
    same = len({fix.partition("  # ")[0] for fix in fixes}) == 1
    start = ", and" if "  # " in fixes[0] else "  # and"
    return f"{fixes[0]}{start} {'the same' if same else 'likewise'} at the other places"


def attribute_path(name: str) -> str:
    """A PyTorch parameter's name as code: "body.0.bias" is model.body[0].bias."""
    return "model" + "".join(
        f"[{part}]" if part.isdecimal() else f".{part}" for part in name.split(".")
    )


def layer_path(name: str) -> str:
    """The Keras layer that holds a variable, as code."""
    return "model" + "".join(f".get_layer({part!r})" for part in name.split("/")[:-1])
