"""Reads the sides' streams in step, judges each event, and keeps what a report needs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..cases.case import Data
from ..errors import CannotCompare, TooWide
from ..judge.findings import Finding
from ..judge.measure import Measure
from ..judge.operations import Copy, Operation
from ..judge.step import Steps
from ..judge.verdict import Place, Verdict
from ..names import PORTS, TITLES
from .plan import CURVE_SAMPLES, Plan
from .play import SLIPPED, Evaluated, Event, Looped, Started, Stepped, inference_rows


@dataclass
class History:
    """What is kept of one side's run. It does not grow with the number of steps."""

    verdict: Verdict
    first: Stepped | None = None
    last: Stepped | None = None
    evaluations: dict[int, Evaluated] = field(default_factory=dict)  # by step
    first_measures: dict[Place, list[Measure]] = field(default_factory=dict)
    final_measures: dict[Place, list[Measure]] = field(default_factory=dict)


class Comparison:
    def __init__(
        self,
        plan: Plan,
        streams: Mapping[str, Iterator[Event]],
        progress: Callable[[int], object] = lambda step: None,
    ) -> None:
        self.plan, case = plan, plan.case
        self.steps = Steps(case.layers, case.sources, case.loss, case.optimizer, plan.dtype)
        self.sides = {side: History(Verdict(side)) for side in streams}
        self.ports = [side for side in streams if side in PORTS]
        self.versions: dict[str, str] = {}
        self.judged: set[int] = set()
        self.finished = self.follow(streams, progress)
        if not self.findings:
            self.require_whole()

    @property
    def findings(self) -> list[Finding]:
        return [f for s, side in self.sides.items() if s != SLIPPED for f in side.verdict.findings]

    def follow(
        self, streams: Mapping[str, Iterator[Event]], progress: Callable[[int], object]
    ) -> bool:
        """Whether every side reached the end."""
        for events in zip(*streams.values(), strict=True):
            for side, event in zip(streams, events, strict=True):
                self.take(side, event)
            if any(isinstance(event, Stepped) and event.halted for event in events):
                return False
            progress(getattr(events[0], "step", 0))
        return True

    def require_whole(self) -> None:
        """With no fault found, anything short of a whole, finite run is no verdict."""
        name = self.plan.case.name
        for side, history in self.sides.items():
            if history.verdict.unjudged:
                raise CannotCompare(f"{name}: {history.verdict.unjudged}")
            if history.last and history.last.halted:
                raise CannotCompare(
                    f"{name}: training overflowed {self.plan.dtype} at step "
                    f"{history.last.step:,} on the {TITLES[side]} side"
                )
        for history in self.sides.values():
            if history.verdict.too_wide:
                raise TooWide(f"{name}: {history.verdict.too_wide}")

    def take(self, side: str, event: Event) -> None:
        history = self.sides[side]
        if isinstance(event, Started):
            self.versions |= event.versions
            history.verdict.judge(self.steps.start(event.state), 0)
        elif isinstance(event, Looped):
            joint = self.steps.ordinary(event.step, event.singly, event.together)
            if joint.has_finite_inputs():  # if not, the run itself will find where
                history.verdict.judge([joint], event.step)
        elif isinstance(event, Stepped):
            history.first, history.last = history.first or event, event
            # The reference's formulas are the judge's own, so only its wiring is in question.
            if side != "reference" or event.step in (1, self.plan.steps) or event.halted:
                self.judge_step(history, event)
        else:
            self.judge_evaluation(history, event)
            if self.plan.steps > 1:  # large, and needed no more
                event = replace(event, state=None, values=None, held_out_values=None)
            history.evaluations[event.step] = event

    def judge_step(self, history: History, event: Stepped) -> None:
        t, steps = event.step, self.steps
        self.judged.add(t)
        batch = self.plan.batch(t)
        operations = steps.training(t, batch, event.before, event.record, event.after)
        measures = history.verdict.judge(operations, t)
        history.first_measures = history.first_measures or measures
        history.verdict.judge([steps.ordinary(t, event.after, event.ordinary)], t)

    def judge_evaluation(self, history: History, event: Evaluated) -> None:
        def operations(data: Data, output: Any, loss: Any, values: Any) -> Iterator[Operation]:
            if event.state and values:
                x = data.inputs(slice(inference_rows(self.plan.case)), self.plan.dtype)
                yield from self.steps.inference(event.state, x, values)
                shown, judged = {"output": output[: len(x)]}, {"output": values[-1]}
                yield Copy("the reported output", None, shown, self.steps.dtype, judged)
            yield self.steps.score(output, data.targets(slice(len(output)), self.plan.dtype), loss)

        case = self.plan.case
        trained = operations(case.data, event.output, event.loss, event.values)
        history.final_measures = history.verdict.judge(trained, event.step)
        if case.held_out and event.held_out is not None:
            held_out = event.held_out, event.held_out_loss, event.held_out_values
            history.verdict.judge(operations(case.held_out, *held_out), event.step)

    def drift(self, side: str) -> dict[int, float]:
        """At each checkpoint, the largest gap between this side's outputs and the reference's."""
        ours, theirs = self.sides["reference"].evaluations, self.sides[side].evaluations
        first = slice(CURVE_SAMPLES)
        with np.errstate(all="ignore"):
            return {
                step: float(np.abs(ours[step].output[first] - theirs[step].output[first]).max())
                for step in sorted(ours.keys() & theirs)
                if ours[step].output.shape == theirs[step].output.shape
            }
