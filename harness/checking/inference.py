"""The first pass: it compares the outputs, and settles the layouts for the passes after it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import CannotCompare
from ..recording.nests import flattened, mapped
from ..recording.recording import Array, Recording, Task
from ..recording.side import shapes_text
from ..twins.arrangements import Arrangement
from ..twins.lockstep import Lockstep
from ..twins.replay import Replay
from ..twins.results import Outcome, Rules
from .batches import Batch
from .layouts import InputLayout, has_channels, input_layouts, output_layouts
from .runner import Halt, Runner
from .soundness import Gaps, account_for_real_runs


@dataclass
class Inference:
    rules: Rules
    layout: InputLayout | None  # in which the second side takes x. None: it has its own
    ways: dict[tuple[str, str], Arrangement | None]  # the pairs of outputs, and their layouts
    uncompared: list[list[str]]  # each side's other outputs
    gaps: Gaps  # of the output that shows the largest
    agrees: bool
    has_draws: bool

    def tasks(
        self,
        batches: Sequence[Batch],
        step: int | None,
        scores: bool = False,
        update: bool = False,
        resumes: bool = False,
    ) -> list[Task]:
        """A pass for each side. Unless it `scores`, the targets are left out."""
        tasks = []
        for side, batch in enumerate([batches[0], self.for_second(*batches)]):
            x, y, weights = batch if scores else Batch(batch.x)
            upstream = self.upstream(side) if y is None and step else None
            tasks.append(Task(x, step, y, upstream, update, weights, resumes=resumes))
        return tasks

    def for_second(self, first: Batch, own: Batch) -> Batch:
        """The second side's batch: what it has of its own, and the first side's for the rest."""
        x = self.layout(first.x) if self.layout else own.x
        y = self.second_y(first.y) if own.y is None else own.y
        return Batch(x, y, first.sample_weight if own.sample_weight is None else own.sample_weight)

    def second_y(self, y: Any) -> Any:
        """A target that has the axes of an output follows that output's layout."""
        paths, ways = list(flattened(y)), {names[0]: way for names, way in self.ways.items()}

        def arranged(path: str, array: Array) -> Array:
            way = ways.get(path if path in ways else [*ways, *paths][paths.index(path)])
            return array.transpose(way.order) if way and 1 < len(way.order) == array.ndim else array

        return mapped(arranged, y)

    def upstream(self, side: int) -> Callable[[str, tuple[int, ...]], Array]:
        """A random gradient for each pair of outputs. A plain sum would give a softmax none."""

        def gradient(name: str, shape: tuple[int, ...]) -> Array:
            for seed, (names, way) in enumerate(self.ways.items()):
                if names[side] == name:
                    rng = np.random.default_rng(seed)
                    if side and way and 1 < len(way.order) == len(shape):
                        unmoved = [shape[axis] for axis in np.argsort(way.order)]
                        return rng.normal(size=unmoved).transpose(way.order)
                    return rng.normal(size=shape)
            return np.zeros(shape)

        return gradient


def infer(runner: Runner) -> tuple[Inference, Outcome]:
    outcome, rules, layout = in_best_layout(runner)
    if not outcome.outputs:
        raise Halt("these models: one of them returns no tensor")
    recordings, uncompared = [outcome.sweep.first.recording, outcome.sweep.second.recording], []
    for n, (side, recording) in enumerate(zip(runner.sides, recordings, strict=True)):
        paired = [names[n] for names in outcome.outputs]
        uncompared.append(
            [k for k in recording.outputs if k not in paired] + recording.other_outputs
        )
        if not (recording.draw_count or recording.changes_state):
            with side.running():
                real = side.predict(recording.task.x)
                recording.real = {value: real[k] for k, value in recording.outputs.items()}
    inference = Inference(
        rules,
        layout,
        {names: match.way for names, match in outcome.outputs.items()},
        uncompared,
        max(account_for_real_runs(runner.findings, outcome)),
        not outcome.faults,
        any(recording.draw_count for recording in recordings),
    )
    return inference, runner.locate(outcome, rules) if outcome.faults else outcome


def in_best_layout(runner: Runner) -> tuple[Outcome, Rules, InputLayout | None]:
    """Gives the second side x in each layout that it may take, and keeps the one with the most
    twins. Sizes alone cannot tell where they are equal."""
    batch, own = runner.batches[0]
    first = runner.record(0, Task(batch.x))
    layouts: list[InputLayout | None] = [None]
    if own.x is None:
        layouts = list(input_layouts(batch.x, *runner.sides, has_channels(first)))
    best, errors, pool = None, [], None
    for layout in layouts:
        if best and layout and (layout.is_last_resort or not best[0].faults):
            continue
        try:
            second = runner.record(1, Task(layout(batch.x) if layout else own.x))
        except CannotCompare as error:
            errors.append(error)
            continue
        runner.screen([first, second])
        if pool is None or pool.replay.precision != runner.precision:
            pool = runner.replay_first(first, {})
        rules = rules_for(runner, first, second, bool(layout and layout.moves_channels))
        outcome = runner.judge(Lockstep, pool, Replay(second, runner.precision), rules)
        if not (best and outcome.faults) or len(outcome.sweep.twins) > len(best[0].sweep.twins):
            best = outcome, rules, layout
    if best is None:
        runner.refuse_obstacles([first])
        raise errors[0]
    if best[1].layouts.moves_channels:
        given = shapes_text(best[0].sweep.second.recording.task.x)
        runner.findings.layout = (
            f"{runner.sides[1].title} took x with its channels moved, as {given}"
        )
    return best


def rules_for(runner: Runner, first: Recording, second: Recording, moves_channels: bool) -> Rules:
    a, b = ({weight.name for weight in side.used_weights()} for side in (first, second))
    layouts = output_layouts(runner.sides, moves_channels, has_channels(first, second))
    return Rules(layouts, runner.findings.titles, runner.batches.have_targets, (a, b))
