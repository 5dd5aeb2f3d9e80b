"""What writing a graph as PyTorch and as Keras have in common."""

import ast
import re
import textwrap
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ...pieces import Spec, changed, layer_spec, options
from ...recording.nests import found_in
from ...recording.side import TITLES
from ...siblings import load_port, ports
from ...siblings import reference as ref
from ..graph import Graph, NeedsSizes, Node, Scope, Untranslatable, Value
from ..sizes import Free, any_free
from .files import IMPORTED, WIDTH, definitions
from .lines import (
    Block,
    Layer,
    Line,
    camel_case,
    filled,
    identifier,
    listing,
    literal,
    plain_name,
    unused,
)
from .statements import READ

OPERATORS = {
    "add": "_0 + _1",
    "subtract": "_0 - _1",
    "multiply": "_0 * _1",
    "divide": "_0 / _1",
    "power": "_0 ** _1",
    "negative": "-_0",
    "less": "_0 < _1",
    "less_equal": "_0 <= _1",
    "greater": "_0 > _1",
    "greater_equal": "_0 >= _1",
    "logical_not": "~_0",
    "logical_and": "_0 & _1",
    "logical_or": "_0 | _1",
}
NUMBERED = re.compile(r"([A-Za-z]+)_?\d+[a-z]?_")  # in names such as "conv2_block1_out"
OURS = re.compile(r"gradparity\.ports\.([\w.]+)\.(\w+)")


class Writer:
    """A subclass has a method for each kind of node, `text` for the file, and `build`."""

    port: str

    def __init__(self, graph: Graph, dtype: str, training: bool) -> None:
        self.graph, self.dtype, self.training = graph, dtype, training
        self.builder, self.spelling = (
            load_port(self.port, "build"),
            load_port(self.port, "spelling"),
        )
        self.users = graph.users()
        self.lines: list[Line] = []
        self.layers: dict[str, Layer] = {}
        self.borrowed: list[Any] = []  # the classes and functions that the file will hold
        self.done: set[Node] = set()  # as part of an earlier node
        self.owners: dict[str, tuple[Node, str, Layer]] = {}  # of each weight of the original's
        self.scopes: tuple[Scope, ...] = ()
        self.ties: list[tuple[Layer, str, Layer, str]] = []
        self.taken: set[str] = set()  # the names at the top of the file
        self.inputs, self.outputs = (
            list(found_in(x, Value)) for x in (graph.inputs, graph.outputs)
        )
        for self.node in graph.nodes:
            if self.node not in self.done:
                self.write(self.node)

    def write(self, node: Node) -> None:
        self.scopes = self.scopes_of(node)
        try:
            if isinstance(node.piece, ref.Recurrent):
                self.recurrent(node)
            elif hasattr(self, method := f"write_{node.op}"):
                getattr(self, method)(node)
            elif node.piece is None:
                self.elementwise(node)
            else:
                self.piece(node)
        except Untranslatable as error:
            self.graph.refusals.append(node.place.refusal(str(error)))

    def write_refused(self, node: Node) -> None:
        """It has been reported. The rest is written all the same, to find what else would be."""

    def recurrent(self, node: Node) -> None:
        raise NotImplementedError

    def elementwise(self, node: Node) -> None:
        raise NotImplementedError

    def piece(self, node: Node) -> None:
        raise NotImplementedError

    def tie(self, layer: Layer, role: str, owner: Layer, owners_role: str) -> bool:
        """Has a layer use another's weight, if the framework can."""
        return False

    def scopes_of(self, node: Node) -> tuple[Scope, ...]:
        """A flat Keras model shows its blocks only in its layers' names."""
        scopes, name = node.place.scopes, node.place.name
        if self.graph.framework == "tensorflow" and not scopes:
            if not name:
                return self.scopes
            scopes = tuple(Scope(name[: m.end()], m[1].lower()) for m in NUMBERED.finditer(name))
        return tuple(Scope(plain_name(scope.prefix), scope.title) for scope in scopes)

    def line(
        self, code: str, reads: Sequence[Any], targets: Any = None, layer: Any = None, **more: Any
    ) -> Value:
        """By default it makes the node's output. A read may be a plain number."""
        named = (reads[int(n)] for n in READ.findall(code))
        values = list(dict.fromkeys(x for x in named if isinstance(x, Value)))
        parts = {
            f"_{n}": f"_{values.index(x)}"
            if x in values
            else ""
            if isinstance(x, Value)
            else literal(x)
            for n, x in enumerate(reads)
        }
        targets = [self.node.output] if targets is None else targets
        hint = layer.name if layer else ""
        self.lines.append(
            Line(filled(code, parts), values, targets, layer, self.scopes, hint=hint, **more)
        )
        return targets[0]

    def step(self, code: str, reads: Sequence[Any], layer: Any = None, **more: Any) -> Value:
        """A line on the way to the node's output."""
        return self.line(code, reads, [Value(())], layer, **more)

    def named(self, layer: Layer, word: str, suffix: str = "") -> Layer:
        """By the original's name for the node, or else by this word."""
        name = (
            plain_name(self.node.place.name)
            or (self.scopes[-1].prefix if self.scopes else "") + word
        )
        layer.name = unused(name + suffix, self.layers)
        layer.is_named = len(layer.arrays) > 0 or bool(self.node.place.name and not suffix)
        self.layers[layer.name] = layer
        return layer

    def own(self, layer: Layer, word: str) -> Layer:
        """The layer that holds the node's weights: an earlier one, if that is called again."""
        node = self.node
        earlier = {
            role: self.owners[name] for role, name in node.weights.items() if name in self.owners
        }
        for other, _, known in earlier.values():
            is_same = (known.kind, known.arguments) == (layer.kind, layer.arguments)
            if is_same and other.weights == node.weights:
                known.is_shared = True
                return known
        for role, (_, owners_role, known) in earlier.items():
            if not self.tie(layer, role, known, owners_role) and self.training:
                raise Untranslatable(
                    f"the weight {node.weights[role]}, which another layer uses too"
                )
        self.owners |= {
            name: (node, role, layer) for role, name in node.weights.items() if role not in earlier
        }
        return self.named(layer, word)

    def borrow(self, thing: Any) -> str:
        self.borrowed.append(thing)
        return str(thing.__name__)

    def spelled(self, kind: type, settings: dict[str, Any]) -> Layer:
        """A layer as the port spells it."""
        text = self.spelling.layer_text(kind, settings)
        text = OURS.sub(
            lambda m: self.borrow(getattr(import_module(f"{ports.__name__}.{m[1]}"), m[2])), text
        )
        call: Any = ast.parse(text.replace("keras.layers.", "layers."), mode="eval").body
        parameters = list(ports.spelling.constructor_parameters(kind))
        required = [p.name for p in parameters if p.default is p.empty and p.name in settings]
        arguments = dict(zip(required, map(ast.unparse, call.args), strict=False))
        arguments |= {each.arg: ast.unparse(each.value) for each in call.keywords}
        defaults = {p.name: repr(ports.spelling.shortest(p.default)) for p in parameters}
        return Layer(ast.unparse(call.func), arguments, len(call.args), defaults)

    def spec(self, piece: Any, shape: Sequence[int]) -> Spec:
        """The piece as a port takes it. `shape` is its input's, channels first."""
        spec = layer_spec(piece, tuple(map(int, shape)))
        is_strided = isinstance(piece, ref.Sliding) and max(piece.geometry()[1]) > 1
        if is_strided and any_free(shape[2:]) and not isinstance(piece, ref.TransposedConvolution):
            spec["padding"] = piece.padding  # which is "same" at the example's size alone
        return spec

    def settled(self, node: Node, **own: Any) -> Any:
        """The node's piece. Where only inference counts, it takes the framework's `own` options."""
        piece = node.piece
        if node.op == "batch_norm":
            piece = changed(piece, trains_on="batch" if node.in_training else "running")
        if node.op == "softplus" and self.dtype == "float32" and piece.threshold >= 20:
            piece = changed(piece, threshold=own["threshold"])  # float32 cannot tell them apart
        if self.training:
            return piece
        own |= {
            "slope_at_zero": 0.0,
            "trains_on": "batch",
            "threshold": getattr(piece, "threshold", 0),
        }
        if isinstance(getattr(piece, "momentum", 0), ports.Cumulative) and self.port != "torch":
            own["momentum"] = 0.1
        return changed(piece, **{name: own[name] for name in options(piece) if name in own})

    def holder(self, size: int) -> tuple[Value, int]:
        """A value that has this free size, and the axis on which it does."""
        recent = [y for line in self.lines[::-1] for y in line.targets]
        for value in [*self.node.reads, *recent, *self.inputs]:
            if size in value.shape:
                return value, value.shape.index(size)
        raise NeedsSizes("a size that is computed from the input's sizes")

    def size_code(self, size: Any, reads: list[Any]) -> str:
        raise NeedsSizes("a slice that follows the input's sizes")

    def write_index(self, node: Node) -> None:
        reads = list(node.inputs)

        def bound(place: Any) -> str:
            if isinstance(place, Free):
                return self.size_code(place, reads)
            return "" if place is None else str(place)

        parts = [
            f"{bound(p.start)}:{bound(p.stop)}" + (f":{p.step}" if p.step else "")
            if isinstance(p, slice)
            else bound(p)
            for p in node.options["key"]
        ]
        while parts[-1] == ":":
            parts.pop()
        if len(parts) == node.inputs[0].rank > 2 and set(parts[:-1]) == {":"}:
            parts = ["...", parts[-1]]
        if self.port == "tensorflow" and len(parts) == 1 and ":" in parts[0]:
            parts.append("...")  # a symbolic tensor takes no bare slice
        self.line(f"_0[{', '.join(parts)}]", reads)

    def write_einsum(self, node: Node) -> None:
        module = "torch" if self.port == "torch" else "ops"
        equation = re.sub(r"[^A-Za-z.,>-]", "", node.options["equation"])
        self.line(f"{module}.einsum({equation!r}, {listing(node.inputs)})", node.inputs)

    def input_names(self, single: str) -> dict[Value, str]:
        inputs, given = self.graph.inputs, self.graph.input_names
        if isinstance(inputs, Value):
            return {inputs: single}
        wanted = list(inputs) if isinstance(inputs, dict) else given
        if len(wanted) != len(self.inputs) or any(
            name.startswith("keras_tensor") for name in map(str, wanted)
        ):
            wanted = [f"x{n + 1}" for n in range(len(self.inputs))]
        names: dict[Value, str] = {}
        for value, name in zip(self.inputs, wanted, strict=True):
            names[value] = unused(identifier(str(name), "x"), {*self.reserved(), *names.values()})
        return names

    def reserved(self) -> set[str]:
        return {
            *IMPORTED,
            *definitions(self.borrowed),
            "self",
            "name",
            "model",
            "build_model",
            "super",
        }

    def block_inputs(self, block: Block) -> dict[Value, str]:
        names: dict[Value, str] = {}
        for x in block.inputs:
            word = {"bool": "mask", "int": "ids"}.get(x.dtype, "x")
            names[x] = unused(word, [*names.values(), *block.parameters], "")
        return names

    def docstring(self, template: str) -> str:
        def text(value: Value) -> str:
            sizes = ["any" if isinstance(size, Free) else str(size) for size in value.shape]
            return f"[{', '.join(sizes)}]"

        inputs, outputs = (" and ".join(map(text, each)) for each in (self.inputs, self.outputs))
        return template.format(
            title=camel_case(self.graph.title),
            framework=TITLES[self.graph.framework].replace("Reference", "NumPy"),
            purpose="" if self.training else " for inference",
            shapes=textwrap.fill(f"It takes {inputs}, and returns {outputs}.", WIDTH),
        )
