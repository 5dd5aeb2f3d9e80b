"""Whether a residual block's last activation comes after its sum, or ends its branch."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ..judge.findings import Cause
from ..judge.measure import Measure
from ..recording.recording import Array, Operation, Value
from ..siblings import reference as ref
from ..twins.replay import Replay
from .context import Context
from .segments import Segment
from .sequences.norm_position import SUMS
from .sequences.whole import Account, Comparison
from .structure import activation_on
from .weights import same_numbers


class Ending(NamedTuple):
    activation: Segment
    is_last: bool
    sum: Operation
    terms: list[Value]  # before any activation

    def has_the_terms_of(self, other: "Ending") -> bool:
        ours, theirs = ([as_made(e.activation.replay, v) for v in e.terms] for e in (self, other))
        return any(all(map(same_numbers, ours, theirs[::step])) for step in (1, -1))


def as_made(replay: Replay, value: Value) -> Array:
    """The replay may have overwritten it."""
    maker = replay.recording.maker.get(value)
    return replay.rerun([maker])[value] if maker else replay[value]


def endings(context: Context, side: int) -> Iterator[Ending]:
    replay = context.replays[side]
    recording = replay.recording
    known = {call.y for call in recording.calls if call.spec and not call.weights}
    read = {call.x for call in recording.calls if call.spec and not call.weights}
    for operation in recording.operations:
        if operation.name not in SUMS or operation.stage != "forward":
            continue
        terms = [v for v in operation.inputs if v in replay.from_inputs and recording.is_float(v)]
        if len(terms) != 2:
            continue
        [end] = operation.outputs
        if end in read and (after := activation_on(context, side, end)):
            yield Ending(after, True, operation, terms)
            continue
        for term, other in (terms, terms[::-1]):
            before = context.segment(side, term) if term in known else None
            if before and isinstance(before.layer, ref.Activation) and before.start is not None:
                yield Ending(before, False, operation, [before.start, other])


def block_comparisons(context: Context) -> list[Comparison]:
    theirs, found = list(endings(context, 1)), []
    for a in endings(context, 0):
        for b in theirs:
            if a.is_last != b.is_last and a.activation.kind == b.activation.kind:
                operations = {a.sum, b.sum, *a.activation.operations, *b.activation.operations}
                found.append(Comparison(operations, partial(explain, context, a, b)))
    return found


def explain(context: Context, a: Ending, b: Ending, worst: Measure) -> Account | None:
    first, second = a.activation.reading(), b.activation.reading()
    if not (first and second and a.has_the_terms_of(b)):
        return None
    kind, (after, before) = a.activation.kind, context.titles[:: 1 if a.is_last else -1]
    text = f"the block's last {kind} comes after the sum in {after}, and before it in {before}"
    code = f"{kind}(branch + shortcut)" if a.is_last else f"{kind}(branch) + shortcut"
    fix = f"{code}  # move {b.activation.name} to {'after' if a.is_last else 'before'} the sum"
    where = context.where([a.activation, b.activation])
    context.add("forward", where, Cause("block-activation", text, fix), worst)
    return Account(inputs_agree=first.settings() == second.settings())
