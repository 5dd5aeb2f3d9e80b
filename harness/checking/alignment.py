"""Lines up the layers of the two sides, by the twins and the faults that a pass found."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from ..judge.measure import Measure
from ..recording.recording import Call, Operation, Recording, Value
from ..report.rows import Layer
from ..twins.lockstep import Lockstep
from ..twins.results import Outcome


@dataclass(eq=False)
class Link:
    """The layers that the sides have at one place."""

    sides: tuple[list[Layer], list[Layer]] = field(default_factory=lambda: ([], []))
    is_compared: bool = True
    fault: Measure | None = None
    stage: str = "forward"


def working_calls(recording: Recording, operations: Iterable[Operation]) -> list[Call]:
    """The calls that compute on the batch or, if there are none, those that move it."""
    on_data = [op for op in operations if not recording.data.isdisjoint(op.outputs)]
    working = [operation for operation in on_data if not operation.moves] or on_data
    return list(dict.fromkeys(operation.place.call for operation in working))


def layer_outputs(recording: Recording, faulty: Container[Call]) -> dict[Call, Value | None]:
    """The layers, in the order in which they end. One that only moves numbers has no output of its
    own, and code that only moves numbers is no layer, unless it is at fault."""
    outputs: dict[Call, Value | None] = {}
    positions: dict[Call, int] = {}
    for operation in recording.operations:
        call = operation.place.call
        if operation.stage != "forward" or recording.data.isdisjoint(operation.outputs):
            continue
        if not operation.moves:
            outputs[call] = operation.outputs[0] if call.y is None else recording.unmoved(call.y)
            positions[call] = operation.position
        elif call not in outputs and (call.layer is not None or call in faulty):
            outputs[call], positions[call] = None, operation.position
    for call in recording.calls:  # some have nothing to do, as dropout at inference
        if call not in outputs and call.layer is not None and call.y == call.x:
            maker = recording.maker.get(call.y or 0)
            outputs[call], positions[call] = None, maker.position if maker else -1
    return {call: outputs[call] for call in sorted(outputs, key=positions.__getitem__)}


def unjudged_calls(outcome: Outcome, side: int) -> set[Call]:
    """Those that lead to no output that was compared, nor to the loss."""
    recording = (outcome.sweep.first, outcome.sweep.second)[side].recording
    ends = [recording.outputs[names[side]] for names in outcome.outputs]
    ends += [] if recording.loss is None else [recording.loss]
    judged = {operation.place.call for operation in recording.stretch(ends, lambda _: False)}
    return {operation.place.call for operation in recording.operations} - judged


def aligned(outcome: Outcome) -> list[Link]:
    """Each layer once, in the first side's order."""
    sweep = outcome.sweep
    recordings = sweep.first.recording, sweep.second.recording
    faulty = fault_links(sweep)
    outputs = [layer_outputs(recording, faulty) for recording in recordings]
    links = twin_links(sweep, outputs) | faulty
    before: dict[Link | None, Link] = {}  # the layers with no twin, by the place that follows them
    order: list[list[Link]] = [[], []]
    for side, calls in enumerate(outputs):
        waiting, unjudged = list[Layer](), unjudged_calls(outcome, side)
        for number, call in enumerate(calls, 1):
            if (link := links.get(call)) is None:
                waiting.append(Layer(number, call.name, call not in unjudged))
                continue
            if not link.sides[side]:
                order[side].append(link)
            link.sides[side].append(Layer(number, call.name))
            before.setdefault(link, Link(is_compared=False)).sides[side].extend(waiting)
            waiting = []
        before.setdefault(None, Link(is_compared=False)).sides[side].extend(waiting)
    places = interleaved(*order)
    for link in places:
        link.is_compared = all(link.sides) or link.fault is not None
    everything = [*(each for link in places for each in (before[link], link)), before[None]]
    placed = {link.fault for link in places}
    for fault in sweep.faults:
        if fault.stage == "forward" and fault.worst not in placed:  # it is in no layer
            layer = Layer(0, f"the {fault.worst.quantity}")
            everything.append(Link(([layer], [layer]), fault=fault.worst))
    return [link for link in everything if any(link.sides)] + ends(sweep)


def twin_links(sweep: Lockstep, outputs: list[dict[Call, Value | None]]) -> dict[Call, Link]:
    """Joins two layers if the output of either has a twin in the other."""
    first, second = sweep.first.recording, sweep.second.recording
    joins = []
    for value, twin in sweep.twins.items():
        values = first.unmoved(twin.first[0]), second.unmoved(value)
        if twin.shown and values[0] in first.maker and values[1] in second.maker:
            a, b = first.maker[values[0]].place.call, second.maker[values[1]].place.call
            if a in outputs[0] and b in outputs[1]:
                joins.append(((outputs[0][a] == values[0]) + (outputs[1][b] == values[1]), a, b))
    links: dict[Call, Link] = {}
    for outputs_joined, a, b in sorted(joins, key=lambda join: -join[0]):
        if outputs_joined and not (a in links and b in links):
            links[a] = links[b] = links.get(a) or links.get(b) or Link()
    return links


def fault_links(sweep: Lockstep) -> dict[Call, Link]:
    links: dict[Call, Link] = {}
    for fault in sweep.faults:
        if fault.stage == "forward":
            link = Link(fault=fault.worst)
            for replay, stretch in zip((sweep.first, sweep.second), fault.stretches, strict=True):
                for call in working_calls(replay.recording, stretch):
                    links.setdefault(call, link)
    return links


def interleaved(first: list[Link], second: list[Link]) -> list[Link]:
    """What only the second side has comes after what it follows there."""
    places = list(first)
    for n, link in enumerate(second):
        if not link.sides[0]:
            places.insert(places.index(second[n - 1]) + 1 if n else 0, link)
    return places


def ends(sweep: Lockstep) -> list[Link]:
    """The losses and the optimizers, if they were judged."""
    links = []
    for stage in ("loss", "update"):
        measures = [measure for result, measure in sweep.judged if result.stage == stage]
        link = Link(fault=next((m for m in measures if not m.passed), None), stage=stage)
        for layers, replay in zip(link.sides, (sweep.first, sweep.second), strict=True):
            own = [op for op in replay.recording.operations if op.stage == stage]
            layers.extend(Layer(0, operation.place.call.name) for operation in own[-1:])
        if measures and any(link.sides):
            links.append(link)
    return links
