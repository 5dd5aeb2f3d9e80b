"""The side-by-side table of a check: each array at the element that came closest to its limit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..judge.measure import Measure
from ..names import element, number, share_text
from ..siblings import reference as ref
from .book import both
from .chain import Link
from .head import Ending
from .pairing import Pair, fresh_labels

WIDEST = 44  # so that a row fits in 100 columns


def short(name: str) -> str:
    return name.partition(" (")[0]


def row(label: str, a: Any, b: Any, measures: list[Measure]) -> list[str]:
    label = label if len(label) <= WIDEST else f"{label[: WIDEST - 18]}...{label[-15:]}"
    gap = "-" if a is None or b is None else f"{abs(float(a) - float(b)):.0e}".replace("0e+00", "0")
    cells = ["-" if value is None else number(float(value), 8) for value in (a, b)]
    return [label, *cells, gap, share_text(max(m.share for m in measures)) if measures else "-"]


def place(array: ref.Array) -> tuple[int, ...]:
    """The largest element of the first sample or row: a typical one might well be zero."""
    return (0, *map(int, np.unravel_index(np.abs(array[0]).argmax(), array.shape[1:])))


def taken(links: list[Link], quantity: str) -> list[Measure]:
    return [m for link in links for m in link.measures if m.quantity == quantity]


def output_rows(pairs: list[Pair]) -> Iterator[list[str]]:
    for pair in pairs:
        if pair.reordered or all(getattr(link.layer, "mask", 0) is None for link in pair.links):
            continue
        link, (ours, theirs) = pair.links[0], pair.leaving
        index = place(link.y)
        values = [link.y[index] if each is link else None for each in (pair.a, pair.b)]
        if pair.a and pair.b and ours is not None and theirs is not None:
            twins = pair.b.y[:1][theirs[:1] == ours[index]]
            values[1] = twins[0] if twins.size else None
        label = f"{both(short(x.name) for x in pair.links)} {element(index)}"
        yield row(label, values[0], values[1], taken(pair.links, "output"))


def loss_row(endings: list[Ending]) -> list[str]:
    measures = [m for ending in endings for m in ending.measures]
    return row("loss", endings[0].trace.loss, endings[1].trace.loss, measures)


def weight_rows(pairs: list[Pair], updates: list[dict[Any, Any]]) -> Iterator[list[str]]:
    """The gradients, last layer first, then the new weights."""
    gradients, stepped = [], []
    for pair in pairs:
        for name, a in pair.a.weights.items() if pair.a and pair.b else ():
            b = pair.b.weights.get(name) if pair.b else None
            if (
                b is None
                or a.gradient is None
                or b.gradient is None
                or a.value.size != b.value.size
            ):
                continue
            theirs = (
                place(b.gradient) if b.gradient.ndim > 1 else (int(np.abs(b.gradient).argmax()),)
            )
            places = pair.carried(name, fresh_labels(a.value), b.value.shape).reshape(b.value.shape)
            ours = tuple(map(int, np.unravel_index(places[theirs], a.value.shape)))
            label, measures = a.name + element(ours), taken(pair.links, f"{name} gradient")
            gradients.append(row(f"d {label}", a.gradient[ours], b.gradient[theirs], measures))
            if updates and a in updates[0] and b in updates[1]:
                measures = [*updates[0][a].measures, *updates[1][b].measures]
                stepped.append(row(f"new {label}", a.after[ours], b.after[theirs], measures))
    yield from [*reversed(gradients), *stepped]
