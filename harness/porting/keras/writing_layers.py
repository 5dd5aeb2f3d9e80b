"""Layers of the catalogue as Keras code. The port says which class is exact, and holds the weights
as that class does."""

import math
from typing import Any

from keras import layers

from ...names import name_of
from ...pieces import Spec, changed
from ...siblings import ports
from ...siblings import reference as ref
from ..graph import NeedsSizes, Node, Untranslatable, Value
from ..layouts import has_channels
from ..sizes import any_free, to_first
from ..source.lines import Layer, snake_case
from .writing_operations import OperationWriter

OWN = {"kink": "right", "threshold": math.inf, "running_variance": "biased", "trains_padding": True}
NAMED: dict[
    str, Spec
] = {  # the activations that a layer takes by name, with the options that they then have
    **{name: {} for name in ("relu6", "sigmoid", "tanh", "silu", "hard_sigmoid")},
    "relu": {"slope_at_zero": 0},
    "elu": {"alpha": 1},
    "selu": {"kink": "right"},
    "softplus": {"threshold": math.inf},
    "gelu": {"approximate": False},
}
REVERSIBLE = "layers.ReversibleEmbedding"
DEPTHWISE = {3: layers.DepthwiseConv1D, 4: layers.DepthwiseConv2D}


class LayerWriter(OperationWriter):
    def layer_of(self, built: Any, kind: type | None = None, **changes: Any) -> Layer:
        kind, extras = kind or type(built), self.node.extras if built.weights else {}
        if not self.training and ports.spelling.is_ours(kind) and self.dtype == "float32":
            raise Untranslatable(
                "no stock layer does this; with training=True the source defines one"
            )
        for name, extra in extras.items():
            if not self.builder.is_builtin(extra):
                raise Untranslatable(f"its {name}, which is not one of Keras' own")
            changes[name] = self.spelling.argument(name, extra, None)
        layer = self.spelled(kind, self.spelling.settings_of(built) | {"name": None} | changes)
        if lost := extras.keys() - layer.arguments.keys():
            raise Untranslatable(f"its {min(lost)}")
        layer.arrays = [weight.numpy() for weight in built.weights]
        if built.trainable and name_of(built) != "FixedScaleBatchNorm":
            for place, weight in enumerate(built.weights):
                if not weight.trainable and not weight.name.startswith(("moving", "num_batches")):
                    layer.after.append(f"_layer.weights[{place}].trainable = False")
        return layer

    def piece(self, node: Node) -> None:
        x, piece = node.inputs[0], self.settled(node, **OWN)
        shape = tuple(x.shape[axis] for axis in to_first(x.rank)) if has_channels(node) else x.shape
        changes: dict[str, Any] = {}
        if node.op in ("batch_norm", "dense"):
            shape = (x.shape[0], x.shape[-1])
        elif isinstance(piece, ref.LayerNorm):
            sizes = x.shape[-len(piece.axes) :]
            shape = (1, 1, *sizes) if len(sizes) == 3 else (1, *sizes)  # which is no image
            changes |= {"axis": list(piece.axes)} if len(sizes) > 1 else {}
        is_fixed = node.op == "batch_norm" and set(piece.frozen) >= piece.arrays().keys() & {
            "weight",
            "bias",
        }
        if is_fixed and (piece.trains_on == "running" or (piece.frozen and not self.training)):
            piece = changed(
                piece, trains_on="batch", running_variance="biased", momentum=float(piece.momentum)
            )
            changes["trainable"], piece.frozen = False, ()
        self.call_parts(node, x, self.spec(piece, shape), changes)

    def write_dense(self, node: Node) -> None:
        """Keras has one way to tie weights: an embedding that can be called in reverse."""
        owner, _, embedding = self.owners.get(node.weights.get("weight", ""), (node, "", Layer("")))
        if owner.op != "embedding" or embedding.kind not in ("layers.Embedding", REVERSIBLE):
            self.piece(node)
            return
        embedding.kind, embedding.is_shared, bias = REVERSIBLE, True, node.piece.bias
        if bias is None:
            self.line("_layer(_0, reverse=True)", node.inputs, layer=embedding)
            return
        y = self.step("_layer(_0, reverse=True)", node.inputs, embedding)
        layer = self.named(
            self.bare_weight(bias, "bias" not in node.piece.frozen), "dense", "_bias"
        )
        self.line("_0 + _layer(_0)", [y], layer=layer)

    def call_parts(self, node: Node, x: Value, spec: Spec, changes: dict[str, Any]) -> None:
        """A port may need padding before a layer, or cropping after it."""
        parts = self.spelling.parts_of(self.builder.layer(spec, self.dtype))
        for built in parts:
            targets, is_main = (
                node.outputs if built is parts[-1] else [Value(())],
                len(parts) == 1 or built.weights,
            )
            word = snake_case(name_of(built))
            if "ZeroPadding" in name_of(built):
                x = self.padded(x, ((0, 0), *ref.windows.by_axis(spec["margins"]), (0, 0)), 0.0)
                continue
            if not is_main and "Pool" not in name_of(built):
                layer = self.named(self.layer_of(built), word, "_crop")
                x = self.line("_layer(_0)", [x], targets, layer)
                continue
            kind = self.stock_kind(built, spec, changes)
            if built is parts[-1] and hasattr(built, "activation") and built.weights:
                targets = self.fold_activation(node, changes)
            if spec.get("padding") == "same" and hasattr(built, "padding") and len(parts) == 1:
                changes["padding"] = "same"
            layer = self.own(
                self.layer_of(built, kind, **changes), node.op if len(parts) == 1 else word
            )
            x = self.line(
                "_layer(_0, training=True)" if node.active else "_layer(_0)", [x], targets, layer
            )

    def stock_kind(self, built: Any, spec: Spec, changes: dict[str, Any]) -> type:
        if spec["kind"] not in ("conv1d", "conv2d"):
            return type(built)
        shape, extras = spec["input_shape"], self.node.extras
        is_depthwise = spec["groups"] == shape[1] and len(set(spec["stride"])) == 1
        is_depthwise &= not any(name.startswith("kernel") for name in extras)
        user = DEPTHWISE[len(shape)] if is_depthwise else type(built)
        kind = self.spelling.stock_class(user, type(built), self.spelling.settings_of(built))
        if kind is user and is_depthwise:
            changes["depth_multiplier"] = built.filters // shape[1]
        return kind

    def fold_activation(self, node: Node, changes: dict[str, Any]) -> list[Value]:
        [user, *others] = self.users[node.output]
        is_own = user is not None and user.place.title == node.place.title
        is_penalized = "activity_regularizer" in node.extras
        is_shared = any(
            other is not node and other.weights == node.weights for other in self.graph.nodes
        )
        if (
            user
            and not others
            and self.has_name(user)
            and (is_own or not (is_penalized or is_shared))
        ):
            changes["activation"] = user.op
            self.done.add(user)
            return user.outputs
        if is_own and is_penalized:
            raise Untranslatable("its activity_regularizer, after this activation")
        return node.outputs

    def has_name(self, node: Node) -> bool:
        if node.op in ("softmax", "log_softmax"):
            return node.piece.axis == node.output.rank - 1
        if node.op not in NAMED or (node.op == "gelu" and self.dtype == "float64"):
            return node.op in ("hard_silu", "mish")
        piece = self.settled(node, **OWN)
        return all(getattr(piece, name) == value for name, value in NAMED[node.op].items())

    def write_softmax(self, node: Node) -> None:
        if self.has_name(node):
            layer = self.stock("Activation", node.op, ("activation", node.op))
            self.line("_layer(_0)", node.inputs, layer=layer)
        else:
            self.line(f"ops.{node.op}(_0, axis={node.piece.axis})", node.inputs)

    write_log_softmax = write_softmax

    def write_gelu(self, node: Node) -> None:
        if node.piece.approximate and self.dtype == "float32":
            self.line("ops.gelu(_0, approximate=True)", node.inputs)
        else:
            self.piece(node)

    def write_clip(self, node: Node) -> None:
        """A capped layer passes no gradient at its limits, where `ops.clip` does."""
        if node.piece is None:
            self.elementwise(node)
        elif self.training or node.piece.low == 0:
            self.piece(node)
        else:
            self.line("ops.clip(_0, _1, _2)", [*node.inputs, node.piece.low, node.piece.high])

    def write_softplus(self, node: Node) -> None:
        threshold = self.settled(node, **OWN).threshold
        if threshold < 40:
            self.line("ops.where(_0 > _1, _0, ops.softplus(_0))", [*node.inputs, threshold])
        else:
            self.piece(node)

    def write_dropout(self, node: Node) -> None:
        if node.piece.whole_channels and node.output.rank in (3, 4):
            kind = f"SpatialDropout{node.output.rank - 2}D"
            layout = self.channels_last() if node.output.rank == 4 else {}
            layer = self.stock(kind, "dropout", ("rate", node.piece.rate), **layout)
        else:
            layer = self.stock("Dropout", "dropout", ("rate", node.piece.rate))
        self.line(
            "_layer(_0, training=True)" if node.active else "_layer(_0)", node.inputs, layer=layer
        )

    def write_max_pool2d(self, node: Node) -> None:
        [x], piece = node.inputs, node.piece
        spec = self.spec(piece, [x.shape[axis] for axis in to_first(x.rank)])
        is_max, margins = (
            isinstance(piece, ref.MaxPool),
            ((0, 0), *ref.windows.by_axis(spec["margins"]), (0, 0)),
        )
        is_stock = piece.pad_value == -math.inf if is_max else not piece.count_padding
        if not any(spec["margins"]) or (spec["padding"] == "same" and is_stock):
            self.call_parts(node, x, spec, {})
            return
        if piece.padding == "same" and any_free(x.shape[1:]) and max(spec["stride"]) > 1:
            raise NeedsSizes("padding that follows the input's size")
        value = piece.pad_value if is_max else 0.0
        if value == -math.inf and (x.made_by("relu") or x.made_by("relu6")):
            value = 0.0  # which never beats what a ReLU gives
        spec |= {"margins": (0,) * len(spec["margins"]), "padding": ()}
        if is_max or piece.count_padding:
            self.call_parts(node, self.padded(x, margins, value), spec, {})
        else:
            window = f"{spec['size']}, {spec['stride']}, data_format='channels_last'"
            pool = f"ops.average_pool(ops.pad({{}}, {margins}), {window})"
            share = self.step(pool.format("ops.ones_like(_0)"), [x])
            self.line(f"{pool.format('_0')} / _1", [x, share])

    write_max_pool1d = write_avg_pool1d = write_avg_pool2d = write_max_pool2d

    def write_upsample2d(self, node: Node) -> None:
        piece = node.piece
        if piece.mode == "bilinear" and piece.align == "corners":
            self.write_resize(node)
            return
        is_stock = piece.mode == "nearest" or (piece.align, self.dtype) == ("edges", "float32")
        if not is_stock and any_free(node.output.shape[1:]):
            raise NeedsSizes("this kind of upsampling")
        self.piece(node)

    def write_pixel_shuffle(self, node: Node) -> None:
        if self.training:
            self.piece(node)
            return
        [x], n = node.inputs, node.piece.factor
        if any_free(x.shape[1:]):
            raise NeedsSizes("a pixel shuffle")
        is_first, channels = node.piece.order == "channels_first", node.output.shape[-1]
        squares = (-1, *x.shape[1:3], *((channels, n, n) if is_first else (n, n, channels)))
        order = (0, 1, 4, 2, 5, 3) if is_first else (0, 1, 3, 2, 4, 5)
        y = self.step(f"ops.transpose(ops.reshape(_0, {squares}), {order})", [x])
        self.line(f"ops.reshape(_0, {(-1, *node.output.shape[1:])})", [y])
