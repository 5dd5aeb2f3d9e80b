"""Mistakes on the way from the logits into a cross-entropy: a softmax too many, or too few."""

from typing import Any

from ..judge.findings import Cause
from ..pieces import changed
from ..siblings import reference as ref
from ..spelling import Code, code_for
from .book import Book
from .chain import Link
from .differences import cause_of
from .head import ENTROPIES, Ending, raw_layer
from .reading import Reading, failure

TAKES = {"sigmoid": "probabilities", "softmax": "probabilities", "log_softmax": "log_probabilities"}


def given_by(kinds: list[str]) -> str:
    """What comes out of these last activations."""
    return TAKES[kinds[-1]] if kinds else "logits"


def spelled(book: Book, side: int, ending: Ending, loss: ref.Loss) -> Code:
    owner = book.sides[side]
    return code_for(loss, owner.framework, owner.subject.dtype, ending.own.output, ending.target)


def right_kinds(loss: ref.Loss) -> tuple[str, ...]:
    return ("softmax", "log_softmax") if isinstance(loss, ref.CrossEntropy) else ("sigmoid",)


def is_off_axis(link: Link) -> bool:
    return getattr(raw_layer(link, link.x.ndim), "axis", -1) != -1


def miswired(book: Book, endings: list[Ending]) -> tuple[Cause, int]:
    """Why the two ways from logits to the loss differ, and on which side to mend it."""
    for side in (1, 0):
        if cause := plain_mistake(book, side, endings[side]):
            return cause, side
    losses = [ending.head.loss for ending in endings]
    side = int(losses[1].inputs == "probabilities")
    ending, other = endings[side], losses[1 - side]
    binary = isinstance(other, ref.BinaryCrossEntropy)
    if not ending.tail or other.inputs == "probabilities":  # both guard them, in different ways
        option = "saturation" if binary else "safeguard"
        cause = cause_of([option], Reading(losses[0]), Reading(losses[1]), book.titles)
        wanted = changed(losses[side], **{option: getattr(other, option)})
        return cause._replace(fix=f"loss = {spelled(book, side, ending, wanted).text}"), side
    code = "bce-saturation" if binary else "probability-safeguard"
    text = (
        f"{book.titles[side]} takes the logarithm of probabilities so near 0 or 1 that they are "
        "clipped, or have lost their digits. From logits the loss stays exact"
    )
    if book.sides[side].framework == "tensorflow":
        code = "cached-logits-lost"
        text += ". Keras uses the logits only when the activation's own output goes into the loss"
    logits = spelled(book, side, ending, changed(losses[side], inputs="logits"))
    return Cause(code, text, f"loss = {logits.text}  # and remove {ending.tail[-1].name}"), side


def plain_mistake(book: Book, side: int, ending: Ending) -> Cause | None:
    """A wiring that is wrong whatever the other side does."""
    loss: Any = ending.head.loss
    if not isinstance(loss, ENTROPIES):
        return None
    title, tail, right = book.titles[side], ending.tail, right_kinds(loss)
    used = [layer.kind for layer in ending.head.before]  # Keras' loss may pass the last one by
    if wrong := next((link for link in tail if link.kind not in right), None):
        text = f"{title} gives {loss.kind} the output of a {wrong.kind}, not of a {right[0]}"
        if len(used) < len(tail):
            text += f". Keras then scores the logits behind it as if it had been a {right[0]}"
        proper = None if used and loss.inputs == "logits" else ref.LAYERS[right[0]]()
        return Cause("wrong-activation", text, book.replacement(side, wrong, proper))
    if len(used) + (loss.inputs == "logits") > 1 and used[0] != "log_softmax":
        where = ": once in the model, and again inside the loss" if len(tail) == 1 else ""
        text = f"{title} applies {right[0]} twice{where}"
        return Cause(f"{right[0]}-twice", text, book.replacement(side, tail[0], None))
    if link := next(filter(is_off_axis, tail), None):
        text = f"{title}'s {link.kind} is not over the classes, which are the last axis"
        return Cause("softmax-axis", text, book.replacement(side, link, type(link.layer)()))
    if loss.inputs in (given_by(used), "logits"):
        return None
    text = f"{title}'s loss takes {loss.inputs}, and is given {given_by(used)}".replace("_", "-")
    if used and loss.inputs == "log_probabilities":
        return Cause("missing-log", text, book.replacement(side, tail[-1], ref.LogSoftmax()))
    logits = spelled(book, side, ending, changed(loss, inputs="logits"))
    return Cause("logits-as-probabilities", text, f"loss = {logits.text}")


def compare_outputs(book: Book, endings: list[Ending]) -> None:
    """The losses are the same function of the logits. The outputs must mean the same, too."""
    tails = [[(link.kind, is_off_axis(link)) for link in ending.tail] for ending in endings]
    if tails[0] == tails[1]:
        return
    for side, ending in enumerate(endings):
        right = right_kinds(ending.head.loss)
        for link in ending.tail:
            odd = link.kind not in right or is_off_axis(link)
            failed = odd and failure(link.operations[:1], ref.LAYERS[right[0]]())
            if failed and (cause := plain_mistake(book, side, ending)):
                book.add("forward", link.name, cause, failed[1], side, side)
                return
    first, second = (given_by([kind for kind, _ in tail]).replace("_", "-") for tail in tails)
    if first != second:
        book.note(
            f"{book.titles[0]} returns {first} and {book.titles[1]} {second}. Their losses make "
            "up for that, so the two were compared at the logits."
        )
