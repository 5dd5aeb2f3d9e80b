"""One way in which two sides' updates differ, with the parameters that it holds for."""

from dataclasses import dataclass, field

from ..judge.findings import Cause
from ..judge.measure import Measure
from ..pieces import Spec
from .steps import Two

Changes = dict[str, Spec]  # by the parameter's name


@dataclass(eq=False)
class Difference:
    cause: Cause  # it has a fix already unless `changes` mend it
    twos: list[Two] = field(default_factory=list)
    changes: tuple[Changes, Changes] = field(default_factory=lambda: ({}, {}))  # on either side
    side: int | None = None  # the one to mend, if it is plainly at fault
    step: int | None = None  # the first that it changes, if any
    share: float | None = None  # the most that it alone changes a step, of that step's size
    effect: str = ""  # the same in words, where a share does not say it all
    counts: bool = True  # an edge that the data did not reach does not
    is_edge: bool = False  # a convention or a rounding, which no probe makes count
    worst: Measure | None = None
    probe: str = ""
    operations: dict[str, list[str]] = field(default_factory=dict)

    def absorb(self, other: "Difference") -> None:
        """The same difference in another parameter."""
        if other.counts and (not self.counts or (other.step and not self.step)):
            self.cause, self.side, self.step = other.cause, other.side, other.step
            self.is_edge = other.is_edge
            self.worst, self.effect, self.counts = other.worst, other.effect, True
        self.twos += other.twos
        if other.share is not None:
            self.share = max(self.share or 0, other.share)
        for own, more in zip(self.changes, other.changes, strict=True):
            own |= {name: own.get(name, {}) | settings for name, settings in more.items()}


def alone(share: float, when: str = "") -> str:
    if share < 1e-14:  # the replay's own rounding
        return "Alone, it changes none of the steps taken, which do not reach it."
    return f"Alone, it changes a step by up to {share:.1e} of its size{when}."
