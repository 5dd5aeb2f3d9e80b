"""A graph as a Python file that builds a PyTorch module."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ..graph import Value
from ..sizes import Free
from ..source.blocks import fold
from ..source.files import definitions, file_text, suite
from ..source.lines import Block, Layer, Line, camel_case, filled, identifier, nest_text, unused
from ..source.statements import returning, statements
from .writing_layers import LayerWriter

DOCSTRING = """{title} in PyTorch, converted from {framework}{purpose}.

{shapes}

The weights are not in this file. Save them once from the model that `convert` returns:

    torch.save(converted.state_dict(), "model.pt")

Then, wherever this file is:

    model = build_model()
    model.load_state_dict(torch.load("model.pt"))
"""
TAKEN = {*dir(nn.Sequential()), "T_destination"}  # which no layer can be called


def attributes(layers: Sequence[Layer], prefix: str = "") -> dict[Layer, str]:
    names: dict[Layer, str] = {}
    for layer in dict.fromkeys(layers):
        names[layer] = unused(identifier(layer.name[len(prefix) :]), {*TAKEN, *names.values()})
    return names


def layers_of(lines: Sequence[Line]) -> list[Layer]:
    return [line.layer for line in lines if line.layer]


def paths(names: dict[Layer, str]) -> Iterator[tuple[Layer, str]]:
    """Each layer that is no block, with the attributes that lead to it."""
    for layer, name in names.items():
        if layer.block is None:
            yield layer, name
        for part, path in paths(attributes(layer.parts, f"{layer.name}.")):
            yield part, f"{name}.{path}"


class PyTorchWriter(LayerWriter):
    names: dict[Layer, str]  # of the model's own layers and blocks

    def text(self) -> str:
        parts, self.taken = list(definitions(self.borrowed).values()), self.reserved()
        if self.is_chain():
            body = self.chain()
        else:
            lines, blocks = fold(self.lines, self.outputs, self.class_name)
            title = self.class_name(self.graph.title)
            parts += [*map(self.block_class, blocks), self.model_class(title, lines)]
            body = [f"return {title}()"]
        if self.graph.rests:
            body[-1] += ".eval()"
        parts.append("\n".join(suite("def build_model() -> nn.Module:", body)))
        return file_text(self.docstring(DOCSTRING), parts)

    def class_name(self, title: str) -> str:
        self.taken.add(name := unused(camel_case(title), self.taken, ""))
        return name

    def is_chain(self) -> bool:
        x = self.graph.inputs
        for line in self.lines:
            is_called = line.layer and line.code == "_layer(_0)" and not line.layer.is_shared
            if line.reads != [x] or len(line.targets) > 1 or not (line.as_layer or is_called):
                return False
            [x] = line.targets
        return x is self.graph.outputs and not self.graph.is_pinned

    def chain(self) -> list[str]:
        layers: list[Any] = [line.as_layer or line.layer for line in self.lines]
        if all(layer.name.isdigit() for layer in layers):
            self.names = {layer: str(place) for place, layer in enumerate(layers)}
            model = f"nn.Sequential({', '.join(layer.call() for layer in layers)})"
        else:
            self.names = attributes(layers)
            items = (f"{name}={layer.call()}" for layer, name in self.names.items())
            model = f"nn.Sequential(OrderedDict({', '.join(items)}))"
        after = [
            filled(code, {"_layer": f"model[{name}]" if name.isdigit() else f"model.{name}"})
            for layer, name in self.names.items()
            for code in layer.after
        ]
        return [f"model = {model}", *after, "return model"] if after else [f"return {model}"]

    def class_text(
        self, block: Block, layers: dict[Layer, str], start: list[str], forward: Any
    ) -> str:
        body = ["super().__init__()"]
        for layer, name in layers.items():
            body.append(f"self.{name} = {layer.call()}")
            body += (filled(code, {"_layer": f"self.{name}"}) for code in layer.after)
        head = f"def __init__({', '.join(['self', *block.parameters])}):"
        lines = [f"class {block.title}(nn.Module):", *suite(head, body + start, 1), ""]
        return "\n".join(lines + suite(forward[0], forward[1], 1))

    def body(self, block: Block, layers: dict[Layer, str], names: dict[Value, str]) -> list[str]:
        def expression(line: Line, reads: dict[str, str]) -> str:
            return filled(
                line.code, reads | ({"_layer": f"self.{layers[line.layer]}"} if line.layer else {})
            )

        def joins(line: Line, following: Line) -> bool:
            is_norm = following.layer is not None and "Norm" in following.layer.kind
            return (
                (line.layer is None and line.as_layer is None)
                or following.layer is None
                or is_norm
                or not line.reads
            )

        return statements(block.lines, names, block.outputs, self.taken, expression, joins)

    def block_class(self, block: Block) -> str:
        layers, names = attributes(layers_of(block.lines), block.prefix), self.block_inputs(block)
        head = f"def forward({', '.join(['self', *names.values()])}):"
        body = self.body(block, layers, names)
        return self.class_text(
            block, layers, [], (head, returning(body, ", ".join(names[y] for y in block.outputs)))
        )

    def model_class(self, title: str, lines: list[Line]) -> str:
        block, inputs = Block(title, self.inputs, lines, self.outputs), self.graph.inputs
        self.names, names = attributes(layers_of(lines)), self.input_names("x")
        parameters, start = list(names.values()), []
        if isinstance(inputs, dict) and list(inputs) != parameters:
            parameters = [unused("inputs", parameters)]
            start = [f"{names[x]} = {parameters[0]}[{str(key)!r}]" for key, x in inputs.items()]
        for x, name in names.items() if self.graph.is_pinned else ():
            axes = [axis for axis, size in enumerate(x.shape) if not isinstance(size, Free)]
            if axes:
                sizes = " or ".join(f"{name}.shape[{axis}] != {x.shape[axis]}" for axis in axes)
                start += [
                    f"if {sizes}:",
                    f'    raise ValueError("{name} must have the sizes of the example")',
                ]
        body = start + self.body(block, self.names, names)
        result = nest_text(self.graph.outputs, names)
        forward = f"def forward({', '.join(['self', *parameters])}):", returning(body, result)
        ties = [
            f"self.{self.names[a]}.{role} = self.{self.names[b]}.{its}"
            for a, role, b, its in self.ties
        ]
        return self.class_text(block, self.names, ties, forward)

    def build(self, module: Any) -> nn.Module:
        model: nn.Module = module.build_model()
        state = {
            ".".join(filter(None, [path, role])): torch.tensor(np.array(array, order="C"))
            for layer, path in paths(self.names)
            for role, array in dict(layer.arrays).items()
        }
        model.load_state_dict(state)
        return model


WRITER = PyTorchWriter
