"""Turns the faults of a pass into findings. A fault that only follows from another gives none."""

import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from ..judge.findings import Cause
from ..recording.recording import Call, Operation
from ..twins.lockstep import Fault
from .blocks import block_comparisons
from .context import Context
from .effects import Blame
from .embeddings import other_ids, padding_row
from .heads import Ending
from .layers import compare_layers
from .losses import compare_endings, loss_place, owns_tails, read_endings
from .norms_by_hand import norm_by_hand
from .segments import Segment
from .sequences.accounting import Accounts, comparisons, is_accounted_for, reaches
from .stretches import explain_stretch, own_stretches, place_of
from .structure import changed_places, explain_forward, one_sided, segments_of
from .weights import does_not_train, explain_unpaired, where_used
from .wiring import plain_mistake


def explain_pass(context: Context) -> Blame:
    faults = [fault for fault in context.outcome.faults if fault.stage != "update"]
    forward = [fault for fault in faults if fault.stage == "forward"]
    in_loss = [fault for fault in faults if is_in_loss(context, fault)]
    # Their backward operations and their statistics are bound to differ too.
    stretches = [ops for fault in forward for ops in (*fault.stretches, *reached(context, fault))]
    faulty = {op.place.call for stretch in stretches for op in stretch}
    blame, entries = Blame(), context.findings.entries

    @contextmanager
    def blaming(behind: list[Fault]) -> Iterator[None]:
        earlier = set(entries)
        yield
        blame.extend((entry, behind) for key, entry in entries.items() if key not in earlier)

    unpaired = []
    for fault in faults:
        with blaming([fault]):
            if fault.is_unpaired and (
                fault.stage == "statistics" or not does_not_train(context, fault)
            ):
                unpaired.append(fault)
    with blaming(in_loss):
        explain_ends(context, forward, in_loss)
    accounts: Accounts = []
    for comparison in [*comparisons(context), *block_comparisons(context)] if forward else ():
        if behind := [fault for fault in forward if reaches(fault, comparison)]:
            with blaming(behind):
                if account := comparison.explain(behind[0].worst):
                    accounts.append((comparison, account))
    read = {op.place.call for comparison, _ in accounts for op in comparison.operations}
    faulty |= read
    strictly = is_all_allowed(context)
    done = [*in_loss, *(f for f in forward if is_accounted_for(context, f, accounts, strictly))]
    for two in itertools.pairwise(forward):
        with blaming(list(two)):
            if two[0] not in done and two[1] not in done and changed_places(context, *two):
                done += two
                faulty |= {op.place.call for between in two[0].next for op in between}
    for fault in forward:
        with blaming([fault]):
            if fault in done or is_known(context, fault):
                continue
            if not any(way(context, fault) for way in (other_ids, explain_forward, norm_by_hand)):
                explain_stretch(context, fault, "forward", place_of(context, fault))
    if not context.probe:
        context.findings.faulty.update(call.name for call in faulty)
    for fault in faults:
        with blaming([fault]):
            if fault.stage == "statistics" and not fault.is_unpaired:
                explain_statistics(context, fault, faulty)
            elif fault.stage == "backward" and not fault.is_unpaired and fault not in in_loss:
                explain_backward(context, fault, faulty, read)
    for fault in unpaired:
        side = int(bool(fault.weights[1]))
        recording = context.replays[side].recording
        at_fault = [op for op in recording.operations if op.place.call in faulty]
        if not set(fault.weights[side]) & {w.name for w in recording.used_weights(at_fault)}:
            rivals = [f for f in unpaired if f.weights[1 - side] and f.stage == fault.stage]
            with blaming([fault]):
                explain_unpaired(context, fault, rivals)
    return blame


def is_all_allowed(context: Context) -> bool:
    """While that holds, a fault that only seems to follow from another would pass unseen."""
    allow = context.findings.allow
    return bool(allow) and all(code in allow for _, code in context.findings.entries)


def reached(context: Context, fault: Fault) -> list[list[Operation]]:
    """A layer that the second side applies twice may show in the backward pass of either."""
    has_work = [any(not op.moves for op in stretch) for stretch in fault.stretches]
    if has_work != [False, True]:
        return []
    maker = context.replays[1].recording.maker
    entering = map(context.replays[1].recording.unmoved, fault.stretches[1][0].inputs)
    names = {operation.name.partition(" ")[0] for operation in fault.stretches[1]}
    return [[maker[v] for v in entering if v in maker and maker[v].name.partition(" ")[0] in names]]


def is_known(context: Context, fault: Fault) -> bool:
    """Whether training has shown this fault already, and inference can add nothing to it."""
    calls = {op.place.call for stretch in fault.stretches for op in stretch if not op.moves}
    has_modes = any((call.spec or {}).get("kind") in ("batch_norm", "dropout") for call in calls)
    is_seen = any(call.name in context.findings.faulty for call in calls)
    return is_seen and context.step is None and not (has_modes or is_all_allowed(context))


def is_in_loss(context: Context, fault: Fault) -> bool:
    if fault.stage != "backward":
        return fault.stage == "loss"
    loss_differs = any(other.stage == "loss" for other in context.outcome.faults)
    for replay, stretch in zip(context.replays, own_stretches(context, fault), strict=True):
        loss = replay.recording.maker.get(replay.recording.loss)  # type: ignore[arg-type]
        calls = [operation.place.call for operation in stretch if not operation.moves]
        if loss and loss.place.call in (calls if loss_differs else calls[-1:]):
            return True
    return False


def explain_ends(context: Context, forward: list[Fault], in_loss: list[Fault]) -> None:
    """Explains the loss. With a cross-entropy, that takes in the model's last activations, whose
    faults are then added to `in_loss`."""
    has_loss = context.replays[0].recording.loss is not None
    endings = read_endings(context) if has_loss and (forward or in_loss) else []
    in_tail = [
        f for f in forward if endings and owns_tails(endings) and is_in_tail(context, f, endings)
    ]
    if not (in_loss or in_tail):
        return
    shown = next((f for f in in_loss if f.stage == "loss"), (in_loss + in_tail)[0])
    is_explained = bool(endings) and compare_endings(context, endings, shown.worst)
    if (
        endings
        and not owns_tails(endings)
        and any(m.remark for m in context.outcome.outputs.values())
    ):
        side = int(len(endings[1].tail) > len(endings[0].tail))  # which no loss makes up for
        is_explained |= any(
            one_sided(context, shown, side, s, None) for s in endings[side].tail[-1:]
        )
    for side in (1, 0) if in_tail and not is_explained else ():
        if cause := plain_mistake(context, side, endings[side]):
            segments = [e.tail[-1] if e.tail and n == side else None for n, e in enumerate(endings)]
            context.add("forward", context.where(segments), cause, in_tail[0].worst, side)
            is_explained = True
            break
    if is_explained:
        in_loss += in_tail
    elif in_loss and not any(f.arrays is None for f in forward):
        fault = next((f for f in in_loss if f.stage == "backward"), shown)
        sources = place_of(context, fault).sources
        if not any(entry.finding.stage == "loss" for entry in context.findings.entries.values()):
            explain_stretch(context, fault, "loss", loss_place(context)._replace(sources=sources))


def is_in_tail(context: Context, fault: Fault, endings: list[Ending]) -> bool:
    segments = segments_of(context, fault)
    pairs = zip(segments, endings, strict=True)
    return any(segments) and all(
        {s.end for s in own} <= {s.end for s in e.tail} for own, e in pairs
    )


def explain_statistics(context: Context, fault: Fault, faulty: set[Call]) -> None:
    holders = [context.holder(side, names[0]) for side, names in enumerate(fault.weights)]
    if holders[0] and holders[1] and compare_layers(context, fault, (holders[0][0], holders[1][0])):
        return
    follows = any(op.place.call in faulty for stretch in fault.stretches for op in stretch)
    if not follows or (is_all_allowed(context) and not is_as_read(context, fault, faulty)):
        explain_stretch(context, fault, "statistics", place_of(context, fault))


def explain_backward(context: Context, fault: Fault, faulty: set[Call], read: set[Call]) -> None:
    """`read` are the calls within recurrent and attention layers whose differences are known."""
    if padding_row(context, fault):
        return
    stretches = own_stretches(context, fault)
    calls = [{op.place.call: None for op in reversed(ops) if not op.moves} for ops in stretches]
    follows = any(call in faulty for side in calls for call in side)
    if follows and (not is_all_allowed(context) or is_as_read(context, fault, faulty, read)):
        return
    if not any(calls) and any(other.stage == "forward" for other in context.outcome.faults):
        return  # numbers that were moved wrongly are moved back wrongly
    for side in () if follows else (1, 0):
        for call in list(calls[side])[:4]:
            pair = context.pair_at(side, forward_segment(context, side, call))
            if pair and compare_layers(context, fault, pair):
                return
    hooks = [call for side in calls for call in side if call.name.startswith("the hook on")]
    where = place_of(context, fault)
    if hooks:
        side = int(hooks[0] in calls[1])
        weight = context.replays[side].recording.weights[hooks[0].name.removeprefix("the hook on ")]
        text, fix = (
            "a hook changes this weight's gradient",
            "handle.remove()  # the handle that registering it gave",
        )
        where = where_used(context, side, weight)._replace(names=(weight.name, weight.name))
        context.add("backward", where, Cause("gradient-hook", text, fix), fault.worst, side)
    else:
        explain_stretch(context, fault, "backward", where)


def is_as_read(
    context: Context, fault: Fault, faulty: set[Call], read: Collection[Call] = ()
) -> bool:
    """Whether each layer in the fault's way does at this stage what its forward pass implies."""
    for side, stretch in enumerate(own_stretches(context, fault)):
        for call in {operation.place.call for operation in stretch if not operation.moves}:
            if call.name.startswith("the hook on"):
                return False
            if call not in read and (call in faulty or call.spec):
                segment = forward_segment(context, side, call)
                if segment and not segment.reading(fault.stage):
                    return False
    return True


def forward_segment(context: Context, side: int, call: Call) -> Segment | None:
    if call.x is not None and call.x == call.y:
        return None
    operations = context.replays[side].recording.operations
    own = (
        op.outputs[0]
        for op in reversed(operations)
        if op.stage == "forward" and op.place.call is call
    )
    return context.segment(side, next(own, None) if call.y is None else call.y)
