"""Takes both sides through inference and the training steps, and collects what each pass finds."""

import itertools

from ..causes.codes import require_known
from ..causes.context import Context
from ..causes.effects import UNREACHED, Effects, describe
from ..causes.explain import explain_pass
from ..causes.findings import Where
from ..causes.layers import unreached_epsilons
from ..causes.optimizers import Updates
from ..causes.stretches import place_of
from ..errors import CannotCompare
from ..judge.findings import UNKNOWN, Cause
from ..names import abridged
from ..recording.recording import Array, Task, Value
from ..twins.lockstep import Fault
from ..twins.results import Outcome
from ..twins.stepping import after_a_small_step, carried_over, moves_weights
from .inference import Inference, infer
from .probes import Probes
from .runner import Halt, Runner
from .soundness import account_for_real_runs
from .table import Scores

MISPLACED = Cause(
    "misplaced-gradient",
    "the gradients hold the same numbers, but after a step along them the sides differ here: a "
    "gradient goes to another weight, or to another place in it",
    "none known: read this layer's backward pass",
)
LONGEST_WAIT = 64  # steps that move no weight, as those of a loop that accumulates gradients


class Passes:
    inference: Inference
    probes: Probes

    def __init__(self, runner: Runner) -> None:
        self.runner, self.findings = runner, runner.findings
        self.scores, self.optimizers, self.effects = Scores(), Updates(runner.findings), Effects()
        self.has_inferred = False
        self.losses: list[list[float]] = []
        self.most_faults = 0  # in any one pass, outside its update
        self.first_fault: tuple[Where, Fault, int | None] | None = None
        self.has_ended_early = False

    def run(self) -> None:
        findings, runner, inferred = self.findings, self.runner, None
        try:
            inferred = self.infer()
            if runner.training:
                self.train()
            elif runner.scores or runner.batches.vary:
                for place in range(runner.steps if runner.batches.vary else 1):
                    self.one_pass(self.tasks(place, None), [])
        except Halt as halt:
            findings.undecided = findings.undecided or str(halt)
        if inferred:  # last, so that a fault which training shows too is reported with that
            self.explain(Context(findings, inferred))
            self.probe_inference(inferred)
        if self.has_inferred and not findings.undecided:
            self.probes.other_sizes()
        self.optimizers.explain()
        if self.effects.waiting:
            recording = runner.record(0, Task(runner.batches[0][0].x))
            self.effects.measure_at_inference(recording, runner.precision)
        describe((entry for entry in findings.entries.values() if entry.finding.probe), UNREACHED)
        self.conclude()

    def conclude(self) -> None:
        findings = self.findings
        if self.first_fault and not (findings.entries or findings.undecided):
            where, fault, step = self.first_fault  # no explanation can make a fault go away
            findings.add(fault.stage, where, UNKNOWN, fault.worst, 1, step)
        disagrees = any(code not in findings.allow for _, code in findings.entries)
        if self.has_ended_early and not (disagrees or findings.undecided):
            findings.undecided = "what follows the allowed differences, as the shapes differ there"
        if findings.undecided and not disagrees:
            raise CannotCompare(f"cannot judge {findings.undecided}")
        if findings.undecided:
            findings.note(f"Not judged: {findings.undecided}.")

    def infer(self) -> Outcome | None:
        """Returns the pass only if it has faults to explain, since its memory is needed."""
        self.runner.progress.start("inference")
        self.inference, outcome = infer(self.runner)
        self.has_inferred = True
        recordings = [outcome.sweep.first.recording, outcome.sweep.second.recording]
        calls = {op.place.call for recording in recordings for op in recording.operations}
        require_known(self.findings.allow, (name for call in calls for name in call.settings))
        self.count(Context(self.findings, outcome))
        self.probes = Probes(self.runner, self.inference, self.explain)
        if any(recording.changes_state for recording in recordings) and not outcome.ended_early:
            tasks = self.inference.tasks(self.runner.batches[0], None, resumes=True)
            self.one_pass(tasks, [outcome])  # what a stateful layer keeps shows in its next call
        if outcome.faults:
            return outcome
        self.probe_inference(outcome)
        return None

    def probe_inference(self, outcome: Outcome) -> None:
        """After its own faults are explained, so that no probe is credited with one of those."""
        recordings = [outcome.sweep.first.recording, outcome.sweep.second.recording]
        self.probes.within(outcome)
        self.probes.other_inputs(recordings)
        self.probes.padding(recordings)
        unreached_epsilons(Context(self.findings, outcome))

    def tasks(self, place: int, step: int | None) -> list[Task]:
        runner, resumes = self.runner, step not in (None, 1)
        batches = runner.batches[place]
        return self.inference.tasks(batches, step, runner.scores, runner.updates, resumes)

    def train(self) -> None:
        runner, earlier, moves, waited = self.runner, list[Outcome](), 0, 0
        steps = runner.steps if runner.updates or runner.batches.vary else 1
        for step in itertools.count(1):
            runner.progress.start(f"step {step} of {max(step, steps)}")
            earlier.append(self.one_pass(self.tasks(step - 1, step), earlier))
            if earlier[0].ended_early:
                return
            has_moved = not runner.updates or moves_weights(earlier[0])
            moves, waited = moves + has_moved, 0 if has_moved else waited + 1
            if step >= steps and has_moved and moves >= min(steps, 2):
                break
            is_decided = step >= steps and self.first_fault and not self.findings.allow
            has_stalled = waited >= max(LONGEST_WAIT, steps)
            if has_stalled and not (moves or self.first_fault):
                raise Halt(f"the updates: no weight has moved on either side in {step} steps")
            if is_decided or has_stalled:
                break
        [outcome] = earlier
        if runner.updates:
            self.probes.updates(outcome, self.optimizers)
        if all(fault.stage == "statistics" for fault in outcome.faults) and (
            steps == 1 or not runner.updates
        ):
            stepped = after_a_small_step(outcome, self.inference.rules)  # as a second step would
            if stepped and stepped.faults:
                context, fault = Context(self.findings, stepped), stepped.faults[0]
                context.add("backward", place_of(context, fault), MISPLACED, fault.worst)

    def one_pass(self, tasks: list[Task], earlier: list[Outcome]) -> Outcome:
        """`earlier` holds the pass that this one goes on from. It is emptied to free memory."""
        runner, is_first = self.runner, not (self.losses or tasks[0].resumes)
        recordings = [runner.record(side, task) for side, task in enumerate(tasks)]
        runner.screen(recordings)
        given: list[dict[Value, Array]] = [{}, {}]
        if earlier:
            given = carried_over(earlier.pop(), recordings)
        outcome = runner.compare(recordings, given, self.inference.rules, bool(self.first_fault))
        if is_first and not any(fault.stage in ("forward", "loss") for fault in outcome.faults):
            account_for_real_runs(self.findings, outcome)
        context = Context(self.findings, outcome)
        count = sum(fault.stage != "update" for fault in outcome.faults)
        # As many faults as before are those of the step before, unless some of those are allowed.
        if count > self.most_faults or (count and self.findings.allow):
            self.most_faults = count
            self.explain(context)
        self.count(context)
        if is_first and not outcome.ended_early:
            self.probes.within(outcome)
        if tasks[0].update and not outcome.ended_early:
            self.optimizers.follow(outcome)
        return outcome

    def explain(self, context: Context) -> None:
        """The reference can fail on a layer that only looks like one of its own. Faults stand."""
        self.runner.progress.start("explaining")
        try:
            self.effects.measure(context, explain_pass(context))
        except (ArithmeticError, LookupError, TypeError, ValueError):
            for fault in context.outcome.faults[:1]:
                context.add(fault.stage, place_of(context, fault), UNKNOWN, fault.worst)

    def count(self, context: Context) -> None:
        outcome, sweep = context.outcome, context.outcome.sweep
        self.scores.count(context, with_rows=context.step in (None, 1))
        self.has_ended_early |= outcome.ended_early
        if outcome.faults and not self.first_fault:
            self.first_fault = place_of(context, outcome.faults[0]), outcome.faults[0], context.step
        for result, _ in sweep.judged:
            if result.stage == "loss":
                ends = result.matches[0].first[0], result.matches[0].second[0]
                self.losses.append(
                    [float(sweep.first[ends[0]].sum()), float(sweep.second[ends[1]].sum())]
                )
        for remark in sweep.remarks if sweep.first.recording.loss is not None else ():
            self.findings.note(remark)
        for title, replay in zip(context.titles, context.replays, strict=True):
            recording = replay.recording
            used = {weight.name for weight in recording.used_weights()}
            unused = [
                name for name, w in recording.weights.items() if w.trainable and name not in used
            ]
            if unused and context.step == (1 if self.runner.training else None):
                self.findings.note(
                    f"{title} never uses {abridged(unused)}, so that was not compared."
                )
