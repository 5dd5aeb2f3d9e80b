"""Takes both sides through inference and the training steps, and compares each pass."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..causes.context import Context
from ..causes.dormant import note_dormant_layers
from ..causes.explain import explain_pass
from ..causes.findings import Findings, Where
from ..causes.losses import loss_place, owns_tails, read_endings
from ..causes.optimizers import Updates
from ..causes.stretches import place_of
from ..causes.wiring import miswired
from ..errors import CannotCompare
from ..judge.findings import UNKNOWN, Cause
from ..judge.measure import Measure
from ..names import abridged
from ..recording.nests import flattened, mapped
from ..recording.recording import Array, Recording, Task, Value
from ..recording.side import Side
from ..twins.locate import Locator
from ..twins.lockstep import Fault, Lockstep, Match
from ..twins.pool import Pool
from ..twins.replay import Replay
from ..twins.results import Outcome, Rules, judge_outputs, judge_pass, next_weights, operations_of
from ..twins.rounding import PLAIN, largest
from .layouts import has_channels, input_layouts, output_layouts
from .soundness import (
    MOST_ROUNDING,
    USUAL_ROUNDING,
    Gaps,
    find_narrowing,
    find_non_finite,
    gaps_of,
    is_rounding,
    not_finite,
)
from .table import Scores


class Halt(Exception):
    """Nothing after this can be judged. The message says why."""


@dataclass
class Batches:
    x: Any
    y: Any
    second_x: Any
    second_y: Any


def carried_over(earlier: Outcome, recordings: list[Recording]) -> list[dict[Value, Array]]:
    """The leaves of a step that the replay of the step before has computed."""
    given, replays = [], (earlier.sweep.first, earlier.sweep.second)
    for new, old, weights in zip(recordings, replays, next_weights(earlier), strict=True):
        given.append({leaf: old[value] for leaf, value in new.carried.items()})
        given[-1] |= {new.weights[name].before: array for name, array in weights.items()}
    return given


class Passes:
    def __init__(self, sides: tuple[Side, Side], batches: Batches, steps: int) -> None:
        """With no `steps`, there is inference alone."""
        self.sides, self.batches, self.steps = sides, batches, steps
        self.updates = (
            bool(steps) and batches.y is not None and all(s.optimizer_name for s in sides)
        )
        self.findings, self.scores = Findings(sides), Scores()
        self.optimizers = Updates(self.findings)
        self.gaps: Gaps | None = None  # of the output that shows the largest, at inference
        self.most_faults = 0  # in any one training step, outside its update
        self.outputs_agree = False
        self.missed: tuple[Where, Fault, int | None] | None = None  # the first fault
        self.losses: list[list[float]] = []
        self.uncompared: list[list[str]] = [[], []]  # each side's outputs
        self.outputs: dict[tuple[str, str], Match] = {}  # as paired at inference
        self.shapes: dict[str, tuple[int, ...]] = {}  # of the first side's outputs then

    @property
    def precision(self) -> str:
        is_wide = all(side.dtype == "float64" for side in self.sides)
        return "float64" if is_wide and not self.findings.has_code("float32") else "float32"

    def run(self) -> None:
        findings, inference = self.findings, None
        try:
            inference = self.infer()
            if self.batches.y is not None and not self.steps:
                self.conclude(self.compare(self.record(None), [{}, {}]))
            self.train()
        except Halt as halt:
            findings.undecided = findings.undecided or str(halt)
        if inference:  # last, so that a fault which training shows too is reported with that
            explain_pass(Context(findings, inference))
        self.optimizers.explain()
        if self.missed and not (findings.entries or findings.undecided):  # whatever was explained
            where, fault, step = self.missed
            findings.add(fault.stage, where, UNKNOWN, fault.worst, 1, step)
        if findings.undecided and not findings.entries:
            raise CannotCompare(f"cannot judge {findings.undecided}")
        if findings.undecided:
            findings.note(f"Not judged: {findings.undecided}.")

    def infer(self) -> Outcome | None:
        """Compares the outputs, and settles the layouts. Returns the pass if it has faults."""
        outcome = self.open()
        replays = outcome.sweep.first, outcome.sweep.second
        self.outputs = outcome.outputs
        self.shapes = {k: replays[0][v].shape for k, v in replays[0].recording.outputs.items()}
        if not self.outputs:
            raise Halt("these models: one of them returns no tensor")
        for n, (side, replay) in enumerate(zip(self.sides, replays, strict=True)):
            recording, paired = replay.recording, [names[n] for names in self.outputs]
            self.uncompared[n] = [k for k in recording.outputs if k not in paired]
            self.uncompared[n] += recording.other_outputs
            if not (recording.draw_count or recording.changes_state):
                with side.running():
                    real = side.predict(recording.task.x)
                recording.real = {value: real[k] for k, value in recording.outputs.items()}
        self.gaps = max(self.account(outcome), default=None)
        self.outputs_agree = not outcome.faults
        if outcome.faults:
            outcome = self.located(outcome)
        note_dormant_layers(Context(self.findings, outcome))
        self.count(outcome, with_rows=True)
        return outcome if outcome.faults else None

    def open(self) -> Outcome:
        """Finds the layout in which the second side takes x: the one with the most twins."""
        (a, b), batches = self.sides, self.batches
        first = self.recorded(0, Task(batches.x))
        options: list[tuple[Any, bool, bool]] = [(batches.second_x, False, False)]
        if batches.second_x is None:
            layouts = input_layouts(batches.x, a, b, has_channels(first))
            options = [(lay(batches.x), lay.moves_channels, lay.is_last_resort) for lay in layouts]
        best, errors, pool = None, [], None
        for x, moves_channels, is_last_resort in options:
            if best and (is_last_resort or not best[0].faults):
                continue
            try:
                second = self.recorded(1, Task(x))
            except CannotCompare as error:
                errors.append(error)
                continue
            self.screen([first, second], x)
            if pool is None or pool.replay.precision != self.precision:
                pool = Pool(self.replayed(0, first, {}))
            layouts_out = output_layouts(self.sides, moves_channels, has_channels(first, second))
            statistics = tuple({w.name for w in r.used_weights()} for r in (first, second))
            rules = Rules(layouts_out, self.findings.titles, batches.y is not None, statistics)  # type: ignore[arg-type]
            outcome = self.judged(Lockstep, pool, Replay(second, self.precision), rules)
            if (
                not best
                or not outcome.faults
                or len(outcome.sweep.twins) > len(best[0].sweep.twins)
            ):
                best = outcome, x, rules
        if best is None:
            self.refuse_obstacles([first], None)
            raise errors[0]
        outcome, batches.second_x, self.rules = best
        return outcome

    def recorded(self, side: int, task: Task) -> Recording:
        """A failure may be down to an obstacle, which then says more."""
        try:
            return self.sides[side].record(task)
        except CannotCompare:
            self.refuse_obstacles([], None)
            raise

    def screen(self, recordings: list[Recording], second_x: Any) -> None:
        self.refuse_obstacles(recordings, second_x)
        for side, recording in enumerate(recordings if not recordings[0].task.training else ()):
            find_non_finite(self.findings, side, recording)
        if self.findings.has_code("non-finite-weights"):
            raise Halt("anything else, until the weights are finite")
        find_narrowing(self.findings, recordings)
        lost = [list(not_finite(recording)) for recording in recordings]
        for side, names in zip(self.sides, lost, strict=True):
            if names:
                step = recordings[0].task.step
                when = f"step {step}" if step else "inference"
                why = f"{when}: {side.title} has numbers that are not finite, in {abridged(names)}"
                self.findings.undecided = self.findings.undecided or why
        if all(lost):
            raise Halt(self.findings.undecided)

    def refuse_obstacles(self, recordings: list[Recording], second_x: Any) -> None:
        """Names all that stands in the way at once, so it also looks ahead to training."""
        batches = self.batches
        training = Task(batches.x, 1 if self.steps else None, batches.y, update=self.updates)
        found = [side.obstacles(training) for side in self.sides]
        for own, recording in zip(found, recordings, strict=False):
            own += recording.obstacles
        if not any(found):
            return
        for side, own, x in zip(self.sides, found, (batches.x, second_x), strict=True):
            with contextlib.suppress(CannotCompare):
                if self.steps and x is not None:
                    own += side.record(Task(x, 1)).obstacles
        lines = [
            f"{s.label}: {o}"
            for s, own in zip(self.sides, found, strict=True)
            for o in dict.fromkeys(own)
        ]
        raise CannotCompare("\n- ".join(["cannot judge this pair:", *lines]))

    def replayed(self, side: int, recording: Recording, given: dict[Value, Array]) -> Replay:
        with self.sides[side].running(" when it was replayed in float64"):
            return Replay(recording, self.precision, given).run(recording.operations)

    def judged(self, kind: type[Lockstep], pool: Pool, second: Replay, rules: Rules) -> Outcome:
        with self.sides[1].running(" when it was replayed in float64"):
            sweep = kind(pool, second, rules.layouts.moves_channels)
            return judge_pass(sweep, rules, to_the_end=kind is Locator)

    def located(self, missed: Outcome) -> Outcome:
        """The same pass, with each of its faults found. It cannot undo the miss."""
        sweep = missed.sweep
        outcome = self.judged(Locator, sweep.pool, sweep.second.restarted(), self.rules)
        return outcome if outcome.faults else missed

    def record(self, step: int | None) -> list[Recording]:
        batches = self.batches
        tasks = [Task(batches.x, step, batches.y), Task(batches.second_x, step, self.second_y())]
        for side, task in enumerate(tasks):
            upstream = self.upstream(side) if batches.y is None else None
            tasks[side] = replace(task, upstream=upstream, update=self.updates)
        recordings = [self.recorded(side, task) for side, task in enumerate(tasks)]
        self.screen(recordings, None)
        return recordings

    def second_y(self) -> Any:
        """A target that is shaped like an output follows that output's layout."""
        if self.batches.second_y is not None:
            return self.batches.second_y
        paths = list(flattened(self.batches.y))
        matches = {names[0]: match for names, match in self.outputs.items()}

        def arranged(path: str, y: Array) -> Array:
            name = path if path in matches else [*matches, *paths][paths.index(path)]
            way = matches[name].way if name in matches else None
            return way(y) if way and len(way.order) > 1 and y.shape == way.shape else y

        return mapped(arranged, self.batches.y)

    def upstream(self, side: int) -> Callable[[str, tuple[int, ...]], Array]:
        """A random gradient for each pair of outputs. A plain sum would give a softmax none."""

        def gradient(name: str, shape: tuple[int, ...]) -> Array:
            for seed, (names, match) in enumerate(self.outputs.items()):
                if names[side] == name:
                    rng = np.random.default_rng(seed)
                    if side and match.way and match.way.result == shape:
                        return match.way(rng.normal(size=self.shapes[names[0]]))
                    return rng.normal(size=shape)
            return np.zeros(shape)

        return gradient

    def train(self) -> None:
        earlier: Outcome | None = None
        for step in range(1, (self.steps if self.updates else min(self.steps, 1)) + 1):
            recordings = self.record(step)
            given = carried_over(earlier, recordings) if earlier else [{}, {}]
            earlier = None  # its memory is needed
            earlier = self.compare(recordings, given)
            self.conclude(earlier)
            if earlier.ended_early:
                return
        if earlier and earlier.sweep.first.recording.task.step == 1 and not self.findings.entries:
            self.try_pairing(earlier)

    def compare(self, recordings: list[Recording], given: list[dict[Value, Array]]) -> Outcome:
        pool = Pool(self.replayed(0, recordings[0], given[0]))
        second = Replay(recordings[1], self.precision, given[1])
        if any(entry.finding.stage != "dtype" for entry in self.findings.entries.values()):
            return self.judged(Locator, pool, second, self.rules)  # the verdict is in already
        outcome = self.judged(Lockstep, pool, second, self.rules)
        if any(fault.stage != "update" for fault in outcome.faults):
            return self.located(outcome)
        if recordings[0].task.step in (None, 1):
            self.account(outcome)
        return outcome

    def conclude(self, outcome: Outcome) -> None:
        context, sweep = Context(self.findings, outcome), outcome.sweep
        recordings = sweep.first.recording, sweep.second.recording
        count = sum(fault.stage != "update" for fault in outcome.faults)
        if count > self.most_faults:  # if not, they are those of the step before
            self.most_faults = count
            explain_pass(context)
        if context.step in (None, 1):
            note_dormant_layers(context)
        self.count(outcome, with_rows=context.step in (None, 1))
        if self.updates and not outcome.ended_early:
            self.optimizers.follow(outcome)
        if recordings[0].loss is not None and not outcome.ended_early:
            [loss] = (m for result, m in sweep.judged if result.stage == "loss")
            self.losses.append([float(sweep.first[recordings[0].loss].sum()), loss.got])
        for remark in sweep.remarks:
            self.findings.note(remark)
        for side, recording in zip(self.sides, recordings, strict=True):
            used = {weight.name for weight in recording.used_weights()}
            if unused := [k for k, w in recording.weights.items() if w.trainable and k not in used]:
                self.findings.note(
                    f"{side.title} never uses {abridged(unused)}, so that was not compared."
                )

    def count(self, outcome: Outcome, with_rows: bool) -> None:
        context = Context(self.findings, outcome)
        self.scores.count(context, with_rows)
        if outcome.faults and not self.missed:
            self.missed = place_of(context, outcome.faults[0]), outcome.faults[0], context.step

    def account(self, outcome: Outcome) -> list[Gaps]:
        """Holds each side's real outputs and loss to its replay. Returns the outputs' gaps."""
        replays = [outcome.sweep.first, outcome.sweep.second]
        a, b = (replay.recording for replay in replays)
        if b.draw_count:  # its real run had draws of its own
            replays[1] = replays[1].restarted().run(operations_of(replays[1], "forward", "loss"))
        results = {f"output {names[0]}".strip(): match for names, match in outcome.outputs.items()}
        if a.loss is not None and b.loss is not None:
            results["loss"] = Match(
                (a.loss,), (b.loss,), lambda x: x[0].sum(), lambda x: x[0].sum()
            )
        found = []
        for quantity, match in results.items():
            values = match.first[0], match.second[0]
            gaps = gaps_of(match, replays, [a.real[values[0]], b.real[values[1]]])
            found.append(gaps)
            if outcome.faults or gaps.seen <= USUAL_ROUNDING * PLAIN[self.precision]:
                continue
            for side, gap in enumerate(gaps.rounding):
                if not is_rounding(gap, replays[side], values[side]):
                    self.unaccounted(outcome, side, quantity, gap, "rounding does not explain that")
                elif gaps.seen > MOST_ROUNDING and gap == max(gaps.rounding):
                    self.unaccounted(outcome, side, quantity, gap, "check it in float64")
        return found

    def unaccounted(
        self, outcome: Outcome, side: int, quantity: str, gap: float, advice: str
    ) -> None:
        context = Context(self.findings, outcome)
        endings = read_endings(context) if quantity == "loss" else []
        if endings and owns_tails(endings) and endings[side].head.loss.inputs == "probabilities":
            a, b = (float(r.recording.real[r.recording.loss].sum()) for r in context.replays)  # type: ignore[index]
            cause, side = miswired(context, endings)
            context.add("loss", loss_place(context), cause, Measure("loss", np.inf, (), b, a), side)
            return
        self.findings.undecided = self.findings.undecided or (
            f"{self.sides[side].title}'s {quantity}: its real run is {gap:.1e} of its size away "
            f"from the same operations in float64, and {advice}"
        )

    def try_pairing(self, outcome: Outcome) -> None:
        """Weights that look alike were paired by their gradients. If each gradient is in its
        right place, the sides still agree after a small step along them."""
        pairs, sweep = outcome.parameters, outcome.sweep
        steepest = max((largest(pair.second.signal) for pair in pairs), default=0)
        if not steepest or not any(pair.second.looks_alike for pair in pairs):
            return
        stepped = []
        for side, replay in enumerate((sweep.first, sweep.second)):
            terms = [term for pair in pairs for term in ([pair.second] if side else pair.first)]
            moved = {}
            for term in terms:
                weight = term.weights[0]
                gradient = replay[weight.gradient]  # type: ignore[index]
                if side:
                    [pair] = (p for p in pairs if p.second is term)
                    gradient = gradient - 2 * outcome.penalties.get(pair, 0) * term.value
                moved[weight.before] = replay[weight.before] - 1e-3 / steepest * gradient
            stepped.append(replay.restarted(moved))
        pool = Pool(stepped[0].run(operations_of(stepped[0], "forward")))
        for kind in (Lockstep, Locator):
            probe = Outcome(kind(pool, stepped[1].restarted(), self.rules.layouts.moves_channels))
            judge_outputs(probe, self.rules)
            if not probe.faults:
                return
        text = (
            "the gradients hold the same numbers, but after a step along them the sides differ "
            "here: a gradient goes to another weight, or to another place in it"
        )
        context = Context(self.findings, probe)
        cause = Cause("misplaced-gradient", text, "none known: read this layer's backward pass")
        context.add("backward", place_of(context, probe.faults[0]), cause, probe.faults[0].worst)
