"""Cuts a recording into segments with one tensor in and one out, and reads each as a layer."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..names import calls_text
from ..pieces import changed, from_spec
from ..recording.recording import Array, Call, Held, Operation, Spec, Value
from ..siblings import ports
from ..siblings import reference as ref
from ..twins.replay import Replay
from .margins import cropped, padded, with_plain_cropping
from .readings import Reading, alternatives, fits
from .recognising import Axes, layer_from, recognised

RANKS = {"1d": 3, "2d": 4}  # of the input, by the end of a layer's kind
MOVE = "move"


@dataclass(eq=False)
class Segment:
    replay: Replay
    start: Value | None  # None: more than one tensor goes in
    end: Value
    name: str
    spec: Spec | None = None
    axes: Axes = None
    call: Call | None = None
    source_of_input: Value | None = None  # if the input is to be moved afresh from this value

    @property
    def kind(self) -> str:
        return self.layer.kind if self.layer else self.spec["kind"] if self.spec else ""

    @property
    def weights(self) -> dict[str, Held]:
        held = self.call.weights if self.call else {}
        return {role: weight for role, weight in held.items() if role != "count"}

    @property
    def fused_in(self) -> Call | None:
        """The Keras layer whose `activation` this is."""
        if self.call and self.call.layer is not None:
            return None
        for call in self.replay.recording.calls:
            function = getattr(call.layer, "activation", None)
            if call.y == self.start and call.weights and inspect.isfunction(function):
                return call if function.__name__ != "linear" else None
        return None

    @property
    def is_part_of_a_layer(self) -> bool:
        """Whether the user's own layer does more than this."""
        own = self.call.layer if self.call else None
        if own is None or "torch.nn" in type(own).__module__:
            return False
        calls = (c for c in self.replay.recording.calls if c.layer is own and c is not self.call)
        return any(call.x == self.end or call.y == self.start for call in calls)

    @cached_property
    def operations(self) -> list[Operation]:
        from_inputs = self.replay.from_inputs
        return self.replay.recording.stretch(
            [self.end], lambda v: self.start is None or (v <= self.start and v in from_inputs)
        )

    @property
    def source(self) -> str:
        return next((op.place.source for op in reversed(self.operations) if op.place.source), "")

    @cached_property
    def function(self) -> Callable[[Array], Array]:
        assert self.start is not None
        return self.replay.function(self.start, self.end)

    @cached_property
    def given(self) -> Array:
        assert self.start is not None
        if (source := self.source_of_input) is None:
            return self.replay[self.start]
        return self.replay.function(source, self.start)(self.replay[source])

    @property
    def x(self) -> Array:
        return self.entering(self.given)

    @cached_property
    def y(self) -> Array:
        """As this side computes it, though the replay may have overwritten it."""
        return self.leaving(self.function(self.given))

    def entering(self, array: Array) -> Array:
        """An array shaped like the input, in the reference's layout."""
        return array.transpose(self.axes) if self.axes else array

    def leaving(self, array: Array) -> Array:
        is_pooled = self.kind.startswith("global")
        return array.reshape(len(array), -1) if is_pooled else self.entering(array)

    def as_held(self, array: Array) -> Array:
        """The reverse of `leaving`."""
        if self.kind.startswith("global") or not self.axes:
            return array.reshape(self.replay.recording.shapes[self.end])
        return array.transpose(np.argsort(self.axes))

    def array(self, role: str, value: Value | None = None) -> Array:
        """One of its weights, or another value of that shape, in the reference's layout."""
        held = self.weights[role]
        own = self.replay.recording.weights[held.name].before
        return held.to_reference(self.replay[own if value is None else value])

    @cached_property
    def layer(self) -> ref.Layer | None:
        """What its settings say that it is."""
        if self.spec is None or self.spec["kind"] == MOVE or self.start is None:
            return None
        x, task = self.x, self.replay.recording.task
        layer = layer_from(self.spec | {role: self.array(role) for role in self.weights})
        if isinstance(layer, ref.Pad2d):  # which pads a signal too, with two margins
            margins = self.spec["padding"]
            return changed(layer, padding=margins) if len(margins) == 2 * x.ndim - 4 else None
        if x.ndim != RANKS.get(layer.kind[-2:], x.ndim):
            return None
        if isinstance(layer, ref.MaxPool | ref.AvgPool) and covers_the_image(layer, x.shape):
            return from_spec({"kind": f"global_{layer.kind}"})
        if isinstance(layer, ref.TransposedConvolution):
            layer = with_plain_cropping(layer, x.shape)
        elif isinstance(layer, ref.Sliding):
            layer.padding = layer.margins(x.shape)
            vars(layer)["stride"] = layer.geometry()[1]
            if isinstance(layer, ref.AvgPool) and not any(layer.padding):
                layer.count_padding = True  # there is none to count
        elif isinstance(layer, ref.BatchNorm):
            layer.training = task.training or layer.trains_on == "batch"
            layer.trains_on = layer.trains_on if task.training else "batch"
            if (batches := batches_averaged(self.call)) is not None:
                layer.momentum = ports.Cumulative(batches, task.step or 1)
        elif isinstance(layer, ref.Dropout) and any(op.draws for op in self.operations):
            layer.mask = self.entering(self.function(np.ones_like(self.given))) != 0
        elif isinstance(layer, ref.Softmax | ref.LogSoftmax):
            layer.axis %= x.ndim
        elif isinstance(layer, ref.LayerNorm):
            layer.axes = layer.feature_axes(x)
        elif isinstance(layer, ref.Masked) and layer.masked:
            layer.real = next(self.masks(), None)
        if layer.parameters:
            vars(layer)["frozen"] = ()  # which parameters train is compared apart
        return layer

    def masks(self) -> Iterator[Array]:
        """The truth values that it reads, one for each step of each sequence. The last first."""
        recording, steps = self.replay.recording, self.given.shape[:2]
        for value in sorted({v for op in self.operations for v in op.inputs}, reverse=True):
            if recording.dtypes[value] == "bool" and recording.shapes[value] == steps:
                yield self.replay[value]

    @cached_property
    def dy(self) -> Array | None:
        found = self.replay.recording.gradients.get(self.end)
        return (
            self.leaving(self.replay[found[0]])
            if found and found[0] in self.replay.values
            else None
        )

    def seen(self, stage: str) -> list[Array]:
        """What this side computes for it at a stage of the pass."""
        replay, recording = self.replay, self.replay.recording
        if stage == "forward" or self.start is None:
            return [self.y]
        if stage == "statistics":
            assert self.layer
            after = (recording.weights[self.weights[r].name] for r in self.layer.statistics)
            ends = [w.before if w.after_forward is None else w.after_forward for w in after]
            return [replay.function(self.start, end)(replay[self.start]) for end in ends]
        if self.dy is None or self.start not in recording.gradients:
            return []
        dy = recording.gradients[self.end][0]
        backward = replay.function(dy, recording.gradients[self.start][-1])
        return [self.entering(backward(replay[dy]) - backward(np.zeros_like(replay[dy])))]

    def predicted(self, layer: ref.Layer, stage: str) -> list[Array] | None:
        """What a reference layer computes in its place. None if the shapes do not fit."""
        try:
            if stage == "statistics":
                return list(layer.next_statistics(self.x).values())
            y = layer.forward(self.x)
            if stage == "forward":
                return [y]
            return [] if self.dy is None else [layer.backward(self.x, y, self.dy)]
        except (ValueError, IndexError):
            return None

    def reproduced_by(self, layer: ref.Layer, stage: str, seen: list[Array]) -> bool:
        predicted, precision = self.predicted(layer, stage), self.replay.precision
        pairs = zip(predicted or (), seen, strict=False)
        return predicted is not None and all(fits(a, b, precision) for a, b in pairs)

    def reading(self, stage: str = "forward") -> Reading | None:
        """The layer that its numbers bear out, in the forward pass and at this stage."""
        if self.layer is None:
            return None
        if self.layer.statistics and stage == "forward" and (full := self.reading("statistics")):
            return full
        seen = {each: self.seen(each) for each in dict.fromkeys(("forward", stage))}
        guess = Reading(self.layer)
        for reading in (guess, *alternatives(guess, self.replay.precision)):
            if all(self.reproduced_by(reading.acting, *each) for each in seen.items()):
                return reading
        return None


def batches_averaged(call: Call | None) -> int | None:
    """How many batches a batch norm has seen, if it keeps their plain average."""
    layer: Any = call.layer if call else None
    if getattr(layer, "momentum", 0) is None or getattr(layer, "is_cumulative", False):
        return int(layer.num_batches_tracked)
    return None


def covers_the_image(layer: ref.MaxPool | ref.AvgPool, shape: tuple[int, ...]) -> bool:
    return layer.size == shape[2:] and not any(layer.margins(shape))


def segments_before(
    replay: Replay, end: Value, inside: Callable[[Value], bool] = lambda _: True
) -> Iterator[Segment]:
    """The segments that lead to `end`, last first, for as long as their outputs are `inside`."""
    recording = replay.recording
    known = {c.y: c for c in recording.calls if c.spec and c.x != c.y and c.x in replay.from_inputs}
    value: Value | None = end
    while value in recording.maker and value in replay.from_inputs and inside(value):
        maker = recording.maker[value]
        if call := known.get(value):
            segment = Segment(replay, call.x, value, call.name, call.spec, call.axes, call)
            if call.spec and call.spec["kind"] in ("flatten", "reshape"):
                segment = Segment(replay, call.x, value, call.name, {"kind": MOVE})
        elif maker.moves and recording.size(maker.inputs[0]) == recording.size(value):
            segment = Segment(replay, maker.inputs[0], value, maker.place.call.name, {"kind": MOVE})
        else:
            segment = unnamed(replay, value, lambda v: v in known or not inside(v))
        yield segment
        value = segment.start


def unnamed(replay: Replay, end: Value, stops: Callable[[Value], bool]) -> Segment:
    """The code before `end`, back to where everything passes through one tensor."""
    recording, waiting, names = replay.recording, {end}, list[str]()
    while waiting and (latest := max(waiting)) in recording.maker:
        maker = recording.maker[latest]
        if len(waiting) == 1 and names and (stops(latest) or maker.moves):
            break
        waiting = (waiting - set(maker.outputs)) | (set(maker.inputs) & replay.from_inputs)
        names.insert(0, maker.place.call.name)
    start = waiting.pop() if len(waiting) == 1 else None
    segment = Segment(replay, start, end, calls_text(names))
    if start is not None and recording.is_float(start) and recording.is_float(end):
        is_plain = not any(operation.draws for operation in segment.operations)
        if is_plain and not recording.used_weights(segment.operations):
            segment.spec, segment.axes = recognised(segment.function, replay[start])
    return segment


def whole_layer(segment: Segment) -> Segment:
    """A clip as all of the layer that it ends, such as a ReLU with a cap, if that is a clip too."""
    replay, call = segment.replay, segment.replay.recording.maker[segment.end].place.call
    if segment.kind != "clip" or call.layer is None or call.x is None:
        return segment
    start = call.x
    for earlier in reversed(replay.recording.calls):
        if earlier.layer is call.layer and earlier.y == start and earlier.x is not None:
            start = earlier.x
    spec, axes = recognised(replay.function(start, segment.end), replay[start])
    if spec is None:
        return replace(segment, name=f"the clip in {call.name}", call=None)
    return Segment(
        replay, start, segment.end, call.name, spec, axes, Call(call.name, layer=call.layer)
    )


def chain(
    replay: Replay, end: Value, inside: Callable[[Value], bool] = lambda _: True
) -> list[Segment]:
    """The segments in order. Padding becomes part of the convolution or pooling that follows."""
    found: list[Segment] = []
    for segment in segments_before(replay, end, inside):
        if found and found[0].start is not None and segment.end > found[0].start:
            continue  # it is part of that layer
        segment = whole_layer(segment)
        if found and (folded := fold(segment, found[0])):
            found[0] = folded
        else:
            found.insert(0, segment)
    return found


def fold(early: Segment, late: Segment) -> Segment | None:
    """The two as one layer, if one only pads or crops for the other."""
    if not (early.spec and late.spec) or early.axes != late.axes:
        return None
    if early.kind == "zero_pad2d" and (spec := padded(late.layer, late.spec, early.spec)):
        name = late.name.removesuffix(" and its padding") + " and its padding"
        return replace(late, name=name, spec=spec, start=early.start)
    if late.kind == "zero_pad2d" and (spec := cropped(early.layer, early.spec, late.spec)):
        return replace(early, name=f"{early.name} and its cropping", spec=spec, end=late.end)
    return None


def with_arrays_of(layer: ref.Layer, own: ref.Layer) -> ref.Layer:
    """One side's layer, holding the other's arrays and mask."""
    names = [*own.parameters, *own.statistics, "mask"]
    return changed(
        layer, **{n: getattr(own, n) for n in names if hasattr(layer, n) and hasattr(own, n)}
    )
