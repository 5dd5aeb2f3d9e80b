"""Embeddings that hold the same table, but look up other rows or train other rows."""

from dataclasses import replace

import numpy as np

from ..judge.findings import Cause
from ..recording.recording import Array
from ..twins.lockstep import Fault
from ..twins.rounding import plainly_equal
from .context import Context
from .replacements import Edit
from .segments import Segment
from .side_by_side import listing
from .stretches import mends


def embeddings_in(context: Context, fault: Fault, side: int) -> list[Segment]:
    calls = dict.fromkeys(operation.place.call for operation in fault.stretches[side])
    return [  # positions need not depend on the input, so these are in no chain of segments
        Segment(context.replays[side], call.x, call.y, call.name, call.spec, None, call)
        for call in calls
        if (call.spec or {}).get("kind") == "embedding" and call.y is not None
    ]


def other_ids(context: Context, fault: Fault) -> bool:
    """Whether the fault goes once the second side looks up the first side's ids."""
    for a in embeddings_in(context, fault, 0):
        for b in embeddings_in(context, fault, 1):
            if a.x.shape != b.x.shape or np.array_equal(a.x, b.x):
                continue
            is_same_table = np.array_equal(a.array("weight"), b.array("weight"))
            if is_same_table and mends(context, fault, {b.end: a.y}):
                report_ids(context, fault, a, b)
                return True
    return False


def report_ids(context: Context, fault: Fault, a: Segment, b: Segment) -> None:
    (first, second), differ = context.titles, a.x != b.x
    place = tuple(np.argwhere(differ)[0].tolist())
    text = (
        f"the same table is given other ids: at {list(place)}, {first} looks up row {a.x[place]} "
        f"and {second} row {b.x[place]}"
    )
    if len(shifts := np.unique(b.x - a.x)) == 1:
        text += f". Each is off by {shifts[0]}"
    for value in a.replay.recording.inputs.values():
        given = a.replay[value]
        if given.shape == differ.shape and len(ids := np.unique(given[differ])) == 1:
            text += f". They differ only where the input is {ids[0]}, which may be the padding"
    cause = Cause("different-ids", text, f"work out the ids for {b.name} as {first} does")
    entry = context.add("forward", context.where([a, b]), cause, fault.worst)
    before = (
        s.replay.recording.stretch([s.start or 0], s.replay.recording.is_float) for s in (a, b)
    )
    lines = dict(zip(context.titles, map(listing, before), strict=True))
    entry.finding = replace(entry.finding, operations=lines)


def padding_row(context: Context, fault: Fault) -> bool:
    """Whether the gradients of a table differ in one row alone, which one side leaves at zero."""
    if fault.arrays is None or not all(len(names) == 1 for names in fault.weights):
        return False
    first, second = (context.holder(side, names[0]) for side, names in enumerate(fault.weights))
    if not (first and second and first[0].kind == second[0].kind == "embedding"):
        return False
    pair = first[0], second[0]
    for side in (0, 1):
        if (row := only_idle_row(fault.arrays[side], fault.arrays[1 - side], context)) is not None:
            report_row(context, fault, pair, side, row)
            return True
    return False


def only_idle_row(own: Array, other: Array, context: Context) -> int | None:
    idle = ~own.any(axis=-1) & other.any(axis=-1)
    if idle.sum() != 1 or not plainly_equal(own[~idle], other[~idle], context.precision):
        return None
    return int(idle.argmax())


def report_row(
    context: Context, fault: Fault, pair: tuple[Segment, Segment], side: int, row: int
) -> None:
    text = (
        f"row {row} of the table gets no gradient in {context.titles[side]}, and trains on the "
        "other side. PyTorch's padding_idx holds a row still, and Keras' mask_zero does not"
    )
    cause, where, b = Cause("padding-row", text, ""), context.where(pair), pair[1]
    if context.framework(1) == "tensorflow":
        is_padding = f"keras.ops.equal(ids, {row})[..., None]"
        fix = f"y = keras.ops.where({is_padding}, keras.ops.stop_gradient(y), y)"
        fix = f"let the gradient through  # at {b.name}" if side else f"{fix}  # after {b.name}"
        context.add("backward", where, cause._replace(fix=fix), fault.worst)
        return
    edit = Edit.of(1, b, options={"trains_padding": bool(side)})
    if b.call and b.call.layer is not None:
        edit = Edit(1, b.name, b.call.layer, settings={"padding_idx": None if side else row})
    context.add_edit("backward", where, cause, fault.worst, edit)
