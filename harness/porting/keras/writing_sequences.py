"""Recurrent and attention layers as Keras code."""

from typing import Any

from keras import layers

from ...pieces import changed
from ..graph import Node, Untranslatable, Value
from ..pieces import with_gates
from ..source.lines import listing
from .writing_layers import LayerWriter


class SequenceWriter(LayerWriter):
    def recurrent(self, node: Node) -> None:
        x, mask, *state = node.inputs
        piece = self.with_one_bias(with_gates(node.piece, "zrn"))
        targets, changes = self.recurrent_outputs(node)
        piece = changed(
            piece, masked=mask is not None, returns="all" if self.users[node.output] else "last"
        )
        built = self.builder.layer(self.spec(piece, x.shape) | {"shared_mask": True}, self.dtype)
        if piece.bidirectional:
            inner = self.layer_of(built.forward_layer, zero_output_for_mask=False, **changes)
            inner.arguments.pop("trainable", None)
            extras, node.extras = node.extras, {}
            layer, node.extras = self.layer_of(built), extras
            layer.arguments["layer"] = inner.call()
        else:
            layer = self.layer_of(built, **changes)
        arguments = [
            "_0",
            *(["mask=_1"] if mask else []),
            *([f"initial_state=[{listing(state, 2)}]"] if state else []),
        ]
        self.line(f"_layer({', '.join(arguments)})", node.inputs, targets, self.own(layer, node.op))

    def with_one_bias(self, piece: Any) -> Any:
        """Two biases are as their sum, unless both train: their sum then moves twice as fast."""
        both_train = {"bias", "recurrent_bias"} <= set(piece.trainable())
        if (
            piece.recurrent_bias is None
            or getattr(piece, "reset_after", False)
            or (both_train and self.training)
        ):
            return piece
        trains = {"bias", "recurrent_bias"} & set(piece.trainable())
        frozen = (
            *(name for name in piece.frozen if "bias" not in name),
            *([] if trains else ["bias"]),
        )
        bias = piece.recurrent_bias + (0 if piece.bias is None else piece.bias)
        return changed(piece, bias=bias, recurrent_bias=None, frozen=frozen)

    def recurrent_outputs(self, node: Node) -> tuple[list[Value], dict[str, Any]]:
        """What the layer is to return, and the setting for that."""
        used = [y for y in node.outputs if self.users[y]]
        last = node.outputs[1 :: node.piece.state_size]
        if used == [node.output] or (used == last and len(last) == 1):
            return used, {}
        [user, *others] = {user for y in used for user in self.users[y]}
        is_joined = user and user.op == "concatenate" and user.options["axis"] == 1
        if is_joined and not others and used == last == user.inputs:
            self.done.add(user)
            return user.outputs, {}
        return node.outputs, {"return_state": True}

    def write_self_attention(self, node: Node) -> None:
        query, key, value, keys, pairs, queries = node.inputs
        built = self.builder.layer(self.spec(node.piece, query.shape), self.dtype).layer
        rate = node.options["dropout"] if node.in_training or node.active else 0.0
        if rate and not isinstance(built, layers.MultiHeadAttention):
            raise Untranslatable("dropout in attention that needs a class of its own")
        arguments = ["_0", "_2", *(["_1"] if key is not value else [])]
        masks = zip(
            (keys, pairs, queries),
            ("ops.expand_dims(_3, 1)", "_4", "ops.expand_dims(_5, 2)"),
            strict=True,
        )
        if codes := [code for mask, code in masks if mask]:
            arguments.append(f"attention_mask={' & '.join(codes)}")
        arguments += ["use_causal_mask=True"] if node.piece.causal else []
        arguments += ["training=True"] if node.active and rate else []
        built.trainable = bool(node.piece.trainable())
        layer = self.own(self.layer_of(built, dropout=rate), "attention")
        self.line(f"_layer({', '.join(arguments)})", node.inputs, layer=layer)
