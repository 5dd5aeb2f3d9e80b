"""Recognises a call that has no name we know, such as x * sigmoid(x), by its numbers."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..judge.diagnosis import simplest, variations
from ..pieces import Spec, options
from ..siblings import reference as ref
from .chain import MOVE, Call

TO_FIRST = (0, 3, 1, 2)


def widened(call: Call) -> Call:
    """The call on numbers of every size, which show a cap or a kink that the data never reaches."""
    if call.again is None:
        return call
    rng = np.random.default_rng(0)
    x = (rng.normal(size=call.x.shape) * 10 ** rng.uniform(-1, 2.5, call.x.shape)).astype(
        call.x.dtype
    )
    try:
        y = call.again(x)
    except Exception:  # it is the user's code, on numbers that it was not written for
        return call
    return replace(call, x=x, y=y) if y.shape == call.y.shape and not np.isnan(y).any() else call


def proposals(call: Call, wide: Call) -> Iterator[list[Call]]:
    """What the call may be: one call, or one followed by a rearrangement."""
    x, y = call.x, call.y
    if x.size == y.size:
        for axes in itertools.permutations(range(1, min(x.ndim, 4))):
            yield from elementwise(call, wide, (0, *axes, *range(4, x.ndim)))
    if x.ndim == 4:
        for layout in (None, TO_FIRST):
            for spec in image_specs(x.transpose(layout or range(4)), y, layout):
                yield [replace(call, spec=spec, axes=layout)]


def elementwise(call: Call, wide: Call, axes: tuple[int, ...]) -> Iterator[list[Call]]:
    def undone(array: Any) -> Any:
        shape = call.x.transpose(axes).shape
        return None if array is None else array.reshape(shape).transpose(np.argsort(axes))

    source = np.arange(call.x.size).reshape(call.x.shape).transpose(axes).reshape(call.y.shape)
    move = {"kind": MOVE, "source": source}
    yield [replace(call, spec=move)]
    y, dy = undone(call.y), undone(call.dy)
    for spec in activation_specs(wide.x, undone(wide.y)):
        yield [replace(call, spec=spec, y=y, dy=dy), replace(call, spec=move, x=y, dx=dy)]


def activation_specs(x: ref.Array, y: ref.Array) -> Iterator[Spec]:
    for kind in ref.LAYERS.values():
        if issubclass(kind, ref.Activation):
            for settings in [{}, *variations(kind())]:
                yield {"kind": kind.kind} | options(kind()) | settings
    with np.errstate(all="ignore"):
        least, most, low = float(x.min()), float(x.max()), float(y.flat[x.argmin()])
        if least < 0:
            yield from ({"kind": "leaky_relu", "slope": v} for v in simplest(low / least))
            yield from ({"kind": "elu", "alpha": v} for v in simplest(float(low / np.expm1(least))))
        if most > least and np.isfinite(y).all():
            centred = x.astype(float) - x.mean(dtype=float)
            for scale in simplest(float(np.vdot(centred, y) / np.vdot(centred, centred))):
                # Rounding is least where the values are, so that is where the offset is read.
                nearest = np.abs(y).argmin()
                offset = float(y.flat[nearest]) - scale * float(x.flat[nearest])
                for value in (0.0, *simplest(offset)):
                    yield {"kind": "rescale", "scale": scale, "offset": value}
    for name, axis in itertools.product(("softmax", "log_softmax"), reversed(range(x.ndim))):
        yield {"kind": name, "axis": axis}


def image_specs(x: ref.Array, y: ref.Array, layout: tuple[int, ...] | None) -> Iterator[Spec]:
    if y.size == x.shape[0] * x.shape[1]:
        yield {"kind": "global_avg_pool2d"}
        yield from ({"kind": "global_max_pool2d", "ties": ties} for ties in ("shared", "first"))
    if y.ndim != 4:
        return
    y = y.transpose(layout or range(4))
    rows, columns = np.subtract(y.shape[2:], x.shape[2:]).tolist()
    for top, left, value in itertools.product(range(rows + 1), range(columns + 1), (0.0, -np.inf)):
        margins = top, rows - top, left, columns - left
        yield {"kind": "zero_pad2d", "padding": margins, "value": value}
    for kind, size, stride, padding in itertools.product(
        ("max_pool2d", "avg_pool2d"), (2, 3), (2, 1, 3), ((0, 0, 0, 0), "same")
    ):
        geometry = {"size": (size, size), "stride": (stride, stride), "padding": padding}
        yield {"kind": kind, "count_padding": False} | geometry
