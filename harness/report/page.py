"""A report as HTML that needs no network: a whole page, or a fragment for a notebook."""

import re
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

from ..names import printable, share_text
from .charts import chart, pens_for
from .figure import thumbnails
from .network import labelled, network
from .report import Curves, Report

MOST_BARS = 60  # with more operations, the closest calls come first and the whole list is folded
CLOSEST = 24
EXCEEDED = re.compile(r"wrong|[\d.e+]+x")  # a cell that holds a share over its allowance


def render(report: Report, whole: bool = True) -> str:
    templates = files(__package__) / "templates"
    environment = Environment(
        loader=FunctionLoader(lambda name: (templates / name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["share"] = share_text
    environment.tests["exceeded"] = EXCEEDED.fullmatch
    diagram, pixels = report.diagram, [picture.pixels for picture in report.pictures]
    return environment.get_template("page.html" if whole else "report.html").render(
        report=report,
        closest=closest_calls(report.usage),
        network=diagram and network(diagram),
        crowded=diagram and not all(map(labelled, diagram.weights)),
        training=report.curves and training(report.curves),
        thumbnails=thumbnails(pixels) if pixels else [],
    )


def training(curves: Curves) -> dict[str, Any]:
    pens = pens_for([*curves.losses, *curves.drift])
    return {
        "pens": pens,
        "loss": chart(curves.steps, curves.losses, pens, "loss"),
        "drift": chart(curves.steps, curves.drift, pens, "largest gap"),
    }


def closest_calls(usage: dict[str, float]) -> dict[str, float]:
    """Every operation or, of very many, the faults and those that used most, in their order."""
    if len(usage) <= MOST_BARS:
        return usage
    largest = set(sorted(usage, key=lambda name: -usage[name])[:CLOSEST])
    return {name: share for name, share in usage.items() if name in largest or not share <= 1}
