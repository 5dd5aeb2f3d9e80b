"""A trace as a chain of links: each a recorded call, with the reference layer that it is."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ..judge.measure import Measure
from ..judge.operations import Backward, Forward, Operation, Statistics
from ..pieces import changed, from_spec
from ..siblings import ports
from ..siblings import reference as ref
from .reading import Reading, alternatives, first_that_fits

Call: TypeAlias = ports.traces.Call
MOVE = ports.traces.MOVE
ARRAYS = ("weight", "bias", "running_mean", "running_var")
GLOBAL_POOLS = ref.GlobalAvgPool2d, ref.GlobalMaxPool2d


@dataclass(eq=False)
class Move(ref.Layer):
    """Any rearrangement. `source` says where each number of the output was in the input."""

    shape: tuple[int, ...]
    source: ref.Array | None  # None: in the same order

    def forward(self, x: ref.Array) -> ref.Array:
        return x.reshape(self.shape) if self.source is None else x.reshape(-1)[self.source]

    def backward(self, x: ref.Array, y: ref.Array, dy: ref.Array) -> ref.Array:
        back = slice(None) if self.source is None else inverse(self.source.reshape(-1))
        return dy.reshape(-1)[back].reshape(x.shape)


Move.kind = MOVE  # set out here, or it would be registered as a layer for case files


def inverse(permutation: ref.Array) -> ref.Array:
    places = np.empty_like(permutation)
    places[permutation] = np.arange(len(permutation), dtype=places.dtype)
    return places


@dataclass(eq=False)
class Link:
    call: Call
    reading: Reading
    measures: list[Measure] = field(default_factory=list)  # of its own reading
    verified: bool = True

    name = property(lambda self: self.call.name)
    weights = property(lambda self: self.call.weights)
    layer = property(lambda self: self.reading.piece)
    kind = property(lambda self: self.layer.kind)
    x = property(lambda self: self.entering(self.call.x))
    y = property(lambda self: self.leaving(self.call.y))

    def entering(self, array: Any) -> Any:
        """An array shaped like the call's input, in the reference's layout."""
        return array if array is None or not self.call.axes else array.transpose(self.call.axes)

    def leaving(self, array: Any) -> Any:
        if array is not None and isinstance(self.layer, GLOBAL_POOLS):
            return array.reshape(len(array), -1)
        return self.entering(array)

    def as_held(self, array: ref.Array) -> ref.Array:
        """The reverse of `leaving`."""
        if isinstance(self.layer, GLOBAL_POOLS) or not self.call.axes:
            return array.reshape(self.call.y.shape)
        return array.transpose(np.argsort(self.call.axes))

    @property
    def operations(self) -> list[Operation]:
        call, layer, dtype = self.call, self.layer, self.call.y.dtype
        with np.errstate(all="ignore"):
            x = self.x.astype(dtype, copy=False)
        operations: list[Operation] = [Forward(call.name, layer, {"output": self.y}, dtype, x)]
        if statistics := {name: self.weights[name].after for name in layer.statistics}:
            operations.append(Statistics(call.name, layer, statistics, dtype, x))
        results = {
            f"{k} gradient": w.gradient for k, w in self.weights.items() if w.gradient is not None
        }
        if call.dx is not None:
            results["input gradient"] = self.entering(call.dx).astype(dtype, copy=False)
        if call.dy is not None and results:
            operations.append(Backward(call.name, layer, results, dtype, x, self.leaving(call.dy)))
        return operations

    def size(self) -> int:
        return (
            self.call.x.size + self.call.y.size + sum(w.value.size for w in self.weights.values())
        )

    def verify(self) -> None:
        """Holds the reading to the recorded numbers, and looks for a better one if it fails."""
        try:
            self.measures = [m for op in self.operations for m in op.measures(self.reading.acting)]
            self.verified = all(m.passed for m in self.measures)
        except (ValueError, IndexError):
            self.verified = False
        if not self.verified and not isinstance(self.layer, Move):
            others = alternatives(self.reading, self.call.y.dtype)
            if better := first_that_fits(self.operations, others):
                self.reading = better
                self.verify()


def link_of(call: Call) -> Link:
    assert call.spec is not None
    if call.spec["kind"] == MOVE:
        return Link(call, Reading(Move(call.y.shape, call.spec["source"])))
    arrays = {name: call.weights[name].value if name in call.weights else None for name in ARRAYS}
    layer = from_spec(call.spec | arrays)
    link = Link(call, Reading(layer))
    if covers_the_image(layer, link.x.shape):
        return link_of(replace(call, spec={"kind": f"global_{layer.kind}"}))
    if isinstance(layer, ref.Sliding):
        layer.padding = layer.margins(link.x.shape)
        vars(layer)["stride"] = layer.geometry()[1]
        if isinstance(layer, ref.AvgPool2d) and not any(layer.padding):
            layer.count_padding = True  # there is none to count
    elif isinstance(layer, ref.BatchNorm):
        layer.training = True  # `trains_on` says which statistics this call used
    elif isinstance(layer, ref.Dropout):
        layer.mask = call.spec.get("mask")
    elif isinstance(layer, ref.Softmax | ref.LogSoftmax):
        layer.axis %= call.x.ndim
    elif isinstance(layer, ref.LayerNorm):
        layer.axes = layer.feature_axes(call.x)
    if layer.parameters:
        vars(layer)["frozen"] = ()  # which parameters train is compared apart
    return link


def covers_the_image(layer: ref.Layer, shape: tuple[int, ...]) -> bool:
    pool = isinstance(layer, ref.MaxPool2d | ref.AvgPool2d)
    return pool and layer.size == shape[2:] and not any(layer.margins(shape))  # type: ignore[attr-defined]


def borrowing(own: Link, other: Link, **settings: Any) -> Reading:
    """The other link's layer, holding this link's arrays and mask."""
    kept = {
        name: getattr(own.layer, name)
        for name in ARRAYS
        if hasattr(other.layer, name) and hasattr(own.layer, name)
    }
    if isinstance(own.layer, ref.Dropout) and isinstance(other.layer, ref.Dropout):
        kept["mask"] = own.layer.mask
    return Reading(changed(other.layer, **kept, **settings), other.reading.leak)
