"""Mistakes on the way from the logits into a cross-entropy: a softmax too many, or too few."""

from typing import Any

from ..judge.findings import Cause
from ..pieces import changed
from ..siblings import reference as ref
from ..spelling import Code, code_for
from .context import Context
from .heads import ENTROPIES, Ending, raw_layer
from .readings import Reading, cause_of
from .segments import Segment

TAKES = {"sigmoid": "probabilities", "softmax": "probabilities", "log_softmax": "log_probabilities"}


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
    for side in (1, 0):
        if cause := plain_mistake(context, side, endings[side]):
            return cause, side
    losses = [ending.head.loss for ending in endings]
    side = int(losses[1].inputs == "probabilities")
    ending, other = endings[side], losses[1 - side]
    binary = isinstance(other, ref.BinaryCrossEntropy)
    if not ending.tail or other.inputs == "probabilities":  # both guard them, in different ways
        option = "saturation" if binary else "safeguard"
        cause = cause_of([option], Reading(losses[0]), Reading(losses[1]), context.titles)
        wanted = changed(losses[side], **{option: getattr(other, option)})
        return cause._replace(fix=f"loss = {spelled(context, side, ending, wanted).text}"), side
    code = "bce-saturation" if binary else "probability-safeguard"
    text = (
        f"{context.titles[side]} takes the logarithm of probabilities so near 0 or 1 that they are "
        "clipped, or have lost their digits. From logits the loss stays exact"
    )
    if context.framework(side) == "tensorflow":
        code = "cached-logits-lost"
        text += ". Keras uses the logits only when the activation's own output goes into the loss"
    logits = spelled(context, side, ending, changed(losses[side], inputs="logits"))
    return Cause(code, text, f"loss = {logits.text}  # and remove {ending.tail[-1].name}"), side


def plain_mistake(context: Context, side: int, ending: Ending) -> Cause | None:
    """A wiring that is wrong whatever the other side does."""
    loss: Any = ending.head.loss
    if not isinstance(loss, ENTROPIES):
        return None
    title, tail, right = context.titles[side], ending.tail, right_kinds(loss)
    used = [layer.kind for layer in ending.head.before]  # Keras' loss may pass the last one by
    if wrong := next((segment for segment in tail if segment.kind not in right), None):
        text = f"{title} gives {loss.kind} the output of a {wrong.kind}, not of a {right[0]}"
        if len(used) < len(tail):
            text += f". Keras then scores the logits behind it as if it had been a {right[0]}"
        proper = None if used and loss.inputs == "logits" else ref.LAYERS[right[0]]()
        return Cause("wrong-activation", text, context.replacement(side, wrong, proper))
    if len(used) + (loss.inputs == "logits") > 1 and used[0] != "log_softmax":
        where = ": once in the model, and again inside the loss" if len(tail) == 1 else ""
        text = f"{title} applies {right[0]} twice{where}"
        return Cause(f"{right[0]}-twice", text, context.replacement(side, tail[0], None))
    if segment := next(filter(is_off_axis, tail), None):
        text = f"{title}'s {segment.kind} is not over the classes, which are the last axis"
        return Cause(
            "softmax-axis", text, context.replacement(side, segment, type(segment.layer)())
        )
    if loss.inputs in (given_by(used), "logits"):
        return None
    text = f"{title}'s loss takes {loss.inputs}, and is given {given_by(used)}".replace("_", "-")
    if used and loss.inputs == "log_probabilities":
        return Cause("missing-log", text, context.replacement(side, tail[-1], ref.LogSoftmax()))
    logits = spelled(context, side, ending, changed(loss, inputs="logits"))
    return Cause("logits-as-probabilities", text, f"loss = {logits.text}")
