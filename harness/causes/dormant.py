"""Notes settings that differ but changed no number."""

import math
from typing import Any

from ..names import both
from ..pieces import Spec
from ..siblings import reference as ref
from ..twins.replay import Replay
from .context import Context
from .findings import Findings

# Settings whose difference may stay hidden on some data, and never has an equivalent elsewhere.
TELLING = ["layer", "slope", "alpha", "eps", "delta", "label_smoothing", "momentum", "beta1"]
TELLING += ["beta2", "rho", "amsgrad", "clip", "clip_limit", "decay in all"]
CAPS = ("hardtanh", "clamp", "clamp_max", "clamp_min", "minimum", "Minimum", "Maximum")


def note_dormant(findings: Findings, where: str, first: Spec, second: Spec) -> None:
    for name in TELLING:
        if name in first and name in second and not is_same(first[name], second[name]):
            a, b = findings.titles
            contrast = f"{first[name]!r} in {a} and {second[name]!r} in {b}"
            findings.dormant.setdefault(f"{name} is {contrast}", {})[where] = None


def is_same(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-6)
    return a == b


def note_dormant_layers(context: Context) -> None:
    """Of the known layers that take twins and give twins."""
    first, second = (replay.recording for replay in context.replays)
    for b in second.calls:
        for a in context.calls_like(1, b.y) if b.spec else ():
            assert a.spec and b.spec and a.x is not None
            if first.unmoved(a.x) not in context.twins(1, b.x):
                continue
            kinds = a.spec["kind"], b.spec["kind"]
            specs = [{k: v for k, v in c.spec.items() if k != "momentum"} for c in (a, b) if c.spec]
            if kinds[0] != kinds[1]:
                are_activations = all(issubclass(ref.LAYERS[k], ref.Activation) for k in kinds)
                specs = [{"layer": kind} if are_activations else {} for kind in kinds]
            note_dormant(context.findings, both([a.name, b.name]), *specs)
    if first.loss_spec and second.loss_spec and first.loss_spec["kind"] == second.loss_spec["kind"]:
        where = f"the loss ({both(side.loss_name for side in context.findings.sides)})"
        note_dormant(context.findings, where, first.loss_spec, second.loss_spec)


def note_dormant_caps(context: Context) -> None:
    """Of the limits that one side holds its numbers to, and the other does not."""
    if context.outcome.faults:
        return
    caps = [caps_in(replay) for replay in context.replays]
    for own, other, title in zip(caps, caps[::-1], context.titles, strict=True):
        for limit in own.keys() - other.keys() - {6.0}:  # ReLU6 is noted as a kind of layer
            contrast = f"only {title} holds its numbers to {limit:g}"
            context.findings.dormant.setdefault(contrast, {})[own[limit]] = None


def caps_in(replay: Replay) -> dict[float, str]:
    recording, caps = replay.recording, dict[float, str]()
    for operation in recording.operations:
        if operation.stage != "forward" or operation.name.rstrip("_") not in CAPS:
            continue
        for value in set(operation.inputs) - recording.data:
            if recording.size(value) == 1 and 1 <= abs(limit := replay[value].item()) < 1e8:
                caps[float(f"{limit:.6g}")] = operation.place.call.name
    return caps
