"""What one pass measured: at each layer, for each result, and at each fault."""

import math
from dataclasses import dataclass

from ..causes.context import Context
from ..causes.stretches import own_stretches, place_of
from ..judge.measure import Measure
from ..recording.recording import Call, Recording
from ..twins.lockstep import Fault, Lockstep, Result
from .alignment import working_calls

Names = tuple[tuple[str, ...], tuple[str, ...]]  # on each side


@dataclass(frozen=True)
class Score:
    stage: str
    measure: Measure
    names: tuple[str, str]  # of its layer or weight on each side; empty where there is none
    wording: str = "{}"  # how a row is called, with {} for the name
    layers: Names = ((), ())  # the calls that it comes from
    position: float = 0.0  # how far through the model, from 0 to 1

    @property
    def key(self) -> tuple[object, ...]:
        """The same in every pass."""
        return self.stage, self.names, self.wording


def layer_scores(sweep: Lockstep) -> list[Score]:
    """The second side's layers whose output has a twin."""
    first, second = sweep.first.recording, sweep.second.recording
    scores: dict[Call, Score] = {}
    for value, twin in sweep.twins.items():
        maker, other = second.maker.get(value), first.maker.get(first.unmoved(twin.first[0]))
        if not (twin.shown and maker and other and maker.stage == "forward"):
            continue
        call = maker.place.call
        if call.y is None or second.unmoved(call.y) == value:
            names, position = (other.place.call.name, call.name), other.position
            scores[call] = Score("forward", twin.shown, names, position=position / length(first))
    return list(scores.values())


def result_scores(sweep: Lockstep) -> list[Score]:
    readers = weight_readers(sweep.first.recording), weight_readers(sweep.second.recording)
    return [result_score(result, measure, readers) for result, measure in sweep.judged]


def result_score(
    result: Result, measure: Measure, readers: tuple[dict[str, tuple[str, float]], ...]
) -> Score:
    quantity = result.quantity.replace("gradient of ", "d ")
    if not all(result.weights):
        position = 0.0 if result.stage == "backward" else math.inf  # the input, or an output
        return Score(result.stage, measure, (quantity, quantity), position=position)
    a, b = (names[0] for names in result.weights)
    layer_a, position = readers[0].get(a, (a, 0))
    layer_b, _ = readers[1].get(b, (b, 0))
    wording = f"{quantity.removesuffix(a)}{{}}"
    return Score(result.stage, measure, (a, b), wording, ((layer_a,), (layer_b,)), position)


def weight_readers(recording: Recording) -> dict[str, tuple[str, float]]:
    """For each weight, the first call that computes with it, and how far through the model."""
    names = {weight.before: name for name, weight in recording.weights.items()}
    readers: dict[str, tuple[str, float]] = {}
    for operation in recording.operations:
        for value in operation.inputs if not operation.moves else ():
            if name := names.get(recording.unmoved(value)):
                reader = operation.place.call.name, operation.position / length(recording)
                readers.setdefault(name, reader)
    return readers


def fault_score(context: Context, fault: Fault) -> Score:
    first, second = (replay.recording for replay in context.replays)
    if fault.is_unpaired and any(fault.weights):
        side = int(not fault.weights[0])
        name = fault.weights[side][0]
        layer, position = weight_readers((first, second)[side]).get(name, (name, 0))
        names, layers = (name, ""), ((layer,), ())
        if side:
            return Score(fault.stage, fault.worst, names[::-1], "{}", layers[::-1], position)
        return Score(fault.stage, fault.worst, names, "{}", layers, position)
    a, b = map(working_calls, (first, second), own_stretches(context, fault))
    where = place_of(context, fault)
    own = (op for op in first.operations if op.stage == "forward" and op.place.call in a)
    last = next(reversed(list(own)), first.maker.get(first.unmoved(fault.ends[0] or 0)))
    return Score(
        fault.stage,
        fault.worst,
        (a[-1].name if a else "", b[-1].name if b else "") if a or b else where.names,
        "d input of {}" if fault.stage == "backward" else "{}",
        (tuple(call.name for call in a), tuple(call.name for call in b)),
        last.position / length(first) if last and last.stage == "forward" else float(bool(last)),
    )


def length(recording: Recording) -> int:
    """Of the forward pass, in operations."""
    makers = (recording.maker.get(value) for value in recording.outputs.values())
    return max((maker.position for maker in makers if maker), default=0) + 1
