"""Names each difference between two sides' updates in one trial."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .. import conventions
from ..judge.diagnosis import narrowed
from ..judge.findings import Cause
from ..pieces import Spec
from ..siblings import reference as ref
from .contrasts import CLIPPING, DECAY, Contrast, contrasts, is_same, is_same_epsilon
from .differences import Difference
from .findings import Findings
from .schedules import Schedules
from .steps import FRESH, STALE, SUMMED, History, Two
from .trainers import Trainers
from .trials import Trial

L2_NOTE = "A penalty of l2 * sum(w^2) does what a coupled weight_decay of 2 * l2 does."
NADAM_NOTE = "Keras' Nadam has no such setting: its formula is PyTorch's with momentum_decay=1."
EPSILONS, KERAS_EPSILON = ("adam-epsilon", "root-epsilon"), 1e-7
CLIPS = {
    "none": "does not clip the gradients",
    "value": "clips each number to {:g}",
    "norm": "clips each gradient's own norm to {:g}",
    "global_norm": "clips the norm of all gradients together to {:g}",
}


@dataclass
class Comparison:
    findings: Findings
    trainers: Trainers
    trial: Trial
    schedules: Schedules
    is_read: bool

    def differences(self, two: Two) -> list[Difference]:
        """Those that do not count here are listed too: a fix must hold for every parameter."""
        found = list(self.schedules.differences(two, self.is_read))
        if not self.is_read and any(history.learned is None for history in two):
            return found
        a, b = (history.settings for history in two)
        second = self.trainers[1]
        takes_penalty = second.framework == "tensorflow" and second.side.step is None
        each = list(contrasts(a, b, self.schedules.changes_later(two), takes_penalty))
        if self.may_hide_penalty(two):
            each = [contrast for contrast in each if contrast.names[0] not in DECAY]
        if a["lr"] != b["lr"] and not found and np.allclose(a["lr"][0], b["lr"][0], 1e-6, 0):
            each.append(Contrast(("lr",), False))
        measured = [self.measured(two, contrast) for contrast in each]
        if any(d.cause.code in self.findings.allow and d.cause.code in EPSILONS for d in measured):
            measured += self.chosen_epsilon(two)
        is_missed = two[1].name in self.trial.misses
        if is_missed and not any(d.counts and d.step for d in (*found, *measured)):
            for difference in measured:  # it shows on the second side only, or only with others
                difference.counts |= bool(difference.step)
            if not any(d.counts and d.step for d in measured) and self.matter_together(two, each):
                for difference in (d for d in measured if d.share):
                    difference.counts = True
                    difference.step = min(self.trial.misses[two[1].name].steps)
        return found + measured

    def chosen_epsilon(self, two: Two) -> Iterator[Difference]:
        """To allow where epsilon sits, and its two defaults, is not to allow any value."""
        a, b = (history.settings for history in two)
        defaults = {getattr(ref.OPTIMIZERS.get(a["kind"]), "eps", None), KERAS_EPSILON}
        is_default = [any(is_same(s["eps"], default) for default in defaults) for s in (a, b)]
        if not (all(is_default) or is_same_epsilon(a, b)):
            found, titles = self.measured(two, Contrast(("eps",), True)), self.findings.titles
            text = f"epsilon is {a['eps']:.6g} in {titles[0]} and {b['eps']:.6g} in {titles[1]}"
            found.cause, found.counts = Cause("eps", text, ""), True
            yield found

    def may_hide_penalty(self, two: Two) -> bool:
        """A penalty in a PyTorch loss is measured, and weights that are all zero show none."""
        return not two[0].updates[-1].w.any() and any(
            trainer.framework == "torch" and any(h.told["l2"] for h in track.histories.values())
            for trainer, track in zip(self.trainers, self.trial.tracks, strict=True)
        )

    def matter_together(self, two: Two, each: list[Contrast]) -> bool:
        if not each or not all(history.has_reference for history in two):
            return False
        names = [name for contrast in each for name in contrast.names]
        is_whole = two[1].updates[0].is_whole
        if self.is_read and not is_whole and all(history.learned is not None for history in two):
            return True  # nothing else differs, so it shows in numbers that were not kept
        return any(two[n].effect_of(taken(two[1 - n], names))[0] for n in (0, 1))

    def measured(self, two: Two, contrast: Contrast) -> Difference:
        names, miss = contrast.names, self.trial.misses.get(two[1].name)
        tried = DECAY if "l2" in names else names
        found = Difference(self.cause(two, names), [two], side=self.at_fault(two, names))
        found.changes[0][two[0].name] = written(two[1], tried)
        found.changes[1][two[1].name] = contrast.mending or written(two[0], names)
        found.is_edge = not contrast.is_chosen and names != ("gradients",)
        found.counts = contrast.is_chosen and (self.is_read or self.is_foreseen(names))
        if not (miss or found.counts):
            return found
        if (
            "kind" in names
            or two[0].told["kind"] != two[1].told["kind"]
            or not all(history.has_reference for history in two)
        ):
            if miss and (contrast.is_chosen or names == ("gradients",)):
                found.counts, found.step = True, min(miss.steps)
            return found
        trials = [taken(two[1], tried), taken(two[0], names)]
        if contrast.mending and names != ("clip_offset",):
            trials[1] = contrast.mending
        effects = [history.effect_of(each) for history, each in zip(two, trials, strict=True)]
        found.share = max(share for _, share in effects)
        if miss:
            found.step = min(filter(None, (step for step, _ in effects)), default=None)
        if found.step and found.is_edge and found.side is None:
            # Once the rest is mended, the second side is the first but for this.
            sides = (0, 1) if self.findings.allow else (0,)
            found.counts = any(effects[n][0] for n in sides)
        elif found.step:
            found.counts = True
        return found

    def is_foreseen(self, names: tuple[str, ...]) -> bool:
        """Whatever else a loop does, the schedule will come to this."""
        return (
            names == ("lr_position",)
            and self.schedules.is_known
            and not any(trainer.setup.sets_momentum for trainer in self.trainers)
        )

    def at_fault(self, two: Two, names: tuple[str, ...]) -> int | None:
        """A slip, or a constant rounded to float32, is mended where it is, and never imitated."""
        for side in (1, 0):
            own, other = two[side].settings, two[1 - side].settings
            if {"l2", "weight_decay"} & set(names) and self.trainers[side].side.skips_penalties:
                return side
            if names == ("gradients",) and own["gradients"] != FRESH:
                return side
            if names == ("leak",) and own["leak"]:
                return side
            if len(names) == 1 and is_narrowed(own[names[0]], other[names[0]]):
                return side
        return None

    def cause(self, two: Two, names: tuple[str, ...]) -> Cause:
        titles, (a, b) = self.findings.titles, (history.settings for history in two)
        if names[0] == "kind":
            text = f"the optimizer is {a['kind']} in {titles[0]}, and {b['kind']} in {titles[1]}"
            return Cause("different-optimizer", text, "")
        if names == ("leak",):
            leak = (a["leak"] or b["leak"]).cause
            return leak._replace(text=f"in {titles[b['leak'] is not None]}, {leak.text}")
        if names == ("gradients",):
            side = int(b["gradients"] != FRESH)
            return self.gradient_cause(side, two[side])
        if names == CLIPPING:
            ways = (
                f"{t} {CLIPS[s['clip']].format(s['clip_limit'])}"
                for t, s in zip(titles, (a, b), strict=True)
            )
            return Cause("gradient-clipping", ", and ".join(ways), "")
        if names == ("lr",):
            first, second = next(
                pair
                for pair in zip(a["lr"], b["lr"], strict=False)
                if pair[0] != pair[1] or len(a["lr"]) != len(b["lr"])
            )
            text = f"it is {first!r} in {titles[0]} and {second!r} in {titles[1]}"
            return Cause("float32-constant", f"a rate was rounded to float32: {text}", "")
        piece = ref.OPTIMIZERS.get(a["kind"], ref.SGD)()
        first, second = ({name: s[name] for name in names} for s in (a, b))
        code, text = conventions.describe(piece, first, second, titles)
        for title, trainer in zip(titles, self.trainers, strict=True):
            if {"l2", "weight_decay"} & set(names) and trainer.side.skips_penalties:
                text = (
                    f"{title}'s model has regularizers, which its function leaves out of the loss"
                )
                return Cause(
                    "l2-penalty", text, "loss = loss + sum(model.losses)  # under the tape"
                )
        if "l2" in names and code != "float32-constant":
            return Cause("l2-penalty", f"{text.rstrip('.')}. {L2_NOTE}", "")
        if (
            names == ("momentum_decay",)
            and self.trainers[0].framework != self.trainers[1].framework
        ):
            text = f"{text}. {NADAM_NOTE}"
        return Cause(code, text, "")

    def gradient_cause(self, side: int, history: History) -> Cause:
        title, source = self.findings.titles[side], history.settings["gradients"]
        if source == STALE:
            text = f"{title} never clears its gradients, so each step takes the sum of all so far"
            fix = "optimizer.zero_grad()  # in the loop, after each optimizer.step()"
            if self.trainers[side].framework != "torch":
                fix = "set the sums of gradients to zero after each update"
            return Cause("stale-gradients", text, fix)
        if source == SUMMED:
            count = history.updates[0].batches
            text = (
                f"{title} adds up the gradients of {count} batches, where the other averages them"
            )
            return Cause("summed-gradients", text, f"loss = loss / {count}  # before the gradients")
        if self.trainers[side].side.step:
            text = f"{title}'s function changes the gradient of {history.name} before the step"
            fix = "none known: read where it clears, clips and scales the gradients"
            return Cause("gradient-hook", text, fix)
        text = f"a hook changes the gradient of {history.name} before the step"
        return Cause(
            "gradient-hook", text, "handle.remove()  # the handle that registering it gave"
        )

    def accumulation(self) -> Iterator[Difference]:
        moves = [track.moves for track in self.trial.tracks]
        counts = [
            trainer.setup.accumulation if trainer.setup.accumulation > 1 else min(own, default=0)
            for trainer, own in zip(self.trainers, moves, strict=True)
        ]
        if moves[0] == moves[1] and (counts[0] == counts[1] or not all(counts)):
            return
        paces = (
            f"{title} {pace_text(count, own)}"
            for title, count, own in zip(self.findings.titles, counts, moves, strict=True)
        )
        text = "the weights move at different steps: " + ", and ".join(paces)
        found = Difference(Cause("accumulation", text, ""), side=1)
        found.step = min(set(moves[0]) ^ set(moves[1]), default=None)
        second = self.trainers[1]
        is_steady = counts[0] and all(step % counts[0] == 0 for step in moves[0])
        sees_to_it = second.side.step is None or second.setup.accumulation > 1
        if second.framework == "tensorflow" and is_steady and sees_to_it:
            for name in self.trial.tracks[1].histories:
                found.changes[1][name] = {"accumulation": counts[0]}
        if not found.changes[1]:
            fix = f"make it a side that {pace_text(counts[0], moves[0])}"
            found.cause = found.cause._replace(fix=fix)
        yield found


def pace_text(count: int, moves: list[int]) -> str:
    if not count:
        return "updates at none of these steps"
    if moves != list(range(count, count * len(moves) + 1, count)):
        return f"updates at steps {', '.join(map(str, moves))}"
    return "updates after every batch" if count == 1 else f"updates after every {count} batches"


def is_narrowed(own: object, other: object) -> bool:
    if isinstance(own, tuple) and isinstance(other, tuple):
        return any(map(is_narrowed, own, other))
    return isinstance(other, float) and own == narrowed(other) != other


def taken(history: History, names: tuple[str, ...] | list[str]) -> Spec:
    settings = history.settings
    return {name: settings[name] for name in names if name in settings}


def written(history: History, names: tuple[str, ...]) -> Spec:
    """These settings as their author wrote them, before any rounding."""
    told, own = history.told, taken(history, names)
    return {
        name: told[name] if is_same(told.get(name), value) else value
        for name, value in own.items()
        if name not in ("lr", "leak", "gradients")
    }
