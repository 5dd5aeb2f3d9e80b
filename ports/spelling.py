"""Writes a built object as the line of code that builds it. This part needs no framework."""

import ast
import inspect
from collections.abc import Callable, Iterator
from typing import Any


class Unspellable(Exception):
    """No single expression builds this object."""


class Source(str):
    """An argument that is already code."""

    def __repr__(self) -> str:
        return str(self)


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith(__package__ + ".")


def own_parameters(kind: type) -> list[inspect.Parameter]:
    """The named parameters of our constructors of a class, and of the first one that is not."""
    found: dict[str, inspect.Parameter] = {}
    for base in kind.__mro__[:-1]:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            if base.__name__ in ("Layer", "Loss"):
                break
            found |= {p.name: p for p in named if p.name not in found}
            if not is_ours(base) or len(named) == len(parameters):
                break
    return list(found.values())


def call_text(kind: type, namespace: str, arguments: list[str]) -> str:
    """A class of ours goes by its installed name, and a framework's by `namespace`."""
    if is_ours(kind):
        if "<locals>" in kind.__qualname__:
            raise Unspellable
        namespace = "gradparity." + kind.__module__.removeprefix("gradparity.")
    return f"{namespace}.{kind.__name__}({', '.join(arguments)})"


def constructor_parameters(kind: type) -> Iterator[inspect.Parameter]:
    """Its constructor's parameters, then those that it passes on to its base classes'."""
    seen = {"self"}
    for base in kind.__mro__[:-1]:
        if "__init__" in vars(base):
            parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            yield from (p for p in named if p.name not in seen)
            seen.update(p.name for p in named)
            if len(named) == len(parameters):
                return


def shortest(value: Any) -> Any:
    """(3, 3) as 3, and 0.30000000000000004 as 0.3."""
    if isinstance(value, tuple) and len(value) in (1, 2) and value[0] == value[-1]:
        return value[0] if isinstance(value[0], int) else value
    if type(value) is float and abs(float(f"{value:.13g}") - value) < 3e-16 * abs(value):
        return float(f"{value:.13g}")
    return value


def is_named(argument: str) -> bool:
    name, equals, _ = argument.partition("=")
    return bool(equals) and name.isidentifier()


def literal(value: Any) -> str:
    return f"float('{value}')" if value in (float("inf"), -float("inf")) else repr(value)


def lambda_text(function: Callable[..., Any]) -> str:
    """A lambda's source, with the values that it closes over written in."""
    closure = inspect.getclosurevars(function)
    module = ast.parse("".join(inspect.findsource(function)[0]))
    line = function.__code__.co_firstlineno
    [node] = (n for n in ast.walk(module) if isinstance(n, ast.Lambda) and n.lineno == line)

    class WriteIn(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            known = name.id in closure.nonlocals
            if inspect.isfunction({**closure.globals, **closure.nonlocals}.get(name.id)):
                raise Unspellable  # it leans on a helper of ours
            return ast.Constant(closure.nonlocals[name.id]) if known else name

    return ast.unparse(WriteIn().visit(node))
