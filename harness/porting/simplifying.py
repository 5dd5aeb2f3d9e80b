"""Rewrites that leave a graph's function as it is, and make its source shorter."""

from collections.abc import Iterator
from typing import Any

from ..pieces import changed
from ..siblings import reference as ref
from .graph import ARRAYS, Graph, Node, Value, substituted
from .sizes import any_free

Users = dict[Value, list[Any]]
RECURRENT = "rnn", "lstm", "gru"


def simplify(graph: Graph) -> None:
    """A rule changes a node in place, or returns the value that its output is equal to."""
    for _ in range(3):
        graph.prune()
        users, equal = graph.users(), dict[Value, Value]()
        for node in graph.nodes:
            node.inputs = [equal.get(x, x) if isinstance(x, Value) else x for x in node.inputs]
            if (rule := RULES.get(node.op)) and (value := rule(node, users)):
                equal[node.output] = value
                users[value] = [x for x in users[value] if x is not node] + users[node.output]
        graph.outputs = substituted(graph.outputs, lambda value: equal.get(value, value))  # noqa: B023
    graph.prune()


def is_own_array(x: Value, users: Users) -> bool:
    return x.node is not None and x.node.op in ARRAYS and len(users[x]) == 1


def skip(node: Node, users: Users) -> Value:
    """Has a node read what the node before it reads."""
    node.inputs[0] = x = node.inputs[0].node.inputs[0]
    users[x].append(node)
    return x


def reshape(node: Node, users: Users) -> Value | None:
    x, shape = node.inputs[0], node.output.shape
    if x.made_by("reshape"):
        x = skip(node, users)
    if x.shape == shape:
        return x
    if is_own_array(x, users) and not any_free(shape):
        x.node.options["array"], x.shape = x.node.options["array"].reshape(shape), shape
        return x
    if x.made_by("reduce") and len(users[x]) == 1:
        axes, sizes = x.node.options["axes"], list(enumerate(x.node.inputs[0].shape))
        kept = tuple(1 if axis in axes else size for axis, size in sizes)
        if shape in (kept, tuple(size for axis, size in sizes if axis not in axes)):
            x.node.options["keepdims"], x.shape = shape == kept, shape
            return x
    if x.made_by("stack") and len(x.node.inputs) == 1 and x.node.inputs[0].shape == shape:
        return x.node.inputs[0]
    return None


def transpose(node: Node, users: Users) -> Value | None:
    x, order = node.inputs[0], node.options["order"]
    if x.made_by("transpose"):
        node.options["order"] = order = tuple(x.node.options["order"][axis] for axis in order)
        x = skip(node, users)
    if order == tuple(range(x.rank)):
        return x
    if is_own_array(x, users):
        x.node.options["array"] = x.node.options["array"].transpose(order)
        x.shape = node.output.shape
        return x
    return None


def index(node: Node, users: Users) -> Value | None:
    x = node.inputs[0]
    used = {axis: part for axis, part in enumerate(node.options["key"]) if part != slice(None)}
    if not used:
        return x
    if x.made_by("stack") and list(used) == [x.node.options["axis"]]:
        [part] = used.values()
        return x.node.inputs[part] if type(part) is int else None
    is_steps = x.node is not None and x.node.op in RECURRENT and x is x.node.output
    if is_steps and used == {1: -1} and not (x.node.piece.bidirectional or x.node.inputs[1]):
        return x.node.outputs[1] if len(users[x]) == 1 else None
    return None


def neutral(node: Node, users: Users) -> Value | None:
    as_numbers(node, users)
    x, number = node.inputs
    if node.op == "add" and not isinstance(number, Value) and number < 0:
        node.op, node.inputs = "subtract", [x, -number]
    idle = 0 if node.op in ("add", "subtract") else 1
    is_idle = isinstance(x, Value) and not isinstance(number, Value) and number == idle
    return x if is_idle and x.dtype == node.output.dtype else None


def matmul(node: Node, users: Users) -> None:
    """`x @ W` is a dense layer."""
    x, weight = node.inputs
    if weight.made_by("weight") and weight.rank == 2 and is_own_array(weight, users):
        frozen = () if weight.node.options["trains"] else ("weight",)
        node.op, node.piece = "dense", ref.Dense(weight.node.options["array"].T, frozen=frozen)
        node.inputs, node.weights = [x], weight.node.weights
        node.place = node.place._replace(name=node.place.name or weight.node.place.name)


def add(node: Node, users: Users) -> Value | None:
    """And `+ b` is its bias."""
    x, bias = node.inputs
    if len(node.reads) < 2 or not (x.made_by("dense") and bias.made_by("weight")):
        return neutral(node, users)
    dense, is_alone = x.node, len(users[x]) == 1 and is_own_array(bias, users)
    if not is_alone or dense.piece.bias is not None or bias.shape != x.shape[-1:]:
        return None
    frozen = dense.piece.frozen + (() if bias.node.options["trains"] else ("bias",))
    dense.piece = changed(dense.piece, bias=bias.node.options["array"], frozen=frozen)
    dense.weights = dense.weights | {"bias": bias.node.weights["weight"]}
    return x


def as_numbers(node: Node, _: Users) -> None:
    """An operand that is one number throughout need not be a tensor."""
    whole = [x for x in node.reads if x.shape == node.output.shape and not x.made_by("full")]
    for place, x in enumerate(node.inputs if whole else ()):
        if isinstance(x, Value) and x.made_by("full") and (node.op, place) != ("where", 0):
            node.inputs[place] = x.node.options["value"]


def logical_or(node: Node, _: Users) -> Value | None:
    """Keras joins the masks of a layer's inputs, which are often one and the same."""
    return node.inputs[0] if node.inputs[0] is node.inputs[1] else None


def logical_not(node: Node, _: Users) -> Value | None:
    x = node.inputs[0]
    if x.made_by("equal") or x.made_by("not_equal"):
        node.op, node.inputs = "not_equal" if x.made_by("equal") else "equal", list(x.node.inputs)
    return x.node.inputs[0] if x.made_by("logical_not") else None


def pad(node: Node, _: Users) -> Value | None:
    return None if any(map(any, node.options["margins"])) else node.inputs[0]


def expand(node: Node, _: Users) -> Value | None:
    return node.inputs[0] if node.inputs[0].shape == node.output.shape else None


def dropout(node: Node, _: Users) -> Value | None:
    """One that is held in inference mode does nothing."""
    return None if node.in_training or node.active else node.inputs[0]


def recurrent(node: Node, _: Users) -> None:
    state = node.inputs[2:]
    if all(map(is_zero, state)):
        del node.inputs[2:]


def is_zero(x: Value) -> bool:
    if x.made_by("index") or x.made_by("reshape"):
        return is_zero(x.node.inputs[0])
    return x.made_by("full") and x.node.options["value"] == 0


RULES: dict[str, Any] = {
    **{
        rule.__name__: rule
        for rule in (matmul, add, reshape, transpose, index, logical_not, pad, expand, dropout)
    },
    **dict.fromkeys(("subtract", "multiply", "divide"), neutral),
    **dict.fromkeys(("where", "power", "maximum", "minimum"), as_numbers),
    **dict.fromkeys(("logical_or", "logical_and"), logical_or),
    **dict.fromkeys(RECURRENT, recurrent),
}


def absorb_padding(graph: Graph) -> None:
    """Makes even zero padding the `padding` of the convolution after it. Channels come first."""
    for node, before in pairs(graph):
        is_bare = isinstance(node.piece, ref.Conv1d | ref.Conv2d) and not any(node.piece.padding)
        if is_bare and before.op == "pad":
            margins, fill = (
                before.options["margins"],
                (before.options["mode"], before.options["value"]),
            )
            is_even = all(start == end >= 0 for start, end in margins)
            if is_even and fill == ("constant", 0) and not any(margins[0] + margins[1]):
                node.piece = changed(node.piece, padding=sum(margins[2:], ()))
                node.inputs = list(before.inputs)
    graph.prune()


def pairs(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each node with the one before it, where nothing else reads what passes between them."""
    users = graph.users()
    for node in graph.nodes:
        if (
            len(node.inputs) == len(node.reads) == 1
            and len(users[x := node.inputs[0]]) == 1
            and x.node
        ):
            yield node, x.node
