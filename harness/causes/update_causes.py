"""Causes of different steps that are none of an optimizer's settings."""

import numpy as np

from ..judge.findings import UNKNOWN, Cause
from ..names import listed
from ..pieces import from_spec
from ..siblings import reference as ref
from ..twins.rounding import relative_gap
from .differences import Difference
from .findings import Findings, attribute_path
from .steps import Two
from .trainers import Trainers
from .trials import Miss

AFRESH = {
    "torch": "optimizer.state.clear()",
    "tensorflow": "optimizer = type(optimizer).from_config(optimizer.get_config())",
    "reference": "pass the network with a new optimizer",
}
# Optimizers that both frameworks have by name, and compute differently.
OTHER_FORMULAS = {
    "adafactor": "they scale the step and apply their epsilons differently",
    "muon": "they scale the step differently, and Keras uses AdamW for some weights",
}
OTHER_EDGES = {"adamax": "PyTorch adds epsilon inside the running maximum, and Keras after it"}


def summed_weights(findings: Findings, miss: Miss, side: int) -> Difference:
    text = (
        f"{findings.titles[side]} holds one weight as the sum of several, as an LSTM does its "
        "bias. Each takes a full step, so their sum moves further"
    )
    fix = f"{attribute_path(miss.names[side][-1])}.requires_grad_(False)"
    return Difference(Cause("summed-weights", text, fix), side=side, step=min(miss.steps))


def constraint(findings: Findings, trainers: Trainers, two: Two, step: int) -> Difference | None:
    """Where the side with a constraint does not step as its optimizer says, and the other does."""
    held = [t.setup.constraints.get(h.name) for t, h in zip(trainers, two, strict=True)]
    unread = [history.learned is None or not history.has_reference for history in two]
    sides = [side for side in (1, 0) if unread[side]]
    if not all(history.has_reference for history in two):
        sides = [side for side in sides if held[side]]
    if held[0] == held[1] or not sides or not all(held[side] for side in sides):
        return None
    ways = (
        f"{title} holds {history.name} to {own}" if own else f"{title} leaves {history.name} free"
        for title, history, own in zip(findings.titles, two, held, strict=True)
    )
    fix = f"{held[0]}  # as the constraint of {two[1].name}"
    if trainers[1].framework != "tensorflow":
        fix = f"do to {two[1].name} what {held[0]} does, after each optimizer.step()"
    cause = Cause("constraint", f"after each step {', and '.join(ways)}", fix)
    return Difference(cause, [two], step=step)


def earlier_state(findings: Findings, two: Two, miss: Miss, where: str) -> Difference | None:
    """If the optimizers had been used before, and remember different things."""
    sides, used = findings.sides, [side for side in (1, 0) if two[side].earlier_steps]
    if not used or two[0].told["kind"] != two[1].told["kind"]:
        return None
    gap, miscounted = 0.0, two[0].earlier_steps != two[1].earlier_steps
    if all(history.has_reference for history in two):
        piece = from_spec(two[1].settings | {"lr": two[1].rates[0]})
        states = [piece.start(h.updates[0].w) | h.state_for(piece) for h in two]
        shared = states[0].keys() & states[1].keys()
        gap = max((relative_gap(*(np.sort(s[k]) for s in states)) for k in shared), default=0)
        miscounted = miscounted and isinstance(piece, ref.Adam)
    if not (gap or miscounted):
        return None
    step, worst = next(iter(miss.steps.items()))
    # No bound holds for the rounding in steps that nobody watched.
    least = min(gap, abs(worst.got / (worst.expected or 1) - 1))
    is_slight = len(used) == 2 and not miscounted and least**2 < np.finfo(two[0].precision).eps
    if is_slight:
        findings.undecided = findings.undecided or (
            f"{where}: both have taken steps, and their state for {two[0].name} differs slightly. "
            "That may be rounding in those steps, which were not watched: pass new optimizers"
        )
    fixes = [AFRESH[sides[n].framework] for n in used]
    text = f"{sides[used[0]].title}'s optimizer has been used before, and its state differs"
    if len(used) == 2:
        text = "both optimizers have been used before, and their states differ"
        fixes[0] += f"  # and in {sides[0].title}: {fixes[1]}"
    cause = Cause("optimizer-state", text, fixes[0])
    return Difference(cause, side=used[0], step=step, counts=not is_slight)


def other_formula(trainers: Trainers, two: Two, miss: Miss, has_cause: bool) -> Difference | None:
    kind = two[0].told["kind"]
    how = OTHER_FORMULAS.get(kind) if has_cause else (OTHER_FORMULAS | OTHER_EDGES).get(kind)
    is_plain = all(trainer.setup.is_plain for trainer in trainers)
    is_port = trainers[0].framework != trainers[1].framework and two[1].told["kind"] == kind
    if not (how and is_plain and is_port):
        return None
    text = f"the frameworks' formulas for {kind} differ: {how}"
    cause = Cause("optimizer-formula", text, "none: no setting makes the two alike")
    return Difference(cause, step=min(miss.steps))


def repeated_rows(findings: Findings, miss: Miss) -> Difference | None:
    if (side := miss.in_rows) is None or not miss.is_in_repeated_rows:
        return None
    text = (
        f"{findings.titles[side]} gets an embedding's gradient as one row for each id, and an "
        "adaptive optimizer squares the rows of a repeated id before it adds them"
    )
    name = miss.names[side][0]
    fix = (
        f"keras.regularizers.L2(0.0)  # as the regularizer of {name}, for a gradient that is dense"
    )
    return Difference(Cause("repeated-rows", text, fix), side=side, step=min(miss.steps))


def unknown(findings: Findings, two: Two | None, miss: Miss) -> Difference:
    cause = UNKNOWN._replace(fix=f"none known: compare the two updates of {listed(miss.names[1])}")
    side = 0 if two and two[0].learned is None and two[1].learned is not None else 1
    operations = dict(zip(findings.titles, miss.operations, strict=True))
    return Difference(cause, side=side, step=min(miss.steps), operations=operations)
