"""The parts that several kinds of page share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..cases.case import Case
from ..judge.verdict import Verdict
from ..names import PORTS, TITLES, listed, number, share_text
from ..run.comparison import Comparison
from ..run.plan import Plan
from ..run.play import play
from .live import SIDES, Runner, ask, run_program
from .page import Block, Grid, Heading, Labelled, Listing, Listings, Text, numbers
from .source import program_path
from .topics import summary


def title(topic: str) -> list[Block]:
    return [Heading(topic, "="), Text(summary(topic), indented=False)]


def by_side(results: Mapping[str, Mapping[str, Any]], text: Callable[[Any], str] = numbers) -> Grid:
    """Each side's own numbers, in a column under its name."""
    rows = [[name, *(text(own[name]) for own in results.values())] for name in results["reference"]]
    return Grid([TITLES[side] for side in results], rows)


def judgement(verdicts: Sequence[Verdict]) -> list[Block]:
    faulty = [verdict for verdict in verdicts if verdict.findings or verdict.unjudged]
    if not faulty:
        share = share_text(max(used.share for v in verdicts for used in v.usage.values()))
        text = f"AGREE: all within rounding. The closest call used {share} of its allowance."
        return [Text(text, style="good")]
    rows = [(TITLES[v.side], v.unjudged) for v in faulty if v.unjudged] + [
        (TITLES[v.side], f"{finding.heading()}. {finding.evidence()}. Cause: {finding.cause}")
        for v in faulty
        for finding in v.findings
    ]
    sides = listed([TITLES[verdict.side] for verdict in faulty])
    text = f"DISAGREE: on {sides}, the numbers are not what the formula gives."
    return [Text(text, style="bad", joined=True), Labelled(rows, code=False)]


def compare(runner: Runner, case: Case) -> Comparison:
    """The case on all three sides, judged as `run` judges it."""
    return Comparison(Plan(case, "float64"), runner(play, case, "float64"))


def compared(run: Comparison, results: Iterable[Mapping[str, Any]]) -> list[Block]:
    """Some numbers from each side of a run, and the verdict on the whole of it."""
    table = by_side(dict(zip(run.sides, results, strict=True)), lambda v: f"{number(float(v)):>13}")
    return [table, *judgement([run.sides[side].verdict for side in PORTS])]


def programs(runner: Runner, name: str) -> list[Block]:
    """One program as each side writes it, with what it printed just now."""
    printed = ask(runner, run_program, name)
    listings = [
        Listing(TITLES[side], program_path(name, side).read_text(encoding="utf-8"), printed[side])
        for side in SIDES
    ]
    if len(set(printed.values())) > 1:
        return [
            Listings(listings),
            Text("DISAGREE: the three printed different things.", style="bad"),
        ]
    return [
        Listings(listings),
        Text("All three were run just now, and printed the same.", style="good"),
    ]
