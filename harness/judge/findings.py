"""A fault: where it is, the numbers that show it, why, and how to mend it."""

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ..names import TITLES, counted, element, printable, share_text
from .measure import Measure
from .wrapping import wrapped_fix, wrapped_words

WIDTH = 100
MARGIN = 9  # columns, for the label of each line
MOST_PLACES = 5  # that the text of a finding lists


class Cause(NamedTuple):
    code: str  # a stable name, for programs
    text: str
    fix: str


UNKNOWN = Cause(
    "unknown",
    "unknown: no convention or slip that gradparity knows reproduces these numbers",
    "none known: read this operation's code, since its inputs are not at fault",
)


@dataclass(frozen=True)
class Finding:
    stage: str  # dtype, weights, forward, statistics, loss, backward, update or joint
    where: str
    cause: str
    fix: str
    code: str = "unknown"
    side: str = ""  # the side at fault, or the one that the fix changes
    step: int | None = None
    quantity: str = ""
    element: tuple[int, ...] = ()
    values: dict[str, float] = field(default_factory=dict)  # of that element, by side
    share: float = math.inf  # of the allowance
    problem: str = ""
    places: tuple[str, ...] = ()  # every place with this cause, if there are several
    sources: dict[str, str] = field(default_factory=dict)  # the user's file and line, by side
    operations: dict[str, list[str]] = field(default_factory=dict)  # by side, if no cause is known
    effect: str = ""  # what it alone does to the output, the loss or the update
    stock_fix: str = ""  # where `fix` needs a class of ours: the nearest stock setting
    stock_error: str = ""  # what would remain with that
    probe: str = ""  # what showed it, if the user's own batch and steps did not

    @classmethod
    def of(
        cls,
        stage: str,
        where: str,
        cause: Cause,
        worst: Measure,
        sides: tuple[str, str],
        side: str,
        step: int | None = None,
    ) -> "Finding":
        """`sides` names who gave the expected value, and who gave the other."""
        both = dict(zip(sides, (worst.expected, worst.got), strict=True))
        values = {} if all(map(math.isnan, both.values())) else both
        evidence = worst.quantity, worst.index, values, worst.share, worst.problem
        return cls(stage, where, cause.text, cause.fix, cause.code, side, step, *evidence)

    def heading(self) -> str:
        when = f", step {self.step:,}" if self.step else ""
        return printable(f"{self.where}: {self.stage}{when}")

    def evidence(self) -> str:
        values = ", ".join(f"{side} {value!r}" for side, value in self.values.items())
        excess = f"{share_text(self.share)} what rounding allows" if self.share < math.inf else ""
        remark = self.problem or excess
        if values and remark:
            return f"{self.quantity}{element(self.element)}: {values} ({remark})"
        return f"{self.quantity}: {values or remark}" if values or remark else ""

    def shown_by(self) -> str:
        return self.probe and f"by {self.probe}; your own batch does not show it"

    def side_to_fix(self) -> str:
        """Empty if there is no fix."""
        return "" if self.code == UNKNOWN.code else TITLES.get(self.side, self.side)

    def __str__(self) -> str:
        lines = [*wrapped("", self.heading(), 0), *wrapped("code", self.code)]
        for side, line in self.sources.items():
            lines += wrapped("at", f"{side}: {line}")
        lines += self.other_places() + wrapped("found", self.shown_by())
        lines += wrapped("seen", self.evidence()) + wrapped("cause", self.cause)
        lines += self.side_by_side() + wrapped("effect", self.effect)
        if self.stock_fix:
            lines += self.fix_lines("fix", self.stock_fix) + wrapped("leaves", self.stock_error)
        return "\n".join(lines + self.fix_lines("exact" if self.stock_fix else "fix", self.fix))

    def brief(self) -> str:
        """For a difference that the user accepts."""
        lines = wrapped("", f"Allowed: {self.heading()}{self.elsewhere()}", 0)
        for label, text in ("code", self.code), ("cause", self.cause), ("effect", self.effect):
            lines += wrapped(label, text)
        return "\n".join(lines)

    def elsewhere(self) -> str:
        others = len(self.places) - 1
        return f", and {counted(others, 'more place')}" if others > 0 else ""

    def fix_lines(self, label: str, fix: str) -> list[str]:
        side, fix = printable(self.side_to_fix()), printable(fix)
        lines = [f"in {side}: {fix}" if side else fix]
        if len(lines[0]) > WIDTH - MARGIN:
            lines = [*([f"in {side}:"] if side else []), *wrapped_fix(fix, WIDTH - MARGIN)]
        return labelled(label, lines)

    def other_places(self) -> list[str]:
        others = list(self.places[1:])
        if len(others) > MOST_PLACES:
            others[MOST_PLACES - 1 :] = [f"and {len(others) - MOST_PLACES + 1} more"]
        return labelled(
            "also",
            [line for each in others for line in wrapped_words(printable(each), WIDTH - MARGIN)],
        )

    def side_by_side(self) -> list[str]:
        """Each side's operations. If they do not fit so, one side comes under the other."""
        columns = [[side, *map(printable, lines)] for side, lines in self.operations.items()]
        width = max((len(line) for column in columns[:1] for line in column), default=0)
        rows = itertools.zip_longest(*columns, fillvalue="")
        lines = [f"{left:<{width}}  |  {right}".rstrip() for left, right in rows]
        if all(len(line) <= WIDTH - MARGIN for line in lines):
            return labelled("", lines)
        runs = (f"{side}: {' -> '.join(own)}" for side, own in self.operations.items())
        return [line for text in runs for line in wrapped("runs", text)]


def wrapped(label: str, text: str, margin: int = MARGIN) -> list[str]:
    lines = wrapped_words(printable(text), WIDTH - margin)
    return labelled(label, lines) if margin else lines


def labelled(label: str, lines: list[str]) -> list[str]:
    return [f"  {'' if n else label}".ljust(MARGIN) + line for n, line in enumerate(lines)]
