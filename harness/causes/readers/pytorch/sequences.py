"""Guesses what PyTorch's recurrent and attention layers are, in the reference's terms."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ....recording.recording import Array, Held
from ..sequences import ATTENTION, PROJECTIONS, Part, Parts, SequenceCall

FUNCTIONS = ("lstm", "gru", "rnn_tanh", "rnn_relu", "multi_head_attention_forward")
ROLES = {
    "weight": "weight_ih",
    "recurrent_weight": "weight_hh",
    "bias": "bias_ih",
    "recurrent_bias": "bias_hh",
}
Holder = Callable[[Tensor], Held | None]


def read_sequence_layer(call: SequenceCall, held: Holder) -> None:
    """Fills in the call of one of the `FUNCTIONS`, unless its layer computes a weight."""
    module = call.layer
    if not isinstance(module, nn.RNNBase | nn.MultiheadAttention):
        return

    def part(tensor: Tensor, block: int = 0, blocks: int = 1) -> Part:
        if (weight := held(tensor)) is None:
            raise LookupError
        return Part(weight, block, blocks)

    try:
        if isinstance(module, nn.RNNBase):
            call.parts = recurrent_parts(module, part)
            kind, _, activation = module.mode.lower().partition("_")
            options: Any = {"kind": kind, "activation": activation, "gate_order": "rzn"}
        else:
            call.parts = [[attention_parts(module, part)]]
            options = {"kind": ATTENTION, "heads": module.num_heads}
    except LookupError:
        return
    call.options = options | {"batch_first": module.batch_first}


def recurrent_parts(module: nn.RNNBase, part: Callable[..., Part]) -> list[list[Parts]]:
    roles = {role: name for role, name in ROLES.items() if module.bias or "bias" not in role}
    return [
        [
            {role: part(getattr(module, f"{name}_l{depth}{way}")) for role, name in roles.items()}
            for way in (["", "_reverse"] if module.bidirectional else [""])
        ]
        for depth in range(module.num_layers)
    ]


def attention_parts(module: nn.MultiheadAttention, part: Callable[..., Part]) -> Parts:
    parts = {"output_weight": part(module.out_proj.weight)}
    for block, name in enumerate(PROJECTIONS):
        if module.in_proj_weight is None:
            parts[f"{name}_weight"] = part(getattr(module, f"{name[0]}_proj_weight"))
        else:
            parts[f"{name}_weight"] = part(module.in_proj_weight, block, 3)
        if module.in_proj_bias is not None:
            parts[f"{name}_bias"] = part(module.in_proj_bias, block, 3)
    if module.out_proj.bias is not None:
        parts["output_bias"] = part(module.out_proj.bias)
    return parts


def packing_of(packed: PackedSequence) -> tuple[Array, Array]:
    """The sequence and the step that each row of its data belongs to."""
    sizes = packed.batch_sizes.tolist()
    order = range(sizes[0]) if packed.sorted_indices is None else packed.sorted_indices.tolist()
    return np.concatenate([order[:size] for size in sizes]), np.repeat(range(len(sizes)), sizes)
