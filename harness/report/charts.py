"""The loss and the drift over training, with a line for each side."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from ..siblings import reference as ref
from .figure import Drawing, canvas, drawing

PLOTTABLE = 1e100  # an axis cannot be laid out near the ends of float64


class Pen(NamedTuple):
    colour: str
    width: float  # in points
    style: str  # in the words that CSS and Matplotlib share


# Sides that agree draw the same line, so each pen is narrower than the one beneath it.
PENS = [
    Pen("#bfd9f2", 9, "solid"),
    Pen("#f2994a", 4, "solid"),
    Pen("#1c2430", 1.3, "dashed"),
    Pen("#a23fb0", 1.8, "dotted"),
]


def pens_for(sides: Iterable[str]) -> dict[str, Pen]:
    return dict(zip(dict.fromkeys(sides), itertools.cycle(PENS)))


def chart(
    steps: Sequence[int], series: Mapping[str, Sequence[float]], pens: Mapping[str, Pen], what: str
) -> Drawing | None:
    """Numbers that are not finite leave gaps. With no others, there is no chart."""
    lines = {side: plottable(values) for side, values in series.items()}
    shown = np.array([value for line in lines.values() for value in line if not np.isnan(value)])
    if not shown.size:
        return None
    with canvas(4.7, 2.9) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.add_subplot(xlabel="step", ylabel=what)
        scale(axes, shown)
        for side, line in lines.items():
            colour, width, style = pens[side]
            axes.plot(steps, line, color=colour, lw=width, ls=style, solid_capstyle="round")
            axes.plot(steps, alone(line), "o", color=colour, ms=width + 2, mew=0)
        axes.margins(0.04, 0.08)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5], min_n_ticks=1))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        return drawing(figure)


def plottable(values: Sequence[float]) -> ref.Array:
    line = np.array(values, float)
    line[np.abs(line) < 1 / PLOTTABLE] = 0
    return np.where(np.abs(line) < PLOTTABLE, line, np.nan)


def alone(line: ref.Array) -> ref.Array:
    """The points with no neighbour, which a line would not show."""
    gaps = np.isnan(np.pad(line, 1, constant_values=np.nan))
    return np.where(gaps[:-2] & gaps[2:], line, np.nan)


def scale(axes: Axes, values: ref.Array) -> None:
    """Logarithmic if the values span orders of magnitude, with room for exact zeros."""
    positive = values[values > 0]
    if values.min() >= 0 and positive.size and positive.max() > 100 * positive.min():
        if values.all():
            axes.set_yscale("log")
        else:
            axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
        axes.yaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:.6g}"))
