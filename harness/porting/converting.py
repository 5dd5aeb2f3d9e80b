"""`convert`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..causes.segments import MOVE, Segment
from ..checking.arguments import as_array
from ..checking.check import check
from ..errors import CannotCompare
from ..pieces import changed, layer_spec
from ..recording.recording import Task
from ..recording.side import Side, open_side, undisturbed
from ..siblings import load_port
from ..siblings import reference as ref
from ..spelling import port_named
from .copying import copy_weights
from .labels import IN_PLACE, chain_of, fresh_labels, labelled


def convert(model: Any, to: str, x: Any) -> Any:
    """The same model in "torch", "keras" or "reference", with its weights and its conventions.

    The result takes images in its own framework's layout. It is checked against `model` on the
    batch `x`, in training and at inference, before it is returned.
    """
    to = "reference" if str(to).lower() in ("reference", "numpy") else port_named(to)
    x = as_array(x, "x")
    x = np.concatenate([x, x / 2 + 1]) if len(x) == 1 else x  # batch norm cannot train on one
    with undisturbed():
        side = open_side(model, "model")
        side.dtype, rng = side.dtype or "float64", np.random.default_rng(0)
        segments = chain_of(side, Task(x, 1, upstream=lambda _, shape: rng.normal(size=shape)))
        layers, shapes = reference_layers(side, segments, x.shape, to == "tensorflow")
        if to == "reference":
            result: Any = ref.Network(layers)
        else:
            port = load_port(to, "build")
            specs = map(layer_spec, layers, shapes)
            result = port.chained(
                [port.layer(s, side.dtype) for s in specs], shapes[0][1:], side.dtype
            )
        copy_weights(side.model, result, x)
    if not (report := check(side.model, result, x)).agrees:
        findings = "\n\n".join(map(str, report.findings))
        raise CannotCompare(f"the converted model does not agree with the original:\n\n{findings}")
    return result


def reference_layer(side: Side, segment: Segment) -> ref.Layer:
    """The layer that a segment is, with arrays of its own."""
    reading = segment.reading("statistics" if segment.kind == "batch_norm" else "backward")
    if reading is None:
        raise side.refusal(f"{segment.name}: it is no layer that can be converted")
    fields: dict[str, Any] = {k: a.astype(side.dtype) for k, a in reading.piece.arrays().items()}
    if parameters := reading.piece.parameters:
        weights, held = segment.replay.recording.weights, segment.weights
        fields["frozen"] = tuple(
            k for k in parameters if k in held and not weights[held[k].name].trainable
        )
    if segment.kind == "dropout":
        fields["mask"] = None
    return changed(reading.piece, **fields)


def reference_layers(
    side: Side, segments: list[Segment], shape: tuple[int, ...], channels_last: bool
) -> tuple[list[ref.Layer], list[tuple[int, ...]]]:
    """The chain as a plain list of layers, and the shape at each one's input."""
    start = labels = fresh_labels(shape)
    images = (s for s in segments if s.kind != MOVE and s.x.ndim == 4 and minds_order(s.layer))
    image = next(images, None)
    if len(shape) == 4 and side.framework == "tensorflow" and (image is None or image.axes):
        labels = np.moveaxis(start, -1, 1)
    layers: list[ref.Layer] = []
    shapes: list[tuple[int, ...]] = []

    def arrange(wanted: ref.Array, name: str, any_order: bool) -> None:
        nonlocal labels
        for moves in rearrangements(wanted.shape[1:], labels.shape[1:], channels_last):
            steps = [labels]
            for move in moves:
                steps.append(move.forward(steps[-1]))
            if steps[-1].shape == wanted.shape and (any_order or (steps[-1] == wanted).all()):
                layers.extend(moves)
                shapes.extend(step.shape for step in steps[:-1])
                labels = steps[-1]
                return
        raise side.refusal(f"the order of the axes at {name} in a converted model")

    for segment, wanted in labelled(segments, start):
        if segment is None:
            if wanted.ndim != 4 or labels.ndim != 4:
                arrange(wanted, "the output", any_order=False)
            break
        layer = reference_layer(side, segment)
        if minds_order(layer):  # weights can be reordered, so a flat input's order is free
            arrange(wanted, segment.name, any_order=wanted.ndim == 2)
        layers.append(layer)
        shapes.append(labels.shape)
        if not isinstance(layer, IN_PLACE):
            labels = fresh_labels(segment.y.shape)
    return layers, shapes or [shape]


def minds_order(layer: ref.Layer | None) -> bool:
    if isinstance(layer, ref.Dropout):
        return layer.whole_channels
    return not isinstance(layer, ref.Activation)


def rearrangements(
    wanted: tuple[int, ...], shape: tuple[int, ...], channels_last: bool
) -> Iterator[list[ref.Layer]]:
    """Ways from one shape to another, the most natural for the target framework first."""
    yield []
    orders: Any = ["channels_first", "channels_last"][
        :: -1 if channels_last and len(shape) == 3 else 1
    ]
    if np.prod(wanted) != np.prod(shape):
        return
    if len(wanted) == 1:
        for order in orders:
            yield [ref.Flatten(order)]
    yield [ref.Reshape(wanted)]
    if len(wanted) == 3:  # an image that was laid out pixel by pixel
        pixels = ref.Reshape((wanted[1] * wanted[2], wanted[0]))
        yield [pixels, ref.Flatten("channels_last"), ref.Reshape(wanted)]
    if len(shape) > 1:
        yield [ref.Flatten("channels_last"), ref.Reshape(wanted)]
