"""What one side's optimizer did to a parameter, step by step, read as a reference optimizer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..judge.diagnosis import constant_factor, narrowed, simplest
from ..pieces import Spec, from_spec, options
from ..recording.recording import Array
from ..siblings import reference as ref
from ..twins.allowance import step_slack
from ..twins.rounding import PLAIN, largest
from .readers.updates import NEUTRAL
from .readings import Reading, alternatives

MOST_KEPT = 4096  # numbers of each parameter. An optimizer treats them all alike
# What an optimizer is given: the mean of the gradients since its last update, their sum, that on
# top of what it was given before, or whatever else the user's code made of them.
FRESH, SUMMED, STALE, HOOKED = "fresh", "summed", "stale", "hooked"


def kept(array: Array) -> Array:
    return array.flat[:: max(array.size // MOST_KEPT, 1) | 1]


def completed(spec: Spec) -> Spec:
    """With every setting that its kind has, and no other."""
    spec = NEUTRAL | spec | {"kind": spec["kind"].replace("adamw", "adam")}
    if spec["kind"] not in ref.OPTIMIZERS:
        return options(ref.Optimizer()) | spec
    return {name: spec[name] for name in ("kind", *NEUTRAL)} | options(from_spec(spec))


@dataclass
class Update:
    step: int
    batches: int  # whose gradients it took in
    spec: Spec
    w: Array
    g: Array  # the mean over those batches, without any penalty
    change: Array
    norms: tuple[float, float]  # of its whole gradient, and of all the gradients together
    hooked: Array | None  # the gradient as the user's code left it, if that changed it
    hooked_sizes: tuple[float, float]  # its norm and its largest number then
    is_whole: bool  # these are all of its numbers

    @property
    def given(self) -> Array:
        return self.g if self.hooked is None else self.hooked


@dataclass(eq=False)
class History:
    name: str
    precision: str
    earlier_steps: int
    state: dict[str, Array]  # the optimizer's, before the first of these updates
    updates: list[Update] = field(default_factory=list)
    learned: Spec | None = field(default_factory=dict)  # what no setting says. None: nothing fits

    @cached_property
    def told(self) -> Spec:
        """A penalty is measured, which takes weights that have left zero."""
        late = {"l2": self.updates[-1].spec["l2"], "leak": None, "gradients": FRESH}
        return self.updates[0].spec | late

    @property
    def rates(self) -> tuple[float, ...]:
        return tuple(update.spec["lr"] for update in self.updates)

    @property
    def settings(self) -> Spec:
        """ "lr" has a rate for each update."""
        return self.told | {"lr": self.rates} | (self.learned or {})

    @property
    def has_reference(self) -> bool:
        told = self.told
        return told["kind"] in ref.OPTIMIZERS and not (told["dampening"] or told["lr_decay"])

    def simulated(self, changes: Spec) -> Array:
        """The changes that the reference makes with these settings."""
        rates, found = changes.get("lr", self.rates), []
        source = changes.get("gradients", FRESH)
        state: dict[str, Array] = {}
        for t, update in enumerate(self.updates):
            lr = rates[t] if t < len(rates) else update.spec["lr"]
            piece = Reading(from_spec(update.spec)).having(changes | {"lr": lr}).acting
            w, scale = update.w.copy(), update.batches if source == SUMMED else 1
            if t == 0:
                state = piece.start(w) | self.state_for(piece)
            g = scale * piece.penalized(w, update.given if source in (STALE, HOOKED) else update.g)
            own, total = (scale * size for size in update.norms)
            rest = np.sqrt(np.maximum([own**2 - np.vdot(g, g), total**2 - own**2], 0))
            if update.is_whole:
                rest[0] = 0
            g = piece.clipped([np.append(g, rest[0]), rest[1:]])[0][:-1]
            g = -g if (update.spec | changes)["maximize"] else g
            piece.step(w, g, state, self.earlier_steps + t + 1)
            found.append(w - update.w)
        return np.array(found)

    def state_for(self, piece: Any) -> dict[str, Array]:
        state, own = dict(self.state), self.settings
        if "velocity" in state and piece.lr_position != own["lr_position"] and own["lr"][0]:
            power = 1 if own["lr_position"] == "outside" else -1
            state["velocity"] = state["velocity"] * own["lr"][0] ** power
        return state

    def stacked(self, name: str) -> Array:
        return np.array([getattr(update, name) for update in self.updates])

    def fits(self, changes: Spec) -> bool:
        seen = self.stacked("change")
        allowed = 4 * PLAIN[self.precision] * largest(seen) + 1e-15 * np.abs(self.stacked("w"))
        return bool((np.abs(self.simulated(changes) - seen) <= allowed).all())

    def effect_of(self, changes: Spec) -> tuple[int | None, float]:
        """The first step that these settings change beyond rounding, and the most that they change
        one, as a share of its size."""
        own = self.simulated(self.learned or {})
        other = self.simulated((self.learned or {}) | changes)
        steps, shares = [], []
        for update, a, b in zip(self.updates, own, other, strict=True):
            rounding = PLAIN[self.precision] * abs(a)
            allowed = step_slack(a, update.w, self.precision) + rounding
            if not (np.abs(a - b) <= allowed).all():
                steps.append(update.step)
            shares.append(share_between(a, b))
        return min(steps, default=None), max(shares)


Two = tuple[History, History]  # one parameter on both sides


def share_between(a: Array, b: Array) -> float:
    return largest(a - b) / (max(largest(a), largest(b)) or 1)


def read_histories(histories: list[History], is_stock: bool) -> None:
    """Finds what an optimizer does that its settings do not say. What shows on one parameter is
    taken to hold for the others too, as far as their numbers allow."""
    histories = [history for history in histories if history.has_reference]
    shared: Spec = {}
    clips = list(clippings(histories))
    for history in histories:
        history.learned = {}
        history.learned = next(
            filter(history.fits, guesses(history, clips, shared, is_stock)), None
        )
        if history.learned and history.learned.get("gradients") != HOOKED:
            shared = {
                k: v for k, v in history.learned.items() if k not in ("weight_decay", "decay", "lr")
            }
    for history in histories if shared else ():
        if history.learned is not None and history.fits(history.learned | shared):
            history.learned = history.learned | shared


def guesses(history: History, clips: list[Spec], shared: Spec, is_stock: bool) -> Iterator[Spec]:
    bases: list[Spec] = [shared, {}, *clips]
    if history.updates[0].batches > 1:
        bases += [base | {"gradients": SUMMED} for base in bases]
    yield from bases
    for base in bases:
        yield from (base | decay for decay in decays(history, base))
    if history.precision == "float64" or not is_stock:
        for base in bases:
            yield from other_conventions(history, base)
    if any(update.hooked is not None for update in history.updates):
        source = {"gradients": STALE if is_stale(history) else HOOKED}
        yield source
        if history.precision == "float64":
            yield from other_conventions(history, source)


def other_conventions(history: History, base: Spec) -> Iterator[Spec]:
    told = Reading(from_spec(history.told))
    for other in alternatives(told.having(base), history.precision):
        changes = base | {k: v for k, v in other.settings().items() if history.told[k] != v}
        if "lr" not in changes:
            yield changes
        elif math.isclose(changes["lr"], history.rates[0], rel_tol=1e-6):
            yield changes | {"lr": tuple(map(narrowed, history.rates))}


def decays(history: History, base: Spec) -> Iterator[Spec]:
    """How the user's code may have decayed the weights, or spared this one."""
    if history.told["weight_decay"]:
        yield {"weight_decay": 0.0}
        return
    w, rates = history.stacked("w"), np.array(history.rates)[:, None]
    amounts = {
        "decoupled": constant_factor(
            history.simulated(base) - history.stacked("change"), rates * w
        ),
        "coupled": constant_factor(history.stacked("given") - history.stacked("g"), w),
    }
    for decay, amount in amounts.items():
        for each in dict.fromkeys(simplest(amount)) if amount and amount > 0 else ():
            if each != amount or each == float(f"{each:.6g}"):  # a number that someone would write
                yield {"weight_decay": each, "decay": decay}


def is_stale(history: History) -> bool:
    """Whether each gradient came on top of the one before. Clipping may then have shrunk it."""

    def factor(got: Array, expected: Array) -> float | None:
        best = constant_factor(got, expected)
        return best if best and share_between(got, best * expected) < 1e-6 else None

    found = []
    for last, update in zip(history.updates, history.updates[1:], strict=False):
        sums = (last.given + count * update.g for count in {1, update.batches})
        best = next(filter(None, (factor(update.given, each) for each in sums)), None)
        found.append(best and (math.isclose(best, 1) or not factor(update.given, update.g)))
    return bool(found) and all(found)


def clippings(histories: list[History]) -> Iterator[Spec]:
    """How the user's code may have clipped the gradients, going by what it left of them."""
    by_step: dict[int, list[Update]] = {}
    for history in histories:
        for update in history.updates:
            by_step.setdefault(update.step, []).append(update)
    hooked = [each for each in by_step.values() if any(u.hooked is not None for u in each)]
    for updates in hooked[:1] + hooked[1:][-1:]:
        norms, peaks = zip(*(update.hooked_sizes for update in updates), strict=True)
        limits = {"global_norm": math.hypot(*norms), "norm": max(norms), "value": max(peaks)}
        for clip, limit in limits.items():
            offsets = [updates[0].spec["clip_offset"], *((1e-6, 0.0) if "norm" in clip else ())]
            for offset in dict.fromkeys(offsets) if limit else ():
                yield {"clip": clip, "clip_limit": float(f"{limit:.3g}"), "clip_offset": offset}
