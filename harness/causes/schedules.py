"""Compares the two sides' learning rates, as far ahead as their schedules can be read."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .. import conventions
from ..judge.findings import Cause
from ..names import listed
from ..pieces import Spec
from ..recording.recording import Array
from ..recording.schedule import MOST_STEPS, Extent, Recipe, Schedule
from ..siblings import reference as ref
from .differences import Difference, alone
from .schedule_recipes import for_keras, for_torch, scaled
from .steps import History, Two
from .trainers import Trainer, Trainers
from .trials import Trial

SAMPLES = 40  # steps at even distances, and as many at growing ones
ROUNDING = float(np.finfo("float32").eps)
PLAINLY = 0.01  # of the rate: the step that a finding shows is the first with such a gap
OWN_SCHEDULE = {"torch": "LambdaLR", "tensorflow": "LearningRateSchedule of your own"}


@dataclass(eq=False)
class Course:
    """One side's rates, by the update, counted from 0."""

    trainer: Trainer
    histories: Sequence[History]
    computed: dict[tuple[int, ...], Array] = field(default_factory=dict)

    @property
    def schedule(self) -> Schedule | None:
        return self.trainer.schedule

    @cached_property
    def is_known(self) -> bool:
        """Whether the rates beyond the steps taken can be told."""
        if self.schedule is None:
            is_steady = all(np.ptp(history.rates) == 0 for history in self.histories)
            is_read = self.trainer.setup.optimizer is not None or self.trainer.setup.is_plain
            return is_steady and is_read and not self.trainer.setup.sets_rate
        return self.trainer.pace is not None and all(
            np.allclose(h.rates, self.rates(h, range(len(h.rates))), 1e-4, 0, equal_nan=False)
            for h in self.histories
            if len(h.rates) == max(len(other.rates) for other in self.histories)
        )

    @property
    def name(self) -> str:
        if self.schedule:
            return self.schedule.name
        return "a constant rate" if self.is_known else "a rate set by its own code"

    @property
    def extent(self) -> Extent:
        own, pace = self.schedule.extent if self.schedule else Extent(), self.trainer.pace or 1
        return Extent(
            [n // pace for n in own.landmarks], [n // pace for n in own.guesses], own.ends
        )

    def rates(self, history: History, updates: Sequence[int]) -> Array:
        if self.schedule is None:
            return np.full(len(updates), history.rates[0])
        if (key := tuple(updates)) not in self.computed:
            self.computed[key] = self.schedule.rates(positions(updates, self.trainer.pace or 1))
        return self.computed[key][:, self.schedule.groups.get(history.name, 0)]

    def settings(self, history: History) -> Spec:
        """What a new optimizer would be made with. A schedule with no recipe goes by its name."""
        if self.schedule is None:
            return {"lr": history.rates[0], "schedule": None}
        bases, group = self.schedule.bases, self.schedule.groups.get(history.name, 0)
        rate = bases[group] if bases else history.rates[0]
        return {"lr": rate, "schedule": self.schedule.recipe or self.schedule.name}


def positions(updates: Sequence[int], pace: int) -> list[int]:
    return [(update + 1) * pace - 1 for update in updates]


def sampled(extents: Sequence[Extent]) -> list[int]:
    """The updates to compare. Where one schedule has an end, no guess goes beyond it."""
    known = [step for extent in extents for step in extent.landmarks if step <= MOST_STEPS]
    guesses = [step for extent in extents for step in extent.guesses]
    ends = any(extent.ends for extent in extents) and bool(known)
    last = max([*known, *(() if ends else guesses), 0]) + (0 if ends else 1)
    marks = sorted({*known, *guesses})
    near = (mark + offset for mark in marks[:: len(marks) // 30 + 1] for offset in (-1, 0, 1))
    spread = [*np.linspace(0, last, SAMPLES), *np.geomspace(1, max(last, 1), SAMPLES)]
    return sorted(
        {step for step in (*range(10), *near, *map(round, spread)) if 0 <= step <= last} | {0}
    )


@dataclass
class Rates:
    """Both sides' rates for one parameter."""

    updates: Array
    values: tuple[Array, Array]
    period: float

    def parted(self, a: Array, b: Array) -> Array:
        """Keras computes a schedule in float32, from numbers of the size of its highest rate."""
        larger = np.maximum(abs(a), abs(b))
        peak = larger.max(initial=0)
        drift = np.sqrt(larger * peak) * self.updates / self.period
        return abs(a - b) > ROUNDING * (8 * peak + 4 * drift)

    @property
    def differ(self) -> bool:
        return bool(self.parted(*self.values).any())

    @property
    def peaks(self) -> list[float]:
        return [float(abs(rates).max()) for rates in self.values]

    @property
    def differ_in_shape(self) -> bool:
        if not all(self.peaks):  # a rate of 0 throughout has any shape
            return False
        a, b = (rates / peak for rates, peak in zip(self.values, self.peaks, strict=True))
        return bool(self.parted(a, b).any())

    @property
    def differ_in_size(self) -> bool:
        if not self.differ_in_shape:
            return self.differ
        a, b = self.values
        return not math.isclose(*self.peaks, rel_tol=1e-3) and bool(
            self.parted(a, b)[0] or not a[0]
        )

    @property
    def shares(self) -> Array:
        a, b = self.values
        return np.where(self.parted(a, b), abs(a - b) / np.maximum(abs(a), abs(b)), 0)

    @property
    def shown(self) -> int:
        return int(np.argmax(self.shares >= min(PLAINLY, self.shares.max())))


class Schedules:
    def __init__(self, trainers: Trainers, trial: Trial, titles: tuple[str, str]) -> None:
        self.trial, self.titles = trial, titles
        self.courses = [
            Course(trainer, list(track.histories.values()))
            for trainer, track in zip(trainers, trial.tracks, strict=True)
        ]
        self.is_known = all(course.is_known for course in self.courses)
        self.steps = sampled([course.extent for course in self.courses]) if self.is_known else []
        self.adopted: dict[tuple[int, float], Spec | None] = {}

    def rates(self, two: Two) -> Rates:
        period = min((c.schedule.period for c in self.courses if c.schedule), default=np.inf)
        if not self.is_known:
            count = min(len(history.rates) for history in two)
            a, b = (np.array(history.rates[:count]) for history in two)
            return Rates(np.arange(count), (a, b), period)
        a, b = (course.rates(h, self.steps) for course, h in zip(self.courses, two, strict=True))
        told = np.isfinite(a) & np.isfinite(b)
        return Rates(np.array(self.steps)[told], (a[told], b[told]), period)

    def cut_short(self) -> int:
        """How many updates were compared, if a scheduler stopped well short of the horizon."""
        if not (self.is_known and (twos := self.trial.twos)):
            return 0
        last = int(self.rates(twos[0]).updates[-1])
        return last + 1 if last < self.steps[-1] - 2 else 0

    def changes_later(self, two: Two) -> bool:
        """Whether the first side's rate does."""
        rates = self.rates(two)
        return bool(rates.parted(rates.values[0], rates.values[0][:1]).any())

    def differences(self, two: Two, is_read: bool) -> Iterator[Difference]:
        if any(math.isnan(history.rates[0]) for history in two):  # an update written by hand
            return
        rates, is_missed = self.rates(two), two[1].name in self.trial.misses
        taken = rates.shares[rates.updates < len(two[1].rates)]
        if not (is_read or is_missed) and taken.max(initial=0) > PLAINLY:
            return  # the steps agree, so the user's code makes up for the rates
        has_peaks = self.is_known or not rates.differ_in_shape  # the first steps do not tell them
        if rates.differ_in_size and has_peaks and (is_read or is_missed):
            yield self.of_size(two, rates)
        if rates.differ_in_shape:
            yield self.of_shape(two, rates)
        cycles = [bool(c.schedule and c.schedule.cycles_momentum) for c in self.courses]
        if cycles[0] != cycles[1] and self.is_known:
            side = int(cycles[1])
            text = f"{self.courses[side].name} cycles the momentum too, in {self.titles[side]} only"
            fix = f"cycle_momentum=False  # as an argument of {self.courses[side].name}"
            effect = "Alone, it moves the momentum against the learning rate at every step."
            yield Difference(Cause("momentum-schedule", text, fix), [two], side=side, effect=effect)

    def step_of(self, two: Two, rates: Rates) -> int | None:
        """The first of the steps taken at which the rates differ."""
        update = rates.updates[np.argmax(rates.shares > 0)]
        return two[1].updates[update].step if update < len(two[1].updates) else None

    def of_size(self, two: Two, rates: Rates) -> Difference:
        peaks = [float(f"{peak:.7g}") for peak in rates.peaks]
        if not any(course.schedule for course in self.courses):
            peaks = rates.peaks
        code, text = conventions.describe(
            ref.SGD(), {"lr": peaks[0]}, {"lr": peaks[1]}, self.titles
        )
        found = Difference(Cause(code, text, ""), [two], step=self.step_of(two, rates))
        found.share = abs(peaks[0] - peaks[1]) / max(peaks)
        for side, course in enumerate(self.courses):
            own, factor = course.settings(two[side]), peaks[1 - side] / (peaks[side] or 1)
            if own["schedule"] is None and len(set(two[side].rates)) == 1:
                found.changes[side][two[side].name] = {"lr": peaks[1 - side]}
            elif isinstance(own["schedule"], Recipe):
                rate, recipe = float(f"{own['lr'] * factor:.7g}"), scaled(own["schedule"], factor)
                found.changes[side][two[side].name] = {"lr": rate, "schedule": recipe}
            elif side:
                found.cause = found.cause._replace(
                    fix=f"multiply each of its rates by {factor:.7g}"
                )
        return found

    def of_shape(self, two: Two, rates: Rates) -> Difference:
        shown, (first, second) = rates.shown, self.titles
        a, b = (values[shown] for values in rates.values)
        when = f"at step {rates.updates[shown] + 1:,}"
        start = "differ:" if rates.shares[0] else "start alike, but"
        digits = 6 if f"{a:.6g}" != f"{b:.6g}" else 9
        text = (
            f"the learning rates {start} {when} they are {a:.{digits}g} in {first} and "
            f"{b:.{digits}g} in {second}. {first} has {self.courses[0].name}, and {second} "
            f"{self.courses[1].name}"
        )
        found = Difference(Cause("schedule", text, ""), [two], step=self.step_of(two, rates))
        worst = int(rates.shares.argmax())
        found.effect = alone(rates.shares[worst], f", at step {rates.updates[worst] + 1:,}")
        for side in (0, 1):
            if settings := self.adopt(side, two[1 - side]):
                found.changes[side][two[side].name] = settings
        if not found.changes[1]:
            found.cause = found.cause._replace(fix=self.statement(rates))
        return found

    def statement(self, rates: Rates) -> str:
        places = sorted({0, rates.shown, len(rates.updates) - 1})
        examples = [f"{rates.values[0][n]:.6g} at step {rates.updates[n] + 1:,}" for n in places]
        means = OWN_SCHEDULE.get(self.courses[1].trainer.framework, "loop")
        return (
            f"no stock schedule was found to match: write a {means} that gives {self.titles[0]}'s "
            f"rates, such as {listed(examples)}"
        )

    def adopt(self, side: int, theirs: History) -> Spec | None:
        """The settings that give this side the other's rates."""
        source = self.courses[1 - side]
        given = source.settings(theirs)
        if source.schedule is None:
            return given if len(set(theirs.rates)) == 1 else None
        if (side, given["lr"]) not in self.adopted:
            try:
                self.adopted[side, given["lr"]] = self.translated(side, theirs, given)
            except (ArithmeticError, TypeError, ValueError):  # it has no such arguments
                self.adopted[side, given["lr"]] = None
        return self.adopted[side, given["lr"]]

    def translated(self, side: int, theirs: History, given: Spec) -> Spec | None:
        source, target = self.courses[1 - side], self.courses[side].trainer
        rate, recipe, pace = given["lr"], given["schedule"], target.setup.accumulation
        if not (isinstance(recipe, Recipe) and source.is_known) or target.framework == "reference":
            return None
        if target.framework == "tensorflow" != source.trainer.framework:
            recipe = for_keras(rate, recipe, pace)
        elif target.framework == "torch" != source.trainer.framework:
            rate, recipe = for_torch(recipe) or (rate, None)
        if recipe is None:
            return None
        built, steps = target.schedules.built(recipe, rate), sampled([source.extent])
        a, b = source.rates(theirs, steps), built.rates(positions(steps, pace))[:, 0]
        told = np.isfinite(a) & np.isfinite(b)
        period = min(built.period, source.schedule.period if source.schedule else np.inf)
        if told.mean() < 0.9 or Rates(np.array(steps)[told], (a[told], b[told]), period).differ:
            return None
        return {"lr": rate, "schedule": recipe}
