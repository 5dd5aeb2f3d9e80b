"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HARNESS = {"numpy", "tabulate", "tqdm", "tomli_w", "jinja2", "markupsafe", "matplotlib", "PIL"}
ALLOWED = {
    "reference": {"numpy"},
    "digits": {"numpy", "PIL"},
    "ports": {"numpy"},
    "ports/pytorch": {"numpy", "torch"},
    "ports/tensorflow": {"numpy", "tensorflow", "keras"},
    "harness": HARNESS | {"threadpoolctl"},
}
# The only parts of the harness that may import a framework.
FRAMEWORKS = {
    "harness/recording/pytorch/": {"torch"},
    "harness/causes/readers/pytorch/": {"torch"},
    "harness/porting/pytorch/": {"torch"},
    "harness/porting/keras/": {"tensorflow", "keras"},
    "harness/recording/keras/": {"tensorflow", "keras"},
    "harness/causes/readers/keras/": {"tensorflow", "keras"},
}


def imports(path):
    """Each import's first name, and how many folders up it starts (0 if it is absolute)."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or node.names[0].name).partition(".")[0], node.level


@pytest.mark.parametrize("top", ["reference", "digits", "ports", "harness"])
def test_each_folder_imports_only_what_it_may(top):
    paths = [path.relative_to(ROOT) for path in (ROOT / top).rglob("*.py")]
    assert paths
    for path in paths:
        allowed = ALLOWED.get("/".join(path.parts[:2]), ALLOWED[top]) | sys.stdlib_module_names
        if path == Path("harness/siblings.py"):
            allowed |= {"reference", "digits", "ports"}
        for start, names in FRAMEWORKS.items():
            allowed |= names if path.as_posix().startswith(start) else set()
        for name, level in imports(ROOT / path):
            assert level < len(path.parts), f"{path} leaves its folder"
            assert level or name in allowed, f"{path} imports {name}"
            assert not (level and name in ("pytorch", "tensorflow")), f"{path} reaches a port"


def test_the_verdict_does_not_depend_on_the_explanations():
    paths = list((ROOT / "harness/twins").glob("*.py"))
    assert paths
    for path in paths:
        assert not {name for name, _ in imports(path)} & {"causes", "checking", "conventions"}


def test_both_ports_have_the_same_files():
    one, other = (
        {p.name for p in (ROOT / "ports" / port).glob("*.py")} for port in ("pytorch", "tensorflow")
    )
    assert one == other


def test_importing_loads_neither_framework():
    code = (
        "from gradparity import *; import sys; "
        "assert not {'torch', 'keras', 'tensorflow'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    found = {
        ".".join(["gradparity", *path.parent.relative_to(ROOT).parts]).replace(".harness", "")
        for top in ("harness", "reference", "ports", "digits")
        for path in (ROOT / top).rglob("__init__.py")
    }
    assert found == set(listed["packages"])
