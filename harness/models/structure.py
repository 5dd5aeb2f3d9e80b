"""Differences in how two models are put together: extra layers, their order, and axis order."""

import math
from dataclasses import replace

import numpy as np

from ..judge.bounded import Bounded
from ..judge.findings import Cause
from ..judge.measure import Measure, measure
from ..judge.operations import Forward
from ..pieces import Spec
from ..siblings import reference as ref
from .book import Book, both
from .chain import MOVE, Link, inverse
from .pairing import IN_PLACE, Pair, fresh_labels
from .reading import failure


def misarranged(book: Book, pair: Pair, where: str) -> None:
    """The layers take the same numbers, grouped differently. Does that change the result?"""
    assert pair.a and pair.b and pair.mapping is not None
    a, b, back = pair.a, pair.b, inverse(pair.mapping.ravel())
    x, y = b.x.ravel()[back].reshape(a.x.shape), b.y
    y = y.ravel()[back].reshape(a.y.shape) if isinstance(a.layer, IN_PLACE) else y
    layer = a.layer if not isinstance(a.layer, ref.Dropout) else b.layer
    if failed := failure([Forward(where, layer, {"output": y}, y.dtype, x)], layer):
        text = (
            "the layers get the same numbers with the axes in another order: a reshape where a "
            "transpose was needed, or a wrong axis or data_format"
        )
        fix = {
            "torch": "x = x.permute(0, 3, 1, 2)  # so that {} gets [batch, channel, height, width]",
            "tensorflow": "x = keras.ops.transpose(x, (0, 2, 3, 1))  # before {}",
        }.get(book.sides[1].framework, "reorder the axes before {}")
        book.add("forward", where, Cause("axis-order", text, fix.format(b.name)), failed[1], 1, 1)


def effect(link: Link) -> tuple[str, Measure] | None:
    """Where a link does something: the stage, and what it changes most."""
    call = link.call
    for stage, name, got, kept in [
        ("forward", "output", call.y, call.x),
        ("backward", "input gradient", call.dx, call.dy),
    ]:
        if got is not None and kept is not None and not np.array_equal(got, kept):
            worst = measure(name, got, Bounded.exact(kept, got.dtype) * 1)
            if not worst.passed:
                return stage, worst
    trained = [name for name, weight in link.weights.items() if weight.gradient is not None]
    return ("backward", Measure(trained[0], math.inf, problem="it is trained")) if trained else None


def one_sided(book: Book, pair: Pair, earlier: list[Pair]) -> None:
    [link], side = pair.links, int(pair.a is None)
    if not (found := effect(link)):
        return
    before = next((p for p in reversed(earlier) if (p.b if side else p.a)), None)
    previous = before and (before.b if side else before.a)
    if previous and previous.kind == link.kind == "relu" and found[0] == "backward":
        return  # the first ReLU stops whatever the second does
    code, text, mends = "layer-on-one-side", f"only {book.titles[side]} has this {link.kind}", 1
    if previous and previous.kind == link.kind:
        code, text, mends = (
            f"{link.kind}-twice",
            f"{book.titles[side]} applies {link.kind} twice",
            side,
        )
    after = next((p.b.name for p in reversed(earlier) if p.b), "the input")
    fix = book.replacement(side, link, None)
    if mends != side:
        fix = f"{book.code(1, link.layer, link.x).text}  # insert after {after}"
    book.add(found[0], link.name, Cause(code, text, fix), found[1], side, mends)


def reordered(book: Book, pair: Pair, other: Pair, chains: tuple[list[Link], list[Link]]) -> None:
    """Two layers come in opposite orders. That is no fault if they commute, as ReLU and max do."""
    assert pair.a and pair.b and other.a and other.b
    side = int(chains[0].index(pair.a) > chains[0].index(other.a))  # where `pair` comes first
    first, second = pair.links[side], other.links[side]
    worst = Measure("output", math.inf, problem="the layers are in another order")
    if isinstance(first.layer, ref.Activation | ref.Dropout) and first.y.size == second.x.size:
        places = fresh_labels(first.call.x)
        for link in chains[side][chains[side].index(first) + 1 : chains[side].index(second)]:
            places = link.layer.forward(places)
        x = second.entering(first.call.x.ravel()[places])
        layer = first.layer
        if (mask := getattr(layer, "mask", None)) is not None:
            spread = first.as_held(np.broadcast_to(mask, first.x.shape))
            layer = first.reading.having({"mask": second.entering(spread.ravel()[places])}).piece
        swapped = Swapped(second.name, second.layer, {"output": second.y}, second.y.dtype, x)
        swapped.then = layer
        if not (failed := failure([swapped], second.layer)):
            return
        worst = failed[1]
    here, there = book.titles[side], book.titles[1 - side]
    text = f"{first.kind} comes before {second.kind} in {here}, and after it in {there}"
    now = [pair.b, other.b][:: 1 if side else -1]
    swapped_code = ", ".join(book.code(1, link.layer, link.x).text for link in reversed(now))
    fix = f"{swapped_code}  # in place of {now[0].name} and of {now[1].name}"
    book.add(
        "forward", both(x.name for x in pair.links), Cause("layer-order", text, fix), worst, side, 1
    )


class Swapped(Forward):
    then: ref.Layer

    def recompute(self, piece: ref.Layer, rows: slice = slice(None)) -> Spec:
        return {"output": self.then.forward(super().recompute(piece, rows)["output"])}

    def parts(self, piece: ref.Layer) -> list[tuple[slice, Spec]]:  # type: ignore[override]
        return [(slice(None), self.recompute(piece))]


def compare_results(book: Book, bodies: list[list[Link]], order: ref.Array | None) -> None:
    """The same numbers must come out in the same order. Only an image may differ in layout."""
    if order is None or not all(bodies):
        return
    a, b = (body[-1].call.y for body in bodies)
    places = fresh_labels(a)
    allowed = [places.reshape(b.shape)]
    if a.ndim == 4:
        allowed += [np.moveaxis(places, 1, -1), np.moveaxis(places, -1, 1)]
    if not any(np.array_equal(order.reshape(b.shape), each) for each in allowed):
        wanted = b.ravel()[inverse(order.ravel())].reshape(b.shape)
        worst = replace(measure("output", b, Bounded.exact(wanted, b.dtype)), share=math.inf)
        text = "the outputs hold the same numbers in another order: they were flattened differently"
        fix = {
            "torch": "x = x.permute(0, 2, 3, 1)  # before {}",
            "tensorflow": "keras.layers.Permute((3, 1, 2))  # before {}",
        }.get(book.sides[1].framework, "order='channels_last'  # in {}")
        moves = [link for link in bodies[1] if link.kind == MOVE] or bodies[1]
        cause = Cause("flatten-order", text, fix.format(moves[-1].name))
        if not np.array_equal(wanted, b):
            book.add("forward", "the output", cause, worst, 1, 1)
