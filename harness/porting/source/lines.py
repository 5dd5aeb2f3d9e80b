"""A model's code before it is laid out: its layers, and the lines that call them.

Text from the user's model never enters a line's code. It is made into an identifier, or is written
as a string literal.
"""

import ast
import keyword
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..graph import Scope, Value


@dataclass(eq=False)
class Layer:
    kind: str  # the code of its class
    arguments: dict[str, str] = field(default_factory=dict)  # the code of each, by its name
    positional: int = 0  # how many of those go without their names
    defaults: dict[str, str] = field(default_factory=dict)
    arrays: Any = ()  # its weights, as the framework holds them
    after: list[str] = field(default_factory=list)  # statements about it, once it is built
    name: str = ""
    is_named: bool = True  # by the original, or for the sake of its weights
    is_shared: bool = False
    parts: list["Layer"] = field(default_factory=list)  # of a block
    block: "Block | None" = None

    def call(self, before: Sequence[str] = (), after: Sequence[str] = ()) -> str:
        texts = [
            code if place < self.positional else f"{name}={code}"
            for place, (name, code) in enumerate(self.arguments.items())
        ]
        return f"{self.kind}({', '.join([*before, *texts, *after])})"


@dataclass(eq=False)
class Line:
    """In its code, `_layer` is its layer, and `_0`, `_1` and so on are the values that it reads."""

    code: str
    reads: list[Value]
    targets: list[Value]
    layer: Layer | None = None
    scopes: tuple[Scope, ...] = ()
    unpacking: str = ""  # of its targets, if that is not a plain list
    hint: str = ""  # a name for its result, should that be kept for long
    as_layer: Layer | None = None  # that does what its code does, for a chain of layers


@dataclass(eq=False)
class Block:
    """Lines that are written once, as a function or a class."""

    title: str
    inputs: list[Value]
    lines: list[Line]
    outputs: list[Value]
    parameters: list[str] = field(default_factory=list)
    prefix: str = ""  # that its layers' names lose


def identifier(text: str, fallback: str = "layer") -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_")
    name = re.sub(r"__+", "_", name)
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")


def snake_case(text: str) -> str:
    return identifier(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", text)).lower()


def camel_case(text: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in identifier(text).split("_"))


def unused(name: str, taken: Container[str], separator: str = "_") -> str:
    candidate, number = name, 1
    while candidate in taken or keyword.iskeyword(candidate):
        number += 1
        candidate = f"{name}{separator}{number}"
    return candidate


def filled(code: str, parts: dict[str, str]) -> str:
    """The code with an expression in place of each of these names, in brackets where need be."""

    class Fill(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.AST:
            return ast.parse(parts[name.id], mode="eval").body if name.id in parts else name

    return ast.unparse(Fill().visit(ast.parse(code)))


def literal(value: Any) -> str:
    if isinstance(value, float) and abs(value) == float("inf"):
        return "math.inf" if value > 0 else "-math.inf"
    return "math.nan" if value != value else repr(value)


def plain_name(name: str) -> str:
    """As TensorFlow can name a scope."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", name.replace("/", "."))
    return name if not name or name[0].isalnum() else f"layer{name}"


def listing(items: Sequence[Any], start: int = 0) -> str:
    return ", ".join(f"_{n}" for n in range(start, start + len(items)))


def nest_text(nest: Any, names: dict[Value, str]) -> str:
    if isinstance(nest, dict):
        items = (
            f"{key if type(key) is int else str(key)!r}: {nest_text(item, names)}"
            for key, item in nest.items()
        )
        return f"{{{', '.join(items)}}}"
    if isinstance(nest, list | tuple):
        inside = ", ".join(nest_text(item, names) for item in nest)
        return (
            f"[{inside}]"
            if isinstance(nest, list)
            else f"({inside}{',' if len(nest) == 1 else ''})"
        )
    return "None" if nest is None else names[nest]


def numbers_text(array: Any) -> str:
    """A small array as nested lists."""
    if array.ndim:
        return f"[{', '.join(map(numbers_text, array))}]"
    return literal(float(str(array)) if array.dtype.kind == "f" else array.item())
