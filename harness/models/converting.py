"""`convert`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import CannotCompare
from ..pieces import changed, layer_spec
from ..siblings import load_port
from ..siblings import reference as ref
from ..spelling import port_named
from .chain import MOVE, Link
from .checking import check
from .interpreting import read_chain
from .pairing import IN_PLACE, Follower, fresh_labels, groupings, mapping
from .side import Side, as_array, untouched_randomness
from .transfer import copy_weights


def convert(model: Any, to: str, x: Any) -> Any:
    """The same model in "torch", "keras" or "reference", with its weights and its conventions.

    The result takes images in its own framework's layout. It is checked against `model` on the
    batch `x`, in training and at inference, before it is returned.
    """
    to = "reference" if str(to).lower() in ("reference", "numpy") else port_named(to)
    x = as_array(x, "x")
    x = np.concatenate([x, x / 2 + 1]) if len(x) == 1 else x  # batch norm cannot train on one
    with untouched_randomness():
        side = Side(model, "model")
        dtype = side.subject.dtype = side.subject.dtype or "float64"
        chain = read_chain(side.trace(x, training=True), side)
        layers, shapes = reference_layers(side, chain, to == "tensorflow")
        if to == "reference":
            result: Any = ref.Network(
                [
                    changed(layer, mask=None) if layer.kind == "dropout" else layer
                    for layer in layers
                ]
            )
        else:
            port = load_port(to)
            built = [
                port.layer(layer_spec(*each), dtype) for each in zip(layers, shapes, strict=False)
            ]
            result = load_port(to, "subject").chained(built, shapes[0][1:], dtype)
        copy_weights(side.model, result, x)
    if not (report := check(side.model, result, x)).agrees:
        findings = "\n\n".join(map(str, report.findings))
        raise CannotCompare(f"the converted model does not agree with the original:\n\n{findings}")
    return result


def reference_layers(
    side: Side, chain: list[Link], channels_last: bool = False
) -> tuple[list[ref.Layer], list[tuple[int, ...]]]:
    """The chain as a plain list of layers, and the shape at each one's input."""
    start = fresh_labels(chain[0].call.x)
    follower = Follower(chain, start)
    image = next(
        (link for link in chain if link.x.ndim == 4 and groupings(link.layer, link.x)), None
    )
    held_last = bool(image.call.axes) if image else side.framework == "tensorflow"
    labels = (
        np.moveaxis(start, -1, 1)
        if start.ndim == 4 and held_last and side.framework == "tensorflow"
        else start
    )
    layers: list[ref.Layer] = []
    shapes: list[tuple[int, ...]] = []

    def arrange(wanted: ref.Array, name: str, any_order: bool) -> None:
        nonlocal labels
        for moves in rearrangements(wanted.shape[1:], labels.shape[1:], channels_last):
            steps = [labels]
            for move in moves:
                steps.append(move.forward(steps[-1]))
            if steps[-1].shape == wanted.shape and (
                any_order or mapping(wanted, steps[-1]) is None
            ):
                layers.extend(moves)
                shapes.extend(step.shape for step in steps[:-1])
                labels = steps[-1]
                return
        raise side.refusal(f"the order of the axes at {name} in a converted model")

    for link in chain:
        if link.kind == MOVE:
            continue
        link.verify()
        wanted: Any = follower.reach(link)
        if groupings(
            link.layer, link.x
        ):  # weights can be reordered, so a flat input's order is free
            arrange(wanted, link.name, any_order=wanted.ndim == 2)
        frozen = tuple(
            name
            for name in link.layer.parameters
            if name in link.weights and not link.weights[name].trainable
        )
        own = {name: np.array(array) for name, array in link.layer.arrays().items()}
        layers.append(
            changed(link.layer, **own, **({"frozen": frozen} if link.layer.parameters else {}))
        )
        shapes.append(labels.shape)
        if not isinstance(link.layer, IN_PLACE):
            labels = fresh_labels(link.y)
            follower.labels = link.as_held(labels)
    if (end := follower.reach(None)) is not None and (end.ndim != 4 or labels.ndim != 4):
        arrange(end, "the output", any_order=False)
    return layers, shapes or [start.shape]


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
