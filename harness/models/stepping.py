"""Reads what one side's optimizer did to each parameter."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..judge.bounded import Bounded
from ..judge.diagnosis import constant_factor, narrowed, simplest
from ..judge.measure import Measure, measure
from ..judge.operations import Update
from ..pieces import Spec, from_spec
from ..siblings import ports
from .chain import Link
from .layers import Overflow
from .reading import Reading, alternatives, first_that_fits
from .side import Side
from .threads import for_each

Weight = ports.traces.Weight
VELOCITY = "optimizer's velocity"


def read_penalties(side: Side, chain: list[Link]) -> dict[Weight, float]:
    """Each weight's L2 coefficient, from the gradient that the loss sends it directly."""
    coefficients = {}
    for weight in (w for link in chain for w in link.weights.values()):
        if (gradient := weight.penalty_gradient) is None or not gradient.any():
            continue
        w = Bounded.exact(weight.value, gradient.dtype)
        guesses = list(simplest((constant_factor(gradient, w.value) or 0) / 2))
        guesses[1:1] = [narrowed(guesses[0])]
        fitting = (c for c in guesses if measure("", gradient, w * c * 2 + 0).passed)
        if (coefficient := next(fitting, None)) is None:
            raise side.refusal(f"the penalty on {weight.name}: it is not L2")
        coefficients[weight] = coefficient
    return coefficients


@dataclass
class Stepping(Update):
    """An update that can also be tried with the other side's optimizer, whose state may differ."""

    last_lr: float = 0.0
    lr_position: str | None = None  # how the recorded velocity is held, once that is known

    def converts(self, piece: Any) -> bool:
        position = getattr(piece, "lr_position", None)
        return None not in (position, self.lr_position) and position != self.lr_position

    def start(self, piece: Any, w: Any, rows: slice) -> Spec:
        state = super().start(piece, w, rows)
        if "velocity" in self.slots and self.converts(piece):
            state["velocity"] = moved(state["velocity"], self.last_lr, piece.lr_position)
        return state

    def recompute(self, piece: Any, rows: slice = slice(None)) -> Spec:
        expected = super().recompute(piece, rows)
        if VELOCITY in expected and self.converts(piece) and piece.lr:
            expected[VELOCITY] = moved(expected[VELOCITY], piece.lr, self.lr_position)
        elif self.converts(piece):
            expected.pop(VELOCITY, None)
        # State that this optimizer does not keep can only show in a later step's weights.
        missing: Any = {k: slot for k, slot in self.results.items() if k not in expected}
        return expected | {name: self.exact(slot[rows]) for name, slot in missing.items()}


def moved(velocity: Any, lr: float, position: str | None) -> Any:
    """The velocity with the learning rate moved inside it, or outside."""
    return velocity * lr if position == "inside" else velocity / (lr or 1)


@dataclass
class Step:
    weight: Weight
    operation: Stepping
    reading: Reading
    measures: list[Measure] = field(default_factory=list)

    @property
    def verified(self) -> bool:
        return bool(self.measures) and all(m.passed for m in self.measures)

    def read_as(self, reading: Reading) -> None:
        self.reading = reading
        self.operation.lr_position = getattr(reading.piece, "lr_position", None)
        try:
            self.measures = self.operation.measures(reading.acting)
        except (ValueError, IndexError):
            self.measures = []


class Reader:
    """Reads one side's optimizer, step after step."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.rates: dict[str, float] = {}  # each weight's last learning rate
        self.learned: Spec = {}  # what its settings do not show, as last found

    def read(self, chain: list[Link], l2: dict[Weight, float], number: int) -> dict[Weight, Step]:
        stepped = [w for link in chain for w in link.weights.values() if w.optimizer]
        steps = [self.step(stepped, place, l2) for place in range(len(stepped))]
        for_each(self.try_learned, steps, lambda step: step.weight.value.size)
        for step in steps:
            if not step.verified and self.learn(step, stepped, number):
                # On the others too, even where the difference was too small to show.
                others = [other for other in steps if other is not step]
                for_each(self.try_learned, others, lambda other: other.weight.value.size)
        return {step.weight: step for step in steps}

    def try_learned(self, step: Step) -> None:
        fitting = step.reading if step.verified else None
        step.read_as(Reading(step.operation.piece).having(self.learned))
        if fitting and not step.verified:
            step.read_as(fitting)

    def step(self, stepped: list[Weight], place: int, l2: dict[Weight, float]) -> Step:
        weight = stepped[place]
        spec = dict(weight.optimizer or {})
        spec["kind"] = spec["kind"].replace("adamw", "adam")
        if not spec["l2"]:  # only the reference's optimizers add a penalty themselves
            spec |= {"l2": l2.get(weight, 0.0), "l2_on": "all"}
        piece = from_spec(spec)
        together = piece.clip == "global_norm" or self.side.framework == "torch"  # a hook may clip
        gradients: list[Any] = [
            w.gradient + w.penalty_gradient  # type: ignore[operator]
            if together and w in l2 and w is not weight
            else w.gradient
            for w in stepped
        ]
        results = {f"optimizer's {name}": slot for name, slot in weight.slots_after.items()}
        slots = {} if weight.t == 1 else weight.slots  # so that the starting state is judged
        inputs = [w.value for w in stepped], gradients, place, slots, weight.t, bool(l2)
        last_lr, self.rates[weight.name] = self.rates.get(weight.name, piece.lr), piece.lr
        results = {"new value": weight.after} | results
        operation = Stepping(weight.name, piece, results, weight.after.dtype, *inputs, last_lr)
        return Step(weight, operation, Reading(piece))

    def learn(self, step: Step, stepped: list[Weight], number: int) -> bool:
        """Looks for what the optimizer does that its settings do not say. Returns whether that
        is news for the other parameters too."""
        operation = replace(step.operation, lr_position=None)
        if any(m.overflowed for m in step.measures) or not operation.has_finite_inputs():
            raise Overflow(f"{self.side.title} overflowed at step {number}, in {step.weight.name}")
        told = Reading(operation.piece)
        bases = [told, *(told.having(clip) for clip in clippings(stepped))]
        if told.piece.weight_decay:  # Keras does not tell which variables it was told to spare
            bases += [base.having({"weight_decay": 0.0}) for base in bases]
        known = [base.having(self.learned) for base in bases if self.learned]
        others: Iterator[Reading] = itertools.chain(
            known, bases, *(alternatives(base, operation.dtype) for base in bases)
        )
        if step.weight.used_gradient is not None and not np.array_equal(
            step.weight.used_gradient,
            step.weight.gradient,  # type: ignore[arg-type]
        ):  # a hook that scales the gradient must not pass for another learning rate
            others = (other for other in others if other.piece.lr == told.piece.lr)
        before = self.learned
        if better := first_that_fits([operation], others):
            own = told.settings()
            self.learned = {
                name: value
                for name, value in better.settings().items()
                if own[name] != value and name != "lr" and (name != "weight_decay" or value)
            }
            step.read_as(better)
        return self.learned != before


def clippings(stepped: list[Weight]) -> Iterator[Spec]:
    """How a hook may have clipped the gradients, going by what it left of them."""
    used = [w.used_gradient.astype(float) for w in stepped if w.used_gradient is not None]
    if all(np.array_equal(w.used_gradient, w.gradient) for w in stepped) or not used:  # type: ignore[arg-type]
        return
    norms = [float(np.linalg.norm(g)) for g in used]
    limits = {
        "global_norm": math.hypot(*norms),
        "norm": max(norms),
        "value": max(np.abs(g).max() for g in used),
    }
    for clip, limit in limits.items():
        for offset in (1e-6, 0.0) if "norm" in clip else (0.0,):
            yield {"clip": clip, "clip_limit": float(f"{limit:.3g}"), "clip_offset": offset}
