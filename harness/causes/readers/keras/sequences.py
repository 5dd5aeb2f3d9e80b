"""Guesses what Keras' recurrent and attention layers are, in the reference's terms."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import layers

from ....names import name_of
from ....pieces import Spec
from ....recording.recording import Held
from ..sequences import ATTENTION, PROJECTIONS, Part, Parts, SequenceCall

KINDS = {layers.SimpleRNN: "rnn", layers.LSTM: "lstm", layers.GRU: "gru"}
SEQUENCE_LAYERS = (*KINDS, layers.Bidirectional, layers.MultiHeadAttention)
Namer = Callable[[keras.Variable], str]


def read_sequence_layer(call: SequenceCall, name: Namer) -> None:
    """Fills in the call of one of the `SEQUENCE_LAYERS`."""
    layer = call.layer
    if isinstance(layer, layers.MultiHeadAttention):
        dense = {role: getattr(layer, f"{role}_dense") for role in (*PROJECTIONS, "output")}
        if all(isinstance(each.kernel, keras.Variable) for each in dense.values()):
            call.options = {"kind": ATTENTION, "heads": layer.num_heads}
            call.parts, call.inner = [[attention_parts(dense, name)]], tuple(dense.values())
        return
    ways = [layer]
    if isinstance(layer, layers.Bidirectional):
        ways = [layer.forward_layer, layer.backward_layer]
    if all(isinstance(way, tuple(KINDS)) for way in ways):
        call.options = recurrent_options(ways[0])
        call.parts = [[recurrent_parts(way.cell, name) for way in ways]]
        call.inner = tuple(ways)


def recurrent_options(layer: Any) -> Spec:
    return {
        "kind": next(name for kind, name in KINDS.items() if isinstance(layer, kind)),
        "activation": "relu" if name_of(layer.activation) == "relu" else "tanh",
        "gate_order": "zrn",
        "reset_after": getattr(layer, "reset_after", True),
        "padded_output": "zeros" if layer.zero_output_for_mask else "previous",
    }


def matrix(variable: keras.Variable, name: Namer, input_axes: int = 1) -> Part:
    shape = tuple(variable.shape)
    sizes = math.prod(shape[:input_axes]), math.prod(shape[input_axes:])
    return Part(Held(name(variable), sizes, (1, 0)))


def vector(variable: keras.Variable, name: Namer, block: int = 0, blocks: int = 1) -> Part:
    return Part(Held(name(variable), (math.prod(variable.shape),), (0,)), block, blocks)


def recurrent_parts(cell: Any, name: Namer) -> Parts:
    parts = {
        "weight": matrix(cell.kernel, name),
        "recurrent_weight": matrix(cell.recurrent_kernel, name),
    }
    if cell.bias is not None:
        roles = ["bias", "recurrent_bias"] if len(cell.bias.shape) == 2 else ["bias"]
        parts |= {role: vector(cell.bias, name, n, len(roles)) for n, role in enumerate(roles)}
    return parts


def attention_parts(dense: dict[str, Any], name: Namer) -> Parts:
    parts = {}
    for role, layer in dense.items():
        parts[f"{role}_weight"] = matrix(layer.kernel, name, 2 if role == "output" else 1)
        if layer.bias is not None:
            parts[f"{role}_bias"] = vector(layer.bias, name)
    return parts
