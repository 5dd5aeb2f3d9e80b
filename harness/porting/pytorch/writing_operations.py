"""Tensor operations as PyTorch code."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from ...siblings import load_port
from ..graph import Node, Untranslatable, Value
from ..sizes import Free, any_free
from ..source.lines import Layer, listing, literal, numbers_text
from ..source.writer import OPERATORS, Writer

images = load_port("torch", "images")
CODES = OPERATORS | {
    "equal": "_0 == _1",
    "not_equal": "_0 != _1",
    "stop_gradient": "_0.detach()",
    "hard_silu": "F.hardswish(_0)",
    "mish": "F.mish(_0)",
    "matmul": "_0 @ _1",
    "causal_mask": "torch.ones_like(_0, dtype=torch.bool).tril()",
}
MODULES = {"hard_silu": "Hardswish", "mish": "Mish"}
MOST_NUMBERS = 16  # of a constant that is written out


def module(kind: str, *arguments: Any) -> Layer:
    return Layer(
        f"nn.{kind}", {str(n): literal(x) for n, x in enumerate(arguments)}, len(arguments)
    )


class OperationWriter(Writer):
    port = "torch"

    def function(
        self, code: str, reads: Sequence[Any], as_layer: Layer | None, targets: Any = None
    ) -> Value:
        """A line that a chain of layers would have as this layer."""
        if as_layer:
            as_layer.name = self.node.place.name or as_layer.kind.removeprefix("nn.").lower()
        return self.line(code, reads, targets, as_layer=as_layer)

    def dtype_code(self, dtype: str) -> str:
        return "torch." + {"float": self.dtype, "int": "long"}.get(dtype, dtype)

    def elementwise(self, node: Node) -> None:
        op, inputs, options = node.op, node.inputs, node.options
        if op in ("maximum", "minimum") and len(node.reads) == 1:
            [number] = (x for x in inputs if not isinstance(x, Value))
            self.line(f"_0.clamp({'min' if op == 'maximum' else 'max'}=_1)", [*node.reads, number])
        elif op == "cast":
            self.line(f"_0.to({self.dtype_code(options['dtype'])})", inputs)
        elif op == "clip":
            limits = options["low"], options["high"]
            given = [
                f"{name}=_{n + 1}" for n, name in enumerate(("min", "max")) if limits[n] is not None
            ]
            as_layer = None if None in limits else module("Hardtanh", *limits)
            self.function(f"_0.clamp({', '.join(given)})", [*inputs, *limits], as_layer)
        else:
            as_layer = module(MODULES[op]) if op in MODULES else None
            self.function(CODES.get(op, f"torch.{op}({listing(inputs)})"), inputs, as_layer)

    def write_weight(self, node: Node) -> None:
        array, y = node.options["array"], node.output
        dtype = (
            ""
            if (y.dtype, self.dtype) == ("float", "float32")
            else f", dtype={self.dtype_code(y.dtype)}"
        )
        data = f"torch.zeros({array.shape}{dtype})"
        if node.op == "constant" and array.size <= MOST_NUMBERS:
            data = f"torch.tensor({numbers_text(array)}{dtype})"
        kind = "nn.Parameter" if node.options.get("trains") else "nn.Buffer"
        self.line(
            "_layer",
            [],
            layer=self.own(Layer(kind, {"data": data}, 1, arrays={"": array}), "constant"),
        )

    write_constant = write_weight

    def size_code(self, size: Any, reads: list[Any]) -> str:
        if not isinstance(size, Free):
            return str(size)
        value, axis = self.holder(size)
        reads.append(value)
        return f"_{len(reads) - 1}.shape[{axis}]"

    def write_full(self, node: Node) -> None:
        reads: list[Any] = [
            self.lines[-1].targets[0] if self.lines else self.inputs[0],
            node.options["value"],
        ]
        sizes = ", ".join(self.size_code(size, reads) for size in node.output.shape)
        self.line(f"_0.new_full([{sizes}], _1, dtype={self.dtype_code(node.output.dtype)})", reads)

    def write_expand(self, node: Node) -> None:
        reads, pairs = list(node.inputs), zip(node.inputs[0].shape, node.output.shape, strict=True)
        sizes = ("-1" if old == new else self.size_code(new, reads) for old, new in pairs)
        self.line(f"_0.expand({', '.join(sizes)})", reads)

    def write_transpose(self, node: Node) -> None:
        order = node.options["order"]
        moved = [axis for place, axis in enumerate(order) if place != axis]
        self.line(
            f"_0.transpose({moved[1]}, {moved[0]})" if len(moved) == 2 else f"_0.permute{order}",
            node.inputs,
        )

    def write_reshape(self, node: Node) -> None:
        [x], shape = node.inputs, node.output.shape
        if len(shape) < x.rank and len(shape) > 1 and x.shape[: len(shape) - 1] == shape[:-1]:
            self.function(
                f"_0.flatten({len(shape) - 1})", [x], module("Flatten") if len(shape) == 2 else None
            )
            return
        if x.rank == 2 < len(shape) and x.shape[0] == shape[0] and not any_free(shape[1:]):
            self.function(f"_0.unflatten(1, {shape[1:]})", [x], module("Unflatten", 1, shape[1:]))
            return
        for axis, size in enumerate(shape):
            if size == 1 and x.shape == shape[:axis] + shape[axis + 1 :]:
                self.line(f"_0.unsqueeze({axis})", [x])
                return
        free = [axis for axis, size in enumerate(shape) if isinstance(size, Free)]
        inferred = next(
            (axis for axis in free if shape[axis] not in x.shape), free[-1] if free else None
        )
        reads = [x]
        sizes = [
            "-1" if axis == inferred else self.size_code(size, reads)
            for axis, size in enumerate(shape)
        ]
        self.line(f"_0.reshape({', '.join(sizes) or '()'})", reads)

    def write_concatenate(self, node: Node) -> None:
        function = "cat" if node.op == "concatenate" else "stack"
        self.line(
            f"torch.{function}([{listing(node.inputs)}], dim={node.options['axis']})", node.inputs
        )

    write_stack = write_concatenate

    def write_flip(self, node: Node) -> None:
        self.line(f"_0.{node.op}({node.options['axis']})", node.inputs)

    write_cumsum = write_flip

    def write_real_steps(self, node: Node) -> None:
        self.line(f"{self.borrow(load_port('torch', 'sequences').real_steps)}(_0)", node.inputs)

    def write_reduce(self, node: Node) -> None:
        [x], (function, axes, keepdims) = (
            node.inputs,
            itemgetter("function", "axes", "keepdims")(node.options),
        )
        is_pooling = x.rank in (3, 4) and axes == tuple(range(2, x.rank))
        function = (
            "first_max" if function == "max" and is_pooling and not self.training else function
        )
        pool = {"mean": "Avg", "first_max": "Max"}.get(function)
        if is_pooling and pool and x.dtype == "float":
            pooled = node.outputs if keepdims else [Value(())]
            name = f"adaptive_{pool.lower()}_pool{len(axes)}d"
            y = self.function(
                f"F.{name}(_0, 1)", [x], module(f"Adaptive{pool}Pool{len(axes)}d", 1), pooled
            )
            if not keepdims:
                self.line("_0.flatten(1)", [y], as_layer=Layer("nn.Flatten", name="flatten"))
            return
        dims = (
            [f"dim={axes[0] if len(axes) == 1 else axes}"]
            if len(axes) < x.rank or function != "argmax"
            else []
        )
        arguments = ", ".join(
            [
                *dims,
                *(["correction=0"] if function == "var" else []),
                *(["keepdim=True"] if keepdims else []),
            ]
        )
        if function == "first_max" and len(axes) > 1:
            raise Untranslatable("max pooling over these axes")
        name = {"max": "amax", "min": "amin", "first_max": "max"}.get(function, function)
        self.line(f"_0.{name}({arguments})" + (".values" if function == "first_max" else ""), [x])

    def write_pad(self, node: Node) -> None:
        margins, value, mode = itemgetter("margins", "value", "mode")(node.options)
        while len(margins) > 2 - (node.output.rank < 4) and not any(margins[0]):
            margins = margins[1:]
        pad = images.last_axis_first(tuple(np.ravel(margins).tolist()))
        if mode != "constant":
            self.line(f"F.pad(_0, {pad}, mode={mode!r})", node.inputs)
        elif value:
            self.line(f"F.pad(_0, {pad}, value=_1)", [*node.inputs, value])
        else:
            self.function(
                f"F.pad(_0, {pad})",
                node.inputs,
                module(f"ZeroPad{len(margins)}d", pad) if len(margins) < 3 else None,
            )

    def write_resize(self, node: Node) -> None:
        reads = list(node.inputs)
        size = ", ".join(self.size_code(size, reads) for size in node.output.shape[2:])
        corners = node.options["align"] == "corners"
        self.line(f"F.interpolate(_0, ({size}), mode='bilinear', align_corners={corners})", reads)
