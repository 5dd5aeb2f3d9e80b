"""Why two optimizers step differently from the same weights and gradients, or are going to."""

from dataclasses import replace

from ..names import abridged, both, counted, listed
from ..twins.results import Outcome
from . import update_causes
from .differences import Difference, alone
from .findings import IN_SETTINGS, SETTINGS, Findings, Where
from .optimizer_fixes import Fixes
from .optimizer_settings import Comparison
from .readers.updates import OWN_KIND
from .schedules import Schedules
from .steps import HOOKED, STALE, Two, read_histories
from .trainers import Trainer
from .trials import Miss, Trial

# What cannot be read until the other is mended.
CONSEQUENCES = {
    "momentum": {"momentum-schedule"},
    "beta1": {"momentum-schedule"},
    "gradient-hook": {"stale-gradients", "summed-weights"},
}


class Updates:
    """Follows the optimizers through every step, and explains them once all are taken."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.trainers = Trainer(findings.sides[0]), Trainer(findings.sides[1])
        self.trial, self.before_last_step = Trial(), Trial()
        self.probes: list[Trial] = []
        self.last_step, self.is_explained = 0, False

    @property
    def where(self) -> Where:
        name = f"the optimizer ({both(side.optimizer_name for side in self.findings.sides)})"
        return Where((name, name))

    @property
    def is_read(self) -> bool:
        """Whether the settings tell everything that both updates do."""
        twos = self.trial.twos
        return (
            bool(twos)
            and all(trainer.setup.is_plain for trainer in self.trainers)
            and all(history.told["kind"] != OWN_KIND for two in twos for history in two)
        )

    def follow(self, outcome: Outcome) -> None:
        self.before_last_step, self.trial = self.trial, self.trial.followed(outcome, self.trainers)
        step = self.last_step = outcome.sweep.first.recording.task.step or 0
        for trainer, track in zip(self.trainers, self.trial.tracks, strict=True):
            if step in track.moves:
                trainer.note_pace(step, len(track.moves))

    def follow_probe(self, outcome: Outcome, probe: str) -> None:
        """Takes the last step again, or one more, as replayed with other gradients or weights."""
        is_further = (outcome.sweep.first.recording.task.step or 0) > self.last_step
        earlier = self.trial if is_further else self.before_last_step
        self.probes.append(earlier.followed(outcome, self.trainers, probe))
        if self.is_explained:
            self.explain()

    def explain(self) -> None:
        self.is_explained = True
        if not self.trial.pairs:
            return
        schedules = Schedules(self.trainers, self.trial, self.findings.titles)
        found: dict[str, Difference] = {}
        for trial in (self.trial, *(probe for probe in self.probes if probe.misses)):
            has_cause = any(code not in self.findings.allow for code in found)
            for code, difference in self.differences(trial, schedules).items():
                if not (code == "unknown" and has_cause):  # mending the others may well mend it
                    found.setdefault(code, difference)
        self.note_what_is_unseen(schedules)
        fixes = Fixes(self.findings, self.trainers, schedules, list(found.values()))
        for place, (difference, fix) in enumerate(fixes.in_order(), 1):
            where = self.where._replace(position=place / (len(found) + 1))
            cause = difference.cause._replace(fix=fix.text)
            worst = difference.worst or IN_SETTINGS
            step = difference.step if difference.worst else None
            probe = difference.probe if difference.worst else SETTINGS
            entry = self.findings.add("update", where, cause, worst, fix.side, step, probe=probe)
            entry.finding = replace(
                entry.finding,
                effect=difference.effect,
                operations=difference.operations,
                stock_fix=fix.stock,
                stock_error=fix.stock_error,
            )

    def differences(self, trial: Trial, schedules: Schedules) -> dict[str, Difference]:
        """One for each code, however many parameters it shows in."""
        if trial.misses or not self.is_read:
            for trainer, track in zip(self.trainers, trial.tracks, strict=True):
                read_histories(list(track.histories.values()), trainer.setup.is_stock)
        comparison = Comparison(self.findings, self.trainers, trial, schedules, self.is_read)
        overall, twos = list(comparison.accumulation()), trial.twos
        each = {two: comparison.differences(two) for two in twos}
        found = [*overall, *(difference for own in each.values() for difference in own)]
        for name, miss in trial.misses.items():
            own = [two for two in twos if two[1].name == name]
            known = [*overall, *(d for two in own for d in each[two] if d.counts)]
            more = self.beyond_settings(own[0] if own else None, miss, known)
            for difference in (*known, *more):
                if difference.step and not difference.worst:
                    later = (step for step in miss.steps if step >= difference.step)
                    difference.step = next(later, max(miss.steps))
                    difference.worst = miss.steps[difference.step]
            found += more
        merged: dict[str, Difference] = {}
        for difference in found:
            if merged.setdefault(difference.cause.code, difference) is not difference:
                merged[difference.cause.code].absorb(difference)
        merged = {
            code: difference
            for code, difference in merged.items()
            if difference.counts and not (trial.probe and difference.is_edge)
        }
        for code, follows_from in CONSEQUENCES.items():
            if follows_from & merged.keys() - self.findings.allow:
                merged.pop(code, None)
        for difference in merged.values():
            difference.probe = trial.probe
            difference.effect = difference.effect or effect_of(difference, trial, len(merged))
            say_which(difference, twos)
        return merged

    def beyond_settings(
        self, two: Two | None, miss: Miss, known: list[Difference]
    ) -> list[Difference]:
        """What else a parameter's miss is put down to, given the differences that are known."""
        findings, more = self.findings, []
        if miss.summed is not None:
            more.append(update_causes.summed_weights(findings, miss, miss.summed))
        is_unread = bool(two and any(history.learned is None for history in two))
        if two and (state := update_causes.earlier_state(findings, two, miss, self.where.text)):
            more.append(state)
        if two and (
            held := update_causes.constraint(findings, self.trainers, two, min(miss.steps))
        ):
            more.append(held)
            is_unread = False
        if rows := update_causes.repeated_rows(findings, miss):
            return [*more, rows]
        has_cause = any(difference.step for difference in (*known, *more))
        if two and (formula := update_causes.other_formula(self.trainers, two, miss, has_cause)):
            more.append(formula)
        causes = [difference for difference in (*known, *more) if difference.step]
        # What the user allows must not stand in for what cannot be seen behind it.
        is_allowed = all(difference.cause.code in findings.allow for difference in causes)
        if not is_allowed and any(d.cause.code == "accumulation" for d in causes):
            return more  # sides that are out of step cannot be read any closer
        if is_unread or not causes or (is_allowed and not self.is_accounted_for(two)):
            more.append(update_causes.unknown(findings, two, miss))
        return more

    def is_accounted_for(self, two: Two | None) -> bool:
        """Whether all that each side did to a parameter is known."""
        if two is None:
            return False
        for trainer, history in zip(self.trainers, two, strict=True):
            if not history.has_reference and not trainer.setup.is_plain:
                return False
            if history.learned is None and (trainer.setup.code or not trainer.setup.is_stock):
                return False
        sources = [history.settings["gradients"] for history in two]
        return not all(source in (STALE, HOOKED) for source in sources)

    def note_what_is_unseen(self, schedules: Schedules) -> None:
        findings = self.findings
        if reached := schedules.cut_short():
            findings.uncompared.append(f"the learning rates after {counted(reached, 'update')}")
        may_change = (
            course.schedule or course.trainer.setup.sets_rate for course in schedules.courses
        )
        if not schedules.is_known and any(may_change):
            titles = [c.trainer.side.title for c in schedules.courses if not c.is_known]
            count = counted(min(len(track.moves) for track in self.trial.tracks), "update")
            findings.uncompared.append(
                f"the learning rates after {count}, which {listed(titles)} may set in its own code"
            )


def effect_of(difference: Difference, trial: Trial, count: int) -> str:
    when = f", with {trial.probe}" if trial.probe else ""
    if difference.share is not None:
        return alone(difference.share, when)
    if not difference.worst:
        return alone(0)
    share = max(miss.share for miss in trial.misses.values())
    if count == 1:
        return alone(share, when)
    return f"With the other differences, it changes a step by up to {share:.1e} of its size{when}."


def say_which(difference: Difference, everyone: list[Two]) -> None:
    names = list(dict.fromkeys(first.name for first, _ in difference.twos))
    is_setting = any(difference.changes) and not difference.cause.fix
    if is_setting and 0 < len(names) < len({first.name for first, _ in everyone}):
        text = f"{difference.cause.text.rstrip('.')}. That is for {abridged(names)} only."
        difference.cause = difference.cause._replace(text=text)
