"""Why two layers that stand in the same place compute different things."""

from dataclasses import replace

from ..judge.findings import UNKNOWN, Cause
from ..judge.slips import SLIPS
from ..siblings import reference as ref
from ..twins.lockstep import Fault
from .context import Context
from .options import Two, differs_in_options, is_rearranged
from .readings import Reading, cause_of, groups
from .replacements import Edit
from .segments import Segment, with_arrays_of
from .settings import unreached_epsilons as unreached_epsilons
from .weights import differs_in_weights, same_numbers

MODE = {
    "torch": "F.dropout(x, {rate}, training=self.training)",
    "tensorflow": "self.{name}(x, training=training)",
}


def compare_layers(context: Context, fault: Fault, pair: Two) -> bool:
    """Reports all that sets them apart at the fault's stage. Returns whether anything does."""
    pair = as_one_kind(pair[0], pair[1]), pair[1]
    a, b = pair[0].layer, pair[1].layer
    if a is None or b is None:
        return False
    if a.kind != b.kind:
        return fault.stage == "forward" and different_kinds(context, fault, pair)
    found = False
    if a.kind == "batch_norm" and context.step is None and a.uses_batch() != b.uses_batch():  # type: ignore[attr-defined]
        found = wrong_mode(context, fault, pair, int(b.uses_batch()))  # type: ignore[attr-defined]
    if isinstance(a, ref.Dropout) and a.whole_channels != b.whole_channels:  # type: ignore[attr-defined]
        whole = context.titles[int(not a.whole_channels)]
        text = f"{whole} drops whole channels, and the other side single values"
        edit = Edit.of(1, pair[1], options={"whole_channels": a.whole_channels})
        cause, found = Cause("channel-dropout", text, ""), True
        context.add_edit("forward", context.where(pair), cause, fault.worst, edit)
    first, second = pair[0].reading(fault.stage), pair[1].reading(fault.stage)
    if first is None or second is None:
        return unreadable(context, fault, pair, (first, second), found)
    sizes = [[segment.array(role).size for role in sorted(segment.weights)] for segment in pair]
    if sizes[0] != sizes[1] and misarranged(context, fault, pair):
        return True
    in_weights = fault.stage == "forward" and differs_in_weights(context, pair)
    in_options = differs_in_options(context, fault, pair, (first, second))
    minds_order = fault.stage == "forward" and not isinstance(a, ref.Dropout | ref.Activation)
    if in_options and not in_weights and minds_order and is_rearranged(pair):
        alike = {k: v for k, v in first.settings().items() if k not in ("axis", "axes")}
        mended = pair[1].predicted(second.having(alike).acting, "forward")
        if not (mended and same_numbers(pair[0].y, mended[0])):
            misarranged(context, fault, pair)
    return found or in_weights or in_options or misarranged(context, fault, pair)


def as_one_kind(own: Segment, other: Segment) -> Segment:
    """An instance norm is a group norm with a group for each channel."""
    if not own.spec or {own.kind, other.kind} != {"group_norm", "instance_norm"}:
        return own
    channels = own.x.shape[1]
    if getattr(own.layer, "groups", channels) != channels:
        return own
    return replace(own, spec=own.spec | {"kind": other.kind, "groups": channels})


def unreadable(
    context: Context, fault: Fault, pair: Two, readings: tuple[Reading | None, ...], found: bool
) -> bool:
    """A layer does not do what its settings say. No other finding there accounts for that."""
    slips = [slipped(context, fault, pair, side) for side in (0, 1) if readings[side] is None]
    where = context.where(pair)
    has_finding = any(place == where.text for place, _ in context.findings.entries)
    if has_finding and not all(slips) and fault.stage != "backward":
        context.add(fault.stage, where, UNKNOWN, fault.worst)
    elif all(slips) and fault.stage == "forward":
        differs_in_weights(context, pair)
    return found or any(slips)


def misarranged(context: Context, fault: Fault, pair: Two) -> bool:
    if fault.stage != "forward" or not is_rearranged(pair) or same_numbers(pair[0].y, pair[1].y):
        return False
    text = (
        "the layers get the same numbers with the axes in another order: a reshape where a "
        "transpose was needed, or a wrong axis or data_format"
    )
    fix = {
        "torch": "x = x.permute(0, 3, 1, 2)  # so that {} gets [batch, channel, height, width]",
        "tensorflow": "x = keras.ops.transpose(x, (0, 2, 3, 1))  # before {}",
    }.get(context.framework(1) if pair[1].x.ndim == 4 else "", "reorder the axes before {}")
    cause = Cause("axis-order", text, fix.format(pair[1].name))
    context.add("forward", context.where(pair), cause, fault.worst)
    return True


def different_kinds(context: Context, fault: Fault, pair: Two) -> bool:
    (a, b), titles = pair, context.titles
    if not (a.layer and b.layer and a.reading() and b.reading()):
        return False
    text = f"{titles[0]} has {a.kind} here, and {titles[1]} {b.kind}"
    layer = a.layer if a.weights else with_arrays_of(a.layer, b.layer)
    if "clip" in (a.kind, b.kind):
        text = f"{titles[0]} has {described(a)} here, and {titles[1]} {described(b)}"
    where, edit = context.where(pair), Edit.of(1, b, becomes=layer)
    context.add_edit("forward", where, Cause("different-layer", text, ""), fault.worst, edit)
    readings = Reading(a.layer), Reading(b.layer)
    ours, theirs = (reading.settings() for reading in readings)
    shared = [name for name in ("size", "stride", "padding", "eps") if name in ours.keys() & theirs]
    for names in groups({name: ours[name] for name in shared}, theirs):
        cause = cause_of(names, *readings, titles)
        edit = Edit.of(1, b, options={name: ours[name] for name in names})
        context.add_edit("forward", where, cause, fault.worst, edit)
    return True


def described(segment: Segment) -> str:
    if isinstance(layer := segment.layer, ref.Clip):
        return f"a clip to [{layer.low:g}, {layer.high:g}]"
    return segment.kind


def wrong_mode(context: Context, fault: Fault, pair: Two, active: int) -> bool:
    """Only side `active` is dropping out, or using the batch's statistics."""
    side = active if context.step is None else 1 - active
    mode = "training mode at inference" if context.step is None else "inference mode in training"
    name, rate = pair[side].name.partition(" ")[0], (pair[side].spec or {}).get("rate")
    fix = MODE.get(context.framework(side), "").format(name=name, rate=rate)
    if context.framework(side) == "torch" and (rate is None or context.step):
        fix = "model.train()  # and pass training=self.training to functional calls"
    elif context.step:
        fix += "  # in a call that takes training, or fit does not pass it"
    cause = Cause("wrong-mode", f"{context.titles[side]}'s layer is in {mode}", fix)
    context.add("forward", context.where(pair), cause, fault.worst, side)
    return True


def slipped(context: Context, fault: Fault, pair: Two, side: int) -> bool:
    """One side's layer does not do what its settings say: perhaps it makes a classic mistake."""
    segment = pair[side]
    assert segment.layer
    seen = segment.seen(fault.stage)
    for slip in SLIPS if seen else ():
        applies = slip.method == fault.stage and slip.fits(segment.layer)
        if applies and segment.reproduced_by(slip.on(segment.layer), fault.stage, seen):
            axis = getattr(segment.layer, "axis", -1)
            axis = segment.axes[axis] if segment.axes else axis  # as the user's tensor has it
            cause = slip.along(-1 if axis == segment.x.ndim - 1 else axis)
            context.add(fault.stage, context.where(pair), cause, fault.worst, side)
            return True
    return False
