"""A fault: where it is, the numbers that show it, why, and how to mend it."""

import itertools
import math
import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

from ..names import TITLES, element, printable, share_text
from .measure import Measure

WIDTH = 100
MOST_PLACES = 10  # that the text of a finding lists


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

    def __str__(self) -> str:
        def wrapped(label: str, text: str) -> list[str]:
            return textwrap.wrap(
                printable(text),
                WIDTH,
                initial_indent=f"  {label:<7}",
                subsequent_indent=" " * 9,
                break_on_hyphens=False,
            )

        side = f"in {TITLES.get(self.side, self.side)}: " * (self.code != "unknown")
        fix = [f"  {'fix':<7}{printable(side + self.fix)}"]  # never wrapped: it is for pasting
        seen, cause = wrapped("seen", self.evidence()), wrapped("cause", self.cause)
        at = [f"  {'at':<7}{printable(f'{side}: {line}')}" for side, line in self.sources.items()]
        also = wrapped("also", self.other_places())
        return "\n".join([self.heading(), *at, *also, *seen, *cause, *self.side_by_side(), *fix])

    def other_places(self) -> str:
        others = self.places[1:]
        more = [f"and {len(others) - MOST_PLACES} more"] if len(others) > MOST_PLACES else []
        return "; ".join([*others[:MOST_PLACES], *more])

    def side_by_side(self) -> list[str]:
        columns = [[side, *map(printable, lines)] for side, lines in self.operations.items()]
        width = max((len(line) for column in columns[:1] for line in column), default=0)
        rows = itertools.zip_longest(*columns, fillvalue="")
        return [f"{'':9}{left:<{width}}  |  {right}".rstrip() for left, right in rows]
