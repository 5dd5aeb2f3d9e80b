"""A report as HTML that needs no network: a whole page, or a fragment for a notebook."""

import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined

from ..names import counted, module_path, printable, share_text, shared_path, short_name, within
from .charts import chart, pens_for
from .figure import thumbnails
from .network import labelled, network
from .report import Curves, Report
from .rows import Fold

MOST_BARS = 60  # with more operations, the closest calls come first and the whole list is folded
CLOSEST = 24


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
    environment.filters.update(
        share=share_text, counted=counted, span=span, module_of=module_of, within=within
    )
    environment.tests["fold"] = lambda part: isinstance(part, Fold)
    diagram, pixels = report.diagram, [picture.pixels for picture in report.pictures]
    return environment.get_template("page.html" if whole else "report.html").render(
        report=report,
        anchor=anchor(report),
        is_reordered=report.models and is_reordered(report.models.layers),
        closest=closest_calls(report.usage),
        network=diagram and network(diagram),
        crowded=diagram and not all(map(labelled, diagram.weights)),
        training=report.curves and training(report.curves),
        thumbnails=thumbnails(pixels) if pixels else [],
    )


def anchor(report: Report) -> str:
    """How the findings' ids start. A notebook can hold several reports."""
    return f"gp-{hashlib.sha256(ascii(report.differences).encode()).hexdigest()[:8]}"


def module_of(fold: Fold, side: int, is_flat: bool = False) -> str:
    """The module around one side's layers in a fold, if there is one."""
    paths = [module_path(layer.name, is_flat) for layer in fold.layers(side)]
    return "".join(shared_path(paths)) if fold.is_module else ""


def span(fold: Fold, side: int, outer: str) -> str:
    """What one side has in a fold: a module within `outer`, or else its first and last layer."""
    layers = sorted(fold.layers(side))
    is_flat = all(len(module_path(layer.name)) <= 1 for layer in layers)
    if len(module := module_of(fold, side, is_flat)) > len(outer):
        inner = within(module, outer)
        return module if inner.isdecimal() else inner
    names = (within(short_name(layer.name), outer) for layer in (layers[0], layers[-1]))
    return " to ".join(dict.fromkeys(names))


def is_reordered(fold: Fold) -> bool:
    """Whether the sides run their layers in different orders, as they may two branches."""
    numbers = ([layer.number for layer in fold.layers(side) if layer.number] for side in (0, 1))
    return any(own != sorted(own) for own in numbers)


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
