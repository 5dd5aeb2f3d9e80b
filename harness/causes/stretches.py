"""Explains a fault that no known layer accounts for: by a constant, by the arrangement of the
weights, or else by showing the operations of both sides."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..judge.diagnosis import constant_factor, factor_text, narrowed, simplest
from ..judge.findings import Cause
from ..names import listed
from ..recording.recording import Array, Operation, Value
from ..twins.lockstep import Fault
from ..twins.results import operations_of
from ..twins.rounding import relative_gap, sample_places
from .constants import HUGE, MOST_CONSTANTS, Constants, closing_value, constants_in, settings_in
from .context import Context
from .findings import Where
from .readings import fits
from .replacements import Edit
from .side_by_side import listing, unknown
from .weights import not_copied


def own_stretches(context: Context, fault: Fault) -> list[list[Operation]]:
    """Without the forward operations that a later stage only leans on."""
    if fault.stage in ("forward", "statistics"):
        return list(fault.stretches)
    return [[op for op in stretch if op.stage != "forward"] for stretch in fault.stretches]


def place_of(context: Context, fault: Fault) -> Where:
    stretches = own_stretches(context, fault)
    shown = [
        [op for op in stretch if not replay.recording.data.isdisjoint(op.outputs)] or stretch
        for replay, stretch in zip(context.replays, stretches, strict=True)
    ]
    if fault.stage == "forward" and all(op.moves for stretch in shown for op in stretch):
        shown = [[*stretch, *after] for stretch, after in zip(shown, fault.next, strict=True)]
    end, recording = fault.ends[1] or 0, context.replays[1].recording
    position = context.position(1, end)
    if fault.stage == "backward":  # as the forward pass would count it
        start = max(recording.outputs.values())
        position = 1 - (end - start) / (len(recording.shapes) - start)
    where = Where.of(shown, position)
    return where if where.text else where._replace(names=(f"the {fault.worst.quantity}", ""))


def explain_stretch(context: Context, fault: Fault, stage: str, where: Where) -> None:
    constants = [constants_in(*each) for each in zip(context.replays, fault.stretches, strict=True)]
    odd = [
        {
            c: values
            for c, values in own.items()
            if not any(math.isclose(c, o, rel_tol=1e-7) for o in other)
        }
        for own, other in (constants, constants[::-1])
    ]
    causes = itertools.chain(
        other_constant(context, fault, constants, odd),
        rounded_constant(context, fault, constants),
        other_weights(context, fault),
        other_factor(context, fault),
    )
    cause = next(causes, None)
    if cause is None and other_value(context, fault, stage, where):
        return
    shown = formulas(context, fault, stage)
    entry = context.add(stage, where, cause or unknown(context, fault, shown), fault.worst)
    if cause is None or cause.code == "constant-factor":
        lines = map(listing, shown)
        entry.finding = replace(
            entry.finding, operations=dict(zip(context.titles, lines, strict=True))
        )


def formulas(context: Context, fault: Fault, stage: str) -> list[list[Operation]]:
    """Two losses are easier to tell apart as they were written than by their derivatives."""
    if stage == "loss" and any(other.stage == "loss" for other in context.outcome.faults):
        return [operations_of(replay, "loss") for replay in context.replays]
    return own_stretches(context, fault)


def whole_calls(context: Context, fault: Fault, side: int) -> list[Operation]:
    """A side's stretch, back to the start of the calls that it lies in."""
    recording, own = context.replays[side].recording, set(fault.stretches[side])
    calls = {operation.place.call for operation in own if not operation.moves}

    def stops(value: Value) -> bool:
        maker = recording.maker[value]
        return value in recording.data and maker not in own and maker.place.call not in calls

    return (
        recording.stretch([fault.ends[side] or 0], stops)
        if fault.stage == "forward" and own
        else fault.stretches[side]
    )


def mends(context: Context, fault: Fault, changes: dict[Value, Array]) -> bool:
    """Whether the second side's stretch, with these values, gives the first side's numbers."""
    if fault.arrays is None or not fault.stretches[1]:
        return False
    try:
        got = context.replays[1].rerun(whole_calls(context, fault, 1), changes).get(fault.ends[1])  # type: ignore[arg-type]
    except Exception:  # the user's operations, on numbers that were not meant for them
        return False
    if got is None or relative_gap(fault.arrays[0], got) > relative_gap(*fault.arrays) / 4:
        return False
    return fits(fault.arrays[0], got, context.precision)


def other_constant(
    context: Context, fault: Fault, constants: list[Constants], odd: list[Constants]
) -> Iterator[Cause]:
    second, (first_title, second_title) = context.replays[1], context.titles
    pairs = itertools.product(
        list(odd[1])[:MOST_CONSTANTS], list(odd[0] or constants[0])[:MOST_CONSTANTS]
    )
    for own, wanted in pairs:
        changes = {value: np.full(second[value].shape, wanted) for value in odd[1][own]}
        if mends(context, fault, changes):
            call = second.readers[odd[1][own][0]][0].place.call
            name = next((k for k, v in call.settings.items() if math.isclose(v, own)), "")
            contrast = f"{wanted!r} in {first_title} and {own!r} in {second_title}"
            text = f"{name or 'a constant'} is {contrast}"
            fix = (
                f"{name}={wanted!r}  # in {call.name}"
                if name
                else f"{wanted!r}  # in place of {own!r}"
            )
            yield Cause(name.replace("_", "-") or "constant", text, fix)


def other_value(context: Context, fault: Fault, stage: str, where: Where) -> bool:
    """Whether one of the second side's numbers has a value that gives the first side's results.
    The first may hold it in another form, or inside a kernel."""
    if fault.arrays is None or np.count_nonzero(fault.arrays[0] != fault.arrays[1]) < 3:
        return False  # so few numbers can be met by chance
    every = settings_in(context.replays[1], whole_calls(context, fault, 1))
    usable = (setting for setting in every if 0 < abs(setting.value) < HUGE)
    for setting in itertools.islice(usable, 2 * MOST_CONSTANTS):
        try:
            wanted = closing_value(setting, fault.ends[1] or 0, fault.arrays[0])
        except Exception:  # the user's operations, on numbers that were not meant for them
            continue
        if wanted is None or math.isclose(wanted, setting.value, rel_tol=1e-6):
            continue
        name, value, operation, _ = setting
        call, (first, second) = operation.place.call, context.titles
        text = (
            f"{name or 'a constant'} is {value!r} in {second}'s {operation.name}, where "
            f"{wanted:.7g} gives {first}'s numbers"
        )
        fix = (
            f"{name}={wanted!r}  # in {call.name}"
            if name
            else f"{wanted!r}  # in place of {value!r}"
        )
        code = name.replace("_", "-") if name in call.settings else "constant"
        entry = context.add(stage, where, Cause(code, text, fix), fault.worst)
        entry.edit = entry.edit or Edit.of_setting(call, name, wanted)
        return True
    return False


def rounded_constant(context: Context, fault: Fault, constants: list[Constants]) -> Iterator[Cause]:
    """A float32 constant in a float64 model, if a change within its rounding closes the gap."""
    if context.precision != "float64" or fault.arrays is None or relative_gap(*fault.arrays) > 1e-5:
        return
    for side in (1, 0):
        replay, end = context.replays[side], fault.ends[side]
        for constant, values in constants[side].items():
            if (
                narrowed(constant) != constant
                or len(f"{constant:.12g}") < 10
                or abs(constant) > HUGE
            ):
                continue
            changes = {value: replay[value].astype(float) * (1 + 1e-7) for value in values}
            ends = [replay.rerun(fault.stretches[side], given).get(end) for given in (changes, {})]  # type: ignore[arg-type]
            if ends[0] is None or ends[1] is None:
                continue
            moved, gap = (np.sort(np.abs(a - b), axis=None) for a, b in (ends, fault.arrays))  # type: ignore[operator]
            share = constant_factor(gap, moved)
            if share and share < 1 and relative_gap(gap, share * moved) < 1e-3:
                text = f"a constant was rounded to float32 in {context.titles[side]}: {constant!r}"
                yield Cause(
                    "float32-constant", text, "make that constant a float64, as np.float64 does"
                )


def other_weights(context: Context, fault: Fault) -> Iterator[Cause]:
    if fault.stage != "forward":
        return
    first, second = context.replays
    ours, theirs = (
        {w.name: w.before for w in replay.recording.used_weights(whole_calls(context, fault, side))}
        for side, replay in enumerate(context.replays)
    )
    matrices = {name: value for name, value in theirs.items() if second[value].ndim > 1}
    known = np.concatenate([np.zeros(0), *(first[value].ravel() for value in ours.values())])
    for value in matrices.values():
        sample = second[value].flat[sample_places(second[value].size)]
        has_rival = any(first[other].size % second[value].size == 0 for other in ours.values())
        if has_rival and np.isin(sample, known).mean() < 0.5:
            yield not_copied()
    for name, value in list(matrices.items())[:8]:
        is_square = second[value].shape == second[value].shape[::-1]
        if is_square and mends(context, fault, {value: second[value].T}):
            text = f"{name} was copied without being transposed"
            yield Cause("weights-not-transposed", text, "transpose it when you copy it")
    for blocks, axis in itertools.product((3, 4), (-1, 0)):
        arrays = {value: second[value] for value in theirs.values() if second[value].ndim}
        if len(arrays) < 2 or any(array.shape[axis] % blocks for array in arrays.values()):
            continue
        for order in list(itertools.permutations(range(blocks)))[1:]:
            parts = {value: np.split(array, blocks, axis) for value, array in arrays.items()}
            changes = {v: np.concatenate([p[n] for n in order], axis) for v, p in parts.items()}
            if mends(context, fault, changes):
                text = f"the weights hold their {blocks} blocks, such as gates, in another order"
                fix = (
                    f"np.concatenate([np.split(w, {blocks}, {axis})[n] for n in {order}], {axis})"
                    f"  # in place of each w of {listed(list(theirs))}"
                )
                yield Cause("block-order", text, fix)


def other_factor(context: Context, fault: Fault) -> Iterator[Cause]:
    # One number is always some multiple of another, so that would explain nothing.
    if fault.arrays is None or np.count_nonzero(fault.arrays[1]) < 2:
        return
    expected, got = (np.asarray(array, float) for array in fault.arrays)
    for factor in simplest(best) if (best := constant_factor(got, expected)) else ():
        gap = relative_gap(expected * factor, got)
        if gap < relative_gap(expected, got) / 16 and fits(
            expected * factor, got, context.precision
        ):
            times = (
                f"{factor:.12g}" if abs(factor - 1) < 1e-3 else factor_text(float(f"{factor:.7g}"))
            )
            text = f"every element in {context.titles[1]} is {times} times {context.titles[0]}'s"
            yield Cause("constant-factor", text, f"divide it by {times}")
