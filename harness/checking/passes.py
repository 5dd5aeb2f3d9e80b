"""Takes both sides through inference and the training steps, and collects what each pass finds."""

from ..causes.context import Context
from ..causes.dormant import note_dormant_caps, note_dormant_layers
from ..causes.explain import explain_pass
from ..causes.findings import Where
from ..causes.optimizers import Updates
from ..causes.stretches import place_of
from ..errors import CannotCompare
from ..judge.findings import UNKNOWN, Cause
from ..names import abridged
from ..recording.recording import Array, Recording, Task, Value
from ..twins.locate import Locator
from ..twins.lockstep import Fault, Lockstep
from ..twins.replay import Replay
from ..twins.results import Outcome
from ..twins.stepping import after_a_small_step, carried_over
from .inference import Inference, infer
from .runner import Halt, Runner
from .soundness import account_for_real_runs
from .table import Scores

MISPLACED = Cause(
    "misplaced-gradient",
    "the gradients hold the same numbers, but after a step along them the sides differ here: a "
    "gradient goes to another weight, or to another place in it",
    "none known: read this layer's backward pass",
)


def explain(context: Context) -> None:
    """The reference can fail on a layer that only looks like one of its own. The faults stand."""
    try:
        explain_pass(context)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        for fault in context.outcome.faults[:1]:
            context.add(fault.stage, place_of(context, fault), UNKNOWN, fault.worst)


class Passes:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.findings = runner, runner.findings
        self.scores, self.optimizers = Scores(), Updates(runner.findings)
        self.inference: Inference | None = None
        self.losses: list[list[float]] = []
        self.most_faults = 0  # in any one training step, outside its update
        self.first_fault: tuple[Where, Fault, int | None] | None = None

    def run(self) -> None:
        findings, runner, inferred = self.findings, self.runner, None
        try:
            self.inference, inferred = infer(runner)
            self.count(Context(findings, inferred))
            inferred = inferred if inferred.faults else None  # its memory is needed
            if runner.steps:
                self.train(self.inference)
            elif runner.batches.y is not None:
                self.one_pass(self.inference, self.record(self.inference, None), [{}, {}])
        except Halt as halt:
            findings.undecided = findings.undecided or str(halt)
        if inferred:  # last, so that a fault which training shows too is reported with that
            explain(Context(findings, inferred))
        self.optimizers.explain()
        if self.first_fault and not (findings.entries or findings.undecided):
            where, fault, step = self.first_fault  # no explanation can make a fault go away
            findings.add(fault.stage, where, UNKNOWN, fault.worst, 1, step)
        if findings.undecided and not findings.entries:
            raise CannotCompare(f"cannot judge {findings.undecided}")
        if findings.undecided:
            findings.note(f"Not judged: {findings.undecided}.")

    def train(self, inference: Inference) -> None:
        steps, outcome = self.runner.steps if self.runner.updates else 1, None
        for step in range(1, steps + 1):
            recordings = self.record(inference, step)
            given: list[dict[Value, Array]] = [{}, {}]
            if outcome:
                given = carried_over(outcome, recordings)
            outcome = None  # its memory is needed
            outcome = self.one_pass(inference, recordings, given)
            if outcome.ended_early:
                return
        if outcome and steps == 1 and not self.first_fault:  # a second step would show this too
            stepped = after_a_small_step(outcome, inference.rules)
            if stepped and stepped.faults:
                context, fault = Context(self.findings, stepped), stepped.faults[0]
                context.add("backward", place_of(context, fault), MISPLACED, fault.worst)

    def record(self, inference: Inference, step: int | None) -> list[Recording]:
        runner, batches, recordings = self.runner, self.runner.batches, []
        second_y = inference.second_y(batches.y) if batches.second_y is None else batches.second_y
        for side, (x, y) in enumerate([(batches.x, batches.y), (inference.second_x, second_y)]):
            upstream = inference.upstream(side) if y is None else None
            task = Task(x, step, y, upstream, runner.updates, resumes=step not in (None, 1))
            recordings.append(runner.record(side, task))
        runner.screen(recordings)
        return recordings

    def one_pass(
        self, inference: Inference, recordings: list[Recording], given: list[dict[Value, Array]]
    ) -> Outcome:
        runner, rules = self.runner, inference.rules
        pool = runner.replay_first(recordings[0], given[0])
        second = Replay(recordings[1], runner.precision, given[1])
        if self.first_fault:  # the verdict is in already
            outcome = runner.judge(Locator, pool, second, rules)
        else:
            outcome = runner.judge(Lockstep, pool, second, rules)
            if any(fault.stage != "update" for fault in outcome.faults):
                outcome = runner.locate(outcome, rules)
            elif recordings[0].task.step in (None, 1):
                account_for_real_runs(self.findings, outcome)
        context = Context(self.findings, outcome)
        if (count := sum(fault.stage != "update" for fault in outcome.faults)) > self.most_faults:
            self.most_faults = count  # as many as before are those of the step before
            explain(context)
        self.count(context)
        if runner.updates and not outcome.ended_early:
            self.optimizers.follow(outcome)
        return outcome

    def count(self, context: Context) -> None:
        outcome, sweep = context.outcome, context.outcome.sweep
        self.scores.count(context, with_rows=context.step in (None, 1))
        if outcome.faults and not self.first_fault:
            self.first_fault = place_of(context, outcome.faults[0]), outcome.faults[0], context.step
        for result, _ in sweep.judged:
            if result.stage == "loss":
                ends = result.matches[0].first[0], result.matches[0].second[0]
                self.losses.append(
                    [float(sweep.first[ends[0]].sum()), float(sweep.second[ends[1]].sum())]
                )
        if context.step in (None, 1):
            note_dormant_layers(context)
            note_dormant_caps(context)
        for remark in sweep.remarks if sweep.first.recording.loss is not None else ():
            self.findings.note(remark)
        for title, replay in zip(context.titles, context.replays, strict=True):
            recording = replay.recording
            used = {weight.name for weight in recording.used_weights()}
            unused = [
                name for name, w in recording.weights.items() if w.trainable and name not in used
            ]
            if unused and context.step == (1 if self.runner.steps else None):
                self.findings.note(
                    f"{title} never uses {abridged(unused)}, so that was not compared."
                )
