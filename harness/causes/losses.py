"""Why two losses differ, counting any sigmoid or softmax before them."""

from dataclasses import replace
from typing import Any

from ..judge.diagnosis import factor_text
from ..judge.findings import Cause
from ..judge.measure import Measure
from ..names import both
from ..pieces import Spec, changed, options
from ..siblings import reference as ref
from ..spelling import Code
from ..twins.rounding import plainly_equal
from .context import Context
from .findings import Where
from .heads import ENTROPIES, Ending, Head, read_ending
from .readings import Reading, cause_of, differences
from .wiring import given_by, miswired, spelled

WIRING = ("inputs", "safeguard", "saturation")  # how the loss gets from logits to logarithms
NATIVE = {
    "torch": {"safeguard": "none", "saturation": "floor"},
    "tensorflow": {"safeguard": "rescale_then_clip", "saturation": "clip"},
}


def owns_tails(endings: list[Ending]) -> bool:
    """Whether the last activations are compared here, as part of the loss."""
    return any(isinstance(ending.head.loss, ENTROPIES) for ending in endings)


class Wiring(tuple[Any, ...]):
    """A head's activations and `WIRING` options, as one option that can be compared."""

    before: tuple[ref.Layer, ...]


def settings_of(head: Head) -> Spec:
    settings = options(head.loss)
    wires = {name: settings.pop(name) for name in WIRING if name in settings}
    wiring = Wiring([[(layer.kind, options(layer)) for layer in head.before], wires])
    wiring.before = head.before
    return settings | {"wiring": wiring, "broadcast": head.broadcast}


def having(head: Head, changes: Spec) -> Head:
    changes = dict(changes)
    if wiring := changes.pop("wiring", None):
        head, changes = replace(head, before=wiring.before), changes | wiring[1]
    broadcast = changes.pop("broadcast", head.broadcast)
    return replace(head, loss=changed(head.loss, **changes), broadcast=broadcast)


def read_endings(context: Context) -> list[Ending]:
    """Both sides', or none."""
    first, second = context.replays
    a = read_ending(first, second.recording.loss_spec)
    b = read_ending(second, first.recording.loss_spec)
    return [a, b] if a and b else []


def loss_place(context: Context) -> Where:
    name = f"the loss ({both(side.loss_name for side in context.findings.sides)})"
    return Where((name, name))


def compare_endings(context: Context, endings: list[Ending], worst: Measure) -> bool:
    """Reports what sets the losses apart. Returns whether anything does."""
    where, together = loss_place(context), owns_tails(endings)
    heads = [e.head if together else replace(e.head, before=()) for e in endings]
    if heads[0].loss.kind != heads[1].loss.kind:
        (first, second), losses = context.titles, [head.loss for head in heads]
        text = f"the loss is {losses[0].kind} in {first}, and {losses[1].kind} in {second}"
        fix = suited(context, 1, endings[1], losses[0]).text
        context.add("loss", where, Cause("different-loss", text, fix), worst)
        return True

    def matters(side: int, changes: Spec) -> bool:
        x = endings[side].logits if together else endings[side].output
        for of_gradient in (True, False):
            own = heads[side].outcome(x, endings[side].given, of_gradient)
            other = having(heads[side], changes).outcome(x, endings[side].given, of_gradient)
            if own is None or other is None or not plainly_equal(own, other, context.precision):
                return True
        return False

    a, b = map(settings_of, heads)
    found = differences([(a, b), (b, a)], matters)
    by_name = {names[0]: names for names in found}
    for name, explain in {"wiring": miswired, "broadcast": broadcasting}.items():
        if by_name.pop(name, None):
            cause, side = explain(context, endings)
            context.add("loss", where, cause, worst, side)
    if by_name:
        report_options(context, endings, list(by_name.values()), worst)
    return bool(found)


def broadcasting(context: Context, endings: list[Ending]) -> tuple[Cause, int]:
    side = int(endings[1].head.broadcast)
    output, target = endings[side].output.shape, endings[side].given.shape
    text = (
        f"{context.titles[side]} broadcasts an output of {output} against a target of {target}, so "
        "each output is compared with every target"
    )
    return Cause("broadcast", text, f"y = y.reshape(-1{', 1' * (len(output) - 1)})"), side


def report_options(
    context: Context, endings: list[Ending], found: list[list[str]], worst: Measure
) -> None:
    losses = [ending.head.loss for ending in endings]
    names = [name for group in found for name in group]

    def mended(side: int) -> Code:
        loss = changed(losses[side], **{name: getattr(losses[1 - side], name) for name in names})
        return suited(context, side, endings[side], loss)

    unreduced = next((n for n in (1, 0) if endings[n].terms > 1), None)
    side, code = context.findings.easier(mended, unreduced)
    for group in found:
        cause = cause_of(group, Reading(losses[0]), Reading(losses[1]), context.titles)
        if group[0] in ("reduction", "scale"):
            cause = factor_cause(context, endings, cause, unreduced)
        context.add("loss", loss_place(context), cause._replace(fix=code.text), worst, side)


def factor_cause(
    context: Context, endings: list[Ending], cause: Cause, unreduced: int | None
) -> Cause:
    y, losses = endings[0].output, [ending.head.loss for ending in endings]
    first, second = (loss.scale / float(loss.divisor(y, endings[0].target)) for loss in losses)
    larger = int(abs(second) > abs(first))
    factor = float(f"{second / first if larger else first / second:.6g}")
    text = (
        f"{context.titles[larger]}'s loss and gradients are {factor_text(factor)} times the other's"
    )
    if losses[0].reduction != losses[1].reduction:
        sizes = {y[0].size: "number of outputs", y.size: "number of elements", len(y): "batch size"}
        text += "".join(f", which is the {name}" for size, name in sizes.items() if size == factor)
    if unreduced is not None:
        why = "returns a value for each sample, and the gradient is of their sum"
        return Cause("loss-not-reduced", f"{text}. {context.titles[unreduced]}'s loss {why}", "")
    if losses[0].scale == losses[1].scale:
        return cause._replace(text=f"{text}. {cause.text}")
    return Cause("constant-factor", text, "")


def suited(context: Context, side: int, ending: Ending, loss: Any) -> Code:
    """The line that gives this side this loss, set to take what its model returns."""
    if isinstance(loss, ENTROPIES):
        native = dict(NATIVE.get(context.framework(side), {}) if ending.tail else {})
        if native.get("saturation") == "clip" and ending.target.dtype.kind != "f":
            native["safeguard"] = "clip_then_rescale"
        guards = {name: value for name, value in native.items() if hasattr(loss, name)}
        loss = changed(loss, inputs=given_by([segment.kind for segment in ending.tail]), **guards)
    code = spelled(context, side, ending, loss)
    extra = context.findings.sides[side].loss_extra
    return code._replace(text=f"loss = {code.text}" + f"  # and without {extra}" * bool(extra))
