"""Compares the optimizers' steps, parameter by parameter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..judge.diagnosis import diagnose
from ..judge.findings import Cause
from ..judge.measure import Measure
from ..names import listed
from ..pieces import Spec, changed, options
from ..siblings import reference as ref
from .book import Book, both
from .differences import Difference, Failure, cause_of, differences, leaky_side
from .optimizer_fixes import penalty_fix, spelled, spelled_for_each
from .pairing import Pair
from .reading import failure
from .stepping import Step, Weight
from .used_optimizers import different_state

Two = tuple[Step, Step]  # one parameter on both sides
Cases = list[tuple[Two, list[Difference]]]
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
    cases: Cases = []
    book.forget_dormant(where)  # a weight that starts at zero shows its decay only later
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
        else:
            cases.append((two, each := differing_options(two)))
            if not each:
                totals = [
                    s | {"decay in all": s["weight_decay"] + 2 * s["l2"]}
                    for s in comparable(*two[::-1])
                ]
                book.dormant(where, *totals)
    report(book, where, cases)


def differing_options(two: Two) -> list[Difference]:
    settings = [comparable(*two), comparable(*two[::-1])]

    def fails(side: int, changes: Spec) -> Failure | None:
        idle = {name: value for name, value in settings[side][0].items() if name in NEEDS}
        wanted = idle | changes | ({"l2_on": "all"} if "l2" in changes else {})
        return failure([two[side].operation], two[side].reading.having(wanted).acting)

    return differences(settings, fails)


def report(book: Book, where: str, cases: Cases) -> None:
    """One finding for each option, however many parameters it shows in."""
    firsts: dict[tuple[str, ...], tuple[Two, Difference]] = {}
    for two, each in cases:
        for difference in each:
            firsts.setdefault(tuple(difference.names), (two, difference))
    everyone = [two for two, _ in cases]
    codes: list[str] = []
    mending: dict[str, Two] = {}  # the options that a new optimizer mends, and where each shows
    for names, (two, difference) in firsts.items():
        a, b = (step.reading for step in two)
        alike = [other for other in everyone if contrast(other, names) == contrast(two, names)]
        cause = cause_of(list(names), a, b, book.titles)
        if "l2" in names and cause.code != "float32-constant":
            cause = Cause("l2-penalty", f"{cause.text.rstrip('.')}. {L2_NOTE}", "")
        elif cause.code == "learning-rate" and book.step != 1 and not book.has(where, cause.code):
            rates = f"{a.piece.lr:.6g} in {book.titles[0]} and {b.piece.lr:.6g} in {book.titles[1]}"
            text = f"the learning rates start alike, but at step {book.step} they are {rates}"
            cause = Cause("schedule", text, "")
        side = int(bool(b.piece.l2))
        if "l2" in names and book.sides[side].framework != "reference":
            weights = [other[side].weight.name for other in alike]
            fix = penalty_fix(book.sides[side], two[1 - side].reading.piece, weights)
            cause = cause._replace(fix=fix)
        else:
            if len(alike) < len(everyone):
                cause = cause._replace(text=f"{cause.text.rstrip('.')}. {scope(alike)}")
            codes.append(cause.code)
            mending |= dict.fromkeys(names, two)
        worst = replace(difference.worst, quantity=whose(difference.worst, two[0]))
        book.add("update", where, cause, worst, difference.seen_on, side)
    if codes:
        book.refix(where, codes, *new_optimizer(book, everyone, mending))


def contrast(two: Two, names: Sequence[str]) -> list[Any]:
    return [settings[name] for settings in comparable(*two) for name in names]


def scope(alike: list[Two]) -> str:
    names = [first.weight.name for first, _ in alike]
    shown = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return f"That is for {listed(shown)} only."


def new_optimizer(book: Book, everyone: list[Two], mending: dict[str, Two]) -> tuple[str, int]:
    """The fix that makes these options alike for every parameter, and the side that it is for."""
    names, shown = list(mending), next(iter(mending.values()))

    def wanted(two: Two, side: int) -> ref.Optimizer:
        own, other = two[side], two[1 - side]
        theirs = comparable(own, other)[1]
        taken = {name: theirs[name] for name in names}
        if "l2" not in names and own.reading.piece.l2 != other.reading.piece.l2:
            taken.pop("weight_decay", None)  # the penalty stands in for it here
        piece = own.reading.having(taken).piece
        if "weight_decay" in taken and not own.reading.piece.weight_decay:
            piece = changed(piece, decay=other.reading.piece.decay)
        if "l2" in names and piece.l2 and not piece.weight_decay:
            piece = changed(piece, weight_decay=2 * piece.l2, decay="coupled")
        return piece

    @cache
    def mended(side: int) -> Any:
        each = {two[side].weight.name: wanted(two, side) for two in everyone}
        return spelled_for_each(book.sides[side], each)

    side = leaky_side([step.reading for step in shown], names)
    if side is None and mended(1) and mended(0):
        side, _ = book.easier(mended)
    elif side is None:
        side = 0 if mended(0) and book.sides[0].framework != "reference" else 1
    if code := mended(side):
        fix = code.text
    else:
        piece = wanted(shown, side)
        alike = (two for two in everyone if options(wanted(two, side)) == options(piece))
        weights = listed([two[side].weight.name for two in alike])
        fix = f"{spelled(book.sides[side], piece).text}  # for {weights}"
    moving = [step.operation.last_lr != step.reading.piece.lr for step in shown]
    if "lr" in names and any(moving):
        fix += f"  # with a schedule that gives this rate at step {book.step}"
    elif moving[side]:
        fix += "  # with your schedule in place of this step's rate"
    return fix, side


def whose(worst: Measure, step: Step) -> str:
    if worst.quantity == "new value":
        return f"new {step.weight.name}"
    return f"the {worst.quantity} for {step.weight.name}"


def unexplained(book: Book, where: str, two: Two) -> None:
    side = int(two[0].verified)
    if not two[1 - side].verified:
        raise book.sides[1].refusal(f"{where}: neither side does what its settings say")
    operation = replace(two[side].operation, piece=two[1 - side].reading.acting)
    if failed := failure([operation], operation.piece):
        worst = replace(failed[1], quantity=whose(failed[1], two[side]))
        cause = hooked(two[side]) or diagnose(
            operation, [failed[1]], ("the other side", "this one")
        )
        book.add("update", where, cause, worst, side, side)


def hooked(step: Step) -> Cause | None:
    """Whether the step is right for the gradient as a hook left it."""
    if (used := step.weight.used_gradient) is None:
        return None
    gradients = list(step.operation.gradients)
    gradients[step.operation.place] = used
    if not replace(step.operation, gradients=gradients).reproduced_by(step.reading.acting):
        return None
    text = f"a hook changes the gradient of {step.weight.name} before the step"
    return Cause("gradient-hook", text, "handle.remove()  # the handle that registering it gave")


def different_kinds(book: Book, where: str, two: Two) -> None:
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
