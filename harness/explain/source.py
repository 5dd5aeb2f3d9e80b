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
from ..siblings import reference as ref
from .page import Listing

Definition = ast.FunctionDef | ast.ClassDef
RULES = (  # the methods that hold a piece's mathematics
    *("prepare", "forward", "backward", "gradients", "differentiate", "next_statistics"),
    *("terms", "slopes"),
    *("start", "change"),
)
ROOTS = ref.Layer, ref.Loss, ref.Optimizer  # these hold what all share, which is not the topic


class File:
    def __init__(self, path: Path) -> None:
        text = path.read_text(encoding="utf-8")
        self.lines = text.splitlines()
        body = ast.parse(text).body
        self.defined = {n.name: n for n in body if isinstance(n, Definition)}
        self.tables: dict[str, ast.stmt] = {}
        for node in body:
            match node:
                case ast.Assign([ast.Name(name)], ast.Dict()) | ast.AnnAssign(
                    ast.Name(name), _, ast.Dict()
                ):
                    self.tables[name] = node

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


def family_of(kind: type) -> dict[Path, list[str]]:
    """The classes that a piece's mathematics is in, by their files, the most basic first."""
    bases = [
        base for base in reversed(kind.__mro__) if issubclass(base, ROOTS) and base not in ROOTS
    ]
    paths = {base: Path(inspect.getfile(base)) for base in bases}
    with_rules = {paths[base] for base in bases if base is kind or vars(base).keys() & {*RULES}}
    family: dict[Path, list[str]] = {}
    for base in bases:
        if paths[base] in with_rules:
            family.setdefault(paths[base], []).append(base.__name__)
    return family


def reference_source(kind: str) -> Listing:
    """A piece's options and rules, with what they use from the same files."""
    family = family_of(KINDS[kind])
    files = {path: File(path) for path in family}
    classes = [(files[p], files[p].defined[name]) for p, names in family.items() for name in names]
    versions: dict[str, list[ast.FunctionDef]] = {}  # of each method, those that run
    for _, node in classes:
        for method in (n for n in node.body if isinstance(n, ast.FunctionDef)):
            extends = f"super().{method.name}(" in ast.unparse(method)
            versions[method.name] = [*(versions.get(method.name, []) if extends else []), method]
    available: dict[str, Any] = {f"self.{name}": each[-1] for name, each in versions.items()}
    for file in files.values():
        available |= file.functions()
    shown = reached([m for name in RULES for m in versions.get(name, [])], available)
    shown = reached(
        [*shown, *(m for each in versions.values() if each[-1] in shown for m in each[:-1])],
        available,
    )
    parts = [
        f.text(node) for f in files.values() for node in f.functions().values() if node in shown
    ]
    for file, node in classes:
        fields = "\n".join(file.text(n) for n in node.body if isinstance(n, ast.AnnAssign))
        methods = [n for n in node.body if isinstance(n, ast.FunctionDef) and n in shown]
        body = "\n\n".join(filter(None, [fields, *(file.text(n) for n in methods if not empty(n))]))
        parts += [f"{file.lines[node.lineno - 1]}\n{body}"] if body else []
    if kind == ref.Add.kind:  # the network does the adding
        network = File(path := Path(inspect.getfile(ref.Network)))
        node = network.defined["Network"]
        steps = [
            n for n in node.body if getattr(n, "name", "") in ("forward", "input_of", "backward")
        ]
        family, parts = {path: []}, ["\n\n".join(["class Network:", *map(network.text, steps)])]
    names = ", ".join(f"reference/{path.name}" for path in family)
    return Listing(f"{TITLES['reference']}: {names}", "\n\n".join(parts))


def empty(method: ast.FunctionDef) -> bool:
    """Whether it is left for a subclass to write."""
    return isinstance(method.body[-1], ast.Raise)


def port_source(kind: str, side: str, line: str) -> Listing:
    """The function that builds a piece, its helpers, and any class of its file that `line` uses."""
    builder = ports.builder(kind, load_port(side, "build").MODULES)
    path = Path(inspect.getfile(builder))
    file = File(path)
    roots = [
        n for name, n in file.defined.items() if name == builder.__name__ or f".{name}(" in line
    ]
    shown = reached(roots, file.functions() | file.tables)
    code = "\n\n".join(file.text(node) for node in shown if isinstance(node, ast.stmt))
    return Listing(f"{TITLES[side]}: ports/{FOLDERS[side]}/{path.name}", code)


def function_source(title: str, *functions: Any) -> Listing:
    return Listing(title, "\n".join(textwrap.dedent(inspect.getsource(f)) for f in functions))


def program_path(name: str, side: str) -> Path:
    if side == "reference":
        return Path(__file__).parent / "programs" / f"{name}.py"
    return Path(ports.__file__).parent / FOLDERS[side] / "programs" / f"{name}.py"
