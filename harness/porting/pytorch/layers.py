"""The calls of a PyTorch model that are layers of the catalogue."""

import inspect
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...causes.readers.pytorch.layers import read_call
from ...names import name_of
from ...pieces import Spec, array_names
from ...siblings import load_port, ports
from ...siblings import reference as ref
from ..graph import Node, Untranslatable, Value
from ..pieces import add_piece, piece_of
from .functions import interpolate

if TYPE_CHECKING:
    from .reader import Reader

build = load_port("torch", "build")
RECURRENT = {"lstm": "lstm", "gru": "gru", "rnn_tanh": "rnn", "rnn_relu": "rnn"}
NORMS = {  # as the ports and converted models have them
    "BiasedBatchNorm": {"running_variance": "biased"},
    "FrozenBatchNorm": {},
}
NOT_LAYERS = "matmul", "mm", "pad", "clamp", "clip", "pixel_shuffle"


def is_whole(module: nn.Module) -> bool:
    """Whether it is read from its settings, and not from what it runs."""
    return name_of(module) in NORMS and isinstance(module, nn.BatchNorm1d)


def whole_module(reader: "Reader", module: Any, x: Tensor, y: Tensor) -> Value:
    spec = {"kind": "batch_norm", "eps": module.eps, "momentum": module.momentum}
    spec |= NORMS[name_of(module)] | build.tensors(module)
    is_active = module.training and name_of(module) != "FrozenBatchNorm"
    return layer(reader, spec | {"trains_on": "batch" if is_active else "running"}, x, y)


def read(reader: "Reader", name: str, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
    """None if the call is no layer."""
    if name in RECURRENT:
        return recurrent(reader, name, *args)
    if name == "multi_head_attention_forward":
        bound = inspect.signature(F.multi_head_attention_forward).bind(*args, **kwargs)
        bound.apply_defaults()
        return attention(reader, **bound.arguments)
    if name == "interpolate":
        return interpolate(reader.graph, tuple(result.shape), reader.value(args[0]), **kwargs)
    if name == "embedding":
        return embedding(reader, result, *args, **kwargs)
    if name in NOT_LAYERS or not isinstance(result, Tensor):
        return None
    if (spec := read_call(F.dropout2d if name == "dropout1d" else function, args, kwargs)) is None:
        return None
    x = args[0] if args else kwargs["input"]
    if spec["kind"] == "dense" and not all(holds(reader, spec[k]) for k in ("weight", "bias")):
        return None  # a product with a weight that was computed
    if spec["kind"] == "dropout":
        spec["active"] = args[2] if len(args) > 2 else kwargs.get("training", kwargs.get("train"))
    if name == "instance_norm" and (kwargs.get("running_mean") is not None):
        raise Untranslatable("instance norm with running statistics")
    return layer(reader, spec, x, result)


def holds(reader: "Reader", tensor: Tensor | None) -> bool:
    return tensor is None or tensor in reader.names


def with_arrays(reader: "Reader", spec: Spec) -> tuple[Any, dict[str, str]]:
    """The piece, and the name of each of its weights. A list is one tensor for each direction."""
    spec, names, frozen = dict(spec), {}, []
    for role in array_names(ref.LAYERS.get(spec["kind"], ref.Clip)):
        tensors: Any = spec[role] if isinstance(spec.get(role), list) else [spec.get(role)]
        if tensors[0] is None:
            continue
        if not all(holds(reader, tensor) for tensor in tensors):
            raise Untranslatable(f"a layer whose {role} is computed, as by a parametrization")
        arrays = [tensor.detach().numpy().copy() for tensor in tensors]
        spec[role] = arrays[0] if len(arrays) == 1 else np.stack(arrays)
        names[role] = reader.names[tensors[0]]
        trains = {tensor.requires_grad for tensor in tensors}
        if len(trains) > 1 and reader.with_gradients:
            raise Untranslatable(f"a {role} that is frozen in one direction only")
        frozen += [role] if trains == {False} and not role.startswith("running") else []
    return piece_of(spec | {"frozen": tuple(frozen)}), names


def named(node: Node, names: dict[str, str], suffix: str = "") -> Node:
    """A function that is called on a layer's weights goes by that layer's name."""
    owner = next(iter(names.values()), "").rpartition(".")[0]
    node.weights, node.place = names, node.place._replace(name=(owner or node.place.name) + suffix)
    return node


def layer(reader: "Reader", spec: Spec, x: Tensor, y: Tensor) -> Value:
    graph, kind = reader.graph, spec["kind"]
    if kind.endswith(("1d", "2d")) and x.ndim != int(kind[-2]) + 2:
        raise Untranslatable(f"{kind} on an input with no batch axis")
    is_active = spec.get("active", spec.get("trains_on") == "batch")
    if kind == "batch_norm":
        module: Any = reader.stack[-1][1]
        spec = spec | {"trains_on": "batch"}
        if getattr(module, "momentum", 0) is None:
            spec["momentum"] = ports.Cumulative(int(module.num_batches_tracked) - is_active)
    piece, names = with_arrays(reader, spec)
    value = add_piece(graph, piece, reader.value(x), tuple(y.shape))
    if value.node.piece is piece:
        named(value.node, names).active = bool(is_active)
    return value


def embedding(
    reader: "Reader",
    result: Tensor,
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    if max_norm is not None or ((scale_grad_by_freq or sparse) and reader.with_gradients):
        raise Untranslatable("an embedding with max_norm, scale_grad_by_freq or sparse")
    if padding_idx not in (None, 0) and weight.requires_grad and reader.with_gradients:
        raise Untranslatable(
            f"padding_idx={padding_idx}, where only 0 can be carried into training"
        )
    spec = {"kind": "embedding", "weight": weight, "trains_padding": padding_idx != 0}
    return layer(reader, spec, input, result)


def recurrent(
    reader: "Reader", name: str, x: Tensor, start: Any, weights: Any, *settings: Any
) -> Any:
    mask = None
    if not isinstance(
        settings[0], bool
    ):  # x is a PackedSequence's data, and its batch_sizes follow
        mask, start, weights = reader.value(start), weights, settings[0]
        settings = (*settings[1:], True)
        if not mask.made_by("less_equal"):
            raise Untranslatable("a PackedSequence that pack_padded_sequence did not make")
    has_biases, depth, rate, is_training, bidirectional, batch_first = settings
    graph, directions = reader.graph, 1 + bidirectional
    roles = ref.Recurrent.parameters[: 4 if has_biases else 2]
    if len(weights) != depth * directions * len(roles):
        raise Untranslatable("an LSTM with proj_size")
    y = reader.value(x) if batch_first else graph.swap(reader.value(x), 0, 1)
    starts = [reader.value(each) for each in (start if name == "lstm" else [start])]
    last: list[Value] = []
    for level in range(depth):
        if level and rate:
            dropout = graph.layer(ref.Dropout(rate), y, y.shape)
            y, dropout.active = dropout.output, is_training
            dropout.place = graph.place._replace(name=f"{graph.place.name}.dropout{level}")
        own = weights[level * directions * len(roles) :][: directions * len(roles)]
        spec: Spec = {role: list(own[n :: len(roles)]) for n, role in enumerate(roles)}
        spec |= {"kind": RECURRENT[name], "bidirectional": bidirectional, "activation": name[4:]}
        piece, names = with_arrays(reader, spec)
        rows = range(level * directions, (level + 1) * directions)
        state = [graph.along(each, 0, row) for row in rows for each in starts]
        node = named(
            graph.recurrent(piece, y, mask, state), names, f".l{level}" if depth > 1 else ""
        )
        y, last = node.output, last + node.outputs[1:]
    states = [graph.stack(last[n :: len(starts)], 0) for n in range(len(starts))]
    return [y if batch_first else graph.swap(y, 0, 1), *states]


def attention(reader: "Reader", query: Tensor, key: Tensor, value: Tensor, **given: Any) -> Any:
    graph = reader.graph
    unusual = ["bias_k", "add_zero_attn", "use_separate_proj_weight", "static_k", "static_v"]
    if (
        any(given[name] is not None and given[name] is not False for name in unusual)
        or query.ndim != 3
    ):
        raise Untranslatable(
            "attention with kdim, vdim, add_bias_kv, add_zero_attn or no batch axis"
        )
    causal, pairs = is_causal(reader, given["attn_mask"]), None
    if given["attn_mask"] is not None and not causal:
        if given["attn_mask"].ndim != 2:
            raise Untranslatable("an attn_mask for each head")
        pairs = seen(reader, given["attn_mask"])
        pairs = graph.reshape(pairs, (1, *pairs.shape))
    spec = {"kind": "self_attention", "heads": given["num_heads"], "causal": causal}
    spec |= {"weight": given["in_proj_weight"], "bias": given["in_proj_bias"]}
    spec |= {"output_weight": given["out_proj_weight"], "output_bias": given["out_proj_bias"]}
    piece, names = with_arrays(reader, spec)
    sources = {x: graph.swap(reader.value(x), 0, 1) for x in dict.fromkeys([query, key, value])}
    keys = None if given["key_padding_mask"] is None else seen(reader, given["key_padding_mask"])
    inputs = [sources[query], sources[key], sources[value], keys, pairs]
    node = named(graph.attention(piece, inputs, given["dropout_p"]), names)
    node.active = given["training"]
    shares = Value((*node.output.shape[:2], len(key)))
    graph.node("refused", [], [shares], what="attention's weights as a result")
    return [graph.swap(node.output, 0, 1), shares]


def is_causal(reader: "Reader", mask: Tensor | None) -> bool:
    """Whether it is a fixed mask that hides each step's future, and nothing else."""
    if mask is None or mask.ndim != 2 or len(mask) != mask.shape[1] or reads_input(reader, mask):
        return False
    later = torch.ones_like(mask, dtype=torch.bool).triu(1)
    return torch.equal(mask, torch.zeros_like(mask).masked_fill(later, -math.inf))


def reads_input(reader: "Reader", tensor: Tensor) -> bool:
    waiting = [reader.values[tensor]] if tensor in reader.values else []
    for value in waiting:
        if value.node is None or value.node.options.get("trains"):
            return True
        waiting += (each for each in value.node.reads if each not in waiting)
    return False


def seen(reader: "Reader", mask: Tensor) -> Value:
    """PyTorch has by now made a mask of booleans into one that is added to the scores."""
    graph, value = reader.graph, reader.value(mask)
    if value.dtype == "bool":
        return graph.elementwise("logical_not", value)
    if value.made_by("where") and value.node.inputs[1] == -math.inf:
        zeros = value.node.inputs[2]
        if zeros.made_by("full") and zeros.node.options["value"] == 0:
            return graph.elementwise("logical_not", value.node.inputs[0])
    if not reads_input(reader, mask) and ((mask == 0) | (mask == -math.inf)).all():
        return graph.constant((mask == 0).numpy())
    raise Untranslatable("an attention mask that is added to the scores: give one of booleans")
