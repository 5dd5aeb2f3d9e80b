"""Compares what two optimizers remember from steps that were taken before the check."""

import math
from dataclasses import replace

import numpy as np

from ..judge.findings import Cause
from ..judge.measure import Measure, measure, worst_of
from ..siblings import reference as ref
from .book import Book
from .optimizer_fixes import spelled
from .pairing import Pair
from .stepping import Step

AFRESH = {
    "torch": "optimizer.state.clear()",
    "tensorflow": "optimizer = type(optimizer).from_config(optimizer.get_config())",
}


def different_state(book: Book, where: str, pair: Pair, name: str, two: tuple[Step, Step]) -> bool:
    """Whether the optimizers had been used before, and plainly remember different things."""
    a, b = (step.operation for step in two)
    if a.t == b.t == 1 or not (a.slots or b.slots):
        return False
    w = b.exact(two[1].weight.value)
    carried = {k: pair.carried(name, slot, w.shape) for k, slot in a.slots.items()}
    wanted = replace(a, slots=carried, dtype=b.dtype).start(b.piece, w, slice(None))
    held = b.start(b.piece, w, slice(None))
    measures = [
        measure(f"{two[1].weight.name}'s {k}", held[k].value.astype(b.dtype), wanted[k] * 1)
        for k in held
    ]
    miscounted = isinstance(b.piece, ref.Adam) and a.t != b.t
    if miscounted:
        measures.append(Measure("count of steps", math.inf, (), b.t - 1, a.t - 1))
    if all(m.passed for m in measures):
        return False
    used = [side for side in (1, 0) if two[side].operation.t > 1]
    if len(used) == 2 and not miscounted:
        gap = max(relative_gap(held[k].value, wanted[k].value) for k in held)
        if gap < math.sqrt(np.finfo(b.dtype).eps):  # no bound holds for steps that nobody watched
            book.undecided = book.undecided or (
                f"{where}: both have taken steps, and their state for {two[0].weight.name} differs "
                f"by {gap:.0e} of its size. That may be rounding in those steps, which were not "
                "watched: pass new optimizers"
            )
            return False
    fixes = [
        AFRESH.get(book.sides[side].framework)
        or spelled(book.sides[side], two[side].reading.piece).text
        for side in used
    ]
    text = f"{book.titles[used[0]]}'s optimizer has been used before, and its state differs"
    if len(used) == 2:
        text = "both optimizers have been used before, and their states differ"
        fixes[0] += f"  # and in {book.titles[0]}: {fixes[1]}"
    book.add(
        "update", where, Cause("optimizer-state", text, fixes[0]), worst_of(measures), 1, used[0]
    )
    return True


def relative_gap(a: ref.Array, b: ref.Array) -> float:
    return float(np.abs(a - b).max() / (max(np.abs(a).max(), np.abs(b).max()) or 1))
