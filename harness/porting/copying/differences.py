"""Carries the search past a place where the two sides differ, such as in a slope or a padding."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ...recording.recording import Array, Call, Held, Value
from ...twins.arrangements import Arrangement, channel_moves, in_order, likeliest, squeezed
from ...twins.draws import moved
from ...twins.meetings import typical_gap
from ...twins.rounding import relative_gap
from .flow import Flow, is_product
from .links import Link, Part
from .trials import CLEARLY, NEAR, ROUNDING, summary

RELATED = 0.7  # of `typical_gap`
PLAIN_KINDS = ("conv", "dense", "norm", "embedding")  # in the kinds with no gates or heads


class Entry(NamedTuple):
    """The input of a source's layer, laid out as that of a target's."""

    gap: float
    value: Value  # the target's
    numbers: Array
    source: Value
    is_twin: bool  # whether it holds the same numbers already, in some order
    is_reordered: bool  # whether its features were flattened in another order


def input_of(flow: Flow, name: str) -> Value | None:
    """The tensor that a weight's layer takes, before it is rearranged."""
    use, recording = flow.uses[name][0], flow.recording
    values = [value for value in (use.place.call.x, *use.inputs) if value in flow.known]
    value = next((v for v in values if v is not None and flow.is_float_data(v)), None)
    while value in recording.maker and (maker := recording.maker[value]).moves:
        is_picked = recording.size(maker.inputs[0]) != recording.size(value)
        if is_picked and len(flow.uses[name]) == 1:  # a recurrent layer picks one step at a time
            break
        value = maker.inputs[0]
    return value


def origin(flow: Flow, value: Value) -> tuple[Value, Array]:
    """Follows a flat tensor back to where it had more axes, and gives each number's place there."""
    recording, steps, end = flow.recording, [], value
    size = recording.size(value)
    while len(recording.shapes[value]) < 3 and (maker := recording.maker.get(value)):
        earlier = [v for v in maker.inputs if flow.is_float_data(v) and recording.size(v) == size]
        if not earlier or (is_product(maker) and not maker.moves):
            break
        steps.append(maker)
        value = earlier[0]
    if len(recording.shapes[value]) < 3:
        value, steps = end, []
    places = np.arange(size).reshape(recording.shapes[value])
    for step in reversed(steps):
        if step.moves and (made := moved(flow.replay, step, places)) is not None:
            places = made
    return value, places.ravel()


def entry(source: Flow, ours: str, target: Flow, theirs: str, moves_channels: bool) -> Entry | None:
    """None if the two layers' inputs differ in size."""
    a, b = input_of(source, ours), input_of(target, theirs)
    if a is None or b is None or source[a].size != target[b].size:
        return None
    (first, first_places), (second, second_places) = origin(source, a), origin(target, b)
    x, y = source[first], target[second]
    nearest = [way for _, way in likeliest(x, y)][:4]
    gap, way = min(((typical_gap(way, x, y), way) for way in nearest), key=lambda pair: pair[0])
    if gap > NEAR and x.ndim < 3 and joins_a_flattened(source, ours):
        return None
    if not gap < RELATED:
        moves = [way for way in channel_moves(x.shape) if way.result == y.shape]
        if moves and (moves_channels or x.shape != y.shape):
            way = moves[-1 if len(moves) > 1 and is_last(source, first) else 0]
        else:
            way = in_order(y.shape)
    places = np.argsort(first_places)[
        way(np.arange(x.size).reshape(x.shape)).ravel()[second_places]
    ]
    numbers = source[a].ravel()[places].reshape(target[b].shape)
    is_twin = relative_gap(summary(source[a]), summary(target[b])) < ROUNDING
    return Entry(gap, b, numbers, a, is_twin, bool((np.diff(places) != 1).any()))


def joins_a_flattened(flow: Flow, name: str) -> bool:
    """Whether a flat input holds a flattened tensor among other things, so its order is unknown."""
    shapes = flow.recording.shapes
    flat = (value for value in flow.before(flow.uses[name][0]) if len(shapes[value]) == 2)
    return any(len(squeezed(shapes[flow.recording.unmoved(value)][1:])) > 1 for value in flat)


def mend_drift(source: Flow, target: Flow, value: Value) -> bool:
    """Overwrites a layer's input with its near twin, so that small differences do not pile up."""
    own, found = target[value], list[tuple[float, Value, Arrangement]]()
    for other in {input_of(source, name) for name in source.ready()}:
        if other is not None and source[other].size == own.size:
            ways = itertools.islice(likeliest(source[other], own, NEAR), 1)
            found += ((gap, other, way) for gap, way in ways)
    if not found:
        return False
    gap, other, way = min(found, key=lambda each: each[:2])
    if gap < ROUNDING / CLEARLY or typical_gap(way, source[other], own) > NEAR:
        return False
    target.overwrite(value, way(source[other]))
    return True


def is_last(flow: Flow, value: Value) -> bool:
    """Whether the layers so far hold their channels last."""
    return any(call.axes for call in flow.recording.calls if call.x is not None and call.x <= value)


def has_twin_result(source: Flow, target: Flow, link: Link) -> bool:
    """Whether a weight's last use gives a twin. In a recurrent layer every gate has had its say."""
    sides = (source, link.source.name), (target, link.target.name)
    ours, theirs = (
        [
            flow[v]
            for op in flow.after(flow.uses[name][-1])
            for v in op.outputs
            if flow.is_float_data(v)
        ]
        for flow, name in sides
    )
    pairs = ((a, b) for b in theirs for a in ours if a.size == b.size and np.ptp(b))
    return any(next(likeliest(a, b, NEAR / CLEARLY), None) for a, b in pairs)


def slices(flow: Flow, name: str) -> list[Array]:
    """The parts into which the result of a weight's layer is cut straight away."""
    recording, use, found = flow.recording, flow.uses[name][0], list[Array]()
    for operation in flow.after(use):
        if operation.moves or operation.name == "Split":
            whole = recording.unmoved(max(operation.inputs, key=recording.size))
            if whole in recording.maker and recording.maker[whole].place.call is use.place.call:
                parts = (v for v in operation.outputs if recording.size(v) < recording.size(whole))
                found += map(flow.__getitem__, filter(flow.is_float_data, parts))
    return found


def is_cut_otherwise(source: Flow, target: Flow, link: Link) -> bool:
    """Whether both sides cut a layer's result into parts of one size, of which none is a twin."""
    ours, theirs = slices(source, link.source.name), slices(target, link.target.name)
    pairs = [(a, b) for a in ours for b in theirs if a.size == b.size]
    return bool(pairs) and not any(next(likeliest(a, b, NEAR), None) for a, b in pairs)


def plain_call(flow: Flow, name: str) -> Call | None:
    """The weight's layer, if it is of a kind whose layout is known."""
    call = flow.uses[name][0].place.call
    is_plain = call.spec and any(word in call.spec["kind"] for word in PLAIN_KINDS)
    return call if is_plain and any(held.name == name for held in call.weights.values()) else None


def reference_shape(held: Held) -> tuple[int, ...]:
    return tuple(held.shape[axis] for axis in held.order)


def are_alike(a: Call, b: Call) -> bool:
    """Whether two layers are of one kind, with the same weights in the same shapes."""

    def shapes(call: Call) -> dict[str, tuple[int, ...]]:
        return {
            role: tuple(length for length in reference_shape(held) if length > 1)
            for role, held in call.weights.items()
        }

    return bool(a.spec and b.spec and a.spec["kind"] == b.spec["kind"] and shapes(a) == shapes(b))


def links_by_role(source: Flow, a: Call, target: Flow, b: Call) -> Iterator[Link]:
    def arrange(ours: Held, theirs: Held, array: Array) -> Array:
        return theirs.from_reference(ours.to_reference(array).reshape(reference_shape(theirs)))

    for role, theirs in b.weights.items():
        ours = a.weights[role]
        if ours.name in source.blank and theirs.name in target.blank:
            yield Link(
                Part(ours.name, source.shape(ours.name)),
                Part(theirs.name, target.shape(theirs.name)),
                partial(arrange, ours, theirs),
            )
