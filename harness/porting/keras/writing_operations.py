"""Tensor operations as Keras code."""

from operator import itemgetter
from typing import Any

import keras
import numpy as np

from ..graph import NeedsSizes, Node, Value
from ..sizes import Free, any_free
from ..source.lines import Layer, listing, literal, numbers_text
from ..source.writer import OPERATORS, Writer
from . import parts

MERGES = {"add": "Add", "multiply": "Multiply", "subtract": "Subtract"}
MOST_NUMBERS = 16  # of a constant that is written out


def is_numpy(x: Any) -> bool:
    """NumPy's own operators would try to make an array of a symbolic tensor."""
    return isinstance(x, Value) and (x.made_by("constant") or x.made_by("full"))


class OperationWriter(Writer):
    port = "tensorflow"

    def stock(
        self, kind: str, word: str, first: Any = None, suffix: str = "", **settings: Any
    ) -> Layer:
        """A stock layer with no weights. `first` is its argument that goes without a name."""
        arguments = {
            name: literal(value) for name, value in ({} if first is None else dict([first])).items()
        }
        arguments |= {name: literal(value) for name, value in settings.items()}
        arguments |= {} if self.dtype == "float32" else {"dtype": repr(self.dtype)}
        return self.named(Layer(f"layers.{kind}", arguments, int(first is not None)), word, suffix)

    def dtype_name(self, dtype: str) -> str:
        return {"float": self.dtype, "int": "int32"}.get(dtype, dtype)

    def elementwise(self, node: Node) -> None:
        op, inputs, options = node.op, node.inputs, node.options
        is_even = len(node.reads) == len(inputs) == 2 and inputs[0].shape == inputs[1].shape
        if (
            op in MERGES
            and is_even
            and all(x.dtype == "float" and any_free(x.shape[:1]) for x in inputs)
        ):
            self.line("_layer([_0, _1])", inputs, layer=self.stock(MERGES[op], op))
        elif op in ("hard_silu", "mish"):
            self.line("_layer(_0)", inputs, layer=self.stock("Activation", op, ("activation", op)))
        elif op == "cast":
            self.line(f"ops.cast(_0, {self.dtype_name(options['dtype'])!r})", inputs)
        elif op == "clip":
            low, high = options["low"], options["high"]
            code = "ops.maximum(_0, _1)" if high is None else "ops.clip(_0, _1, _2)"
            self.line("ops.minimum(_0, _2)" if low is None else code, [*inputs, low, high])
        elif op in OPERATORS and not is_numpy(inputs[0]):
            self.line(OPERATORS[op], inputs)
        else:
            self.line(f"ops.{op}({listing(inputs)})", inputs)

    def bare_weight(self, array: Any, trains: bool) -> Layer:
        arguments = {"shape": repr(array.shape)}
        arguments |= {} if trains else {"trainable": "False"}
        arguments |= {} if self.dtype == "float32" else {"dtype": repr(self.dtype)}
        return Layer(self.borrow(parts.learned), arguments, 1, {"trainable": "True"}, [array])

    def write_weight(self, node: Node) -> None:
        array, y = node.options["array"], node.output
        like = self.lines[-1].targets[0] if self.lines else self.inputs[0]
        layer = self.bare_weight(array, bool(node.options.get("trains")))
        cast = (
            "_layer(_0)"
            if y.dtype == "float"
            else f"ops.cast(_layer(_0), {self.dtype_name(y.dtype)!r})"
        )
        self.line(cast, [like], layer=self.own(layer, "constant"))

    def write_constant(self, node: Node) -> None:
        array, dtype = node.options["array"], self.dtype_name(node.output.dtype)
        is_looked_up = any(
            user is None or user.piece is not None for user in self.users[node.output]
        )
        if is_looked_up and np.array_equal(array.ravel(), np.arange(array.size)):
            like = self.lines[-1].targets[0] if self.lines else self.inputs[0]
            zero = f"ops.zeros_like(ops.ravel(_0)[0], {dtype!r})"
            self.line(
                f"{zero} + np.arange({array.size}, dtype={dtype!r}).reshape({array.shape})", [like]
            )
        elif array.size <= MOST_NUMBERS and not is_looked_up:
            self.line(f"np.array({numbers_text(array)}, {dtype!r})", [])
        else:
            self.write_weight(node)

    def write_full(self, node: Node) -> None:
        y = node.output
        ones, dtype = (1,) * y.rank, self.dtype_name(y.dtype)
        self.expanded(self.step(f"np.full({ones}, _0, {dtype!r})", [node.options["value"]]), ones)

    def write_expand(self, node: Node) -> None:
        self.expanded(node.inputs[0], node.inputs[0].shape)

    def expanded(self, x: Value, before: tuple[int, ...]) -> None:
        code, reads = "_0", [x]
        for axis, (old, new) in enumerate(zip(before, self.node.output.shape, strict=True)):
            if old != new and isinstance(new, Free):
                other, other_axis = self.holder(new)
                code = (
                    f"{self.borrow(parts.repeat_like)}({code}, {axis}, _{len(reads)}, {other_axis})"
                )
                reads.append(other)
            elif old != new:
                code = f"ops.repeat({code}, {new}, axis={axis})"
        self.line(code, reads)

    def write_transpose(self, node: Node) -> None:
        order = node.options["order"]
        if order[0]:
            self.line(f"ops.transpose(_0, {order})", node.inputs)
        else:
            self.line(
                "_layer(_0)",
                node.inputs,
                layer=self.stock("Permute", "permute", ("dims", order[1:])),
            )

    def write_reshape(self, node: Node) -> None:
        [x], shape = node.inputs, node.output.shape
        sizes = tuple(-1 if isinstance(size, Free) else size for size in shape)
        added = [
            axis
            for axis in range(len(shape))
            if shape[axis] == 1 and x.shape == shape[:axis] + shape[axis + 1 :]
        ]
        gone = [
            axis
            for axis in range(x.rank)
            if x.shape[axis] == 1 and shape == x.shape[:axis] + x.shape[axis + 1 :]
        ]
        keeps_batch = len(shape) > 1 and x.shape[:1] == shape[:1]
        if keeps_batch and len(shape) == 2 < x.rank and not any_free(x.shape[1:]):
            self.line(
                "_layer(_0)", [x], layer=self.stock("Flatten", "flatten", **self.channels_last())
            )
        elif added or gone:
            self.line(
                f"ops.expand_dims(_0, {added[0]})" if added else f"ops.squeeze(_0, {gone[0]})", [x]
            )
        elif keeps_batch and sizes[1:].count(-1) < 2 and x.dtype == "float":
            self.line(
                "_layer(_0)",
                [x],
                layer=self.stock("Reshape", "reshape", ("target_shape", sizes[1:])),
            )
        elif sizes.count(-1) < 2:
            self.line(f"ops.reshape(_0, {sizes})", [x])
        else:
            raise NeedsSizes("a reshape with several sizes that follow the batch's")

    def channels_last(self) -> dict[str, str]:
        return (
            {}
            if keras.config.image_data_format() == "channels_last"
            else {"data_format": "channels_last"}
        )

    def write_concatenate(self, node: Node) -> None:
        axis, y = node.options["axis"], node.output
        if axis and y.dtype == "float" and not any(map(is_numpy, node.inputs)):
            settings = {} if axis == y.rank - 1 else {"axis": axis}
            layer = self.stock("Concatenate", "concatenate", **settings)
            layer.defaults["axis"] = "-1"
            self.line(f"_layer([{listing(node.inputs)}])", node.inputs, layer=layer)
        else:
            self.line(f"ops.concatenate([{listing(node.inputs)}], axis={axis})", node.inputs)

    def write_stack(self, node: Node) -> None:
        self.line(f"ops.stack([{listing(node.inputs)}], axis={node.options['axis']})", node.inputs)

    def write_flip(self, node: Node) -> None:
        self.line(f"ops.{node.op}(_0, axis={node.options['axis']})", node.inputs)

    write_cumsum = write_flip

    def write_causal_mask(self, node: Node) -> None:
        self.line("ops.tril(ops.ones_like(_0)) > 0", node.inputs)

    def write_real_steps(self, node: Node) -> None:
        self.line(f"{self.borrow(parts.real_steps)}(_0)", node.inputs)

    def write_reduce(self, node: Node) -> None:
        [x], (function, axes, keepdims) = (
            node.inputs,
            itemgetter("function", "axes", "keepdims")(node.options),
        )
        if function == "first_max" and self.training:
            code = "_0"
            for axis in reversed(axes):
                code = f"{self.borrow(parts.first_max)}({code}, {axis})"
            self.line(
                code if keepdims else f"ops.squeeze({code}, {axes[0] if len(axes) == 1 else axes})",
                [x],
            )
            return
        function = function.removeprefix("first_")
        settings: dict[str, Any] = {"keepdims": True} if keepdims else {}
        is_pooling = x.rank in (3, 4) and axes == tuple(range(1, x.rank - 1)) and x.dtype == "float"
        if is_pooling and function in ("mean", "max") and not self.has_masks():
            kind = f"Global{'Average' if function == 'mean' else 'Max'}Pooling{len(axes)}D"
            self.line(
                "_layer(_0)",
                [x],
                layer=self.stock(kind, "pool", **settings, **self.channels_last()),
            )
        else:
            axis = (
                None
                if function == "argmax" and len(axes) > 1
                else axes[0]
                if len(axes) == 1
                else axes
            )
            self.line(
                f"ops.{function}(_0, axis={axis}{', keepdims=True' if keepdims else ''})", [x]
            )

    def has_masks(self) -> bool:
        """Keras hands a recurrent layer's mask on, and pooling layers would heed it."""
        return any(
            node.op in ("rnn", "lstm", "gru") and node.inputs[1] for node in self.graph.nodes
        )

    def write_pad(self, node: Node) -> None:
        self.padded(node.inputs[0], **node.options, targets=node.outputs)

    def padded(
        self, x: Value, margins: Any, value: float, mode: str = "constant", targets: Any = None
    ) -> Value:
        inner, suffix = tuple(margins[1:-1]), "" if targets or not self.node.place.name else "_pad"
        targets = targets or [Value(())]
        if mode != "constant":
            return self.line(f"ops.pad(_0, {tuple(margins)}, {mode!r})", [x], targets)
        if value or len(inner) not in (1, 2) or any(margins[0] + margins[-1]) or x.dtype != "float":
            return self.line(
                f"ops.pad(_0, {tuple(margins)}, constant_values=_1)", [x, value], targets
            )
        padding = (
            inner[0][0] if len(set(sum(inner, ()))) == 1 else inner[0] if len(inner) == 1 else inner
        )
        layer = self.stock(
            f"ZeroPadding{len(inner)}D", "pad", ("padding", padding), suffix, **self.channels_last()
        )
        return self.line("_layer(_0)", [x], targets, layer)

    def write_resize(self, node: Node) -> None:
        [x], size = node.inputs, node.output.shape[1:3]
        is_aligned = node.options.get("align") != "edges"
        if any_free(size) or (is_aligned and any_free(x.shape[1:])):
            raise NeedsSizes("resizing to a size that follows the input's")
        if is_aligned:
            self.line(f"{self.borrow(parts.resize_corners)}(_0, {size})", [x])
        else:
            layer = self.stock(
                "Resizing", "resize", height=size[0], width=size[1], **self.channels_last()
            )
            self.line("_layer(_0)", [x], layer=layer)
