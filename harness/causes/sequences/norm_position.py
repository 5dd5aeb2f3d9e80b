"""Whether a block normalises what goes into its attention, or the sum that comes out."""

from typing import NamedTuple

from ...judge.findings import Cause
from ...judge.measure import Measure
from ...recording.recording import Call, Operation
from ..context import Context
from ..findings import Where
from .probabilities import Attending
from .scores import Two
from .whole import Account, Comparison

NORMS = ("layer_norm", "rms_norm")
SUMS = ("add", "add_", "AddV2", "AddN")


class Block(NamedTuple):
    norm: Call
    is_before: bool
    operations: list[Operation]  # from its input to the sum


def block_around(own: Attending) -> Block | None:
    """The first sum of this attention's result with what went into it, and the norm there."""
    replay, recording = own.replay, own.replay.recording
    start = own.operations[0].position
    norms = [c for c in recording.calls if (c.spec or {}).get("kind") in NORMS]
    reached = set((own.softmax or own.operations[-1]).outputs)
    for operation in recording.operations[start:]:
        if operation.stage != "forward" or reached.isdisjoint(operation.inputs):
            continue
        reached.update(operation.outputs)
        skips = [v for v in operation.inputs if v in replay.from_inputs and v not in reached]
        if operation.name not in SUMS or operation in own.operations or not skips:
            continue
        entry, end = recording.unmoved(skips[0]), operation.outputs[0]
        inside = recording.stretch([end], lambda value, entry=entry: value <= entry)  # type: ignore[misc]
        for norm in norms:
            source = recording.unmoved(norm.x or 0)
            if source == end or (source == entry and recording.maker[norm.y or 0] in inside):
                return Block(norm, source == entry, inside)
        return None
    return None


def norm_position(context: Context, pair: Two, where: Where) -> list[Comparison]:
    a, b = map(block_around, pair)
    if not (a and b) or a.is_before == b.is_before:
        return []
    operations = {*a.operations, *b.operations}
    for replay in context.replays:  # the rest of the block has its norm in the same position
        recording = replay.recording
        operations |= {
            op for op in recording.operations if (op.place.call.spec or {}).get("kind") in NORMS
        }

    def explain(worst: Measure) -> Account:
        before, after = context.titles if a.is_before else context.titles[::-1]
        text = (
            f"the norm comes before the attention in {before}, inside the residual branch, and "
            f"after the sum in {after}. nn.TransformerEncoderLayer has norm_first for this"
        )
        code = "x = x + attention(norm(x))" if a.is_before else "x = norm(x + attention(x))"
        fix = f"{code}  # around {pair[1].name}, and likewise around the layers after it"
        context.add("forward", where, Cause("norm-position", text, fix), worst)
        return Account(inputs_agree=False)

    return [Comparison(operations, explain)]
