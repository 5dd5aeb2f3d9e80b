"""A graph as a Python file that builds a functional Keras model."""

import re
from typing import Any

from ..graph import Value
from ..sizes import Free
from ..source.blocks import fold
from ..source.files import definitions, file_text, suite
from ..source.lines import (
    Block,
    Layer,
    Line,
    filled,
    identifier,
    nest_text,
    plain_name,
    snake_case,
    unused,
)
from ..source.statements import returning, statements
from .writing_sequences import SequenceWriter

DOCSTRING = """{title} in Keras, converted from {framework}{purpose}.

{shapes}

The weights are not in this file. Save them once from the model that `convert` returns:

    converted.save_weights("model.weights.h5")

Then, wherever this file is:

    model = build_model()
    model.load_weights("model.weights.h5")
"""


SIGNS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "true_divide",
    "**": "power",
    "<": "less",
    ">": "greater",
    "&": "logical_and",
    "|": "logical_or",
    "[": "get_item",
}


def stem(name: str) -> str:
    return re.sub(r"_\d+$|_", "", name).lower()


class KerasWriter(SequenceWriter):
    def text(self) -> str:
        borrowed, self.taken = definitions(self.borrowed), self.reserved()
        for layer in self.layers.values():
            layer.is_shared |= bool(layer.after)
        self.avoid_automatic_names("".join([*borrowed.values(), *(x.code for x in self.lines)]))
        lines, blocks = fold(self.lines, self.outputs, self.function_name)
        parts = [*borrowed.values(), *map(self.function, blocks), self.model_function(lines)]
        return file_text(self.docstring(DOCSTRING), parts)

    def avoid_automatic_names(self, code: str) -> None:
        """Keras names each operation, and each layer that has no name, after its class and a count.
        A model cannot hold two things of one name."""
        given = {stem(layer.name) for layer in self.layers.values() if layer.is_named}
        automatic = {"inputlayer", *map(stem, re.findall(r"ops\.(\w+)", code))}
        automatic |= {stem(name) for sign, name in SIGNS.items() if sign in code}
        for layer in self.layers.values():
            layer.is_named |= stem(layer.kind.removeprefix("layers.")) in given
        for layer in self.layers.values():
            if layer.is_named and stem(layer.name) in automatic:
                layer.name = unused(f"{layer.name}_layer", self.layers)

    def function_name(self, title: str) -> str:
        self.taken.add(name := unused(snake_case(title), self.taken))
        return name

    def body(
        self, lines: list[Line], names: dict[Value, str], outputs: Any, block: Any
    ) -> list[str]:
        """A layer that is called twice, or changed once it is built, is kept in a variable."""
        taken, kept = (
            {*self.taken, *names.values(), *(block.parameters if block else ()), "x", "y", "z"},
            {},
        )
        for line in lines:
            if (
                line.layer
                and line.layer.is_shared
                and line.layer not in kept
                and not self.is_function(line.layer)
            ):
                kept[line.layer] = unused(identifier(line.layer.name), taken)
                taken.add(kept[line.layer])

        def naming(layer: Layer) -> list[str]:
            if not layer.is_named:
                return []
            if block is None:
                return [f"name={layer.name!r}"]
            return [f"name=f'{{name}}{layer.name[len(block.prefix) - 1 :]}'"]

        def expression(line: Line, reads: dict[str, str]) -> str:
            if line.layer is None:
                return filled(line.code, reads)
            if not self.is_function(line.layer):
                return filled(
                    line.code,
                    reads
                    | {"_layer": kept.get(line.layer) or line.layer.call(after=naming(line.layer))},
                )
            call = line.layer.call(list(reads), naming(line.layer))
            return filled(line.code.replace(f"_layer({', '.join(reads)})", call), reads)

        texts = [f"{name} = {layer.call(after=naming(layer))}" for layer, name in kept.items()]
        texts += statements(
            lines, names, outputs, taken, expression, lambda line, _: line.layer is None
        )
        return texts + [
            filled(code, {"_layer": name}) for layer, name in kept.items() for code in layer.after
        ]

    def is_function(self, layer: Layer) -> bool:
        return layer.block is not None or layer.kind == "learned"

    def function(self, block: Block) -> str:
        names = self.block_inputs(block)
        head = f"def {block.title}({', '.join([*names.values(), *block.parameters, 'name'])}):"
        body = self.body(block.lines, names, block.outputs, block)
        return "\n".join(suite(head, returning(body, ", ".join(names[y] for y in block.outputs))))

    def model_function(self, lines: list[Line]) -> str:
        names, body, inputs = self.input_names("inputs"), [], self.graph.inputs
        for key, (x, name) in zip(
            inputs if isinstance(inputs, dict) else names, names.items(), strict=True
        ):
            shape = tuple(None if isinstance(size, Free) else size for size in x.shape)
            arguments = [str(shape[1:]) if shape[:1] == (None,) else f"batch_shape={shape}"]
            if (dtype := self.dtype_name(x.dtype)) != "float32":
                arguments.append(f"dtype={dtype!r}")
            if len(names) > 1 or isinstance(inputs, dict):
                label = plain_name(key) if isinstance(key, str) else name
                arguments.append(f"name={unused(label, self.layers)!r}")
            body.append(f"{name} = keras.Input({', '.join(arguments)})")
        given = nest_text(list(inputs) if isinstance(inputs, tuple) else inputs, names)
        self.taken |= set(names.values())
        body += self.body(lines, names, [*self.outputs, *self.inputs], None)
        title = unused(snake_case(self.graph.title), self.layers)
        body.append(
            f"return keras.Model({given}, {nest_text(self.graph.outputs, names)}, name={title!r})"
        )
        return "\n".join(suite("def build_model() -> keras.Model:", body))

    def build(self, module: Any) -> Any:
        model = module.build_model()
        built = {layer.name: layer for layer in model.layers}
        for layer in self.layers.values():
            for weight, array in zip(
                built[layer.name].weights if layer.arrays else (), layer.arrays, strict=True
            ):
                weight.assign(array.reshape(weight.shape).astype(weight.dtype))
        return model


WRITER = KerasWriter
