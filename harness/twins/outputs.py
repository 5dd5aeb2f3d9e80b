"""Pairs the two sides' outputs, and says in which arrangements a pair may agree."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..recording.recording import Array, Recording, Value
from ..siblings import reference as ref
from .allowance import Formula
from .arrangements import Arrangement, Shape, channel_moves, in_order, squeezed
from .lockstep import Lockstep, Match, Result, only
from .rounding import relative_gap


class Layouts(NamedTuple):
    """What the two sides' layouts account for."""

    moves_channels: bool  # the second side takes its input with the channels elsewhere
    may_move: tuple[int, ...]  # the ranks at which an output may hold its channels elsewhere

    def permitted(self, source: Shape, result: Shape) -> list[Arrangement]:
        same = [in_order(result)] if squeezed(source) == squeezed(result) else []
        moved = [way for way in channel_moves(source) if way.result == result]
        if len(source) not in self.may_move:
            return same
        return moved + same if self.moves_channels else same + moved


def last_activations(rank: int) -> Iterator[tuple[str, str, Callable[[Array], Array]]]:
    """What a side may leave to its loss: what it returns, what the other does, and the way."""
    yield "logits", "probabilities", ref.Sigmoid().forward
    for axis in [-1, 1][: max(rank - 1, 1)]:
        yield "logits", "probabilities", ref.Softmax(axis).forward
        yield "logits", "log-probabilities", ref.LogSoftmax(axis).forward
        yield "log-probabilities", "probabilities", ref.Softmax(axis).forward


def output_result(
    sweep: Lockstep, names: tuple[str, str], layouts: Layouts, titles: tuple[str, str] | None
) -> Result:
    """With `titles`, either side may leave a last activation to its loss."""
    first, second = sweep.first.recording, sweep.second.recording
    a, b = first.outputs[names[0]], second.outputs[names[1]]
    ways = layouts.permitted(first.shapes[a], second.shapes[b])
    matches = [Match((a,), (b,), lambda x, way=way: way(x[0]), only, way) for way in ways]  # type: ignore[misc]
    is_scored = any(is_in_loss(recording, v) for recording, v in ((first, a), (second, b)))
    if titles and is_scored and first.is_float(a) and second.is_float(b) and second.shapes[b]:
        for way in ways:
            matches += activated(a, b, way, len(second.shapes[b]), titles)
    quantity = "output" if len(first.outputs) == 1 else f"output {names[0]}"
    return Result("forward", quantity, matches or [Match((a,), (b,), lambda x: x[0])])


def is_in_loss(recording: Recording, output: Value) -> bool:
    """At inference there is no loss to ask, so that is left to the pass that has one."""
    if recording.loss is None:
        return True
    scoring = recording.stretch([recording.loss], lambda v: recording.maker[v].stage == "forward")
    read = {recording.unmoved(value) for operation in scoring for value in operation.inputs}
    return recording.unmoved(output) in read


def activated(
    a: int, b: int, way: Arrangement, rank: int, titles: tuple[str, str]
) -> Iterator[Match]:
    def remark(first: str, second: str) -> str:
        return (
            f"{titles[0]} returns {first} and {titles[1]} {second}. Their losses make up for "
            "that, so the two were compared after the activation."
        )

    def arranged(arrays: Sequence[Array]) -> Array:
        return way(arrays[0])

    def then(formula: Formula, rule: Callable[[Array], Array]) -> Formula:
        return lambda arrays: rule(formula(arrays))

    for raw, made, rule in last_activations(rank):
        yield Match((a,), (b,), then(arranged, rule), only, way, remark(raw, made))
        yield Match((a,), (b,), arranged, then(only, rule), way, remark(made, raw))


def pair_outputs(sweep: Lockstep, layouts: Layouts) -> list[tuple[str, str]]:
    """By name, or by position where there are as many. Otherwise each output of the side that has
    fewer goes with the other side's nearest."""
    first, second = sweep.first.recording, sweep.second.recording
    shared = [name for name in first.outputs if name in second.outputs and not is_position(name)]
    left = [[name for name in side.outputs if name not in shared] for side in (first, second)]
    pairs = [(name, name) for name in shared]
    if len(left[0]) == len(left[1]) and all(map(is_position, left[0] + left[1])):
        return pairs + list(zip(*left, strict=True))

    def gap(names: tuple[str, str]) -> float:
        matches = output_result(sweep, names, layouts, None).matches
        return min(relative_gap(*sweep.arrays(match)) for match in matches)

    gaps = {(a, b): gap((a, b)) for a in left[0] for b in left[1]}
    for a, b in sorted(gaps, key=gaps.__getitem__):
        # Where a side has more, two of different shapes are different things.
        unrelated = gaps[a, b] == float("inf") and not (is_position(a) and is_position(b))
        unrelated &= len(first.outputs) != len(second.outputs)
        if a in left[0] and b in left[1] and not (pairs and unrelated):
            pairs.append((a, b))
            left[0].remove(a)
            left[1].remove(b)
    order = list(first.outputs)
    return sorted(pairs, key=lambda pair: order.index(pair[0]))


def is_position(path: str) -> bool:
    return path.replace(".", "").isdecimal() or not path
