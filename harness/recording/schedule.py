"""A learning-rate schedule, whichever framework it comes from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .recording import Array

OPEN_ENDED = 20  # how many periods of a schedule with no end are looked at
FEWEST_STEPS = 1000  # and how many steps at least
MOST_STEPS = 10**7  # a larger number in a user's code is not taken for a step


class Recipe(NamedTuple):
    """A stock schedule: its class's name and its arguments, among which may be more recipes."""

    kind: str
    arguments: dict[str, Any]


@dataclass
class Extent:
    """Where a schedule does something. Steps count from 0."""

    landmarks: list[int] = field(default_factory=list)  # where its own settings change its course
    guesses: list[int] = field(default_factory=list)  # where else it may
    ends: bool = False  # training is meant to stop at the last landmark

    @classmethod
    def repeating(cls, period: float) -> "Extent":
        steps = [round(period * count) for count in (1, 2, 3, OPEN_ENDED)]
        return cls(steps[:1], [*steps[1:], FEWEST_STEPS])

    @classmethod
    def guessed(cls, numbers: Sequence[float]) -> "Extent":
        """From the numbers that a user's own code holds. Two may be a warm-up and what follows."""
        steps = sorted({round(n) for n in numbers if 2 <= n <= MOST_STEPS})[-12:]
        return cls([], [*steps, sum(steps[-2:])] if steps else [FEWEST_STEPS])

    def shifted(self, steps: int) -> "Extent":
        landmarks, guesses = ([n + steps for n in each] for each in (self.landmarks, self.guesses))
        return Extent(landmarks, guesses, self.ends)


@dataclass
class Schedule:
    name: str
    rates: Callable[[Sequence[int]], Array]  # [step, group], from now on. NaN where it cannot say
    extent: Extent
    recipe: Recipe | None = None
    bases: list[float] = field(default_factory=list)  # the rate that each group was made with
    groups: dict[str, int] = field(default_factory=dict)  # by the weight's name
    period: float = math.inf  # float32's error in its formula grows with each of these
    cycles_momentum: bool = False
