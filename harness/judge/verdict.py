"""Judges operations one after another, and keeps the score."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..names import TITLES
from .diagnosis import diagnose
from .findings import Finding
from .measure import Measure, worst_of
from .operations import Operation, Update

Place = tuple[str, str]  # (stage, where)


@dataclass
class Usage:
    """How often an operation was judged, and the most of its allowance that it used."""

    kind: str
    count: int = 0
    share: float = 0.0

    def add(self, share: float, count: int = 1) -> None:
        self.count, self.share = self.count + count, max(self.share, share)


@dataclass
class Verdict:
    """The score of one side."""

    side: str
    findings: list[Finding] = field(default_factory=list)
    usage: dict[Place, Usage] = field(default_factory=dict)
    unjudged: str = ""  # the first operation that could not be judged, and why
    too_wide: str = ""  # the first whose allowance would have passed a wrong sign
    seen: set[Place] = field(default_factory=set)

    def judge(self, operations: Iterable[Operation], step: int) -> dict[Place, list[Measure]]:
        measured = {}
        for operation in operations:
            place = operation.stage, operation.where
            try:
                measures = operation.measures()
            except (ValueError, IndexError) as error:  # an earlier operation gave a wrong shape
                self.unjudged = self.unjudged or f"{operation.where} could not be judged: {error}"
                continue
            failed = [m for m in measures if not m.passed]
            if failed and (any(m.overflowed for m in failed) or not operation.has_finite_inputs()):
                self.unjudged = self.unjudged or overflow(operation, step)
                continue
            if blind := [m for m in measures if m.blind_to and m.blind_to > operation.noise()]:
                self.too_wide = self.too_wide or too_wide(operation, blind[0])
            measured[place] = measures
            kind = getattr(operation.piece, "kind", "")
            self.usage.setdefault(place, Usage(kind)).add(worst_of(measures).share)
            # One fault is one finding, however many steps and parameters it shows in.
            fault = (operation.stage, "") if isinstance(operation, Update) else place
            if failed and fault not in self.seen:
                self.seen.add(fault)
                cause, sides = diagnose(operation, failed), ("reference", TITLES[self.side])
                finding = Finding.of(*place, cause, worst_of(failed), sides, self.side, step)
                self.findings.append(finding)
        return measured


def too_wide(operation: Operation, blind: Measure) -> str:
    advice = "float64, or " if operation.dtype.itemsize < 8 else ""
    return (
        f"could not judge the {blind.quantity} of {operation.where}: on this data, rounding in "
        f"{operation.dtype} could account even for a wrong sign; try {advice}data that is centred"
    )


def overflow(operation: Operation, step: int) -> str:
    when = f"at step {step:,}" if step else "before the first step"
    advice = "a lower learning rate or smaller inputs" if step else "smaller inputs or weights"
    if getattr(operation.piece, "inputs", "") == "probabilities":
        advice += ", or give the loss logits: a probability of 0 has no logarithm"
    place = f"in {operation.where} ({operation.stage})"
    return f"training overflowed {operation.dtype} {when}, {place}; try {advice}"
