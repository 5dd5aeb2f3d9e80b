"""Recognises code that has no name we know, such as x * sigmoid(x), by its numbers."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..judge.diagnosis import simplest, variations
from ..pieces import Spec, choices, from_spec, options
from ..siblings import reference as ref
from .readings import fits

TO_FIRST = (0, 3, 1, 2)
Axes = tuple[int, ...] | None


def recognised(
    function: Callable[[ref.Array], ref.Array], x: ref.Array
) -> tuple[Spec | None, Axes]:
    """The layer that a function is, and the transposition of x to the reference's layout. It is
    also tried on numbers of every size, which show a cap or a kink that the data never reaches."""
    rng, samples = np.random.default_rng(0), [(x, function(x))]
    wide = rng.normal(size=x.shape) * 10 ** rng.uniform(-1, 2.5, x.shape)
    try:
        if not np.isnan(y := function(wide)).any():
            samples.append((wide, y))
    except Exception:  # it is the user's code, on numbers that it was not written for
        pass
    clips = ((spec, None) for spec in clip_specs(samples))
    for spec, axes in itertools.chain(proposals(*samples[-1]), clips):
        if all(reproduces(spec, axes, *sample) for sample in samples):
            return spec, axes
    return None, None


def layer_from(spec: Spec) -> Any:
    return ref.Clip(spec["low"], spec["high"]) if spec["kind"] == "clip" else from_spec(spec)


def clip_specs(samples: list[tuple[ref.Array, ref.Array]]) -> Iterator[Spec]:
    if any(x.shape != y.shape for x, y in samples):
        return
    x, y = (np.concatenate([a.ravel() for a in arrays]) for arrays in zip(*samples, strict=True))
    lows = simplest(float(y.min())) if (y > x).any() else [-np.inf]
    highs = simplest(float(y.max())) if (y < x).any() else [np.inf]
    for low, high in itertools.product(lows, highs):
        yield {"kind": "clip", "low": low, "high": high}


def reproduces(spec: Spec, axes: Axes, x: ref.Array, y: ref.Array) -> bool:
    x, y = (a.transpose(axes) if axes and a.ndim == 4 else a for a in (x, y))
    layer = layer_from(spec)
    try:
        expected = layer.forward(x)
        if value := spec.get("value"):
            expected = np.where(layer.forward(np.ones_like(x)), expected, value)
    except (ValueError, IndexError):
        return False
    return expected.size == y.size and fits(expected.reshape(y.shape), y, "float32")


def proposals(x: ref.Array, y: ref.Array) -> Iterator[tuple[Spec, Axes]]:
    if x.shape == y.shape:
        yield from ((spec, None) for spec in activation_specs(x, y))
    for layout in (None, TO_FIRST) if x.ndim == 4 else ():
        for spec in image_specs(x.transpose(layout or range(4)), y, layout):
            yield spec, layout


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


def enlarging_specs(scale: tuple[int, ...]) -> Iterator[Spec]:
    yield {"kind": "upsample2d", "scale": scale}
    for align in choices(ref.Upsample)["align"]:
        yield {"kind": "upsample2d", "scale": scale, "mode": "bilinear", "align": align}
    for order in choices(ref.PixelShuffle)["order"]:
        yield {"kind": "pixel_shuffle", "factor": scale[0], "order": order}


def image_specs(x: ref.Array, y: ref.Array, layout: Axes) -> Iterator[Spec]:
    if y.size == x.shape[0] * x.shape[1]:
        yield {"kind": "global_avg_pool2d"}
        yield from ({"kind": "global_max_pool2d", "ties": ties} for ties in ("shared", "first"))
    if y.ndim != 4:
        return
    y = y.transpose(layout or range(4))
    if not any(np.remainder(y.shape[2:], x.shape[2:])) and y.shape[2:] != x.shape[2:]:
        yield from enlarging_specs(tuple(np.floor_divide(y.shape[2:], x.shape[2:]).tolist()))
    rows, columns = np.subtract(y.shape[2:], x.shape[2:]).tolist()
    for top, left, value in itertools.product(range(rows + 1), range(columns + 1), (0.0, -np.inf)):
        margins = top, rows - top, left, columns - left
        yield {"kind": "zero_pad2d", "padding": margins, "value": value}
    for kind, size, stride, padding in itertools.product(
        ("max_pool2d", "avg_pool2d"), (2, 3), (2, 1, 3), ((0, 0, 0, 0), "same")
    ):
        geometry = {"size": (size, size), "stride": (stride, stride), "padding": padding}
        yield {"kind": kind, "count_padding": False} | geometry
