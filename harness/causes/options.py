"""The options in which two layers of one kind differ, and the nearest that a built-in has."""

import math
from functools import cache

import numpy as np

from ..judge.measure import Measure
from ..pieces import Spec
from ..siblings import reference as ref
from ..twins.lockstep import Fault
from ..twins.rounding import plainly_equal, relative_gap
from .context import Context
from .findings import attribute_path
from .readings import Reading, cause_of, differences, leaky_side
from .replacements import Edit
from .segments import Segment
from .weights import same_numbers

Two = tuple[Segment, Segment]
COMES_WITH = {  # options that do nothing until the first is changed
    "padding": ("count_padding", "pad_value"),
    "trains_on": ("momentum", "running_variance"),
}
NOT_ALWAYS_STOCK = {"running_variance", "momentum", "kink", "slope_at_zero", "approximate"}
NOT_ALWAYS_STOCK |= {"threshold", "ties", "count_padding", "pad_value", "slope", "scale"}
STOCK_PADDING = {"pad_value": 0.0, "count_padding": True}
QUANTITIES = {"forward": "layer's output", "backward": "gradient", "statistics": "running variance"}


def is_rearranged(pair: Two) -> bool:
    """Whether the two take the same numbers, in another order."""
    a, b = pair[0].x, pair[1].x
    return same_numbers(a, b) and not (a.shape == b.shape and np.allclose(a, b, 1e-5, 0))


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
        # Freezing a Keras batch norm also changes its statistics.
        if names != ["trains_on"] or not findings.has(where, "frozen"):
            report_options(context, fault.stage, fault.worst, pair, readings, names)
        elif not is_trainable(pair[1]):  # these will show once it trains
            for name in COMES_WITH["trains_on"]:
                if a[name] != b[name]:
                    worst = Measure(name, math.inf, problem="it counts once the layer trains")
                    report_options(context, "statistics", worst, pair, readings, [name])
    return bool(found)


def is_trainable(segment: Segment) -> bool:
    weights = segment.replay.recording.weights
    return any(weights[held.name].trainable for held in segment.weights.values())


def report_options(
    context: Context,
    stage: str,
    worst: Measure,
    pair: Two,
    readings: tuple[Reading, Reading],
    names: list[str],
) -> None:
    where, cause = context.where(pair), cause_of(names, *readings, context.titles)
    if context.findings.has(where, cause.code):
        return
    side = leaky_side(readings, names)
    side = 1 if side is None else side
    theirs = readings[1 - side].settings()
    taken = [*names, *(other for name in names for other in COMES_WITH.get(name, ()))]
    options = {name: theirs[name] for name in taken if name in theirs and name != "leak"}
    edit = Edit.of(side, pair[side], options=options)
    edit.own = readings[side].piece
    if options.get("trains_on") == "running" and context.framework(side) == "torch":
        path = attribute_path(pair[side].weights["running_mean"].name).rpartition(".")[0]
        fix = f"{path}.eval()  # after every model.train()"
        context.add(stage, where, cause._replace(fix=fix), worst, side)
        return
    if options.get("trains_on") == "batch" and context.framework(side) == "tensorflow":
        edit.settings = {"trainable": True}
        options["frozen"] = () if is_trainable(pair[side]) else ("weight", "bias")
    edit.near = nearly(pair[side], stage, readings[side], theirs, options)
    context.add_edit(stage, where, cause, worst, edit)


def nearly(
    segment: Segment, stage: str, own: Reading, theirs: Spec, options: Spec
) -> list[tuple[Spec, str]]:
    """Options that a built-in may have in place of these, each with the error that it leaves."""
    if not options.keys() & NOT_ALWAYS_STOCK:
        return []
    exact = own.having(theirs)
    trials = [{name: own.settings()[name] for name in options if name in theirs}]
    trials += [options | {k: v} for k, v in STOCK_PADDING.items() if k in options]
    found = []
    for trial in trials:
        wanted, got = (segment.predicted(r.acting, stage) for r in (exact, exact.having(trial)))
        if wanted and got and math.isfinite(gap := relative_gap(wanted[-1], got[-1])):
            found.append((gap, trial))
    found.sort(key=lambda each: each[0])
    return [(trial, f"{gap:.1e} of the {QUANTITIES[stage]}") for gap, trial in found]
