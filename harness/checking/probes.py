"""Goes after the differences that the user's batch and steps do not reach."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..causes.codes import EDGES
from ..causes.context import Context
from ..causes.ignored_labels import unreached_ignore_index
from ..causes.optimizers import Updates
from ..errors import CannotCompare
from ..recording.nests import flattened, mapped
from ..recording.recording import Array, Place, Recording, Task
from ..twins.larger_updates import boost_for, with_larger_gradients, with_larger_weights
from ..twins.larger_values import LargerValues
from ..twins.other_labels import parting_labels
from ..twins.results import Outcome
from ..twins.stepping import carried_over
from .batches import Batch
from .inference import Inference
from .runner import Runner
from .soundness import not_finite

MASKING = ("ne", "eq", "gt", "NotEqual", "Equal", "Greater")
OTHER_INPUTS = {"larger inputs": 1e3, "smaller inputs": 1e-3, "negated inputs": -1.0}


class Probes:
    def __init__(
        self, runner: Runner, inference: Inference, explain: Callable[[Context], None]
    ) -> None:
        self.runner, self.inference, self.explain = runner, inference, explain
        self.one_way: dict[tuple[int, str], Place] = {}  # the branches that no run has turned
        self.turned: set[tuple[int, str]] = set()

    def report(self, outcome: Outcome, probe: str) -> None:
        entries = self.runner.findings.entries
        earlier = set(entries)
        if any(fault.stage != "update" for fault in outcome.faults):
            self.explain(Context(self.runner.findings, outcome, probe))
        for key in entries.keys() - earlier:
            if entries[key].finding.code in EDGES:
                del entries[key]

    def within(self, outcome: Outcome) -> None:
        """The probes that need no other recording than this pass's."""
        runner, sweep = self.runner, outcome.sweep
        runner.progress.start("probing what the batch does not reach")
        for side, replay in enumerate((sweep.first, sweep.second)):
            self.one_way |= {key(side, place): place for place in replay.recording.branches}
        if any(fault.stage == "forward" and fault.arrays is None for fault in outcome.faults):
            return
        for probed in LargerValues(outcome).outcomes():
            self.report(probed, "larger values between the layers")
        if sweep.second.recording.loss in sweep.second.values and (ys := parting_labels(outcome)):
            recordings = [sweep.first.recording, sweep.second.recording]
            given = [sweep.first.given | ys[0], sweep.second.given | ys[1]]
            self.report(runner.compare(recordings, given, self.inference.rules), "other labels")
        unreached_ignore_index(Context(runner.findings, outcome))

    def other_inputs(self, inferred: list[Recording]) -> None:
        """A recording holds one way of each branch, so these are run for real."""
        if not any(recording.read_outs or recording.branches for recording in inferred):
            return
        for probe, factor in OTHER_INPUTS.items():
            batches = [Batch(times(batch.x, factor)) for batch in self.runner.batches[0]]
            recordings = self.recorded(self.inference.tasks(batches, None))
            if recordings and self.has_turned(inferred, recordings):
                self.report(self.runner.compare(recordings, [{}, {}], self.inference.rules), probe)

    def padding(self, inferred: list[Recording]) -> None:
        """A mask that is made from the input does nothing until a sequence ends in zeros."""
        first, own = self.runner.batches[0]
        is_sequences = isinstance(first.x, np.ndarray) and first.x.ndim in (2, 3) and own.x is None
        if not (is_sequences and first.x[:, -1].all() and any(map(makes_a_mask, inferred))):
            return
        padded = first.x.copy()
        padded[0, -1] = 0
        if recordings := self.recorded(self.inference.tasks([Batch(padded), own], None)):
            outcome = self.runner.compare(recordings, [{}, {}], self.inference.rules)
            self.report(outcome, "a padded sequence")

    def other_sizes(self) -> None:
        """A lone sample hides a loss's reduction, and whatever mixes the samples. Full batches
        hide a division by the usual batch size."""
        runner, batches = self.runner, self.runner.batches[0]
        lengths = {array.shape[:1] for array in flattened(batches).values()}
        if lengths == {(1,)}:
            probe, others = "a batch of two", [doubled(batch) for batch in batches]
        elif len(lengths) == 1 and runner.batches.may_be_short and runner.scores:
            probe, others = "a shorter batch", [Batch(*mapped(shortened, b)) for b in batches]
        else:
            return
        has_step = runner.updates and any(side.step for side in runner.sides)
        tasks = self.inference.tasks(others, 1 if has_step else None, runner.scores, has_step)
        if recordings := self.recorded(tasks):
            self.report(runner.compare(recordings, [{}, {}], self.inference.rules), probe)

    def recorded(self, tasks: list[Task]) -> list[Recording] | None:
        """None if a side cannot run on a probe, which says nothing."""
        with contextlib.suppress(CannotCompare):
            recordings = [self.runner.record(side, task) for side, task in enumerate(tasks)]
            if not any(r.obstacles or list(not_finite(r)) for r in recordings):
                return recordings
        return None

    def has_turned(self, before: list[Recording], after: list[Recording]) -> bool:
        """Whether other operations ran. Of several branches, it is not known which has turned."""
        found = False
        for side, (old, new) in enumerate(zip(before, after, strict=True)):
            if program(old) != program(new):
                found = True
                if len(old.branches) == 1:
                    self.turned.add(key(side, old.branches[0]))
        return found

    def updates(self, last: Outcome, optimizers: Updates) -> None:
        if optimizers.is_read or not last.parameters:
            return
        runner, boost = self.runner, boost_for(last)
        runner.progress.start("probing the update")
        optimizers.follow_probe(with_larger_weights(last), "larger weights")
        before = [last.sweep.first.recording, last.sweep.second.recording]
        if any(map(looks_at_gradients, before)):  # so its code must see the larger ones for real
            step = (before[0].task.step or 0) + 1
            tasks = [replace(r.task, step=step, boost=boost, resumes=True) for r in before]
            if (recordings := self.recorded(tasks)) is None:
                return
            self.has_turned(before, recordings)
            last = runner.compare(recordings, carried_over(last, recordings), self.inference.rules)
        optimizers.follow_probe(with_larger_gradients(last, boost), "larger gradients")

    def untaken_branches(self) -> list[str]:
        titles = self.runner.findings.titles
        return [
            f"the other way of {titles[side]}'s branch at {name}"
            for side, name in self.one_way
            if (side, name) not in self.turned
        ]


def key(side: int, place: Place) -> tuple[int, str]:
    return side, place.source or place.call.name


def program(recording: Recording) -> list[Any]:
    """Its operations, and the numbers that Python gave them."""
    numbers = (x for v, x in recording.leaves.items() if not x.ndim and v not in recording.data)
    names = [operation.name for operation in recording.operations]
    return [*names, *(() if recording.task.update else map(float, numbers))]


def makes_a_mask(recording: Recording) -> bool:
    inputs = set(recording.inputs.values())
    for operation in recording.operations:
        if inputs.isdisjoint(operation.inputs):
            continue
        if operation.name in MASKING:
            return True
        if operation.moves or operation.name in ("Cast", "_to_copy"):
            inputs.update(operation.outputs)
    return False


def looks_at_gradients(recording: Recording) -> bool:
    makers = (recording.maker.get(value) for value in recording.read_outs)
    stretch = recording.stretch(
        [maker.outputs[0] for maker in makers if maker and maker.stage == "update"],
        lambda value: recording.maker[value].stage in ("forward", "loss"),
    )
    return any(operation.stage == "backward" for operation in stretch)


def times(x: Any, factor: float) -> Any:
    """Ids and masks stay as they are."""

    def scaled(_path: str, array: Array) -> Array:
        is_mask = np.isin(array, (0, 1, -np.inf)).all()
        return array * factor if array.dtype.kind == "f" and not is_mask else array

    return mapped(scaled, x)


def shortened(_path: str, array: Array) -> Array:
    return array[:-1]


def doubled(batch: Batch) -> Batch:
    others = flattened(batch._replace(x=times(batch.x, 0.5)))
    return Batch(*mapped(lambda path, array: np.concatenate([array, others[path]]), batch))
