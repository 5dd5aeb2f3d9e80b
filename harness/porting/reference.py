"""Reads and writes the reference's networks."""

from typing import Any

import numpy as np

from ..names import layer_names
from ..pieces import changed
from ..siblings import reference as ref
from .graph import Graph, Node, Place, Untranslatable, Value, dtype_of
from .pieces import add_piece
from .sizes import to_first, to_last


def trace(side: Any, _with_gradients: bool, x: Any, training: bool) -> Graph:
    network, graph = side.model, Graph("reference")
    x = side.typed(x)
    layers = [changed(layer) for layer in network.layers]  # a pass leaves its mode in each
    shapes = [y.shape for y in changed(network, layers=layers).forward(x)]
    reads_ids = isinstance(layers[0], ref.Embedding)
    graph.inputs = Value(x.shape, dtype_of(x) if reads_ids else "float")
    values, mask = [graph.inputs], None
    names = layer_names([layer.kind for layer in layers])
    for layer, name, sources, shape in zip(
        network.layers, names, network.sources, shapes[1:], strict=True
    ):
        graph.place = Place(name := name.replace(" ", "_"), title=name)
        if getattr(layer, "masked", False) and mask is None:
            mask = graph.node("real_steps", values[:1], [Value(x.shape[:2], "bool")]).output
            mask.node.place = Place()
        own_mask = mask if getattr(layer, "masked", False) else None
        start, inputs = len(graph.nodes), [values[source] for source in sources]
        piece = changed(layer, **{role: a.astype(side.dtype) for role, a in layer.arrays().items()})
        values.append(read_layer(graph, piece, inputs, own_mask, shape))
        for node in graph.nodes[start:]:
            node.active = training and getattr(layer, "trains_on", "batch") == "batch"
            if node.piece is not None:
                node.weights = {role: f"{name} {role}" for role in layer.arrays()}
    graph.outputs = values[-1]
    return graph


def read_layer(graph: Graph, layer: Any, inputs: list[Value], mask: Any, shape: Any) -> Value:
    x = inputs[0]
    match layer:
        case ref.Add():
            return graph.elementwise("add", *inputs)
        case ref.Embedding():
            x = graph.cast(x, "int")
        case ref.PositionTable():
            table = graph.weight(f"{graph.place.name}_weight", layer.weight, not layer.frozen)
            return graph.elementwise("add", x, table)
        case ref.SequenceMean():
            return graph.reduce("mean", x, 1) if mask is None else graph.masked_mean(x, mask)
        case ref.Recurrent() | ref.SelfAttention():
            x = x if layer.batch_first else graph.swap(x, 0, 1)
            y = sequence_layer(graph, changed(layer, batch_first=True, masked=False), x, mask)
            return y if layer.batch_first or y.rank == 2 else graph.swap(y, 0, 1)
    return add_piece(graph, layer, x, shape)


def sequence_layer(graph: Graph, layer: Any, x: Value, mask: Any) -> Value:
    if isinstance(layer, ref.SelfAttention):
        return graph.attention(layer, [x, x, x, mask, None]).output
    node = graph.recurrent(changed(layer, returns="all"), x, mask)
    if layer.returns == "all":
        return node.output
    last = node.outputs[1 :: layer.state_size]
    return graph.concatenate(last, 1) if len(last) > 1 else last[0]


def network_of(graph: Graph) -> Any:
    """None if it has refusals, which are then the graph's."""
    if not (isinstance(graph.inputs, Value) and isinstance(graph.outputs, Value)):
        graph.refusals.append("the reference has one input and one output")
        return None
    layers: list[ref.Layer] = []
    sources: list[tuple[int, ...]] = []
    places, users = {graph.inputs: 0}, graph.users()
    owners: set[str] = set()
    for node in graph.nodes:
        try:
            if tied := owners.intersection(node.weights.values()):
                raise Untranslatable(f"the tied weight {min(tied)}")
            owners.update(node.weights.values())
            made = layers_for(node, users)
        except Untranslatable as error:
            graph.refusals.append(node.place.refusal(f"{error}, which the reference cannot hold"))
            made = []
        reads = tuple(dict.fromkeys(places[x] for x in node.reads if not x.made_by("weight")))
        for layer in made:
            layers.append(layer)
            sources.append(reads * 2 if isinstance(layer, ref.Add) and len(reads) == 1 else reads)
            reads = (len(layers),)
        places |= dict.fromkeys(node.outputs, reads[0] if reads else 0)
    return (
        ref.Network(layers or [ref.Rescale()], sources=sources or None)
        if not graph.refusals
        else None
    )


def layers_for(node: Node, users: dict[Value, list[Any]]) -> list[ref.Layer]:
    x: Any = next(iter(node.inputs), None)
    y, options = node.output, node.options
    if node.op == "refused":
        return []
    if node.extras:
        raise Untranslatable(f"its {next(iter(node.extras))}")
    if isinstance(node.piece, ref.Recurrent):
        is_last = not users[y] and all(map(is_last_state, node.outputs[1:], [users] * 4))
        if len(node.reads) > 1 or not (is_last or not any(users[v] for v in node.outputs[1:])):
            raise Untranslatable("a recurrent layer's mask or state")
        return [changed(node.piece, returns="last" if is_last else "all")]
    if node.op == "self_attention" and (len(set(node.reads)) > 1 or options["dropout"]):
        raise Untranslatable("attention with a mask, with dropout, or between two sequences")
    if node.op == "batch_norm":
        return [changed(node.piece, trains_on="batch" if node.in_training else "running")]
    if node.op == "dropout" and node.active:
        raise Untranslatable("dropout at inference")
    if node.piece is not None:
        return [node.piece]
    if node.op == "weight" and all(
        user and user.op == "add" and user.output.shape[1:] == y.shape for user in users[y]
    ):
        return []  # a table of positions
    if (
        node.op == "concatenate"
        and len({v.node for v in node.reads}) == 1
        and isinstance(x.node.piece, ref.Recurrent)
    ):
        return []  # both directions' last states
    return operation(node, x, y)


def is_last_state(state: Value, users: dict[Value, list[Any]]) -> bool:
    piece, place = state.node.piece, state.node.outputs.index(state) - 1
    if place % piece.state_size:
        return not users[state]
    return not piece.bidirectional or [user and user.op for user in users[state]] == ["concatenate"]


def operation(node: Node, x: Any, y: Value) -> list[ref.Layer]:
    options, others = node.options, [each for each in node.inputs if not isinstance(each, Value)]
    keeps_batch = bool(node.reads) and node.reads[0].shape[:1] == y.shape[:1]
    shaped = [ref.Reshape(tuple(map(int, y.shape[1:])))]
    match node.op, others:
        case "add", [] if tables := [v.node for v in node.reads if v.made_by("weight")]:
            frozen = () if tables[0].options["trains"] else ("weight",)
            return [ref.PositionTable(tables[0].options["array"], frozen=frozen)]
        case "add", [] if x.shape == node.inputs[1].shape:
            return [ref.Add()]
        case "add", [number]:
            return [ref.Rescale(1.0, number)]
        case "subtract", [number]:
            return [
                ref.Rescale(1.0, -number) if isinstance(x, Value) else ref.Rescale(-1.0, number)
            ]
        case "multiply", [number]:
            return [ref.Rescale(number)]
        case "divide", [number] if isinstance(x, Value):
            return [ref.Rescale(1 / number)]
        case "clip", _:
            low, high = options["low"], options["high"]
            return [ref.Clip(-np.inf if low is None else low, np.inf if high is None else high)]
        case "cast", _ if (x.dtype, y.dtype) != ("float", "int") and y.dtype != "bool":
            return []
        case "reshape", _ if keeps_batch:
            return [ref.Flatten()] if y.rank == 2 else [*shaped]
        case "transpose", _ if options["order"] == (0, 2, 1):
            return [ref.Transpose()]
        case "transpose", _ if options["order"] == to_last(y.rank):
            return [ref.Flatten("channels_last"), *shaped]
        case "transpose", _ if options["order"] == to_first(y.rank):
            pixels = ref.Reshape((int(np.prod(y.shape[2:])), y.shape[1]))
            return [pixels, ref.Flatten("channels_last"), *shaped]
        case "pad", _ if y.rank == 4 and (options["mode"], options["value"]) == ("constant", 0):
            if not any(options["margins"][0] + options["margins"][1]):
                return [ref.Pad2d(options["margins"][2] + options["margins"][3])]
        case "reduce", _:
            return [pooling(node, x), *(shaped if options["keepdims"] else ())]
    raise Untranslatable(f"this {node.op}")


def pooling(node: Node, x: Value) -> ref.Layer:
    function, axes = node.options["function"], node.options["axes"]
    if (function, axes, x.rank) == ("mean", (1,), 3):
        return ref.SequenceMean()
    if axes in ((2,), (2, 3)) and x.rank == len(axes) + 2:
        if function == "mean":
            return ref.LAYERS[f"global_avg_pool{len(axes)}d"]()
        if function in ("max", "first_max"):
            kind: Any = ref.LAYERS[f"global_max_pool{len(axes)}d"]
            return kind("shared" if function == "max" else "first")
    raise Untranslatable(f"a {function} over these axes")
