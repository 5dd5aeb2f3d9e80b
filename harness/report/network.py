"""A small network, drawn with its weights, activations and gradients on it."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from ..siblings import reference as ref
from .figure import INK, MUTED, RULE, Drawing, canvas, drawing
from .report import Diagram

POSITIVE, NEGATIVE, GRADIENT = "#7fb0de", "#f0ae78", "#a3246c"
MOST_LABELS = 16  # between two layers; more would cover each other
COLUMN, RADIUS, ROW, LABEL = 3.3, 0.36, 1.35, 0.42  # inches; the last two are heights
CENTRED: dict[str, Any] = {"ha": "center", "va": "center"}


def labelled(weight: ref.Array) -> bool:
    return weight.size <= MOST_LABELS


def network(diagram: Diagram) -> Drawing:
    row = max([ROW, *(LABEL * (min(w.shape) + 1) for w in diagram.weights if labelled(w))])
    counts = [len(values) for values in diagram.activations]
    heights = [((count - 1) / 2 - np.arange(count)) * row for count in counts]
    top, right = (max(counts) - 1) / 2 * row + 0.8, (len(counts) - 1) * COLUMN
    sizes = np.abs(np.concatenate([weight.ravel() for weight in diagram.weights]))
    heaviest = float(sizes[np.isfinite(sizes)].max(initial=0)) or 1.0
    with canvas(right + 1.4, 2 * top) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.7, right + 0.7), ylim=(-top, top))
        axes.set_axis_off()
        for n, ends in enumerate(itertools.pairwise(heights)):
            edges(axes, n * COLUMN, ends, diagram.weights[n], diagram.gradients[n], heaviest)
        for n, values in enumerate(diagram.activations):
            name = "input" if n == 0 else "output" if n == len(counts) - 1 else "hidden"
            axes.text(n * COLUMN, top - 0.18, name, color=MUTED, size=10, **CENTRED)
            neurons(axes, n * COLUMN, heights[n], values, diagram.deltas[n - 1] if n else None)
        return drawing(figure)


def neurons(
    axes: Axes, x: float, heights: ref.Array, values: ref.Array, deltas: ref.Array | None
) -> None:
    for i, y in enumerate(heights):
        axes.add_patch(Circle((x, y), RADIUS, fc="#f3f6fa", ec=MUTED, lw=1.1, zorder=3))
        axes.text(x, y, short(values[i]), color=INK, size=9.5, weight="bold", zorder=4, **CENTRED)
        if deltas is not None:
            axes.text(x, y - RADIUS - 0.15, f"δ {short(deltas[i])}", color=GRADIENT, **CENTRED)


def edges(
    axes: Axes,
    x: float,
    ends: tuple[ref.Array, ref.Array],
    weight: ref.Array,
    gradient: ref.Array | None,
    heaviest: float,
) -> None:
    outputs, inputs = weight.shape
    across = x + RADIUS, x + COLUMN - RADIUS
    # This far along their edges, the labels are evenly spaced and no two edges cross.
    along = 1 / (outputs + 1) if outputs <= inputs else inputs / (inputs + 1)
    for j, i in np.ndindex(outputs, inputs):
        value, up = float(weight[j, i]), (ends[0][i], ends[1][j])
        width = 0.6 + 2.6 * min(1, abs(value) / heaviest)
        axes.plot(across, up, color=NEGATIVE if value < 0 else POSITIVE, lw=width)
        if labelled(weight):
            place = [float(np.interp(along, (0, 1), span)) for span in (across, up)]
            lines = [short(value), *([] if gradient is None else [short(gradient[j, i])])]
            label(axes, place[0], place[1], lines)


def label(axes: Axes, x: float, y: float, lines: list[str]) -> None:
    """A weight, and under it its gradient, on a plate that hides the edge."""
    plate = {"boxstyle": "round,pad=0.25", "fc": "white", "ec": RULE, "lw": 0.6}
    axes.text(x, y, "\n".join(lines), color="none", bbox=plate, linespacing=1.3, **CENTRED)
    for n, (line, colour) in enumerate(zip(lines, (INK, GRADIENT), strict=False)):
        axes.text(x, y + 0.15 * ((len(lines) - 1) / 2 - n) - 0.01, line, color=colour, **CENTRED)


def short(value: float | ref.Array) -> str:
    return f"{value + 0.0:.3g}"
