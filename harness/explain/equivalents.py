"""docs/equivalents.md: every topic on one page, from the same source as `explain`."""

from collections.abc import Iterable, Iterator, Sequence

from ..conventions import CONVENTIONS, Convention, of
from ..errors import CannotCompare
from ..names import PORTS, TITLES
from .differences import Difference, trial_of
from .examples import example
from .guides import HABITS
from .live import SIDES, Runner, Spelled, ask, spell
from .page import numbers
from .piece import LEGENDS, inputs, outcome
from .snippets import Snippets
from .topics import formulas, groups, summary

INTRODUCTION = """\
# Equivalents

Each layer, loss and optimizer from scratch, in PyTorch and in TensorFlow, and where the two
frameworks differ. `gradparity explain TOPIC` shows any row in full, and runs it.

The lines of a row compute the same thing, on the small float32 input that `explain` uses. A line
marked "close" is the nearest built-in, and the line below it is exact. They assume these imports:

```python
import functools, gradparity, keras, numpy as np, tensorflow as tf, torch
from torch import nn, optim
from torch.nn.utils import clip_grad_norm_
```

This page is generated, and a test checks that it is current. To regenerate it:

```sh
python compare.py explain --markdown > docs/equivalents.md
```"""


def markdown(runner: Runner) -> str:
    return "\n\n".join(parts(runner))


def parts(runner: Runner) -> Iterator[str]:
    sides = [TITLES[side] for side in SIDES]
    yield INTRODUCTION
    for heading, kinds in groups().items():
        yield f"## {heading}"
        yield from (v for k, v in LEGENDS.items() if isinstance(example(kinds[0]).piece, k))
        headers = ["Topic", "Formula", *sides, "Differences"]
        yield table(headers, (piece_row(runner, kind) for kind in kinds))
    yield "## Whole networks"
    for topic, rows in HABITS.items():
        yield f"`{topic}`: {summary(topic)}"
        yield table(["", *sides], rows)
    yield "## Where the frameworks differ"
    yield (
        "Each result is computed by the line above it. The changed line gives the result of the "
        "other framework's built-in."
    )
    headers = ["Difference", "Input", *sides[1:], "To make them agree"]
    yield table(headers, (difference_row(runner, convention) for convention in CONVENTIONS))


def piece_row(runner: Runner, kind: str) -> list[str]:
    def spelling(spelled: Spelled) -> str:
        close = f"{code(spelled.nearest)} (close)<br>" if spelled.nearest else ""
        return close + code(spelled.code.text)

    trial = example(kind)
    return [
        code(kind),
        code(*formulas(kind)),
        *map(spelling, ask(runner, spell, trial).values()),
        "<br>".join(convention.title for convention in of(trial.piece)),
    ]


def difference_row(runner: Runner, convention: Convention) -> list[str]:
    if convention.is_snippet:
        return snippet_row(runner, convention)
    found, trial = Difference.measure(runner, convention), trial_of(convention, "torch")
    if not all(found.as_stated(side) and found.mended(side) for side in PORTS):
        raise CannotCompare(f"the frameworks do not do what {convention.code!r} states")

    def equations(pairs: Iterable[tuple[str, str]]) -> str:
        return code(*(f"{name} = {text}" for name, text in pairs))

    results = [
        f"{code(own.builtin)}<br>gives {equations(outcome(trial, own.results).items())}"
        for own in found.attempts.values()
    ]
    changes = [f"{TITLES[s]}: {code(found.attempts[s].change.text)}" for s in found.best_sides()]
    note = f"**{convention.title}.** {convention.note}"
    return [note, equations(inputs(trial)), *results, "<br>or ".join(changes)]


def snippet_row(runner: Runner, convention: Convention) -> list[str]:
    found = Snippets.measure(runner, convention)
    if not (all(map(found.as_stated, PORTS)) and all(map(found.mended, found.edited_sides()))):
        raise CannotCompare(f"the frameworks do not do what {convention.code!r} states")
    results = [
        code(*convention.way(side).code.splitlines())
        + f"<br>gives {code(f'y = {numbers(found.results[side][0])}')}"
        for side in PORTS
    ]
    changes = [f"{TITLES[s]}: {code(*found.new_lines(s))}" for s in found.edited_sides()]
    note = f"**{convention.title}.** {convention.note}"
    return [note, code(f"x = {convention.x}"), *results, "<br>or ".join(changes)]


def code(*texts: str) -> str:
    return "<br>".join(f"`{' '.join(text.split()).replace('[ ', '[')}`" for text in texts)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in lines)
