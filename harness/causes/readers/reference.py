"""Says what the reference's recurrent and attention layers are, as the other readers do."""

import math

from ...pieces import options
from ...recording.recording import Held
from ...siblings import reference as ref
from .sequences import ATTENTION, PROJECTIONS, Part, SequenceCall


def read_sequence_layer(call: SequenceCall, layer: ref.Recurrent | ref.SelfAttention) -> None:
    def part(role: str, block: int = 0, blocks: int = 1) -> Part:
        shape = getattr(layer, role).shape
        if "bias" in role:
            return Part(Held(f"{call.name} {role}", (math.prod(shape),), (0,)), block, blocks)
        sizes = math.prod(shape[:-1]), shape[-1]
        return Part(Held(f"{call.name} {role}", sizes, (0, 1)), block, blocks)

    if isinstance(layer, ref.Recurrent):
        ways = 2 if layer.bidirectional else 1
        call.options = {"kind": layer.kind} | options(layer)
        call.parts = [[{role: part(role, n, ways) for role in layer.arrays()} for n in range(ways)]]
        return
    parts = {}
    for role in layer.arrays():
        if role.startswith("output"):
            parts[role] = part(role)
        else:
            parts |= {f"{name}_{role}": part(role, n, 3) for n, name in enumerate(PROJECTIONS)}
    call.options, call.parts = options(layer) | {"kind": ATTENTION}, [[parts]]
