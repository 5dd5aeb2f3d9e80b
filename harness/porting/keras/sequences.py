"""Keras' recurrent and attention layers, in the graph's terms."""

import inspect
from typing import TYPE_CHECKING, Any

import numpy as np
from keras import layers

from ...names import name_of
from ...pieces import Spec
from ..graph import Untranslatable, Value
from .layers import finish, held

if TYPE_CHECKING:
    from .reader import Reader

CELLS = {  # Keras' own, and those with two biases that the ports and converted models have
    "SimpleRNNCell": "rnn",
    "SimpleCell": "rnn",
    "LSTMCell": "lstm",
    "GRUCell": "gru",
}
MERGES = {"sum": "add", "ave": "add", "mul": "multiply"}


def read(reader: "Reader", layer: Any, args: Any, kwargs: Any) -> Any:
    given = inspect.signature(type(layer).call).bind(layer, *args, **kwargs).arguments
    if isinstance(layer, layers.MultiHeadAttention):
        return attention(reader, layer, given)
    graph, is_double = reader.graph, isinstance(layer, layers.Bidirectional)
    ways = [layer.forward_layer, layer.backward_layer] if is_double else [layer]
    (spec, variables), *others = (cell_spec(reader, way) for way in ways)
    for other, _ in others:
        if (
            any(np.shape(spec[name]) != np.shape(other.get(name, ())) for name in spec)
            or spec["kind"] != other["kind"]
        ):
            raise Untranslatable("two directions that are different layers")
        spec |= {role: np.stack([spec[role], other[role]]) for role in variables}
    piece, names = held(reader, spec | {"bidirectional": is_double}, variables)
    x, mask = reader.value(given["sequences"]), reader.value(given.get("mask"))
    if ways[0].go_backwards:
        if is_double:
            raise Untranslatable("a Bidirectional layer with go_backwards")
        x, mask = (v and graph.add("flip", [v], v.shape, axis=1) for v in (x, mask))
    start = given.get("initial_state")
    state = [] if start is None else start if isinstance(start, list | tuple) else [start]
    node = graph.recurrent(piece, x, mask, [reader.value(each) for each in state])
    finish(reader, node, layer, names)
    merge = getattr(layer, "merge_mode", "concat")
    halves = node.outputs[1 :: piece.state_size]
    if layer.return_sequences:
        units = halves[0].shape[1]
        halves = [node.output] if merge == "concat" else graph.split(node.output, 2, [units] * 2)
    y: Any = halves
    if len(halves) > 1 and merge == "concat":
        y = graph.concatenate(halves, -1)
    elif merge in MERGES:
        y = graph.elementwise(
            "divide", graph.elementwise(MERGES[merge], *halves), 2 if merge == "ave" else 1
        )
    return [y, *node.outputs[1:]] if layer.return_state else y


def cell_spec(reader: "Reader", layer: Any) -> tuple[Spec, dict[str, Any]]:
    cell = layer.cell
    if (kind := CELLS.get(name_of(cell))) is None:
        raise Untranslatable(f"the recurrent cell {name_of(cell)}")
    if layer.stateful:
        raise Untranslatable("stateful=True")
    for name in ("dropout", "recurrent_dropout") if reader.with_gradients else ():
        if getattr(cell, name, 0):
            raise Untranslatable(
                f"its {name}, one mask for all steps; training=False leaves it out"
            )
    activation = name_of(getattr(cell, "activation", "tanh"))
    gate = name_of(getattr(cell, "recurrent_activation", "sigmoid"))
    if activation not in (("tanh", "relu") if kind == "rnn" else ("tanh",)) or gate != "sigmoid":
        raise Untranslatable(f"a recurrent layer with the activations {activation} and {gate}")
    variables = {"weight": cell.kernel, "recurrent_weight": cell.recurrent_kernel}
    variables |= {role: getattr(cell, role, None) for role in ("bias", "recurrent_bias")}
    variables = {role: variable for role, variable in variables.items() if variable is not None}
    spec: Spec = {role: reader.numbers(variable).T for role, variable in variables.items()}
    if "bias" in spec and spec["bias"].ndim == 2:
        spec["bias"], spec["recurrent_bias"] = spec["bias"].T
        variables["recurrent_bias"] = cell.bias
    spec |= {
        "kind": kind,
        "activation": activation,
        "gate_order": getattr(cell, "gate_order", "zrn"),
    }
    spec |= {"reset_after": getattr(cell, "reset_after", True)}
    return spec | {
        "padded_output": "zeros" if layer.zero_output_for_mask else "previous"
    }, variables


def attention(reader: "Reader", layer: Any, given: dict[str, Any]) -> Value:
    graph, config = reader.graph, layer.get_config()
    query, value = reader.value(given["query"]), reader.value(given["value"])
    key = reader.value(given.get("key")) or value
    for name in ("use_gate", "sliding_window", "return_attention_scores"):
        if config.get(name) or given.get(name):
            raise Untranslatable(f"attention with {name}")
    dense = [layer.query_dense, layer.key_dense, layer.value_dense]
    output = layer.output_dense
    is_plain = query.rank == 3 and output.kernel.shape[2:] == query.shape[2:]
    if not is_plain or len({tuple(each.kernel.shape) for each in dense}) > 1:
        raise Untranslatable("attention over several axes, or with projections of different sizes")
    kernels = [reader.numbers(each.kernel).reshape(query.shape[2], -1).T for each in dense]
    spec = {"kind": "self_attention", "heads": layer.num_heads, "weight": np.concatenate(kernels)}
    spec["output_weight"] = reader.numbers(output.kernel).reshape(-1, query.shape[2]).T
    spec["causal"] = bool(given.get("use_causal_mask"))
    if layer.use_bias:
        spec["bias"] = np.concatenate([reader.numbers(each.bias).ravel() for each in dense])
        spec["output_bias"] = reader.numbers(output.bias)
    variables = {"weight": dense[0].kernel, "bias": dense[0].bias}
    piece, names = held(
        reader, spec, variables | {"output_weight": output.kernel, "output_bias": output.bias}
    )
    masks = [reader.value(given.get(name)) for name in ("value_mask", "key_mask")]
    masks = [graph.cast(mask, "bool") for mask in dict.fromkeys(masks) if mask is not None]
    keys = graph.elementwise("logical_and", *masks) if len(masks) > 1 else next(iter(masks), None)
    if pairs := reader.value(given.get("attention_mask")):
        if pairs.rank > 3:
            raise Untranslatable("an attention_mask for each head")
        pairs = graph.reshape(graph.cast(pairs, "bool"), (1,) * (3 - pairs.rank) + pairs.shape)
    queries = reader.value(given.get("query_mask"))
    node = graph.attention(piece, [query, key, value, keys, pairs, queries], float(layer.dropout))
    node.active = bool(given.get("training"))
    finish(reader, node, layer, names)
    return node.output
