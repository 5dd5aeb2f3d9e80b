"""TensorFlow's operations, in the graph's terms."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...pieces import from_spec
from ..graph import Untranslatable, Value, dtype_of
from .layers import weight

if TYPE_CHECKING:
    from .reader import Reader

ELEMENTWISE = {
    "AddV2": "add",
    "Add": "add",
    "BiasAdd": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv": "divide",
    "Pow": "power",
    "Neg": "negative",
    "SelectV2": "where",
    "NotEqual": "not_equal",
    "LessEqual": "less_equal",
    "GreaterEqual": "greater_equal",
    "LogicalAnd": "logical_and",
    "LogicalOr": "logical_or",
    "LogicalNot": "logical_not",
    "StopGradient": "stop_gradient",
    **{name: name.lower() for name in ("Maximum", "Minimum", "Equal", "Less", "Greater", "Abs")},
    **{name: name.lower() for name in ("Square", "Sqrt", "Rsqrt", "Exp", "Log", "Log1p", "Erf")},
    **{name: name.lower() for name in ("Sin", "Cos")},
}
ACTIVATIONS = {"LogSoftmax": "log_softmax", "LeakyRelu": "leaky_relu"} | {
    name: name.lower()
    for name in ("Relu", "Relu6", "Sigmoid", "Tanh", "Elu", "Selu", "Softplus", "Softmax")
}
RANDOM = "random numbers that are not a Dropout layer's"
REDUCTIONS = "Mean", "Sum", "Max", "Min", "Any", "All"


def translate(reader: "Reader", operation: Any) -> Any:
    graph, kind, inputs, option = (
        reader.graph,
        operation.type,
        list(operation.inputs),
        operation.get_attr,
    )
    if kind == "ReadVariableOp" and reader.variable(inputs[0]):
        return weight(reader, *reader.variable(inputs[0]))
    if "Random" in kind:
        raise Untranslatable(RANDOM)
    if not all(y.shape.is_fully_defined() for y in operation.outputs) or any(
        map(reader.variable, inputs)
    ):
        raise Untranslatable(describe(kind))
    shape = tuple(operation.outputs[0].shape)
    if kind in ELEMENTWISE and not (kind == "BiasAdd" and option("data_format") == b"NCHW"):
        return graph.elementwise(ELEMENTWISE[kind], *map(reader.value, inputs))
    if kind in ("Split", "SplitV"):
        x, axis = (inputs[1], inputs[0]) if kind == "Split" else (inputs[0], inputs[2])
        axis = int(reader.array(axis))
        return graph.split(reader.value(x), axis, [y.shape[axis] for y in operation.outputs])
    if kind == "ConcatV2":
        return graph.concatenate(list(map(reader.value, inputs[:-1])), reader.array(inputs[-1]))
    if kind == "Pack":
        return graph.stack(list(map(reader.value, inputs)), option("axis"))
    x = reader.value(inputs[0])
    if not isinstance(x, Value):
        raise Untranslatable(describe(kind))
    if kind in ACTIVATIONS:
        spec: dict[str, Any] = {"kind": ACTIVATIONS[kind], "kink": "right"}
        spec |= {"slope": float(str(np.float32(option("alpha"))))} if kind == "LeakyRelu" else {}
        return graph.layer(from_spec(spec), x, shape).output
    if kind in REDUCTIONS:
        return graph.reduce(kind.lower(), x, reader.array(inputs[1]), option("keep_dims"))
    match kind:
        case "Identity" | "EnsureShape":
            return x
        case "IdentityN":  # around a custom gradient, which the check at the end will try
            return [reader.value(each) if each.ref() in reader.values else x for each in inputs]
        case "Reshape" | "Squeeze" | "ExpandDims":
            return graph.reshape(x, shape)
        case "Cast" if option("DstT").size >= 4 or not option("DstT").is_floating:
            return graph.cast(x, dtype_of(np.empty(0, option("DstT").as_numpy_dtype)))
        case "Transpose":
            return graph.transpose(x, reader.array(inputs[1]))
        case "StridedSlice":
            return graph.index(x, slices(option, *map(reader.array, inputs[1:])))
        case "Slice":
            ends = zip(reader.array(inputs[1]).tolist(), shape, strict=True)
            return graph.index(x, [slice(start, start + size) for start, size in ends])
        case "Unpack":
            return [graph.along(x, option("axis"), place) for place in range(option("num"))]
        case "Pad" | "PadV2":
            return graph.pad(x, *map(reader.array, inputs[1:]))
        case "MirrorPad" if option("mode") == b"REFLECT":
            return graph.pad(x, reader.array(inputs[1]), mode="reflect")
        case "ReverseV2":
            for axis in reader.array(inputs[1]).tolist():
                x = graph.add("flip", [x], shape, axis=axis % x.rank)
            return x
        case "Cumsum" if not (option("exclusive") or option("reverse")):
            return graph.add("cumsum", [x], shape, axis=int(reader.array(inputs[1])) % x.rank)
        case "ArgMax":
            return graph.reduce("argmax", x, reader.array(inputs[1]))
        case "BroadcastTo" | "Tile":
            x = graph.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
            if all(old in (1, new) for old, new in zip(x.shape, shape, strict=True)):
                return graph.add("expand", [x], shape)
        case "AddN":
            for other in inputs[1:]:
                x = graph.elementwise("add", x, reader.value(other))
            return x
        case "SquaredDifference":
            return graph.elementwise(
                "square", graph.elementwise("subtract", x, reader.value(inputs[1]))
            )
        case "Reciprocal":
            return graph.elementwise("divide", 1.0, x)
        case "Einsum":
            return graph.einsum(option("equation").decode(), list(map(reader.value, inputs)))
        case "MatMul" | "BatchMatMulV2" | "BatchMatMulV3":
            flags = ("transpose_a", "transpose_b") if kind == "MatMul" else ("adj_x", "adj_y")
            factors = zip((x, reader.value(inputs[1])), map(option, flags), strict=True)
            return graph.add(
                "matmul", [graph.swap(v, -2, -1) if t else v for v, t in factors], shape
            )
        case "ResizeBilinear" if option("half_pixel_centers") or option("align_corners"):
            align = "corners" if option("align_corners") else "edges"
            first = graph.transpose(x, (0, 3, 1, 2))
            y = graph.add("resize", [first], (*first.shape[:2], *shape[1:3]), align=align)
            return graph.transpose(y, (0, 2, 3, 1))
    raise Untranslatable(describe(kind))


def describe(kind: str) -> str:
    if kind.endswith(("If", "While", "Case")):
        return "a branch or a loop that depends on the data"
    if kind.endswith("PartitionedCall"):
        return "a tf.function or a SavedModel, whose layers cannot be seen"
    return f"the operation {kind}"


def slices(option: Any, starts: Any, stops: Any, steps: Any) -> list[Any]:
    key: list[Any] = []
    for place, bounds in enumerate(
        zip(starts.tolist(), stops.tolist(), steps.tolist(), strict=True)
    ):
        flags = {
            n
            for n in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
            if option(f"{n}_mask") >> place & 1
        }
        start, stop, step = bounds
        if "ellipsis" in flags or "new_axis" in flags:
            key.append(... if "ellipsis" in flags else None)
        elif "shrink_axis" in flags:
            key.append(start)
        elif step < 0:
            raise Untranslatable("a slice that steps backwards: use flip")
        else:
            key.append(
                slice(
                    None if "begin" in flags else start or None,
                    None if "end" in flags else stop,
                    None if step == 1 else step,
                )
            )
    return key
