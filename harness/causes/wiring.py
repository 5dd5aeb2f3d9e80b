"""Mistakes on the way from the logits into a cross-entropy: a softmax too many, or too few."""

from dataclasses import dataclass, field
from typing import Any

from ..judge.findings import Cause
from ..pieces import Spec, changed
from ..siblings import reference as ref
from ..spelling import Code, code_for
from .context import Context
from .heads import ENTROPIES, Ending, raw_layer
from .readings import Reading, cause_of
from .replacements import Edit, fresh, written
from .segments import Segment

WIRING = ("inputs", "safeguard", "saturation")  # how the loss gets from logits to logarithms
TAKES = {"sigmoid": "probabilities", "softmax": "probabilities", "log_softmax": "log_probabilities"}


@dataclass
class Rewiring:
    """A cause, and how it is mended: in one of the last activations, in the loss, or in both."""

    cause: Cause
    side: int
    edit: Edit | None = None
    options: Spec = field(default_factory=dict)  # of the loss, as it then is
    reads_output: bool = False  # Keras' loss must not go past the last activation
    remark: str = ""


def given_by(kinds: list[str]) -> str:
    """What comes out of these last activations."""
    return TAKES[kinds[-1]] if kinds else "logits"


def spelled(context: Context, side: int, ending: Ending, loss: ref.Loss) -> Code:
    owner = context.findings.sides[side]
    return code_for(loss, owner.framework, owner.dtype, ending.output, ending.target)


def right_kinds(loss: ref.Loss) -> tuple[str, ...]:
    return ("softmax", "log_softmax") if isinstance(loss, ref.CrossEntropy) else ("sigmoid",)


def is_off_axis(segment: Segment) -> bool:
    return getattr(raw_layer(segment, segment.x.ndim), "axis", -1) != -1


def miswired(context: Context, endings: list[Ending]) -> tuple[Cause, int]:
    """Why the two ways from logits to the loss differ, and on which side to mend it."""
    found = rewiring_for(context, endings)
    return with_fix(context, endings[found.side], found), found.side


def rewiring_for(context: Context, endings: list[Ending]) -> Rewiring:
    """Why the two ways from logits to the loss differ, and how to mend that."""
    if rewiring := passed_by(context, endings):
        return rewiring
    for side in (1, 0):
        if rewiring := mistake(context, side, endings[side]):
            return rewiring
    losses = [ending.head.loss for ending in endings]
    side = int(losses[1].inputs == "probabilities")
    ending, other = endings[side], losses[1 - side]
    binary = isinstance(other, ref.BinaryCrossEntropy)
    option = "saturation" if binary else "safeguard"
    if not ending.tail or other.inputs == "probabilities":  # both guard them, in different ways
        cause = cause_of([option], Reading(losses[0]), Reading(losses[1]), context.titles)
        return Rewiring(
            cause, side, None, {"inputs": "probabilities", option: getattr(other, option)}
        )
    code = "bce-saturation" if binary else "probability-safeguard"
    text = (
        f"{context.titles[side]} takes the logarithm of probabilities so near 0 or 1 that they are "
        "clipped, or have lost their digits. From logits the loss stays exact"
    )
    if context.framework(side) == "tensorflow":
        code = "cached-logits-lost"
        text += ". Keras uses the logits only when the activation's own output goes into the loss"
    last = ending.tail[-1]
    name = f"the activation of {last.fused_in.name}" if last.fused_in else last.name
    return Rewiring(
        Cause(code, text, ""), side, None, {"inputs": "logits"}, remark=f"and remove {name}"
    )


def other_input(context: Context, endings: list[Ending]) -> Rewiring:
    """The same for a KL divergence or a focal loss."""
    given = [given_by([layer.kind for layer in ending.head.before]) for ending in endings]
    taken = [getattr(ending.head.loss, "inputs", "logits") for ending in endings]
    side = 0 if given[0] != taken[0] and given[1] == taken[1] else 1
    title, tail = context.titles[side], endings[side].tail
    if given[side] == taken[side]:
        text, fix = "the last activations differ", "end the model as the other side does"
        return Rewiring(Cause("different-layer", text, fix), side)
    text = f"{title}'s loss takes {taken[side]}, and is given {given[side]}".replace("_", "-")
    if taken[side] == "logits":
        cause = Cause(f"{tail[-1].kind}-twice", text, "")
        return Rewiring(cause, side, Edit.of(side, tail[-1], removes=True))
    proper = ref.Softmax() if taken[side] == "probabilities" else ref.LogSoftmax()
    code = "logits-as-probabilities" if taken[side] == "probabilities" else "missing-log"
    if tail:
        return Rewiring(Cause(code, text, ""), side, Edit.of(side, tail[-1], becomes=proper))
    fix = fresh(context.findings.sides[side], proper, endings[side].output.shape)
    return Rewiring(Cause(code, text, f"{fix}  # insert at the end"), side)


def passed_by(context: Context, endings: list[Ending]) -> Rewiring | None:
    """A model that ends in the other kind of activation than its loss usually takes, which only
    Keras' loss minds. The loss is mended, so that the model stays the one that was meant."""
    first, second = endings
    if len(first.tail) != 1 or len(second.tail) != 1 or not isinstance(first.head.loss, ENTROPIES):
        return None
    kind, right = first.tail[0].kind, right_kinds(first.head.loss)
    if kind in right:
        return None
    edit, side = None, int(bool(first.head.before))
    if kind != second.tail[0].kind:
        if not side or first.head.loss.inputs != "probabilities":
            return None
        edit = Edit.of(1, second.tail[0], becomes=first.tail[0].layer)
    elif bool(first.head.before) == bool(second.head.before):
        return None
    other = endings[1 - side].head.loss
    text = (
        f"{context.titles[1 - side]} gives {other.kind} the output of a {kind}, while "
        f"{context.titles[side]} scores the logits behind it as if it had been a {right[0]}"
    )
    options = {name: getattr(other, name) for name in WIRING if hasattr(other, name)}
    return Rewiring(Cause("wrong-activation", text, ""), side, edit, options, reads_output=True)


def plain_mistake(context: Context, side: int, ending: Ending) -> Cause | None:
    """A wiring that is wrong whatever the other side does, with its fix."""
    found = mistake(context, side, ending)
    return with_fix(context, ending, found) if found else None


def with_fix(context: Context, ending: Ending, found: Rewiring) -> Cause:
    """For a rewiring that is all that differs."""
    if found.edit:
        code = written(context.findings.sides[found.side], [found.edit]).text
        return found.cause._replace(fix=f"{code}  # in place of {found.edit.name}")
    code = spelled(context, found.side, ending, changed(ending.head.loss, **found.options)).text
    remark = f"  # {found.remark}" if found.remark else ""
    return found.cause._replace(fix=f"loss = {code}{remark}")


def mistake(context: Context, side: int, ending: Ending) -> Rewiring | None:
    loss: Any = ending.head.loss
    if not isinstance(loss, ENTROPIES):
        return None

    def replaced(code: str, text: str, segment: Segment, layer: ref.Layer | None) -> Rewiring:
        edit = Edit.of(side, segment, becomes=layer, removes=layer is None)
        return Rewiring(Cause(code, text, ""), side, edit)

    title, tail, right = context.titles[side], ending.tail, right_kinds(loss)
    used = [layer.kind for layer in ending.head.before]  # Keras' loss may pass the last one by
    if wrong := next((segment for segment in tail if segment.kind not in right), None):
        text = f"{title} gives {loss.kind} the output of a {wrong.kind}, not of a {right[0]}"
        if len(used) < len(tail):
            text += f". Keras then scores the logits behind it as if it had been a {right[0]}"
        proper = None if used and loss.inputs == "logits" else ref.LAYERS[right[0]]()
        return replaced("wrong-activation", text, wrong, proper)
    if len(used) + (loss.inputs == "logits") > 1 and used[0] != "log_softmax":
        where = ": once in the model, and again inside the loss" if len(tail) == 1 else ""
        return replaced(
            f"{right[0]}-twice", f"{title} applies {right[0]} twice{where}", tail[0], None
        )
    if segment := next(filter(is_off_axis, tail), None):
        text = f"{title}'s {segment.kind} is not over the classes, which are the last axis"
        return replaced("softmax-axis", text, segment, type(segment.layer)())
    if loss.inputs in (given_by(used), "logits"):
        return None
    text = f"{title}'s loss takes {loss.inputs}, and is given {given_by(used)}".replace("_", "-")
    if used and loss.inputs == "log_probabilities":
        return replaced("missing-log", text, tail[-1], ref.LogSoftmax())
    return Rewiring(Cause("logits-as-probabilities", text, ""), side, None, {"inputs": "logits"})
