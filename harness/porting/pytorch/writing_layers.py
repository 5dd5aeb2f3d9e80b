"""Layers of the catalogue as PyTorch code. The port says which class is exact, and holds the
weights as that class does."""

from typing import Any

import numpy as np
from torch import nn

from ...names import name_of
from ...pieces import changed
from ...siblings import ports
from ...siblings import reference as ref
from ..graph import NeedsSizes, Node, Untranslatable, Value
from ..pieces import with_gates
from ..sizes import any_free
from ..source.lines import Layer, snake_case
from . import parts
from .writing_operations import OperationWriter

OWN = {"kink": "left", "threshold": 20.0, "running_variance": "unbiased"}
FUNCTIONS = {  # of the layers that `forward` reads better without
    **{
        f"nn.{name}": f"F.{name.lower()}"
        for name in ("ReLU", "ReLU6", "ELU", "SELU", "GELU", "SiLU")
    },
    **{f"nn.{name}": f"F.{name.lower()}" for name in ("Softplus", "Hardsigmoid", "Softmax")},
    "nn.Sigmoid": "torch.sigmoid",
    "nn.Tanh": "torch.tanh",
    "nn.LeakyReLU": "F.leaky_relu",
    "nn.LogSoftmax": "F.log_softmax",
}


class LayerWriter(OperationWriter):
    def write(self, node: Node) -> None:
        for name in node.extras:
            what = (
                f"its {name}, which a PyTorch layer has no place for; training=False leaves it out"
            )
            self.graph.refusals.append(node.place.refusal(what))
        super().write(node)

    def layer_of(self, built: nn.Module, **changes: Any) -> Layer:
        settings = self.spelling.settings_of(built) | {"frozen": ()} | changes
        if len(settings.get("normalized_shape", ())) == 1:
            settings["normalized_shape"] = settings["normalized_shape"][0]
        layer = self.spelled(type(built), settings)
        return self.holding(layer, built)

    def holding(self, layer: Layer, built: nn.Module) -> Layer:
        layer.arrays = {name: tensor.numpy() for name, tensor in built.state_dict().items()}
        parameters = dict(built.named_parameters())
        frozen = [name for name, parameter in parameters.items() if not parameter.requires_grad]
        if frozen and len(frozen) == len(parameters):
            layer.after.append("_layer.requires_grad_(False)")
        else:
            layer.after += (f"_layer.{name}.requires_grad_(False)" for name in frozen)
        for name in ("weight", "bias") if "Norm" in name_of(built) and parameters else ():
            if getattr(built, name, 0) is None and layer.arguments.get(name) != "False":
                layer.after.append(f"_layer.{name} = None")
        if self.dtype != "float32" and parameters and "dtype" not in layer.arguments:
            layer.after.append("_layer.double()")
        return layer

    def tie(self, layer: Layer, role: str, owner: Layer, owners_role: str) -> bool:
        own, others = layer.arrays.get(role), owner.arrays.get(owners_role)
        if own is None or others is None or own.shape != others.shape:
            return False
        layer.is_shared = owner.is_shared = True
        self.ties.append((layer, role, owner, owners_role))
        return True

    def piece(self, node: Node) -> None:
        [x], piece = node.inputs, self.settled(node, **OWN)
        shape = x.shape
        is_same = getattr(piece, "padding", None) == "same" and not isinstance(
            piece, ref.TransposedConvolution
        )
        if is_same and any_free(shape[2:]) and max(piece.geometry()[1]) > 1:
            if isinstance(piece, ref.AvgPool):
                raise NeedsSizes('average pooling with "same" padding and a stride')
            value = ", _1" if isinstance(piece, ref.MaxPool) else ""
            code = (
                f"{self.borrow(parts.pad_same)}(_0, {piece.span()}, {piece.geometry()[1]}{value})"
            )
            x = self.step(code, [x, getattr(piece, "pad_value", 0)])
            piece = changed(piece, padding=(0, 0) * len(shape[2:]))
        if node.op in ("group_norm", "instance_norm") and piece.arrays().keys() == {"bias"}:
            ones = np.ones_like(piece.bias)  # PyTorch cannot differentiate a bias with no weight
            piece = changed(piece, weight=ones, frozen=(*piece.frozen, "weight"))
        if node.op == "dropout" and node.active:
            function = f"dropout{x.rank - 2}d" if piece.whole_channels else "dropout"
            self.line(f"F.{function}(_0, {piece.rate!r}, training=True)", [x])
            return
        if node.active:
            raise Untranslatable("the batch's statistics at inference")
        modules = self.spelling.parts_of(self.builder.layer(self.spec(piece, shape), self.dtype))
        for built in modules:
            if isinstance(getattr(piece, "momentum", 0), ports.Cumulative):
                built.num_batches_tracked.fill_(piece.momentum.batches)
            targets, layer = (
                node.outputs if built is modules[-1] else [Value(())],
                self.layer_of(built),
            )
            if layer.kind in FUNCTIONS:
                code = Layer(FUNCTIONS[layer.kind], layer.arguments, layer.positional).call(["_0"])
                x = self.function(code, [x], layer, targets)
            elif len(modules) > 1 and "Pad" in name_of(built):
                x = self.line(
                    "_layer(_0)",
                    [x],
                    targets,
                    self.named(layer, node.op, "_pad" if built is modules[0] else "_crop"),
                )
            else:
                x = self.line("_layer(_0)", [x], targets, self.own(layer, snake_case(node.op)))

    def recurrent(self, node: Node) -> None:
        x, mask, *state = node.inputs
        piece = with_gates(node.piece, "rzn")
        built = self.builder.layer(self.spec(piece, x.shape), self.dtype).layer
        layer, size = self.own(self.layer_of(built), node.op), piece.state_size
        starts = [
            f"torch.stack([{', '.join(f'_{2 + n}' for n in range(part, len(state), size))}])"
            for part in range(size)
        ]
        start = [f"({', '.join(starts)})"] if state else []
        code = f"_layer({', '.join(['_0', *start])})"
        if mask:
            repeat = (
                ["repeat=True"]
                if piece.padded_output == "previous" and self.users[node.output]
                else []
            )
            arguments = ", ".join(["_layer, _0, _1", *start, *repeat])
            code = f"{self.borrow(parts.run_masked)}({arguments})"
        last = [Value(()) for _ in range(size)]
        if not any(self.users[y] for y in node.outputs[1:]):
            self.line(code, node.inputs, [node.output, Value(())], layer)
            return
        unpacking = "_0, (_1, _2)" if size == 2 else ""
        self.line(code, node.inputs, [node.output, *last], layer, unpacking=unpacking)
        for place, y in enumerate(node.outputs[1:]):
            if self.users[y]:
                self.line(f"_0[{place // size}]", [last[place % size]], [y])

    def write_self_attention(self, node: Node) -> None:
        query, _, _, keys, pairs, queries = node.inputs
        rate = node.options["dropout"] if node.in_training else 0.0
        if node.active and node.options["dropout"]:
            raise Untranslatable("dropout in attention at inference")
        built = self.builder.layer(self.spec(node.piece, query.shape), self.dtype).layer
        future = f"{self.borrow(parts.future)}(_0, _1)" if node.piece.causal else ""
        may_see_nothing = queries or (pairs and self.graph.framework == "tensorflow")
        if may_see_nothing or not isinstance(built, nn.MultiheadAttention):
            masks = zip(
                (keys, pairs, queries, future),
                ("_3[:, None]", "_4", "_5[..., None]", f"~{future}[None]"),
                strict=True,
            )
            seen = " & ".join(code for mask, code in masks if mask)
            layer = self.own(self.keras_attention(node.piece, rate), "attention")
            self.line(f"_layer(_0, _1, _2, {seen})", node.inputs, layer=layer)
            return
        arguments = ["_0, _1, _2", *(["key_padding_mask=~_3"] if keys else [])]
        if hidden := " | ".join(filter(None, [future, pairs and "~_4[0]"])):
            arguments.append(f"attn_mask={hidden}")
        layer = self.own(self.layer_of(built, dropout=rate), "attention")
        self.line(
            f"_layer({', '.join(arguments)}, need_weights=False)",
            node.inputs,
            [node.output, Value(())],
            layer,
        )

    def keras_attention(self, piece: Any, rate: float) -> Layer:
        features, width = piece.output_weight.shape
        settings = {"features": features, "heads": piece.heads, "head_size": width // piece.heads}
        settings |= {"scale": piece.scale()} if piece.scaled_by != "head" else {}
        settings |= {"dropout": rate} if rate else {}
        settings |= {
            name: False for name in ("bias", "output_bias") if getattr(piece, name) is None
        }
        built = parts.KerasAttention(**settings)
        arrays = {}
        for role, array in piece.arrays().items():
            owners = ["output"] if role.startswith("output") else ["query", "key", "value"]
            for owner, part in zip(owners, np.split(array, len(owners)), strict=True):
                arrays[name := f"{owner}.{role.removeprefix('output_')}"] = part
                built.get_parameter(name).requires_grad_(role not in piece.frozen)
        defaults = {"dropout": "0.0", "bias": "True", "output_bias": "True"}
        arguments = {name: repr(value) for name, value in settings.items()}
        layer = self.holding(
            Layer(self.borrow(parts.KerasAttention), arguments, 1, defaults), built
        )
        layer.arrays = arrays
        return layer
