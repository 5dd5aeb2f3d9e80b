"""What one side's optimizer did to a parameter, step by step, read as a reference optimizer."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..pieces import Spec, from_spec
from ..recording.recording import Array, Weight
from ..twins.allowance import step_slack
from ..twins.pool import norm
from ..twins.replay import Replay
from ..twins.results import final, start_of_update
from ..twins.rounding import PLAIN, largest
from .readings import Reading, alternatives

MOST_KEPT = 1024  # numbers of each parameter. An optimizer treats them all alike
# Options that mean nothing while another is off.
NEEDS = {"decay": "weight_decay", "lr_position": "momentum", "nesterov": "momentum"}


def kept(array: Array) -> Array:
    return array.flat[:: max(array.size // MOST_KEPT, 1) | 1]


@dataclass
class Step:
    spec: Spec
    w: Array
    g: Array  # without any penalty
    change: Array
    norms: tuple[float, float]  # of its whole gradient, and of all the gradients together
    hooked: Array | None  # the gradient as hooks left it, if they changed it
    hooked_sizes: tuple[float, float]  # its norm and its largest number then


@dataclass(eq=False)
class History:
    name: str
    precision: str
    earlier_steps: int
    state: dict[str, Array]  # the optimizer's, before the first of these steps
    steps: list[Step] = field(default_factory=list)
    learned: Spec | None = None  # what its settings do not say. None: no reading fits

    @classmethod
    def of(cls, weight: Weight, precision: str) -> "History":
        state = {name: kept(array).astype(float) for name, array in weight.state.items()}
        return cls(weight.name, precision, weight.earlier_steps, state)

    def extend(self, replay: Replay, weight: Weight, l2: float, total_norm: float) -> None:
        """`l2` is the penalty that its gradient holds."""
        assert weight.optimizer and weight.gradient is not None
        whole, w = replay[weight.gradient], kept(replay[start_of_update(weight)])
        spec = weight.optimizer | {"kind": weight.optimizer["kind"].replace("adamw", "adam")}
        if l2 or spec.get("l2_on") == "all":
            spec |= {"l2": l2 or spec["l2"], "l2_on": "all"}
        elif whole.ndim < 2:  # a reference optimizer adds its own, and spares vectors
            spec["l2"] = 0.0
        hooked = whole if weight.hooked_gradient is None else replay[weight.hooked_gradient]
        is_hooked = not np.array_equal(kept(hooked), kept(whole))
        sizes = (norm(hooked), largest(hooked)) if is_hooked else (norm(whole), 0.0)
        change, g = kept(replay[final(weight)]) - w, kept(whole) - 2 * l2 * w
        norms = sizes[0] if not is_hooked else norm(whole), total_norm
        spec["l2_on"] = "all"
        self.steps.append(
            Step(spec, w, g, change, norms, kept(hooked) if is_hooked else None, sizes)
        )

    @cached_property
    def told(self) -> Reading:
        return Reading(from_spec(self.steps[0].spec))

    @property
    def rates(self) -> tuple[float, ...]:
        return tuple(step.spec["lr"] for step in self.steps)

    @property
    def reading(self) -> Reading:
        return self.told.having(self.learned or {})

    def simulated(self, changes: Spec, hooked: bool = False) -> Array:
        """The changes that the reference makes with these settings. "lr" has a rate a step."""
        rates, found = changes.get("lr", self.rates), []
        state: dict[str, Array] = {}
        for t, (step, lr) in enumerate(zip(self.steps, rates, strict=False), 1):
            piece = Reading(from_spec(step.spec)).having(changes | {"lr": lr}).acting
            w = step.w.copy()
            if t == 1:
                state = piece.start(w) | self.state_for(piece)
            g = piece.penalized(w, step.hooked if hooked and step.hooked is not None else step.g)
            own, total = step.norms
            rest = np.sqrt(np.maximum([own**2 - np.vdot(g, g), total**2 - own**2], 0))
            if step.g.size <= MOST_KEPT:
                rest[0] = 0
            g = piece.clipped([np.append(g, rest[0]), rest[1:]])[0][:-1]
            piece.step(w, g, state, self.earlier_steps + t)
            found.append(w - step.w)
        return np.array(found)

    def state_for(self, piece: Any) -> dict[str, Array]:
        state, own = dict(self.state), self.reading.piece
        if "velocity" in state and piece.lr_position != own.lr_position and own.lr:
            state["velocity"] = state["velocity"] * own.lr ** (
                1 if own.lr_position == "outside" else -1
            )
        return state

    def fits(self, changes: Spec, hooked: bool = False) -> bool:
        seen, weights = (
            np.array([getattr(s, name) for s in self.steps]) for name in ("change", "w")
        )
        allowed = 4 * PLAIN[self.precision] * largest(seen) + 1e-15 * np.abs(weights)
        return bool((np.abs(self.simulated(changes, hooked) - seen) <= allowed).all())

    def first_step_changed_by(self, changes: Spec) -> int | None:
        own = self.simulated(self.learned or {})
        gaps = np.abs(self.simulated((self.learned or {}) | changes) - own)
        for t, step in enumerate(self.steps):
            allowed = step_slack(own[t], step.w, self.precision) + PLAIN[self.precision] * abs(
                own[t]
            )
            if not (gaps[t] <= allowed).all():
                return t + 1
        return None


Two = tuple[History, History]  # one parameter on both sides


def comparable(two: Two) -> tuple[Spec, Spec]:
    """Both sides' settings, made equal wherever a difference cannot matter."""
    a, b = (history.reading.settings() | {"lr": history.rates} for history in two)
    for each, history in zip((a, b), two, strict=True):
        each["lr"] = (history.learned or {}).get("lr", history.rates)
    for name, needed in NEEDS.items():
        if name in a and not (a[needed] and b[needed]):
            a[name] = b[name] = a[name] if a[needed] else b[name]
    return a, b


def read_histories(histories: list[History]) -> None:
    """Finds what an optimizer does that its settings do not say. What shows on one parameter is
    taken to hold for the others too, as far as their numbers allow."""
    shared: Spec = {}
    for history in histories:
        fitting = (
            changes for changes in guesses(history, histories, shared) if history.fits(changes)
        )
        history.learned = next(fitting, None)
        shared = {k: v for k, v in (history.learned or shared).items() if k != "weight_decay"}
    for history in histories if shared else ():
        if history.learned is not None and history.fits(history.learned | shared):
            history.learned |= shared


def guesses(history: History, histories: list[History], shared: Spec) -> Iterator[Spec]:
    bases: list[Spec] = [shared, {}, *clippings(histories)]
    if history.told.piece.weight_decay:  # Keras does not tell which variables it was told to spare
        bases += [base | {"weight_decay": 0.0} for base in bases]
    yield from bases
    told = history.told.settings()
    for base in bases:
        for other in alternatives(history.told.having(base), history.precision):
            changes = {
                name: value for name, value in other.settings().items() if told[name] != value
            }
            if "lr" not in changes:
                yield changes
            elif math.isclose(changes["lr"], told["lr"], rel_tol=1e-6):
                yield changes | {"lr": tuple(float(np.float32(lr)) for lr in history.rates)}


def clippings(histories: list[History]) -> Iterator[Spec]:
    """How a hook may have clipped the gradients, going by what it left of them."""
    for steps in zip(*(history.steps for history in histories), strict=False):
        if any(step.hooked is not None for step in steps):
            norms, peaks = zip(*(step.hooked_sizes for step in steps), strict=True)
            limits = {"global_norm": math.hypot(*norms), "norm": max(norms), "value": max(peaks)}
            for (clip, limit), offset in itertools.product(limits.items(), (1e-6, 0.0)):
                if "norm" in clip or not offset:
                    yield {"clip": clip, "clip_limit": float(f"{limit:.3g}"), "clip_offset": offset}
            return
