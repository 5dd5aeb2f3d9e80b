"""Compares how the two sides end: their losses, and any sigmoid or softmax before them."""

from dataclasses import replace
from typing import Any

from ..judge.diagnosis import factor_text
from ..judge.findings import Cause
from ..pieces import Spec, changed, options
from ..siblings import reference as ref
from ..spelling import Code
from .book import Book, both
from .differences import Difference, Failure, cause_of, differences
from .head import ENTROPIES, Ending, Head
from .reading import Reading, failure
from .wiring import compare_outputs, given_by, miswired, spelled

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


def compare_endings(book: Book, endings: list[Ending]) -> None:
    where = f"the loss ({both(side.subject.loss_name for side in book.sides)})"
    book.count(where, [m for ending in endings for m in ending.measures])
    together = owns_tails(endings)
    scorings = [ending.whole if together else ending.own for ending in endings]
    heads: list[Head] = [scoring.piece for scoring in scorings]
    if heads[0].loss.kind != heads[1].loss.kind:
        different_kinds(book, where, endings, scorings)
        return

    def fails(side: int, changes: Spec) -> Failure | None:
        return failure([scorings[side]], having(heads[side], changes))

    a, b = map(settings_of, heads)
    found = differences([(a, b), (b, a)], fails)
    if not found:
        book.dormant(where, b, a)
    by_name = {difference.names[0]: difference for difference in found}
    for name, explain in {"wiring": miswired, "broadcast": broadcasting}.items():
        if difference := by_name.pop(name, None):
            cause, side = explain(book, endings)
            book.add("loss", where, cause, difference.worst, difference.seen_on, side)
    if by_name:
        report_options(book, where, endings, list(by_name.values()))
    if together and not any(difference.names[0] == "wiring" for difference in found):
        compare_outputs(book, endings)


def different_kinds(book: Book, where: str, endings: list[Ending], scorings: list[Any]) -> None:
    (first, second), losses = book.titles, [ending.head.loss for ending in endings]
    for side in (1, 0):
        if failed := failure([scorings[side]], scorings[1 - side].piece):
            text = f"the loss is {losses[0].kind} in {first}, and {losses[1].kind} in {second}"
            cause = Cause("different-loss", text, suited(book, 1, endings[1], losses[0]).text)
            book.add("loss", where, cause, failed[1], side, 1)
            return


def broadcasting(book: Book, endings: list[Ending]) -> tuple[Cause, int]:
    side = int(endings[1].head.broadcast)
    output, target = endings[side].own.output.shape, endings[side].own.target.shape
    text = (
        f"{book.titles[side]} broadcasts an output of {output} against a target of {target}, so "
        "each output is compared with every target"
    )
    return Cause("broadcast", text, f"y = y.reshape(-1{', 1' * (len(output) - 1)})"), side


def report_options(book: Book, where: str, endings: list[Ending], found: list[Difference]) -> None:
    losses = [ending.head.loss for ending in endings]
    names = [name for difference in found for name in difference.names]

    def mended(side: int) -> Code:
        loss = changed(losses[side], **{name: getattr(losses[1 - side], name) for name in names})
        return suited(book, side, endings[side], loss)

    unreduced = next((n for n in (1, 0) if endings[n].trace.loss_terms > 1), None)
    side, code = book.easier(mended, unreduced)
    for difference in found:
        cause = cause_of(difference.names, Reading(losses[0]), Reading(losses[1]), book.titles)
        if difference.names[0] in ("reduction", "scale"):
            cause = factor_cause(book, endings, cause, unreduced)
        cause = cause._replace(fix=code.text)
        book.add("loss", where, cause, difference.worst, difference.seen_on, side)


def factor_cause(book: Book, endings: list[Ending], cause: Cause, unreduced: int | None) -> Cause:
    y, losses = endings[0].own.output, [ending.head.loss for ending in endings]
    first, second = (loss.scale / float(loss.divisor(y, endings[0].target)) for loss in losses)
    larger = int(abs(second) > abs(first))
    factor = float(f"{second / first if larger else first / second:.6g}")
    text = f"{book.titles[larger]}'s loss and gradients are {factor_text(factor)} times the other's"
    if losses[0].reduction != losses[1].reduction:
        sizes = {y[0].size: "number of outputs", y.size: "number of elements", len(y): "batch size"}
        text += "".join(f", which is the {name}" for size, name in sizes.items() if size == factor)
    if unreduced is not None:
        why = "returns a value for each sample, and the gradient is of their sum"
        return Cause("loss-not-reduced", f"{text}. {book.titles[unreduced]}'s loss {why}", "")
    if losses[0].scale == losses[1].scale:
        return cause._replace(text=f"{text}. {cause.text}")
    return Cause("constant-factor", text, "")


def suited(book: Book, side: int, ending: Ending, loss: Any) -> Code:
    """The line that gives this side this loss, set to take what its model returns."""
    if isinstance(loss, ENTROPIES):
        native = dict(NATIVE.get(book.sides[side].framework, {}) if ending.tail else {})
        if native.get("saturation") == "clip" and ending.target.dtype.kind != "f":
            native["safeguard"] = "clip_then_rescale"
        guards = {name: value for name, value in native.items() if hasattr(loss, name)}
        loss = changed(loss, inputs=given_by([link.kind for link in ending.tail]), **guards)
    code = spelled(book, side, ending, loss)
    extra = book.sides[side].subject.loss_extra
    return code._replace(text=f"loss = {code.text}" + f"  # and without {extra}" * bool(extra))
