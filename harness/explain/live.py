"""What runs on each side. A job is a generator function, as the workers take them."""

import contextlib
import io
import runpy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from .. import conventions
from ..names import PORTS
from ..pieces import changed, choices
from ..spelling import Code
from .page import Listing
from .source import port_source, program_path, reference_source
from .trial import Results, Trial

SIDES = ("reference", *PORTS)
Job = Callable[..., Iterator[Any]]
Runner = Callable[..., dict[str, Iterator[Any]]]  # starts a job on every side


def ask(runner: Runner, job: Job, *arguments: Any) -> dict[str, Any]:
    """Each side's one answer to a job."""
    return {side: answer for side, [answer] in runner(job, *arguments).items()}


@dataclass
class Spelled:
    """A piece as one side spells it."""

    code: Code
    nearest: str = ""  # if that is no built-in: the built-in that comes closest
    differs_in: str = ""  # and the title of the convention that sets it apart


def spell(side: str, trial: Trial) -> Iterator[Spelled]:
    piece, code = trial.piece, trial.code(side)
    for convention in [] if code.native else conventions.of(piece):
        way = convention.way(side)
        named = {k: v for k, v in way.options.items() if k in choices(type(piece))}
        if named and (near := replace(trial, piece=changed(piece, **named)).code(side)).native:
            yield Spelled(code, near.text, convention.title)
            return
    yield Spelled(code)


def read_source(side: str, trial: Trial) -> Iterator[Listing]:
    kind = trial.piece.kind
    if side == "reference":
        yield reference_source(kind)
    else:
        yield port_source(kind, side, trial.code(side).text)


def run_trial(side: str, trial: Trial) -> Iterator[Results]:
    yield trial.run(side, trial.code(side).text)


def run_program(side: str, name: str) -> Iterator[str]:
    """What the program prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(program_path(name, side)))
    yield printed.getvalue()
