"""Reads the code that a page shows out of the files that run it."""

import ast
import inspect
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..names import TITLES
from ..pieces import KINDS
from ..siblings import FOLDERS, load_port, ports
from .page import Listing

Definition = ast.FunctionDef | ast.ClassDef
RULES = (  # the methods that hold a piece's mathematics
    *("forward", "backward", "gradients", "next_statistics"),
    *("terms", "slopes"),
    *("start", "change"),
)


class File:
    def __init__(self, path: Path) -> None:
        text = path.read_text(encoding="utf-8")
        self.lines = text.splitlines()
        self.defined = {n.name: n for n in ast.parse(text).body if isinstance(n, Definition)}

    def text(self, node: ast.stmt) -> str:
        return "\n".join(self.lines[node.lineno - 1 : node.end_lineno])

    def functions(self) -> dict[str, Definition]:
        return {k: node for k, node in self.defined.items() if isinstance(node, ast.FunctionDef)}


def reached(roots: Iterable[ast.AST], available: Mapping[str, Any]) -> list[ast.AST]:
    """The roots, then those of the available definitions that they use, directly or not."""
    found = list(roots)
    for node in found:
        for part in ast.walk(node):
            match part:
                case ast.Name(name) if name in available:
                    used = available[name]
                case ast.Attribute(ast.Name("self"), name) if f"self.{name}" in available:
                    used = available[f"self.{name}"]
                case _:
                    continue
            if used not in found:
                found.append(used)
    return found


def reference_source(kind: str) -> Listing:
    """A piece's options and rules, with what they use from the same file."""
    path = Path(inspect.getfile(KINDS[kind]))
    file = File(path)
    # The root class of losses and of optimizers holds what all share, which is not the topic.
    family = [c.__name__ for c in reversed(KINDS[kind].__mro__[:-2]) if c.__name__ in file.defined]
    members = [member for name in family for member in file.defined[name].body]
    methods = [member for member in members if isinstance(member, ast.FunctionDef)]
    rules = [method for method in methods if method.name in RULES]
    names: dict[str, Any] = {f"self.{method.name}": method for method in methods}
    shown = reached(rules, names | file.functions())
    used = {node.name for node in shown if isinstance(node, ast.FunctionDef)}
    parts = [file.text(node) for node in file.functions().values() if node in shown]
    for node in (file.defined[name] for name in family):
        fields = "\n".join(file.text(n) for n in node.body if isinstance(n, ast.AnnAssign))
        own = [file.text(n) for n in methods if n in node.body and n.name in used and not empty(n)]
        body = "\n\n".join(filter(None, [fields, *own]))
        parts += [f"{file.lines[node.lineno - 1]}\n{body}"] if body else []
    return Listing(f"{TITLES['reference']}: reference/{path.name}", "\n\n".join(parts))


def empty(method: ast.FunctionDef) -> bool:
    """Whether it is left for a subclass to write."""
    return isinstance(method.body[-1], ast.Raise)


def port_source(kind: str, side: str, line: str) -> Listing:
    """The function that builds a piece, its helpers, and any class of its file that `line` uses."""
    path = Path(inspect.getfile(ports.builder(kind, load_port(side, "build").MODULES)))
    file = File(path)
    roots = [node for name, node in file.defined.items() if name == kind or f".{name}(" in line]
    shown = reached(roots, file.functions())
    code = "\n\n".join(file.text(node) for node in shown if isinstance(node, ast.stmt))
    return Listing(f"{TITLES[side]}: ports/{FOLDERS[side]}/{path.name}", code)


def function_source(title: str, *functions: Any) -> Listing:
    return Listing(title, "\n".join(textwrap.dedent(inspect.getsource(f)) for f in functions))


def program_path(name: str, side: str) -> Path:
    if side == "reference":
        return Path(__file__).parent / "programs" / f"{name}.py"
    return Path(ports.__file__).parent / FOLDERS[side] / "programs" / f"{name}.py"
