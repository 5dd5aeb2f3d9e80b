"""Compares the layers of one pass, pair by pair."""

from dataclasses import replace

import numpy as np

from ..errors import CannotCompare
from ..judge.diagnosis import diagnose
from ..judge.findings import Cause
from ..judge.operations import Backward, Operation
from ..pieces import Spec
from ..siblings import reference as ref
from ..spelling import Code
from .book import Book, attribute_path, both
from .chain import Link, borrowing
from .differences import Failure, cause_of, differences, leaky_side
from .pairing import FAMILIES, Pair
from .reading import Reading, failure
from .structure import misarranged, one_sided, reordered

MODE = {
    "torch": "F.dropout(x, {rate}, training=self.training)",
    "tensorflow": "self.{name}(x, training=training)",
}


class Overflow(CannotCompare):
    """The numbers left the dtype's range, so nothing after this can be judged."""


def require_finite(book: Book, side: int, link: Link) -> None:
    if not link.verified and (
        any(m.overflowed for m in link.measures)
        or not all(operation.has_finite_inputs() for operation in link.operations)
    ):
        when = f"at step {book.step}" if book.step else "at inference"
        raise Overflow(
            f"{book.titles[side]} has numbers that are not finite {when}, in {link.name}"
        )


def compare_layers(book: Book, pairs: list[Pair], chains: tuple[list[Link], list[Link]]) -> None:
    for book.position, pair in enumerate(pairs):
        where = both(link.name for link in pair.links)
        if not (pair.a and pair.b):
            one_sided(book, pair, pairs[: book.position])
            continue
        if pair.reordered:
            reordered(book, pair, pairs[book.position + 1], chains)
        links = pair.a, pair.b
        if not all(link.verified for link in links):
            unexplained(book, where, links)
            continue
        book.count(where, [m for link in links for m in link.measures])
        if not differs_in_mode(book, where, links) and not differs_in_size(pair):
            compare_pair(book, pair, where, chains)


def differs_in_size(pair: Pair) -> bool:
    """That is a finding about the weights, or follows from an earlier one."""
    weights = [link.weights.get("weight") for link in pair.links]
    return all(weights) and weights[0].value.size != weights[1].value.size


def unexplained(book: Book, where: str, links: tuple[Link, Link]) -> None:
    """One side's layer does not do what its settings say."""
    side = int(links[0].verified)
    own, other = links[side], links[1 - side]
    if not other.verified:
        raise book.sides[1].refusal(f"{where}: neither side does what its settings say")
    blame(book, where, side, own, borrowing(own, other) if own.kind != other.kind else own.reading)


def blame(book: Book, where: str, side: int, own: Link, wanted: Reading) -> None:
    if failed := failure(own.operations, wanted.acting):
        operation, worst = replace(failed[0], piece=wanted.acting), failed[1]
        cause = diagnose(operation, [worst], ("its settings", "what it computes"))
        book.add(operation.stage, where, cause, worst, side, side)


def differs_in_mode(book: Book, where: str, links: tuple[Link, Link]) -> bool:
    """Whether one side is dropping out, or using the batch's statistics, and the other is not."""
    if {link.kind for link in links} == {"dropout"}:
        active = [link.layer.mask is not None and link.layer.rate > 0 for link in links]
    elif {link.kind for link in links} == {"batch_norm"} and book.step is None:
        active = [link.layer.uses_batch() for link in links]
    else:
        return False
    if active[0] == active[1] or not all(getattr(link.layer, "rate", 1) for link in links):
        return False
    on = active.index(True)
    side = on if book.step is None else 1 - on
    idle = links[on].reading.having({"mask": None, "trains_on": "running"})
    if failed := failure(links[on].operations, idle.acting):
        mode = "training mode at inference" if book.step is None else "inference mode in training"
        name, rate = links[side].name.partition(" ")[0], getattr(links[side].layer, "rate", None)
        fix = MODE.get(book.sides[side].framework, "").format(name=name, rate=rate)
        if book.sides[side].framework == "torch" and (rate is None or book.step):
            fix = "model.train()  # and pass training=self.training to functional calls"
        cause = Cause("wrong-mode", f"{book.titles[side]}'s layer is in {mode}", fix)
        book.add("forward", where, cause, failed[1], on, side)
    return True


def drops_otherwise(book: Book, where: str, links: tuple[Link, Link]) -> bool:
    """Whether one side drops whole channels, and the other single values."""
    whole = [link.layer.whole_channels for link in links]
    single = links[int(whole[0])]
    if whole[0] == whole[1] or single.layer.mask is None or links[int(whole[1])].x[0, 0].size == 1:
        return False
    if failed := failure(single.operations, single.reading.having({"mask": True}).acting):
        text = f"{book.titles[whole[1]]} drops whole channels, and the other side single values"
        cause = Cause("channel-dropout", text, book.replacement(1, links[1], links[0].layer))
        book.add("forward", where, cause, failed[1], int(whole[0]), 1)
    return failed is not None


def operations_that_matter(link: Link, chain: list[Link]) -> list[Operation]:
    """A pool may break a tie among a ReLU's zeros either way: no gradient gets further."""
    before = chain[: chain.index(link)]
    after_relu = bool(before) and before[-1].kind == "relu" and not before[-1].layer.slope_at_zero
    if not (after_relu and isinstance(link.layer, FAMILIES[1])):
        return link.operations
    return [LiveBackward(**vars(op)) if isinstance(op, Backward) else op for op in link.operations]


class LiveBackward(Backward):
    """Looks at the input gradient only where the input is not zero."""

    def recompute(self, piece: ref.Layer, rows: slice = slice(None)) -> Spec:
        dx = super().recompute(piece, rows)["input gradient"]
        return {"input gradient": np.where(self.x == 0, self.results["input gradient"], dx)}


def compare_pair(book: Book, pair: Pair, where: str, chains: tuple[list[Link], list[Link]]) -> None:
    assert pair.a and pair.b
    links = pair.a, pair.b
    if pair.a.kind == pair.b.kind == "dropout" and drops_otherwise(book, where, links):
        return
    mirrored = Pair(pair.b, pair.a, pair.entering[::-1])
    axes = mirrored.axes_like_a(), pair.axes_like_a()
    if axes[0] is None or axes[1] is None:
        misarranged(book, pair, where)
        return
    foreign = borrowing(pair.a, pair.b, **axes[0]), borrowing(pair.b, pair.a, **axes[1])
    operations = [operations_that_matter(*each) for each in zip(links, chains, strict=True)]
    if pair.a.kind != pair.b.kind:
        different_kinds(book, where, links, foreign, operations)
        return

    def fails(side: int, changes: Spec) -> Failure | None:
        return failure(operations[side], links[side].reading.having(changes).acting)

    settings = [(links[side].reading.settings(), foreign[side].settings()) for side in (0, 1)]
    found = differences(settings, fails)
    if book.has(where, "frozen"):  # freezing a Keras batch norm also changes its statistics
        found = [d for d in found if d.names != ["trains_on"]]
    if not found:
        book.dormant(where, *settings[1])
        return
    names = [name for difference in found for name in difference.names]

    def mended(side: int) -> Code:
        wanted = links[side].reading.having({name: settings[side][1][name] for name in names})
        return book.code(side, wanted.piece, links[side].x)

    side, code = book.easier(mended, leaky_side([link.reading for link in links], names))
    fix, codes = f"{code.text}  # in place of {links[side].name}", []
    live = next((n for n in (0, 1) if "trains_on" in names and links[n].layer.uses_batch()), None)
    if live is not None and book.sides[live].framework == "torch":
        path = attribute_path(links[live].weights["running_mean"].name).rpartition(".")[0]
        side, fix = live, f"{path}.eval()  # after every model.train()"
    for d in found:
        readings = (foreign[1], pair.b.reading) if d.seen_on else (pair.a.reading, foreign[0])
        cause = cause_of(d.names, *readings, book.titles)
        book.add(d.operation.stage, where, cause, d.worst, d.seen_on, side)
        codes.append(cause.code)
    if book.step or not any(f.where == where and f.step for f in book.findings):
        book.refix(where, codes, fix, side)


def different_kinds(
    book: Book,
    where: str,
    links: tuple[Link, Link],
    foreign: tuple[Reading, Reading],
    operations: list[list[Operation]],
) -> None:
    for side in (1, 0):
        if failed := failure(operations[side], foreign[side].acting):
            text = (
                f"{book.titles[0]} has {links[0].kind} here, and {book.titles[1]} {links[1].kind}"
            )
            layer = links[0].layer if links[0].weights else foreign[1].piece
            cause = Cause("different-layer", text, book.replacement(1, links[1], layer))
            book.add(failed[0].stage, where, cause, failed[1], side, 1)
            return
    book.dormant(where, {"layer": links[1].kind}, {"layer": links[0].kind})
