"""Lays out a Python file: its imports, the definitions that it borrows, and its long lines."""

import ast
import inspect
import io
import re
import sys
import tokenize
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from ...siblings import ports

WIDTH = 100
IMPORTS = [  # in groups, by the name that each defines
    {
        "math": "import math",
        "OrderedDict": "from collections import OrderedDict",
        "Any": "from typing import Any",
    },
    {
        "keras": "import keras",
        "np": "import numpy as np",
        "tf": "import tensorflow as tf",
        "torch": "import torch",
        **{name: f"from keras import {name}" for name in ("Layer", "layers", "ops")},
        **{name: f"from torch import {name}" for name in ("Tensor", "nn")},
        "F": "from torch.nn import functional as F",
        **{
            name: f"from torch.nn.utils.rnn import {name}"
            for name in ("PackedSequence", "pack_padded_sequence", "pad_packed_sequence")
        },
    },
]
IMPORTED = {name for group in IMPORTS for name in group}
ALIASES = {
    "Sizes": "tuple[int, ...]",
    "Pair": "tuple[int, int]",
    "Array": "np.ndarray",
    "State": "list[tf.Tensor]",
}
NAMED = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
REGISTRY = "ported"  # the package under which Keras finds a saved model's own classes


def names_in(code: str) -> list[str]:
    return list(dict.fromkeys(x.id for x in ast.walk(ast.parse(code)) if isinstance(x, ast.Name)))


def definitions(things: Iterable[Any]) -> dict[str, str]:
    """The source of these classes and functions of ours by their names, after what they need."""
    found: dict[str, str] = {}

    def add(thing: Any) -> None:
        text, known = standalone(thing), vars(sys.modules[thing.__module__])
        for name in names_in(text):
            needed = known.get(name)
            is_ours = getattr(needed, "__module__", "").startswith(
                (ports.__name__, thing.__module__)
            )
            if is_ours and needed is not thing and name not in found:
                add(needed)
        found[thing.__name__] = text

    for thing in things:
        add(thing)
    return found


def standalone(thing: Any) -> str:
    text = inspect.getsource(thing).rstrip()
    text = re.sub(
        r"\b(" + "|".join(ALIASES) + r")\b(?=[,):\]]| [|=])", lambda m: ALIASES[m[1]], text
    )
    text = re.sub(r"  # type: ignore\S*", "", text)
    text = re.sub(
        r"@.*register_keras_serializable.*",
        f'@keras.saving.register_keras_serializable("{REGISTRY}")',
        text,
    )
    if not (inspect.isclass(thing) and issubclass(thing, ports.Saved)):
        return text
    text = text.replace("(Saved, ", "(")
    own = list(inspect.signature(vars(thing).get("__init__", lambda: None)).parameters.values())
    names = [p.name for p in own[1:] if p.kind in NAMED and p.name != "layer"]
    if not names:
        return text
    items = ", ".join(f'"{name}": self.{name}' for name in names)
    body = [f"return super().get_config() | {{{items}}}"]
    return text + "\n\n" + "\n".join(suite("def get_config(self) -> dict[str, Any]:", body, 1))


def file_text(docstring: str, parts: Sequence[str]) -> str:
    body = "\n\n\n".join(parts)
    used, groups = names_in(body), []
    for group in IMPORTS:
        merged: dict[str, list[str]] = {}
        for name in filter(used.__contains__, group):
            start, _, rest = group[name].rpartition("import ")
            merged.setdefault(start or group[name], []).append(rest)
        lines = [
            key if key.startswith("import") else f"{key}import {', '.join(each)}"
            for key, each in merged.items()
        ]
        groups += ["\n".join(lines)] if lines else []
    return f'"""{docstring}"""\n\n' + "\n\n".join(groups) + f"\n\n\n{body}\n"


def suite(head: str, body: Sequence[str], depth: int = 0) -> list[str]:
    """A definition's lines. The body is statements, each on one line."""
    texts = [line for text in body for line in wrapped(double_quoted(text), depth + 1)]
    return [*wrapped(head, depth), *texts]


def tokens_of(text: str) -> list[tokenize.TokenInfo]:
    return list(tokenize.generate_tokens(io.StringIO(text).readline))


def double_quoted(text: str) -> str:
    return text if '"' in text or "\\" in text else text.replace("'", '"')


def wrapped(text: str, depth: int) -> list[str]:
    """Breaks a line that is too long inside its longest pair of brackets."""
    indent = "    " * depth
    if len(indent + text) <= WIDTH:
        return [indent + text]
    level, groups = 0, list[list[int]]()  # each pair's ends, with the commas between them
    for token in (token for token in tokens_of(text.strip()) if token.type == tokenize.OP):
        level += token.string in "([{"
        if level == 1 and token.string in "([{":
            groups.append([token.start[1]])
        elif level == 1 and token.string in ",)]}":
            groups[-1].append(token.start[1])
        level -= token.string in ")]}"
    if not groups or text[0] == " ":
        return [indent + text]
    marks = max(groups, key=lambda marks: marks[-1] - marks[0])
    inside = text[marks[0] + 1 : marks[-1]]
    if len(indent + inside) + 4 <= WIDTH or len(marks) == 2:
        middle = wrapped(inside, depth + 1)
    else:
        items = (text[start + 1 : end].strip() for start, end in pairwise(marks))
        middle = [line for item in items if item for line in wrapped(f"{item},", depth + 1)]
    return [indent + text[: marks[0] + 1], *middle, indent + text[marks[-1] :]]
