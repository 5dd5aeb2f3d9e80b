"""Why two layers that stand in the same place compute different things."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ..judge.findings import Cause
from ..judge.measure import Measure
from ..judge.slips import SLIPS
from ..pieces import Spec
from ..recording.recording import Call, Recording, Value
from ..siblings import reference as ref
from ..spelling import Code
from ..twins.lockstep import Fault
from ..twins.rounding import plainly_equal
from .context import Context
from .findings import attribute_path
from .readings import Reading, cause_of, differences, leaky_side
from .segments import Segment, with_arrays_of
from .weights import differs_in_weights, same_numbers

Two = tuple[Segment, Segment]
MODE = {
    "torch": "F.dropout(x, {rate}, training=self.training)",
    "tensorflow": "self.{name}(x, training=training)",
}


def compare_layers(context: Context, fault: Fault, pair: Two) -> bool:
    """Reports what sets them apart at the fault's stage. Returns whether anything does."""
    a, b = pair[0].layer, pair[1].layer
    if a is None or b is None:
        return False
    if a.kind != b.kind:
        return fault.stage == "forward" and different_kinds(context, fault, pair)
    if a.kind == "batch_norm" and context.step is None and a.uses_batch() != b.uses_batch():  # type: ignore[attr-defined]
        return wrong_mode(context, fault, pair, int(b.uses_batch()))  # type: ignore[attr-defined]
    if isinstance(a, ref.Dropout) and a.whole_channels != b.whole_channels:  # type: ignore[attr-defined]
        whole = context.titles[int(not a.whole_channels)]
        text = f"{whole} drops whole channels, and the other side single values"
        cause = Cause("channel-dropout", text, context.replacement(1, pair[1], a))
        context.add("forward", context.where(pair), cause, fault.worst)
        return True
    readings = pair[0].reading(fault.stage), pair[1].reading(fault.stage)
    if readings[0] is None or readings[1] is None:
        return slipped(context, fault, pair, int(readings[0] is not None))
    sizes = [[segment.array(role).size for role in sorted(segment.weights)] for segment in pair]
    if sizes[0] != sizes[1] and misarranged(context, fault, pair):
        return True
    in_weights = fault.stage == "forward" and differs_in_weights(context, pair)
    in_options = differs_in_options(context, fault, pair, (readings[0], readings[1]))
    return in_weights or in_options or misarranged(context, fault, pair)


def is_rearranged(pair: Two) -> bool:
    """Whether the two take the same numbers, in another order."""
    a, b = pair[0].x, pair[1].x
    return same_numbers(a, b) and not (a.shape == b.shape and np.allclose(a, b, 1e-5, 0))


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
    cause = Cause("different-layer", text, context.replacement(1, b, layer))
    context.add("forward", context.where(pair), cause, fault.worst)
    return True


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
            context.add(fault.stage, context.where(pair), slip.cause, fault.worst, side)
            return True
    return False


def differs_in_options(
    context: Context, fault: Fault, pair: Two, readings: tuple[Reading, Reading]
) -> bool:
    where, findings = context.where(pair), context.findings
    a, b = (reading.settings() for reading in readings)
    if is_rearranged(pair):  # then the same axis has two numbers
        a, b = ({k: v for k, v in each.items() if k not in ("axis", "axes")} for each in (a, b))

    @cache
    def own(side: int) -> list[ref.Array]:
        return pair[side].predicted(readings[side].acting, fault.stage) or []

    def matters(side: int, changes: Spec) -> bool:
        other = pair[side].predicted(readings[side].having(changes).acting, fault.stage)
        arrays = list(zip(own(side), other or (), strict=False))
        if fault.stage == "statistics":  # only the one that is at fault
            held = (pair[side].weights[role].name for role in readings[side].piece.statistics)
            arrays = [
                each
                for each, name in zip(arrays, held, strict=False)
                if name in fault.weights[side]
            ]
        return other is None or not all(plainly_equal(*each, context.precision) for each in arrays)

    found = differences([(a, b), (b, a)], matters)
    for names in found:
        if names == ["trains_on"] and findings.has(where, "frozen"):
            continue  # freezing a Keras batch norm also changes its statistics
        findings.options.setdefault(where.text, {}).update({n: (a[n], b[n]) for n in names})
        entry = context.add(
            fault.stage, where, cause_of(names, *readings, context.titles), fault.worst
        )
        entry.late_fix = entry.late_fix or replacement(context, pair, readings, where.text)
    return bool(found)


def replacement(
    context: Context, pair: Two, readings: tuple[Reading, Reading], place: str
) -> Callable[[], tuple[str, int]]:
    """The fix for every option that differs at a place. Some of those show only later."""
    findings, shapes = context.findings, [np.broadcast_to(0, segment.x.shape) for segment in pair]
    names, means = [s.name for s in pair], [s.weights.get("running_mean") for s in pair]

    def fix() -> tuple[str, int]:
        options = findings.options[place]
        if "trains_on" in options:
            live = options["trains_on"].index("batch")
            if findings.sides[live].framework == "torch" and (mean := means[live]):
                path = attribute_path(mean.name).rpartition(".")[0]
                return f"{path}.eval()  # after every model.train()", live
        own = [
            r.having({k: v[side] for k, v in options.items()}) for side, r in enumerate(readings)
        ]

        def mended(side: int) -> Code:
            wanted = own[side].having({name: v[1 - side] for name, v in options.items()})
            return findings.code(side, wanted.piece, shapes[side])

        side, code = findings.easier(mended, leaky_side(own, list(options)))
        return f"{code.text}  # in place of {names[side]}", side

    return fix


def unreached_epsilons(context: Context) -> None:
    """Reports normalization layers that take twins and give twins, but whose epsilons differ."""
    first = context.replays[0].recording
    by_output = {first.unmoved(n.y): n for n in normalizations(first)}
    for b in normalizations(context.replays[1].recording):
        for a in filter(None, map(by_output.get, sorted(context.twins(1, b.y)))):
            is_same = math.isclose(a.eps, b.eps, rel_tol=1e-6)
            if not is_same and first.unmoved(a.x) in context.twins(1, b.x):
                other_epsilon(replace(context, probe="the settings"), a, b)


class Normalization(NamedTuple):
    call: Call
    x: Value
    y: Value
    called: str  # its own name for the setting
    eps: float


def normalizations(recording: Recording) -> Iterator[Normalization]:
    """Each run of a layer that has an epsilon. One written by hand may make several calls."""
    for _, group in itertools.groupby(recording.calls, owner):
        calls = list(group)
        settings = calls[-1].settings if calls[-1].layer is not None else {}
        called = next((name for name in ("eps", "epsilon") if name in settings), "")
        known = [call for call in calls if "eps" in (call.spec or {})]
        for call in known:
            if call.spec and call.x is not None and call.y is not None:
                yield Normalization(call, call.x, call.y, called or "eps", call.spec["eps"])
        if called and not known and calls[0].x is not None and calls[-1].y is not None:
            yield Normalization(calls[-1], calls[0].x, calls[-1].y, called, settings[called])


def owner(call: Call) -> int:
    return id(call if call.layer is None else call.layer)


def other_epsilon(context: Context, a: Normalization, b: Normalization) -> None:
    first, second = (
        Segment(replay, n.x, n.y, n.call.name, n.call.spec, n.call.axes, n.call)
        for replay, n in zip(context.replays, (a, b), strict=True)
    )
    pair, titles = (first, second), context.titles
    where, worst = context.where(pair), Measure("epsilon", math.inf, (), b.eps, a.eps)
    if first.layer and second.layer and first.kind == second.kind:
        readings = Reading(first.layer), Reading(second.layer)
        context.findings.options.setdefault(where.text, {})["eps"] = a.eps, b.eps
        entry = context.add("forward", where, cause_of(["eps"], *readings, titles), worst)
        entry.late_fix = entry.late_fix or replacement(context, pair, readings, where.text)
    else:
        text = f"{b.called} is {a.eps!r} in {titles[0]} and {b.eps!r} in {titles[1]}"
        cause = Cause(b.called, text, f"{b.called}={a.eps!r}  # in {second.name}")
        context.add("forward", where, cause, worst)
