"""Chooses the fix for each difference between two updates, stock settings first.

A new optimizer replaces the one before. So the fixes that stock settings make come first, and
each mends them all; those that need a class of ours come last, and each mends everything.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..names import abridged, name_of
from ..pieces import Spec
from .contrasts import CLIPPING, is_plain_sgd
from .differences import Changes, Difference
from .findings import Findings
from .optimizer_code import BUILT_IN_OFFSET, Line, clipping_code, new_optimizer, penalty_fix
from .readers.updates import OWN_KIND
from .schedules import Schedules
from .steps import History
from .trainers import Trainers

BY_HAND = {"clip": "clipping", "weight_decay": "weight decay"}


class Fix(NamedTuple):
    text: str
    side: int
    stock: str = ""
    stock_error: str = ""


@dataclass(eq=False)
class Mending:
    difference: Difference
    side: int
    exact: Changes
    nearest: Changes = field(default_factory=dict)  # in stock settings, if `exact` is not
    error: float = 0.0  # what those leave, as a share of a step


class Fixes:
    def __init__(
        self, findings: Findings, trainers: Trainers, schedules: Schedules, found: list[Difference]
    ) -> None:
        self.findings, self.trainers, self.schedules = findings, trainers, schedules
        self.stated = [difference for difference in found if difference.cause.fix]
        mendable = [difference for difference in found if not difference.cause.fix]
        self.mendings = [self.mending(d, 1 if d.side is None else d.side) for d in mendable]
        self.has_turned = False  # to the first side, for want of a fix on the second
        free = [m for m in self.mendings if m.difference.side is None]
        if free and self.code(1, [m.exact for m in free]) is None:
            # What the port cannot be given at all, such as a rate for each group in Keras.
            stuck = [m for m in free if self.code(1, [m.exact]) is None] or free
            moved = [m for m in free if m in stuck or trainers[0].framework != "reference"]
            others = {m: self.mending(m.difference, 0) for m in moved}
            changes = [m.exact for m in others.values()]
            if all(changes) and self.code(0, changes):
                self.mendings = [others.get(m, m) for m in self.mendings]
                self.has_turned = True

    def in_order(self) -> Iterator[tuple[Difference, Fix]]:
        for mending in sorted(self.mendings, key=lambda m: (bool(m.nearest), is_penalty(m.exact))):
            yield mending.difference, self.fix(mending)
        for difference in sorted(self.stated, key=lambda d: d.cause.code == "unknown"):
            side = 1 if difference.side is None else difference.side
            yield difference, Fix(difference.cause.fix, side)

    def mending(self, difference: Difference, side: int) -> Mending:
        """Tries each stock stand-in for the wanted settings on the other side's own steps."""
        found = Mending(difference, side, difference.changes[side])
        trials: dict[int, list[tuple[str, Spec, int | None, float]]] = {}
        for two in difference.twos:
            name, theirs = two[side].name, two[1 - side]
            if name in found.exact and theirs.has_reference:
                options = stand_ins(
                    found.exact[name], theirs.settings, self.trainers[side].framework
                )
                for n, option in enumerate(options):
                    trials.setdefault(n, []).append((name, option, *theirs.effect_of(option)))
        if not trials:
            return found
        best = min(trials.values(), key=lambda each: max(share for *_, share in each))
        nearest = found.exact | {name: found.exact[name] | option for name, option, *_ in best}
        keys = {key for _, option, *_ in best for key in option}
        later = "lr_position" in keys and any(map(self.schedules.changes_later, difference.twos))
        if later or "decay" in keys or any(step for _, _, step, _ in best):
            found.nearest, found.error = nearest, max(share for *_, share in best)
        else:
            found.exact = nearest
        return found

    def fix(self, mending: Mending) -> Fix:
        side, allow = mending.side, self.findings.allow
        mended = [
            m
            for m in self.mendings
            if m.side == side and (m is mending or m.difference.cause.code not in allow)
        ]
        stock = [m.exact for m in mended if not m.nearest]
        if not mending.nearest:
            return Fix(self.text(side, mending.exact, stock), side)
        others = [m for m in mended if m.nearest]
        exact = self.text(side, mending.exact, [*stock, *(m.exact for m in others)])
        nearest = self.text(side, mending.nearest, [*stock, *(m.nearest for m in others)])
        error = f"a gap of up to {mending.error:.1e} of a step's size"
        if any("l2" in changes for changes in mending.nearest.values()) and mending.error < 1e-9:
            error = "no gap in these steps, but a loss that is reported with the penalty"
        elif mending.error < 1e-9:
            error = "no gap in these steps, but one in later steps"
        return Fix(exact, side, nearest, error)

    def text(self, side: int, own: Changes, together: list[Changes]) -> str:
        trainer = self.trainers[side]
        penalties = {name: changes["l2"] for name, changes in own.items() if "l2" in changes}
        if is_penalty(own):
            return penalty_fix(trainer.side, penalties)
        if self.is_clipping_in_loop(side, own):
            history = next(iter(self.histories(side).values()))
            code = clipping_code(history.told | next(iter(own.values())))
            if not code:
                return "remove the clipping from the loop"
            place = (
                "in place of its clipping"
                if self.by_hand(side, "clip")
                else "before optimizer.step()"
            )
            return f"{code}  # in the loop, {place}"
        line = self.code(side, together)
        if line is None:
            other, names = self.findings.titles[1 - side], abridged(list(own))
            return f"none stock: write an update that treats {names} as {other} does"
        if side == 0 and self.has_turned:
            line.remarks.append(f"as no one optimizer in {self.findings.titles[1]} can follow it")
        if penalties:
            line.remarks.append(f"and {penalty_fix(trainer.side, penalties).replace('  # ', ' ')}")
        return line.text

    def histories(self, side: int) -> dict[str, History]:
        return self.schedules.trial.tracks[side].histories

    def by_hand(self, side: int, name: str) -> bool:
        """Whether this side's own code sees to a setting."""
        each = (h for h in self.histories(side).values() if h.told[name] in ("none", 0))
        return any((history.learned or {}).get(name, 0) not in ("none", 0) for history in each)

    def is_clipping_in_loop(self, side: int, changes: Changes) -> bool:
        trainer = self.trainers[side]
        return (
            trainer.framework == "torch"
            and trainer.side.step is not None
            and all(history.told["clip"] == "none" for history in self.histories(side).values())
            and all(set(each) == set(CLIPPING) for each in changes.values())
        )

    def code(self, side: int, together: list[Changes]) -> Line | None:
        """One new optimizer with all these changes, and the side's other settings as they are."""
        trainer, course, wanted = self.trainers[side], self.schedules.courses[side], {}
        setup, histories = trainer.setup, self.histories(side)
        together = [each for each in together if not self.is_clipping_in_loop(side, each)]
        changed = {name for each in together for changes in each.values() for name in changes}
        for name, history in histories.items():
            wanted[name] = history.told | course.settings(history)
            if setup.has_hooks and self.by_hand(side, "clip"):  # the new one needs it again
                wanted[name] |= {k: v for k, v in (history.learned or {}).items() if "clip" in k}
            for changes in together:
                wanted[name] |= changes.get(name, {})
        if not wanted or any(spec["kind"] == OWN_KIND for spec in wanted.values()):
            return None
        if (line := new_optimizer(trainer, wanted)) is None:
            return None
        for name, words in BY_HAND.items():
            if name in changed and self.by_hand(side, name) and not setup.has_hooks:
                line.remarks.append(f"and remove your own {words}")
        if not course.schedule and any(len(set(h.rates)) > 1 for h in histories.values()):
            line.remarks.append(
                "and stop setting the rate by hand"
                if "schedule" in changed
                else "with your schedule in place of the first step's rate"
            )
        if setup.has_hooks:
            line.remarks.append("and any other hooks of the old one")
        if not setup.is_stock:
            line.remarks.append(f"or give these settings to your {name_of(setup.optimizer)}")
        return line


def is_penalty(changes: Changes) -> bool:
    return bool(changes) and all(set(each) == {"l2"} for each in changes.values())


def stand_ins(changes: Spec, wanted: Spec, framework: str) -> list[Spec]:
    """What stock classes offer for those of these changes that they cannot make."""
    if framework == "reference":
        return []
    is_keras, is_adam = framework == "tensorflow", wanted["kind"] == "adam"
    stock: Spec = {}
    if "eps_position" in wanted and is_adam:
        stock["eps_position"] = "before_correction" if is_keras else "after_correction"
    elif "eps_position" in wanted:
        stock["eps_position"] = "inside_root" if is_keras else "outside_root"
    if wanted.get("momentum"):
        stock["lr_position"] = "inside" if is_keras else "outside"
    if "norm" in wanted["clip"]:
        stock["clip_offset"] = 0.0 if is_keras else BUILT_IN_OFFSET
    if wanted["weight_decay"] and not is_plain_sgd(wanted) and (is_keras or not is_adam):
        stock["decay"] = "decoupled" if is_keras else "coupled"
    stock = {name: value for name, value in stock.items() if changes.get(name, value) != value}
    found = [stock] if stock else []
    if "eps_position" in stock and not is_adam:
        found.append(stock | {"eps": wanted["eps"] ** (2 if is_keras else 0.5)})
    if "eps_position" in stock and wanted["kind"] == "adagrad" and not is_keras:
        start = wanted["initial_accumulator"] + wanted["eps"]
        found.append(stock | {"eps": 0.0, "initial_accumulator": start})
    if "decay" in stock and is_keras:
        l2 = wanted["l2"] + wanted["weight_decay"] / 2
        found.append(stock | {"weight_decay": 0.0, "l2": l2})
    return found
