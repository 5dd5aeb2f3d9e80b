"""Records and replays both sides on their own batches, and refuses what cannot be judged."""

import contextlib

from ..causes.findings import Findings
from ..errors import CannotCompare
from ..names import abridged
from ..recording.recording import Array, Recording, Task, Value
from ..twins.locate import Locator
from ..twins.lockstep import Lockstep
from ..twins.pool import Pool
from ..twins.replay import Replay
from ..twins.results import Outcome, Rules, judge_pass
from .batches import Batches
from .progress import Progress
from .soundness import find_narrowing, find_non_finite, not_finite


class Halt(Exception):
    """Nothing after this can be judged. The message says why."""


class Runner:
    def __init__(
        self, findings: Findings, batches: Batches, steps: int, training: bool, progress: Progress
    ) -> None:
        self.findings, self.sides, self.progress = findings, findings.sides, progress
        self.batches, self.steps, self.training = batches, steps, training
        has_optimizers = all(side.optimizer_name for side in self.sides)
        self.updates = training and batches.have_targets and has_optimizers
        # A training function is all there is of a Step's loss, so it has none at inference.
        has_step = any(side.step for side in self.sides)
        self.scores = batches.have_targets and (training or not has_step)

    @property
    def precision(self) -> str:
        is_wide = all(side.dtype == "float64" for side in self.sides)
        return "float64" if is_wide and not self.findings.has_code("float32") else "float32"

    def record(self, side: int, task: Task) -> Recording:
        try:
            return self.sides[side].record(task)
        except CannotCompare:
            self.refuse_obstacles([])  # which may be what it failed on, and would say more
            raise

    def screen(self, recordings: list[Recording]) -> None:
        """Looks for what makes a pass not worth comparing."""
        findings, step = self.findings, recordings[0].task.step
        self.refuse_obstacles(recordings)
        for n, recording in enumerate(() if step else recordings):
            find_non_finite(findings, n, recording)
        if findings.has_code("non-finite-weights"):
            raise Halt("anything else, until the weights are finite")
        find_narrowing(findings, recordings)
        lost = [list(not_finite(recording)) for recording in recordings]
        for side, names in zip(self.sides, lost, strict=True):
            if names and not findings.undecided:
                when = f"step {step}" if step else "inference"
                what = f"{side.title} has numbers that are not finite, in {abridged(names)}"
                findings.undecided = f"{when}: {what}"
        if all(lost):
            raise Halt(findings.undecided)

    def refuse_obstacles(self, recordings: list[Recording]) -> None:
        """Names all that stands in the way at once, so it also looks ahead to training."""
        x, y, weights = self.batches[0][0]
        last = Task(x, 1 if self.training else None, y, None, self.updates, weights)
        found = [side.obstacles(last) for side in self.sides]
        for own, recording in zip(found, recordings, strict=False):
            own += recording.obstacles
        if not any(found):
            return
        for side, own, recording in zip(self.sides, found, recordings, strict=False):
            with contextlib.suppress(CannotCompare):
                own += side.record(Task(recording.task.x, 1)).obstacles if self.training else []
        lines = [
            f"{side.label}: {obstacle}"
            for side, own in zip(self.sides, found, strict=True)
            for obstacle in dict.fromkeys(own)
        ]
        raise CannotCompare("\n- ".join(["cannot judge this pair:", *lines]))

    def replay_first(self, recording: Recording, given: dict[Value, Array]) -> Pool:
        with self.sides[0].running(" when it was replayed in float64"):
            replay = Replay(recording, self.precision, given)
            for operation in recording.operations:
                replay.run([operation])
                self.progress.advance(operation.position, 2 * len(recording.operations))
            return Pool(replay)

    def judge(self, kind: type[Lockstep], pool: Pool, second: Replay, rules: Rules) -> Outcome:
        with self.sides[1].running(" when it was replayed in float64"):
            sweep = kind(pool, second, rules.layouts.moves_channels)
            count = len(second.recording.operations)
            sweep.on_step = lambda position: self.progress.advance(count + position, 2 * count)
            return judge_pass(sweep, rules, to_the_end=kind is Locator)

    def compare(
        self,
        recordings: list[Recording],
        given: list[dict[Value, Array]],
        rules: Rules,
        is_faulty: bool = False,
    ) -> Outcome:
        """A pass with its faults located. If it `is_faulty`, the verdict is in already."""
        pool = self.replay_first(recordings[0], given[0])
        second = Replay(recordings[1], self.precision, given[1])
        outcome = self.judge(Locator if is_faulty else Lockstep, pool, second, rules)
        if not is_faulty and any(fault.stage != "update" for fault in outcome.faults):
            return self.locate(outcome, rules)
        return outcome

    def locate(self, missed: Outcome, rules: Rules) -> Outcome:
        """The same pass, with each of its faults found. It cannot undo the miss."""
        self.progress.start("locating faults")
        outcome = self.judge(Locator, missed.sweep.pool, missed.sweep.second.restarted(), rules)
        return outcome if outcome.faults else missed
