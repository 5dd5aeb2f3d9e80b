"""Why two losses differ, counting any sigmoid or softmax before them."""

from dataclasses import replace
from typing import Any

from ..judge.diagnosis import factor_text
from ..judge.findings import Cause
from ..judge.measure import Measure
from ..names import both
from ..pieces import Spec, changed, options
from ..siblings import reference as ref
from ..twins.rounding import plainly_equal
from .context import Context
from .findings import Where
from .heads import ENTROPIES, OF_PROBABILITIES, Ending, Head, read_ending
from .loss_fixes import LossFix, loss_fix
from .readings import Reading, cause_of, differences, groups
from .replacements import Edit, fresh
from .wiring import WIRING, Rewiring, other_input, rewiring_for, right_kinds

# Settings that a fix carries over whether or not this batch reaches them.
CHOSEN = ("delta", "smooth_l1", "label_smoothing", "class_weights", "ignore_index")


def owns_tails(endings: list[Ending]) -> bool:
    """Whether the last activations are compared here, as part of the loss."""
    return any(isinstance(ending.head.loss, OF_PROBABILITIES) for ending in endings)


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
        different_losses(context, endings, worst)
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
    rewiring = None
    if by_name.pop("wiring", None):
        is_entropy = isinstance(heads[0].loss, ENTROPIES)
        rewiring = rewiring_for(context, endings) if is_entropy else other_input(context, endings)
    if by_name.pop("broadcast", None):
        cause, side = broadcasting(context, endings)
        context.add("loss", where, cause, worst, side)
    report(context, endings, rewiring, list(by_name.values()), worst)
    return bool(found)


def different_losses(context: Context, endings: list[Ending], worst: Measure) -> None:
    """Reports that, and what would still differ if they were of one kind."""
    (first, second), (a, b) = context.titles, (ending.head.loss for ending in endings)
    tails = [[s.kind for s in ending.tail] for ending in endings]
    kinds = tails[1]
    usual = [[], *([kind] for kind in right_kinds(a))] if isinstance(a, ENTROPIES) else []
    if owns_tails(endings) and tails[0] != tails[1] and not all(tail in usual for tail in tails):
        kinds = tails[0] if tails[0] not in usual else []
        other_tail(context, endings, endings[0].tail[-1:] if kinds else [], worst)
    fix = loss_fix(context, 1, endings[1], a, kinds)
    text = f"the loss is {a.kind} in {first}, and {b.kind} in {second}"
    causes = [Cause("different-loss", text, "")]
    ours, theirs = shared_settings(a), shared_settings(b)
    for names in groups({name: ours[name] for name in ours if name in theirs}, theirs):
        causes.append(cause_of(names, Reading(a), Reading(b), context.titles))
    for cause in causes:
        add(context, cause, worst, 1, fix)


def other_tail(context: Context, endings: list[Ending], wanted: list[Any], worst: Measure) -> None:
    """The last activations differ, and no loss makes up for it."""
    ours, theirs = (ending.tail[-1] if ending.tail else None for ending in endings)
    where, layer = context.where([ours, theirs]), wanted[0].layer if wanted else None
    kinds = [segment.kind if segment else "no activation" for segment in (ours, theirs)]
    text = f"{context.titles[0]} ends in {kinds[0]}, and {context.titles[1]} in {kinds[1]}"
    cause = Cause("different-layer" if ours and theirs else "layer-on-one-side", text, "")
    if theirs:
        edit = Edit.of(1, theirs, becomes=layer, removes=layer is None)
        context.add_edit("forward", where, cause, worst, edit)
    else:
        code = fresh(context.findings.sides[1], layer, endings[1].output.shape)
        context.add("forward", where, cause._replace(fix=f"{code}  # insert at the end"), worst)


def shared_settings(loss: Any) -> Spec:
    """Those that mean the same in losses of different kinds."""
    is_summed = loss.reduction in ("sum", "sum_of_means")
    settings = {"reduction": "sum" if is_summed else "mean", "scale": loss.scale}
    return settings | {k: v for k, v in options(loss).items() if k == "label_smoothing"}


def broadcasting(context: Context, endings: list[Ending]) -> tuple[Cause, int]:
    side = int(endings[1].head.broadcast)
    output, target = endings[side].output.shape, endings[side].given.shape
    text = (
        f"{context.titles[side]} broadcasts an output of {output} against a target of {target}, so "
        "each output is compared with every target"
    )
    return Cause("broadcast", text, f"y = y.reshape(-1{', 1' * (len(output) - 1)})"), side


def report(
    context: Context,
    endings: list[Ending],
    rewiring: Rewiring | None,
    found: list[list[str]],
    worst: Measure,
) -> None:
    """Every fix for a side's loss is the same line, which mends all that differs."""
    losses = [ending.head.loss for ending in endings]
    unreduced = next((n for n in (1, 0) if endings[n].terms > 1), None)
    causes = []
    for names in found:
        cause = cause_of(names, Reading(losses[0]), Reading(losses[1]), context.titles)
        if names[0] in ("reduction", "scale"):
            cause = factor_cause(context, endings, cause, unreduced)
        causes.append((names, cause))

    def fix(side: int, shown: list[str]) -> LossFix:
        own = rewiring if rewiring and rewiring.side == side else None
        names = list(shown)
        if causes and side == (1 if unreduced is None else unreduced):
            allowed = {
                n for each, cause in causes if cause.code in context.findings.allow for n in each
            }
            names += [
                n for n in [*CHOSEN, *(n for each, _ in causes for n in each)] if n not in allowed
            ]
            if "class_weights" in names and any(getattr(x, "class_weights", None) for x in losses):
                names += [n for n in ("reduction", "weighting") if n not in allowed]
        theirs = {k: v for k, v in options(losses[1 - side]).items() if k in names}
        kinds = [segment.kind for segment in endings[side].tail]
        if own and own.edit:
            kinds = kinds[:-1] + ([own.edit.becomes.kind] if own.edit.becomes else [])
        return loss_fix(context, side, endings[side], changed(losses[side], **theirs), kinds, own)

    if rewiring and rewiring.edit:
        cause = rewiring.cause
        if rewiring.options:  # the loss changes too
            cause = cause._replace(code="different-layer", text="the last activations differ")
        context.add_edit("loss", loss_place(context), cause, worst, rewiring.edit)
    if rewiring and rewiring.cause.fix:
        context.add("loss", loss_place(context), rewiring.cause, worst, rewiring.side)
    if rewiring and rewiring.options:
        add(context, rewiring.cause, worst, rewiring.side, fix(rewiring.side, []))
    for names, cause in causes:
        side = 1 if unreduced is None else unreduced
        add(context, cause, worst, side, fix(side, names))


def add(context: Context, cause: Cause, worst: Measure, side: int, fix: LossFix) -> None:
    entry = context.add("loss", loss_place(context), cause, worst, side)
    entry.finding = replace(entry.finding, **fix._asdict())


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
