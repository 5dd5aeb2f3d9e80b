"""Why two optimizers step differently from the same weights and gradients."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..judge.diagnosis import simplest
from ..judge.findings import UNKNOWN, Cause
from ..judge.measure import Measure
from ..names import abridged, both, listed
from ..pieces import Spec
from ..siblings import reference as ref
from ..twins.pool import norm
from ..twins.results import Outcome
from ..twins.rounding import relative_gap
from ..twins.weights import Pair, Term
from .findings import Findings, Where, attribute_path
from .optimizer_fixes import new_optimizer, penalty_fix, spelled
from .readings import cause_of, differences
from .steps import NEEDS, History, Two, comparable, read_histories

L2_NOTE = "A penalty of l2 * sum(w^2) does what a coupled weight_decay of 2 * l2 does."
AFRESH = {
    "torch": "optimizer.state.clear()",
    "tensorflow": "optimizer = type(optimizer).from_config(optimizer.get_config())",
}


@dataclass
class Updates:
    """Follows the optimizers through every step, and explains them once all are taken."""

    findings: Findings
    histories: dict[str, Two] = field(default_factory=dict)  # by the second side's name
    misses: dict[str, dict[int, Measure]] = field(default_factory=dict)  # by that, and by step

    in_rows: dict[str, int] = field(default_factory=dict)  # the side that gets such a gradient

    @property
    def where(self) -> Where:
        name = f"the optimizer ({both(side.optimizer_name for side in self.findings.sides)})"
        return Where((name, name))

    @property
    def is_read(self) -> bool:
        """Whether the settings tell everything that both updates do."""
        return False

    def follow_probe(self, outcome: Outcome, probe: str) -> None:
        """Explains the last step's update, replayed with other gradients or weights."""
        faults = [fault for fault in outcome.faults if fault.stage == "update"]
        if faults and not self.misses:
            step = outcome.sweep.first.recording.task.step
            self.findings.add(
                "update", self.where, self.unknown(""), faults[0].worst, 1, step, probe
            )

    def add(self, cause: Cause, worst: Measure, side: int, step: int) -> None:
        self.findings.add("update", self.where, cause, worst, side, step)

    def unknown(self, name: str) -> Cause:
        if name not in self.in_rows:
            return UNKNOWN._replace(fix="none known: compare the two optimizers' settings")
        text = (
            f"{UNKNOWN.text}. {self.findings.titles[self.in_rows[name]]} gets this gradient as "
            "rows, and an adaptive optimizer squares those of a repeated index before it adds them"
        )
        return Cause("unknown", text, "try tf.convert_to_tensor on each gradient before the step")

    def follow(self, outcome: Outcome) -> None:
        replays = outcome.sweep.first, outcome.sweep.second
        step = replays[0].recording.task.step or 0
        faults = {f.weights[1]: f.worst for f in outcome.faults if f.stage == "update"}
        totals = [
            math.hypot(*(norm(r[w.gradient]) for w in r.recording.weights.values() if w.optimizer))  # type: ignore[index]
            for r in replays
        ]
        for pair in outcome.parameters:
            weights, name = (pair.first[0].weights[0], pair.second.weights[0]), pair.names[1][0]
            is_summed = len({stepped_count(term) for term in (pair.first[0], pair.second)}) > 1
            if any(weight.comes_as_rows for weight in weights) and pair.names[1] in faults:
                self.in_rows[name] = int(weights[1].comes_as_rows)
            if is_summed or not all(weight.optimizer for weight in weights):
                if worst := faults.get(pair.names[1]):
                    self.unread(pair, worst, step, is_summed)
                continue
            if step == 1:
                precision = replays[0].precision
                self.histories[name] = (
                    History.of(weights[0], precision),
                    History.of(weights[1], precision),
                )
            if name in self.histories and len(self.histories[name][1].steps) == step - 1:
                l2 = self.penalties(pair, outcome.penalties.get(pair, 0.0))
                for side, history in enumerate(self.histories[name]):
                    history.extend(replays[side], weights[side], l2[side], totals[side])
            if worst := faults.get(pair.names[1]):
                self.misses.setdefault(name, {})[step] = worst

    def penalties(self, pair: Pair, excess: float) -> list[float]:
        """The l2 in each side's gradient, from their difference and from Keras' regularizers."""
        terms, told = (pair.first[0], pair.second), []
        for side, term in zip(self.findings.sides, terms, strict=True):
            told.append(
                (term.weights[0].optimizer or {})["l2"] if side.framework == "tensorflow" else 0
            )
        exact = (x for x in simplest(excess) if math.isclose(x, excess, rel_tol=1e-9))
        excess = next(exact, excess) if abs(excess) > 1e-12 else 0.0
        first = told[0] or max(told[1] - excess, -excess, 0.0)
        first = first if first > 1e-7 * abs(excess) else 0.0
        return [first, first + excess]

    def unread(self, pair: Pair, worst: Measure, step: int, is_summed: bool) -> None:
        """A miss of a parameter for which the optimizers cannot be set side by side."""
        terms = pair.first[0], pair.second
        if is_summed:
            side = int(stepped_count(terms[1]) > stepped_count(terms[0]))
            text = (
                f"{self.findings.titles[side]} holds one weight as the sum of several, as an LSTM "
                "does its bias. Each takes a full step, so their sum moves further"
            )
            fix = f"{attribute_path(terms[side].names[-1])}.requires_grad_(False)"
            where = Where((listed(terms[0].names), listed(terms[1].names)))
            self.findings.add(
                "update", where, Cause("summed-weights", text, fix), worst, side, step
            )
        else:
            self.add(self.unknown(pair.names[1][0]), worst, 1, step)

    def explain(self) -> None:
        everyone = list(self.histories.values())
        if not self.misses and all(a.told.settings() == b.told.settings() for a, b in everyone):
            return
        for side in (0, 1):
            read_histories([two[side] for two in everyone])
        found: dict[tuple[str, ...], Two] = {}
        for name, two in self.histories.items():
            if name in self.misses:
                for names in self.explain_parameter(two, *next(iter(self.misses[name].items()))):
                    found.setdefault(tuple(names), two)
        self.report(
            found, [two for two in everyone if two[0].told.piece.kind == two[1].told.piece.kind]
        )

    def explain_parameter(self, two: Two, step: int, worst: Measure) -> list[list[str]]:
        """Returns the options that differ, and reports any other cause."""
        titles, kinds = self.findings.titles, [history.told.piece.kind for history in two]
        if kinds[0] != kinds[1]:
            text = f"the optimizer is {kinds[0]} in {titles[0]}, and {kinds[1]} in {titles[1]}"
            fix = spelled(self.findings.sides[1], two[0].reading.piece).text
            self.add(Cause("different-optimizer", text, fix), worst, 1, step)
            return []
        if unread := [side for side in (1, 0) if two[side].learned is None]:
            cause, history = self.unknown(two[1].name), two[unread[0]]
            if any(s.hooked is not None for s in history.steps) and history.fits({}, hooked=True):
                text = f"a hook changes the gradient of {history.name} before the step"
                fix = "handle.remove()  # the handle that registering it gave"
                cause = Cause("gradient-hook", text, fix)
            self.add(cause, worst, unread[0], step)
            return []
        in_state = self.differs_in_state(two, step, worst)
        a, b = comparable(two)

        def matters(side: int, changes: Spec) -> bool:
            idle = {name: (a, b)[side][name] for name in NEEDS if name in a}
            return two[side].first_step_changed_by(idle | changes) is not None

        found = differences([(a, b), (b, a)], matters)
        if not (found or in_state):
            self.add(self.unknown(two[1].name), worst, 1, step)
        return found

    def differs_in_state(self, two: Two, step: int, worst: Measure) -> bool:
        """Whether the optimizers had been used before, and remember different things."""
        sides, used = self.findings.sides, [side for side in (1, 0) if two[side].earlier_steps]
        piece = two[1].reading.piece
        states = [piece.start(h.steps[0].w) | h.state_for(piece) for h in two]
        shared = states[0].keys() & states[1].keys()
        gap = max((relative_gap(*(np.sort(s[k]) for s in states)) for k in shared), default=0)
        miscounted = isinstance(piece, ref.Adam) and two[0].earlier_steps != two[1].earlier_steps
        if not used or not (gap or miscounted):
            return False
        # No bound holds for the rounding in steps that nobody watched.
        is_slight = (
            min(gap, abs(worst.got / (worst.expected or 1) - 1)) ** 2
            < np.finfo(two[0].precision).eps
        )
        if len(used) == 2 and is_slight and not miscounted:
            self.findings.undecided = self.findings.undecided or (
                f"{self.where.text}: both have taken steps, and their state for {two[0].name} "
                "differs slightly. That may be rounding in those steps, which were not watched: "
                "pass new optimizers"
            )
            return True
        fixes = [
            AFRESH.get(sides[n].framework) or spelled(sides[n], two[n].reading.piece).text
            for n in used
        ]
        text = f"{sides[used[0]].title}'s optimizer has been used before, and its state differs"
        if len(used) == 2:
            text = "both optimizers have been used before, and their states differ"
            fixes[0] += f"  # and in {sides[0].title}: {fixes[1]}"
        self.add(Cause("optimizer-state", text, fixes[0]), worst, used[0], step)
        return True

    def report(self, found: dict[tuple[str, ...], Two], everyone: list[Two]) -> None:
        """One finding for each option, however many parameters it shows in."""
        findings, titles = self.findings, self.findings.titles
        causes: list[tuple[Cause, Measure, int]] = []
        mending: dict[str, Two] = {}  # the options that a new optimizer mends, and where each shows
        for names, two in found.items():
            wanted = {name: comparable(two)[0][name] for name in names}
            misses = self.misses[two[1].name]
            step = two[1].first_step_changed_by(wanted) or min(misses)
            worst = misses.get(step) or misses[min(misses)]
            a, b = (h.reading.having({"lr": h.rates[step - 1]}) for h in two)
            alike = [other for other in everyone if contrast(other, names) == contrast(two, names)]
            cause = cause_of(list(names), a, b, titles)
            if "l2" in names and cause.code != "float32-constant":
                cause = Cause("l2-penalty", f"{cause.text.rstrip('.')}. {L2_NOTE}", "")
            elif cause.code == "learning-rate" and step != 1:
                rates = f"{a.piece.lr:.6g} in {titles[0]} and {b.piece.lr:.6g} in {titles[1]}"
                text = f"the learning rates start alike, but at step {step} they are {rates}"
                cause = Cause("schedule", text, "")
            side = int(bool(b.piece.l2))
            if "l2" in names and findings.sides[side].framework != "reference":
                weights = [other[side].name for other in alike]
                fix = penalty_fix(findings.sides[side], two[1 - side].reading.piece, weights)
                self.add(cause._replace(fix=fix), worst, side, step)
                continue
            if len(alike) < len(everyone):
                scope = abridged([first.name for first, _ in alike])
                cause = cause._replace(text=f"{cause.text.rstrip('.')}. That is for {scope} only.")
            causes.append((cause, worst, step))
            mending |= dict.fromkeys(names, two)
        if causes:
            step = next((step for cause, _, step in causes if cause.code == "schedule"), 1)
            fix, side = new_optimizer(findings, everyone, mending, step)
            for cause, worst, step in causes:
                self.add(cause._replace(fix=fix), worst, side, step)
        for key, entry in list(findings.entries.items()):  # a penalty is mended after the rest
            if key == (self.where.text, "l2-penalty"):
                findings.entries[key] = replace(entry, position=1)


def stepped_count(term: Term) -> int:
    return sum(weight.after_update is not None for weight in term.weights)


def contrast(two: Two, names: tuple[str, ...]) -> list[object]:
    return [settings[name] for settings in comparable(two) for name in names]
