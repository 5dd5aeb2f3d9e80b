"""Compares the optimizers' steps, parameter by parameter."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..judge.diagnosis import diagnose
from ..judge.findings import Cause
from ..judge.measure import Measure, measure, worst_of
from ..names import listed
from ..pieces import Spec, changed, options
from ..siblings import reference as ref
from ..spelling import Code, code_for
from .book import Book, both
from .differences import Difference, Failure, cause_of, differences, leaky_side
from .pairing import Pair
from .reading import failure, narrowed
from .side import Side
from .stepping import Step, Weight
from .weights import WIDEN

Cases = list[tuple[tuple[Step, Step], list[Difference]]]  # the parameters that differ alike
L2_NOTE = "A penalty of l2 * sum(w^2) does what a coupled weight_decay of 2 * l2 does."
# Options that mean nothing while another is off.
NEEDS = {"decay": "weight_decay", "lr_position": "momentum", "nesterov": "momentum"}


def comparable(own: Step, other: Step) -> tuple[Spec, Spec]:
    """Both sides' settings, made equal wherever a difference cannot matter."""
    ours, theirs = own.reading.settings(), other.reading.settings()
    if own.reading.piece.kind != other.reading.piece.kind:
        return ours, theirs
    for name, needed in NEEDS.items():
        if name in ours and not (ours[needed] and theirs[needed]):
            ours[name] = theirs[name] = ours[name] if ours[needed] else theirs[name]
    if "lr_position" in ours and all(
        s.operation.last_lr == s.reading.piece.lr for s in (own, other)
    ):
        theirs["lr_position"] = ours["lr_position"]
    for each, step in ((ours, own), (theirs, other)):
        each["l2"], each["l2_on"] = (
            each["l2"] * step.reading.piece.penalizes(step.weight.value),
            ours["l2_on"],
        )
    if "initial_accumulator" in ours and np.allclose(
        floors(ours), floors(theirs), 4 * np.finfo(own.operation.dtype).eps, 0
    ):
        theirs |= {name: ours[name] for name in ("initial_accumulator", "eps", "eps_position")}
    return ours, theirs


def floors(adagrad: Spec) -> tuple[float, float]:
    """What Adagrad adds inside and outside its root. Inside, eps is just a higher start."""
    inside = adagrad["eps"] * (adagrad["eps_position"] == "inside_root")
    return adagrad["initial_accumulator"] + inside, adagrad["eps"] - inside


def compare_updates(book: Book, pairs: list[Pair], steps: list[dict[Weight, Step]]) -> None:
    where = f"the optimizer ({both(side.subject.optimizer_name for side in book.sides)})"
    matched = [
        (pair, name, (steps[0][weight], steps[1][pair.b.weights[name]]))
        for pair in pairs
        if pair.a and pair.b
        for name, weight in pair.a.weights.items()
        if weight in steps[0] and pair.b.weights.get(name) in steps[1]
    ]
    found: dict[str, Cases] = {}
    for pair, name, two in matched:
        book.count(
            f"{both(s.weight.name for s in two)}: update", [m for s in two for m in s.measures]
        )
        if not all(step.verified for step in two):
            unexplained(book, where, two)
        elif two[0].reading.piece.kind != two[1].reading.piece.kind:
            different_kinds(book, where, two)
        elif book.step == 1 and different_state(book, where, pair, name, two):
            continue
        elif each := differing_options(two):
            found.setdefault(repr(comparable(*two)), []).append((two, each))
        else:
            totals = [
                s | {"decay in all": s["weight_decay"] + 2 * s["l2"]}
                for s in comparable(*two[::-1])
            ]
            book.dormant(where, *totals)
    alike = len({repr(comparable(*two)) for *_, two in matched}) == 1
    for cases in found.values():
        report(book, where, cases, everywhere=alike)


def differing_options(two: tuple[Step, Step]) -> list[Difference]:
    settings = [comparable(*two), comparable(*two[::-1])]

    def fails(side: int, changes: Spec) -> Failure | None:
        idle = {name: value for name, value in settings[side][0].items() if name in NEEDS}
        wanted = idle | changes | ({"l2_on": "all"} if "l2" in changes else {})
        return failure([two[side].operation], two[side].reading.having(wanted).acting)

    return differences(settings, fails)


def report(book: Book, where: str, cases: Cases, everywhere: bool) -> None:
    """One finding for each option, however many parameters it shows in."""
    two = cases[0][0]
    readings = [step.reading for step in two]
    settings = [comparable(*two), comparable(*two[::-1])]
    worst_by_names: dict[tuple[str, ...], Any] = {}
    for (first, _), each in cases:
        for d in each:
            named = replace(d, worst=replace(d.worst, quantity=whose(d.worst, first)))
            worst_by_names.setdefault(tuple(d.names), named)
    names = [name for group in worst_by_names for name in group]
    penalized = [bool(reading.piece.l2) for reading in readings]

    def mended(side: int) -> Code:
        wanted = readings[side].having({name: settings[side][1][name] for name in names}).piece
        if "weight_decay" in names:
            wanted = changed(wanted, decay=readings[1 - side].piece.decay)
        if "l2" in names and wanted.l2 and not wanted.weight_decay:
            wanted = changed(wanted, weight_decay=2 * wanted.l2, decay="coupled")
        return spelled(book.sides[side], wanted)

    side, code = book.easier(mended, leaky_side(readings, names))
    fix = (
        code.text
        if everywhere
        else f"{code.text}  # for {listed([t[side].weight.name for t, _ in cases])}"
    )
    if "lr" not in names and two[side].operation.last_lr != readings[side].piece.lr:
        fix += "  # with your schedule in place of this step's rate"
    codes = []
    for group, d in worst_by_names.items():
        cause = cause_of(list(group), readings[0], readings[1], book.titles)
        if "l2" in group and cause.code != "float32-constant":
            cause = Cause("l2-penalty", f"{cause.text.rstrip('.')}. {L2_NOTE}", "")
        if (
            "l2" in group
            and penalized[n := int(penalized[1])]
            and book.sides[n].framework != "reference"
        ):
            cause = cause._replace(
                fix=penalty_fix(book.sides[n], readings[1 - n].piece, [t[n] for t, _ in cases])
            )
            book.add("update", where, cause, d.worst, d.seen_on, n)
            continue
        book.add("update", where, cause, d.worst, d.seen_on, side)
        codes.append(cause.code)
    book.refix(where, codes, fix, side)


def whose(worst: Measure, step: Step) -> str:
    if worst.quantity == "new value":
        return f"new {step.weight.name}"
    return f"the {worst.quantity} for {step.weight.name}"


def penalty_fix(side: Side, other: ref.Optimizer, steps: list[Step]) -> str:
    l2 = other.l2 + (other.weight_decay / 2 if other.decay == "coupled" else 0)
    names = listed([step.weight.name for step in steps])
    if side.framework == "torch":
        return f"{l2!r} * w.square().sum()  # as the loss's penalty on {names}"
    exact = side.subject.dtype == "float64" and narrowed(l2) != l2
    text = (
        f"lambda w: {l2!r} * tf.reduce_sum(tf.square(w))"
        if exact
        else f"keras.regularizers.L2({l2!r})"
    )
    return f"{text if l2 else None}  # as the regularizer of {names}"


def spelled(side: Side, piece: ref.Optimizer) -> Code:
    if isinstance(piece, ref.Adam) and piece.weight_decay and piece.decay == "decoupled":
        piece = ref.AdamW(**options(piece))
    code = code_for(changed(piece, l2=0.0, l2_on="matrices"), side.framework, side.subject.dtype)
    wide = side.framework == "tensorflow" and side.subject.dtype == "float64"
    first = WIDEN["tensorflow"].partition(";")[0] + "; " if wide else ""
    return code._replace(text=f"{first}optimizer = {code.text}")


def unexplained(book: Book, where: str, two: tuple[Step, Step]) -> None:
    side = int(two[0].verified)
    if not two[1 - side].verified:
        raise book.sides[1].refusal(f"{where}: neither side does what its settings say")
    operation = replace(two[side].operation, piece=two[1 - side].reading.acting)
    if failed := failure([operation], operation.piece):
        worst = replace(failed[1], quantity=whose(failed[1], two[side]))
        cause = diagnose(operation, [failed[1]], ("the other side", "this one"))
        book.add("update", where, cause, worst, side, side)


def different_kinds(book: Book, where: str, two: tuple[Step, Step]) -> None:
    operation = replace(two[1].operation, slots={}, results={"new value": two[1].weight.after})
    if failed := failure([operation], two[0].reading.acting):
        kinds = [step.reading.piece.kind for step in two]
        text = (
            f"the optimizer is {kinds[0]} in {book.titles[0]}, and {kinds[1]} in {book.titles[1]}"
        )
        cause = Cause(
            "different-optimizer", text, spelled(book.sides[1], two[0].reading.piece).text
        )
        book.add(
            "update", where, cause, replace(failed[1], quantity=whose(failed[1], two[1])), 1, 1
        )


def different_state(book: Book, where: str, pair: Pair, name: str, two: tuple[Step, Step]) -> bool:
    """Whether the optimizers had been used before, and remember different things."""
    a, b = (step.operation for step in two)
    if a.t == b.t == 1 or not (a.slots or b.slots):
        return False
    w = b.exact(two[1].weight.value)
    carried = {k: pair.carried(name, slot, w.shape) for k, slot in a.slots.items()}
    wanted = replace(a, slots=carried, dtype=b.dtype).start(b.piece, w, slice(None))
    held = b.start(b.piece, w, slice(None))
    measures = [
        measure(f"{two[1].weight.name}'s {k}", held[k].value.astype(b.dtype), wanted[k] * 1)
        for k in held
    ]
    if isinstance(b.piece, ref.Adam) and a.t != b.t:
        measures.append(Measure("count of steps", math.inf, (), b.t - 1, a.t - 1))
    if all(m.passed for m in measures):
        return False
    side = int(b.t > 1)
    text = f"{book.titles[side]}'s optimizer has been used before, and its state differs"
    cause = Cause(
        "optimizer-state",
        text,
        f"{spelled(book.sides[side], two[side].reading.piece).text}  # a new one",
    )
    book.add("update", where, cause, worst_of(measures), 1, side)
    return True
