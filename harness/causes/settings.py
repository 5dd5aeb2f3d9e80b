"""Settings of layers that differ, though the batch does not show it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ..judge.findings import Cause
from ..judge.measure import Measure
from ..recording.recording import Call, Recording, Value
from .context import Context
from .findings import SETTINGS
from .options import report_options
from .readings import Reading
from .replacements import Edit
from .segments import Segment, batches_averaged


def unreached_epsilons(context: Context) -> None:
    """Reports normalization layers that take twins and give twins, but whose epsilons differ,
    or of which only one keeps a cumulative average."""
    first = context.replays[0].recording
    by_output = {first.unmoved(n.y): n for n in normalizations(first)}
    for b in normalizations(context.replays[1].recording):
        for a in filter(None, map(by_output.get, sorted(context.twins(1, b.y)))):
            if first.unmoved(a.x) in context.twins(1, b.x):
                compare_settings(replace(context, probe=SETTINGS), a, b)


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


def compare_settings(context: Context, a: Normalization, b: Normalization) -> None:
    differing = {}
    if not math.isclose(a.eps, b.eps, rel_tol=1e-6):
        differing["eps"] = "forward", Measure("epsilon", math.inf, (), b.eps, a.eps)
    trains = all((n.call.spec or {}).get("trains_on") == "batch" for n in (a, b))
    if context.step and trains and batches_averaged(a.call) != batches_averaged(b.call):
        problem = "it differs from the next batch on"
        differing["momentum"] = "statistics", Measure("momentum", math.inf, problem=problem)
    first, second = (
        Segment(replay, n.x, n.y, n.call.name, n.call.spec, n.call.axes, n.call)
        for replay, n in zip(context.replays, (a, b), strict=True)
    )
    pair, titles = (first, second), context.titles
    here = [code for where, code in context.findings.entries if where == context.where(pair).text]
    is_reported = any(code.endswith("-epsilon") for code in here)
    for name, (stage, worst) in differing.items():
        if first.layer and second.layer and first.kind == second.kind:
            readings = Reading(first.layer), Reading(second.layer)
            report_options(context, stage, worst, pair, readings, [name])
        elif name == "eps" and not is_reported:
            text = f"{b.called} is {a.eps!r} in {titles[0]} and {b.eps!r} in {titles[1]}"
            cause = Cause(b.called, text, f"{b.called}={a.eps!r}  # in {second.name}")
            entry = context.add(stage, context.where(pair), cause, worst)
            entry.edit = entry.edit or Edit.of_setting(b.call, b.called, a.eps)
