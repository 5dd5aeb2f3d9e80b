"""Which of the options that two readings differ in really change the numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import conventions
from ..judge.diagnosis import narrowed
from ..judge.findings import Cause
from ..judge.measure import Measure
from ..judge.operations import Operation
from ..pieces import Spec
from .reading import Reading

Failure = tuple[Operation, Measure]
# Options that only mean something together, the most telling first.
TOGETHER = [
    ("eps_position", "eps"),
    ("reduction", "scale"),
    ("clip", "clip_limit", "clip_offset"),
    ("l2", "decay", "weight_decay", "l2_on"),
    ("size", "stride"),
]


@dataclass
class Difference:
    names: list[str]
    operation: Operation
    worst: Measure
    seen_on: int  # the side whose numbers the other's options do not reproduce


def groups(a: Spec, b: Spec) -> list[list[str]]:
    differing = [name for name in a if a[name] != b[name]]
    found = [[name for name in group if name in differing] for group in TOGETHER]
    rest = [[name] for name in differing if not any(name in group for group in TOGETHER)]
    return [group for group in rest + found if group]


def differences(
    settings: Sequence[tuple[Spec, Spec]], fails: Callable[[int, Spec], Failure | None]
) -> list[Difference]:
    """`settings[side]` holds that side's options, and the other's as they would be in its place.
    `fails(side, changes)` tries the changes on that side's numbers."""
    for side in (1, 0):
        own, other = settings[side]
        if not (differing := groups(own, other)):
            continue
        everything = [name for group in differing for name in group]
        if not (whole := fails(side, {name: other[name] for name in everything})):
            continue
        if len(differing) > 1:
            singly = [
                (group, fails(side, {name: other[name] for name in group})) for group in differing
            ]
            if found := [Difference(group, *failure, side) for group, failure in singly if failure]:
                return found
        return [Difference(everything, *whole, side)]
    return []


def cause_of(names: list[str], a: Reading, b: Reading, titles: tuple[str, str]) -> Cause:
    """With no fix yet."""
    if names == ["leak"]:
        leak: Any = a.leak or b.leak
        return leak.cause._replace(text=f"in {titles[b.leak is not None]}, {leak.cause.text}")
    first, second = ({name: r.settings()[name] for name in names if name != "leak"} for r in (a, b))
    return Cause(*conventions.describe(a.piece, first, second, titles), "")


def leaky_side(readings: Sequence[Reading], names: list[str]) -> int | None:
    """The side that rounds a constant to float32. That is mended there, and never imitated."""
    for side in (1, 0):
        own, other = readings[side].settings(), readings[1 - side].settings()
        floats = [name for name in names if isinstance(other.get(name), float)]
        if ("leak" in names and own["leak"]) or any(
            own[name] == narrowed(other[name]) != other[name] for name in floats
        ):
            return side
    return None
