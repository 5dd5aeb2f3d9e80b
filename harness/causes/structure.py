"""Lines up the layers of two stretches: those that one side lacks, and those out of order."""

import math
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np

from ..judge.findings import UNKNOWN, Cause
from ..recording.recording import Value
from ..siblings import reference as ref
from ..twins.lockstep import Fault
from ..twins.rounding import compare
from .context import Context
from .findings import Where
from .layers import compare_layers, described, wrong_mode
from .readings import Reading, cause_of
from .replacements import Edit, fresh, written
from .segments import MOVE, Segment, chain
from .weights import same_numbers


def segments_of(context: Context, fault: Fault) -> list[list[Segment]]:
    """Each side's stretch as layers. The moves between them are left out."""
    found = []
    for replay, stretch, end in zip(context.replays, fault.stretches, fault.ends, strict=True):
        inside = {value for operation in stretch for value in operation.outputs}
        segments = [] if end is None else chain(replay, end, inside.__contains__)
        working = {operation for operation in stretch if not operation.moves}
        found.append(
            [s for s in segments if s.kind != MOVE and not working.isdisjoint(s.operations)]
        )
    for side in (0, 1):  # a layer that is the other side's at first, and then does more
        start = found[side][0].start if found[side] else None
        reached = found[1 - side][0].start if found[1 - side] else fault.ends[1 - side]
        if found[side] and not set(found[side][0].operations) <= set(fault.stretches[side]):
            before = context.segment(1 - side, reached)
            if before and before.start is not None:
                recording = context.replays[1 - side].recording
                if recording.unmoved(before.start) in context.twins(side, start):
                    found[1 - side].insert(0, before)
    for side in (0, 1):
        if len(found[side]) == 1 and not found[1 - side]:
            found[1 - side] = idle_after(context, side, found[side][0], fault.ends[1 - side])
    return found


def idle_after(context: Context, side: int, segment: Segment, end: Value | None) -> list[Segment]:
    """The other side's activation in this one's place, if it leaves this one's output as it is,
    as a ReLU does a ReLU6's. The two sides then seem to meet again before it."""
    other = activation_on(context, 1 - side, end)
    if not (other and other.layer and isinstance(segment.layer, ref.Activation)):
        return []
    following = activation_on(context, side, segment.end)
    is_idle = np.array_equal(other.layer.forward(segment.y), segment.y)
    return [other] if is_idle and not (following and following.kind == other.kind) else []


def activation_on(context: Context, side: int, value: Value | None) -> Segment | None:
    calls = (call for call in context.replays[side].recording.calls if call.x == value != call.y)
    segments = (context.segment(side, call.y) for call in calls if not call.weights)
    return next((s for s in segments if s and isinstance(s.layer, ref.Activation)), None)


def explain_forward(context: Context, fault: Fault) -> bool:
    """Returns whether the layers explain the fault. If they explain only a part, the rest gets an
    unknown finding."""
    a, b = segments_of(context, fault)
    if not (a or b):
        return only_moves(context, fault)
    if not all(segment.layer for segment in (*a, *b)):
        return False
    kinds = [[segment.kind for segment in side] for side in (a, b)]
    if len(a) == 2 and kinds[0] == kinds[1][::-1] != kinds[1] and reordered(context, fault, a, b):
        return True
    found, left = [], list[Where]()
    for _, i, i_end, j, j_end in SequenceMatcher(None, kinds[0], kinds[1], False).get_opcodes():
        ours, theirs = a[i:i_end], b[j:j_end]
        for pair in zip(ours, theirs, strict=False):
            own = fault if len(a) == len(b) == 1 else narrowed_to(context, fault, pair)
            found.append(compare_layers(context, own, pair))
            if not found[-1] and not (pair[0].reading() and pair[1].reading()):
                left.append(context.where(pair))
        before = b[j_end - 1] if j_end else context.segment(1, b[0].start if b else fault.ends[1])
        inserted = ""
        for segment in ours[len(theirs) :]:
            found.append(one_sided(context, fault, 0, segment, before, inserted))
            inserted = segment.kind if found[-1] else inserted
        left += [context.where([s, None]) for s in ours[len(theirs) :] if not s.reading()]
        left += [context.where([None, s]) for s in theirs[len(ours) :] if not s.reading()]
        found += [one_sided(context, fault, 1, segment, None) for segment in theirs[len(ours) :]]
    for where in left if any(found) else ():
        context.add("forward", where, UNKNOWN, fault.worst)
    return any(found)


def narrowed_to(context: Context, fault: Fault, pair: tuple[Segment, Segment]) -> Fault:
    """The fault, shown by what these two layers make of the second one's input."""
    a, b = pair
    if a.x.shape != b.x.shape:
        return fault
    given = b.x.transpose(np.argsort(a.axes)) if a.axes else b.x
    worst = compare("output", a.leaving(a.function(given)), b.y, context.precision)
    return fault if worst.passed else replace(fault, worst=worst)


def only_moves(context: Context, fault: Fault) -> bool:
    """The same numbers reach the next layer, or the output, in another order."""
    recording = context.replays[1].recording
    source = recording.unmoved(fault.ends[1] or 0)
    ours, theirs = (context.segment(side, end) for side, end in enumerate(fault.ends))
    are_shuffles = ours and theirs and ours.kind == theirs.kind == "pixel_shuffle"
    if ours and theirs and are_shuffles and compare_layers(context, fault, (ours, theirs)):
        return True
    if following := next_layers(context, fault):
        if recording.unmoved(following[1].start or 0) == source:
            following = following[0], replace(following[1], source_of_input=source)
        return compare_layers(context, fault, following)
    outputs = [end for end in recording.outputs.values() if recording.unmoved(end) == source]
    is_flat = [len(recording.shapes[value]) for value in (source, *outputs)] in ([3, 2], [4, 2])
    if fault.arrays is None or not (is_flat and same_numbers(*fault.arrays)):
        return False
    [end] = outputs
    text = "the outputs hold the same numbers in another order: they were flattened differently"
    last = len(recording.shapes[source]) - 1
    fix = {
        "torch": f"x = x.permute{(0, *range(2, last + 1), 1)}  # before {{}}",
        "tensorflow": f"keras.layers.Permute({(last, *range(1, last))})  # before {{}}",
    }.get(context.framework(1), "order='channels_last'  # in {}")
    cause = Cause("flatten-order", text, fix.format(recording.maker[end].place.call.name))
    context.add(
        "forward",
        context.where([None, None])._replace(names=("the output", ""), position=1),
        cause,
        fault.worst,
    )
    return True


def next_layers(context: Context, fault: Fault) -> tuple[Segment, Segment] | None:
    """The layers in which twins came back after a fault."""
    ends = [next((op for op in reversed(ops) if not op.moves), None) for ops in fault.next]
    a, b = (
        end and context.segment(n, end.place.call.y or end.outputs[0]) for n, end in enumerate(ends)
    )
    return (a, b) if a and b else None


def changed_places(context: Context, early: Fault, late: Fault) -> bool:
    """Whether a layer that one side has before the next is the one that the other has after it."""
    extra = [segments_of(context, fault) for fault in (early, late)]
    counts = [[len(segments) for segments in each] for each in extra]
    if counts not in ([[1, 0], [0, 1]], [[0, 1], [1, 0]]):
        return False
    side, middle = counts[0][1], next_layers(context, early)
    first, last = extra[0][side][0], extra[1][1 - side][0]
    before = context.segment(1 - side, last.start)
    if first.kind == last.kind and any(same_numbers(x, last.x) for x in (first.x, first.y)):
        # Nothing lies between them. A layer that nearly does nothing was taken for a missing one.
        return compare_layers(context, early, (last, first) if side else (first, last))
    if not (middle and before and before.end == middle[1 - side].end and first.kind == last.kind):
        return False
    orders = [first, middle[side]], [middle[1 - side], last]
    return reordered(context, early, orders[side], orders[1 - side])


def one_sided(
    context: Context,
    fault: Fault,
    side: int,
    segment: Segment,
    before: Segment | None,
    inserted: str = "",
) -> bool:
    """`before` is the second side's layer after which this one is missing, and `inserted` the
    kind of layer that another fix puts there first."""
    reading = segment.reading()
    if reading is None or (segment.x.shape == segment.y.shape and (segment.x == segment.y).all()):
        return False
    recording = context.replays[1 - side].recording
    here = {recording.unmoved(fault.ends[1 - side] or 0), *context.twins(side, segment.start)}
    idle = [c for c in recording.calls if c.x == c.y and (c.spec or {}).get("rate")]
    idle = [call for call in idle if recording.unmoved(call.y or 0) in here]
    if segment.kind == "dropout" and idle:
        other = Segment(
            context.replays[1 - side],
            idle[0].x,
            idle[0].y or 0,
            idle[0].name,
            idle[0].spec,
            None,
            idle[0],
        )
        pair = (other, segment) if side else (segment, other)
        rates = [ref.Dropout(rate=(each.spec or {})["rate"]) for each in pair]
        if context.step and not math.isclose(rates[0].rate, rates[1].rate, rel_tol=1e-6):
            cause = cause_of(["rate"], Reading(rates[0]), Reading(rates[1]), context.titles)
            edit = Edit.of(1, pair[1], options={"rate": rates[0].rate})
            context.add_edit("forward", context.where(pair), cause, fault.worst, edit)
        return wrong_mode(context, fault, pair, side)
    where = context.where([None, segment] if side else [segment, None])
    previous, title = context.segment(side, segment.start), context.titles[side]
    removal = Edit.of(side, segment, removes=True)
    is_repeated = previous and previous.kind == segment.kind != "clip"
    if is_repeated and not segment.weights:
        cause = Cause(f"{segment.kind}-twice", f"{title} applies {segment.kind} twice", "")
        context.add_edit("forward", where, cause, fault.worst, removal)
        return True
    what = described(segment) if segment.kind == "clip" else f"this {segment.kind}"
    cause = Cause("layer-on-one-side", f"only {title} has {what}", "")
    if side:
        context.add_edit("forward", where, cause, fault.worst, removal)
        return True
    fix = fresh(context.findings.sides[1], reading.piece, segment.x.shape)
    fix += f"  # insert after {(before.fused_in or before).name if before else 'the input'}"
    if inserted:
        fix += f", following the new {inserted}"
    context.add("forward", where, cause._replace(fix=fix), fault.worst)
    return True


def reordered(context: Context, fault: Fault, a: list[Segment], b: list[Segment]) -> bool:
    readings = [segment.reading() for segment in (*a, *reversed(b))]
    settings = [reading.settings() for reading in readings if reading]
    if len(settings) < 4 or settings[:2] != settings[2:]:
        return False
    first, second = context.titles
    text = f"{a[0].kind} comes before {a[1].kind} in {first}, and after it in {second}"
    fix = swapped(context, b[0], b[1])
    context.add(
        "forward", context.where([a[0], b[1]]), Cause("layer-order", text, fix), fault.worst
    )
    return True


def swapped(context: Context, early: Segment, late: Segment) -> str:
    """The fix that has two of the second side's layers change places."""
    side = context.findings.sides[1]

    def alone(segment: Segment) -> str:
        if segment.fused_in:
            return fresh(side, segment.layer, segment.x.shape)
        return written(side, [Edit.of(1, segment)]).text

    if holder := late.fused_in:
        bare = written(side, [Edit.of(1, late, removes=True)]).text
        return f"keras.Sequential([{alone(late)}, {bare}])  # in place of {holder.name}"
    if holder := early.fused_in:
        bare = written(side, [Edit.of(1, early, removes=True)]).text
        both = f"keras.Sequential([{alone(late)}, {alone(early)}])"
        return f"{bare}, {both}  # in place of {holder.name} and of {late.name}"
    return f"{alone(late)}, {alone(early)}  # in place of {early.name} and of {late.name}"
