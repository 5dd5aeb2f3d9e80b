"""Runs a traced graph node by node, and records it with its loops and branches written out.

Variables are only read. What the graph assigns to one becomes that variable's value in here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from ..recording import Array, Place, Recording, Value
from .kernels import NodeKernel, attribute, lengths, to_array
from .lists import LIST_RULES, list_arithmetic

MOVES = {"Reshape", "Transpose", "Squeeze", "ExpandDims", "StopGradient", "ReverseV2"}
MOVES |= {"StridedSlice", "Slice", "SplitV", "Unpack"}
ALIASES = {"Identity", "IdentityN", "EnsureShape", "PreventGradient", "Snapshot"}
OF_SHAPES = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
GUARDS = {"IsFinite", "IsNan", "IsInf"}
SILENT = {"NoOp", "Assert", "PrintV2", "DisableCopyOnRead"}
DRAWS = dict.fromkeys(("RandomUniform", "StatelessRandomUniform"), "uniform")
DRAWS |= dict.fromkeys(("RandomStandardNormal", "StatelessRandomNormal"), "normal")
# What each change to a variable does to its value.
ASSIGNMENTS: dict[str, Callable[..., tf.Tensor]] = {
    "AssignAddVariableOp": tf.add,
    "AssignSubVariableOp": tf.subtract,
    "ResourceScatterAdd": lambda v, at, x: tf.tensor_scatter_nd_add(v, at[..., None], x),
    "ResourceScatterSub": lambda v, at, x: tf.tensor_scatter_nd_sub(v, at[..., None], x),
    "ResourceScatterUpdate": lambda v, at, x: tf.tensor_scatter_nd_update(v, at[..., None], x),
    "ResourceScatterMax": lambda v, at, x: tf.tensor_scatter_nd_max(v, at[..., None], x),
}


@dataclass(eq=False)
class Variable:
    tensor: tf.Tensor  # what it holds between steps
    source: Any  # the variable itself, kept so that no other takes its id
    value: Value | None = None  # in the recording under way, once it has been used there
    earlier: Value | None = None  # in the step before


class Graph:
    """The nodes of a graph and of its functions, each prepared once however often it runs."""

    def __init__(self, graph: tf.Graph) -> None:
        self.graph, definition = graph, graph.as_graph_def()
        self.nodes = {node.name: node for node in definition.node}
        self.functions = {
            function.signature.name: (function, {node.name: node for node in function.node_def})
            for function in definition.library.function
        }
        self.kernels: dict[int, NodeKernel] = {}

    def kernel(self, node: Any) -> NodeKernel:
        if id(node) not in self.kernels:
            self.kernels[id(node)] = NodeKernel(node, self.graph.op_def_for_type(node.op))
        return self.kernels[id(node)]

    def output_place(self, node: Any, parts: list[str]) -> int:
        """Functions refer to "node:output:index", and the graph itself to "node:index"."""
        if len(parts) < 2:
            return int(parts[0]) if parts else 0
        if node.op in self.functions:
            outputs = self.functions[node.op][0].signature.output_arg
        else:
            outputs = self.graph.op_def_for_type(node.op).output_arg
        before = [output.name for output in outputs].index(parts[0])
        counts = lengths(outputs, node)[:before]
        return sum(1 if count is None else count for count in counts) + int(parts[1])


class Interpreter:
    """Each tensor of the graph stands for a `Value`, a `Variable`, or a tuple for a list."""

    def __init__(
        self, graph: Graph, recording: Recording, place_of: Callable[[Any, bool], Place | None]
    ) -> None:
        self.graph, self.recording, self.place_of = graph, recording, place_of
        self.tensors: dict[Value, tf.Tensor] = {}
        self.constants: set[Value] = set()  # whole numbers that no replay can change
        self.results: dict[str, list[Any]] = {}  # of the graph's own nodes
        self.literals: dict[int, Value] = {}
        self.draws: dict[object, Value] = {}
        self.assigned: set[Variable] = set()
        self.marks: dict[str, Callable[[Value], None]] = {}  # called whenever such a node runs

    def leaf(self, tensor: tf.Tensor, data: bool = False) -> Value:
        value = self.recording.leaf(to_array(tensor), data)
        self.tensors[value] = tensor
        return value

    def constant(self, tensor: tf.Tensor) -> Value:
        value = self.leaf(tensor)
        if not tensor.dtype.is_floating:
            self.constants.add(value)
        return value

    def read(self, variable: Variable) -> Value:
        if variable.value is None:
            variable.value = self.leaf(variable.tensor)
            if variable.earlier is not None:
                self.recording.carried[variable.value] = variable.earlier
        return variable.value

    def add(
        self, name: str, kernel: Any, inputs: Sequence[Value], results: Sequence[tf.Tensor]
    ) -> list[Value]:
        kinds = [(tensor.shape.as_list(), tensor.dtype.name) for tensor in results]
        values = self.recording.add(name, kernel, inputs, kinds, moves=name in MOVES)
        self.tensors.update(zip(values, results, strict=True))
        return list(values)

    def apply(self, name: str, function: Callable[..., Any], *inputs: Value) -> list[Value]:
        """Records a function of tensors as one operation."""

        def kernel(arrays: Sequence[Array], _wide: bool) -> list[Array]:
            return [to_array(t) for t in tf.nest.flatten(function(*map(tf.constant, arrays)))]

        results = tf.nest.flatten(function(*(self.tensors[value] for value in inputs)))
        return self.add(name, kernel, inputs, results)

    def evaluate(self, name: str, nodes: dict[str, Any], results: dict[str, list[Any]]) -> Any:
        """A tensor by its name. Differentiating a loop gives it inputs that come later."""
        node_name, *parts = name.split(":")
        if node_name not in results:
            node, outer = nodes[node_name], self.recording.place
            given = (name for name in node.input if not name.startswith("^"))
            inputs = [self.evaluate(name, nodes, results) for name in given]
            own = self.place_of(node, results is self.results)
            self.recording.place = own or self.inherited_place(inputs) or outer
            results[node_name] = self.run(node, inputs)
            self.recording.place = outer
        if not results[node_name]:
            return None
        return results[node_name][self.graph.output_place(nodes.get(node_name), parts)]

    def inherited_place(self, inputs: list[Any]) -> Place | None:
        """A sum of gradients belongs to whatever gave the last of them."""
        maker = self.recording.maker.get(max((v for v in inputs if isinstance(v, int)), default=-1))
        return maker.place if maker and maker.stage == self.recording.stage == "backward" else None

    def call(self, node: Any, attr: str, inputs: list[Any]) -> list[Any]:
        return self.call_named(node.attr[attr].func.name, inputs)

    def call_named(self, name: str, inputs: list[Any]) -> list[Any]:
        function, nodes = self.graph.functions[name]
        signature = function.signature
        results = {arg.name: [x] for arg, x in zip(signature.input_arg, inputs, strict=True)}
        for node_name in nodes:
            self.evaluate(node_name, nodes, results)
        return [self.evaluate(function.ret[a.name], nodes, results) for a in signature.output_arg]

    def run(self, node: Any, inputs: list[Any]) -> list[Any]:
        match kind := node.op.removeprefix("Stateless").removeprefix("Stateful"):
            case "Const":
                if id(node) not in self.literals:
                    array = tf.make_ndarray(node.attr["value"].tensor)
                    dtype = attribute(node.attr["dtype"])
                    self.literals[id(node)] = self.constant(tf.constant(array, dtype))
                return [self.literals[id(node)]]
            case "PartitionedCall":
                return self.call(node, "f", inputs)
            case "While":
                while self.decided(node, self.call(node, "cond", inputs)[0]):
                    inputs = self.call(node, "body", inputs)
                return inputs
            case "If" | "Case":
                return self.branch(node, inputs[0], inputs[1:])
            case "ReadVariableOp":
                return [self.read(inputs[0])]
            case "VariableShape":
                shape = self.recording.shapes[self.read(inputs[0])]
                return [self.constant(tf.constant(shape, attribute(node.attr["out_type"])))]
            case "ResourceGather":
                batch = node.attr["batch_dims"].i
                table = self.read(inputs[0])
                return self.apply(
                    "Gather", lambda v, at: tf.gather(v, at, batch_dims=batch), table, inputs[1]
                )
            case "AssignVariableOp":
                inputs[0].value = inputs[1]
                self.assigned.add(inputs[0])
                return []
        if kind in ASSIGNMENTS:
            old = self.read(inputs[0])
            self.assigned.add(inputs[0])
            [inputs[0].value] = self.apply(kind, ASSIGNMENTS[kind], old, *inputs[1:])
            return []
        if node.op in self.graph.functions:
            return self.call_named(node.op, inputs)
        if kind in SILENT:
            return []
        if kind in ALIASES:
            if note := self.marks.get(node.name.rpartition("/")[2]):
                note(inputs[0])
            return inputs
        if kind in LIST_RULES:
            return LIST_RULES[kind](self, node, *inputs)
        if any(isinstance(item, tuple) for item in inputs):
            return list_arithmetic(self, kind, inputs)
        if any(isinstance(item, Variable) for item in inputs):
            raise NotImplementedError(f"gradparity cannot follow {node.op} on a variable")
        return self.compute(node, inputs)

    def branch(self, node: Any, choice: Value, inputs: list[Any]) -> list[Any]:
        recording = self.recording
        if any(step.draws for step in recording.stretch([choice], lambda _: False)):
            recording.refuse(
                f"{recording.place.call.name} draws random numbers and branches on them, so one "
                "run does not show all it can do: choose with keras.ops.where"
            )
        chosen = self.decided(node, choice)
        if "branches" in node.attr:
            branches = node.attr["branches"].list.func
            index = int(chosen)
            return self.call_named(branches[index if index < len(branches) else -1].name, inputs)
        return self.call(node, "then_branch" if chosen else "else_branch", inputs)

    def decided(self, node: Any, choice: Value) -> tf.Tensor:
        """An assertion, or a guard against numbers that are not finite, is no way to take."""
        recording = self.recording
        if choice in recording.data and "AssertGuard" not in node.name:
            tests = recording.stretch([choice], recording.is_float)
            if not any(test.name in GUARDS for test in tests):
                recording.note_read_out([choice], is_truth=True)
        return self.tensors[choice]

    def compute(self, node: Any, inputs: list[Value]) -> list[Value]:
        tensors = [self.tensors[value] for value in inputs]
        is_seeded = node.op.startswith("StatelessRandom")
        is_fixed = is_seeded and self.constants.issuperset(inputs)  # the same at every step
        if (kind := DRAWS.get(node.op.removesuffix("V2"))) and not is_fixed:
            key = (kind, *(t.numpy().tobytes() for t in tensors)) if is_seeded else object()
            if key not in self.draws:  # equal seeds give equal numbers
                dtype = attribute(node.attr["dtype"])
                value, numbers = self.recording.draw(kind, tuple(tensors[0].numpy()), dtype.name)
                self.draws[key], self.tensors[value] = value, tf.cast(numbers, dtype)
            return [self.draws[key]]
        is_random = any(word in node.op for word in ("Random", "Multinomial", "TruncatedNormal"))
        if is_random and not (is_fixed or node.op.startswith("StatelessRandomGet")):
            self.recording.refuse_draw(node.op)
        kernel = self.graph.kernel(node)
        results = kernel.run(tensors)
        whole = not any(tensor.dtype.is_floating for tensor in results)
        if node.op in OF_SHAPES or is_fixed or (whole and self.constants.issuperset(inputs)):
            return [self.constant(tensor) for tensor in results]
        return self.add(node.op, kernel, inputs, results)

    def number(self, value: Value) -> Any:
        return np.asarray(self.tensors[value]).tolist()
