"""The first training step, side by side, in the order in which it is computed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..cases.case import Case
from ..judge.measure import Measure, worst_of
from ..judge.verdict import Place
from ..names import TITLES, element, number, share_text
from ..report import Table
from ..siblings import reference as ref
from .comparison import Comparison, History
from .play import Stepped

MOST_ROWS = 32  # a step with more numbers than this shows each array's worst element alone
SYMBOLS = {
    "weight": "W{}",
    "bias": "b{}",
    "recurrent_weight": "U{}",
    "recurrent_bias": "c{}",
    "output_weight": "W{} out",
    "output_bias": "b{} out",
}


@dataclass
class Quantity:
    label: str
    read: Callable[[Stepped], ref.Array | None]
    judged_as: list[tuple[Place, str]]  # the measures that stand behind it
    printed: tuple[float, ...] | float | None = None
    per_sample: bool = False


def blocks(case: Case) -> list[range]:
    """A block is a layer with weights and what follows it, as "the hidden layer" is in speech.
    A shortcut starts one too, and so does the sum that ends a residual block."""
    starts = [
        i for i, layer in enumerate(case.layers) if layer.parameters or case.sources[i] != (i,)
    ]
    ends = [*starts[1:], len(case.layers)]
    return [range(start, end) for start, end in zip(starts, ends, strict=True)]


def block_title(case: Case, part: range, numbers: dict[int, int], name: str) -> str:
    """`numbers` counts the layers that have weights, and `name` is that of the first layer."""
    if part.stop == len(case.layers):
        return "output"
    if part.start not in numbers:
        return name
    title = f"hidden {numbers[part.start]}" if len(blocks(case)) > 2 else "hidden"
    ends = [sources for sources in case.sources if len(sources) == 2]  # of a branch and a shortcut
    is_shortcut = any(branch <= part.start < shortcut for branch, shortcut in ends)
    return f"{title} (shortcut)" if is_shortcut else title


def quantities(run: Comparison) -> Iterator[Quantity]:
    case, names = run.plan.case, run.steps.names
    parts, article = blocks(case), case.article
    weighted = [i for i, layer in enumerate(case.layers) if layer.parameters]
    numbers = {i: n for n, i in enumerate(weighted, 1)}
    titles = [block_title(case, part, numbers, names[part.start]) for part in parts]
    loss = "loss", case.loss.kind
    for title, part in zip(titles, parts, strict=True):
        yield Quantity(
            title,
            lambda s, end=part.stop: s.record["values"][end],  # type: ignore[misc]
            [(("forward", names[i]), "output") for i in part],
            {"hidden": article.hidden, "output": article.output}.get(title),
            per_sample=True,
        )
    yield Quantity("error", lambda s: s.record["loss"], [(loss, "loss")], article.error)
    for title, part in reversed(list(zip(titles, parts, strict=True))):
        through = [i for value in part for i in run.steps.readers[value + 1]]
        behind = [(("backward", names[i]), "input gradient") for i in through]
        behind += [(loss, "output gradient")] if title == "output" else []
        yield Quantity(
            f"delta {title}",
            lambda s, i=part.start: s.record["deltas"][i + 1],  # type: ignore[misc]
            behind,
            per_sample=True,
        )
    symbols = {(i, name): SYMBOLS[name].format(numbers[i]) for i, name in run.steps.keys}
    for (i, name), symbol in sorted(symbols.items(), key=lambda item: -item[0][0]):
        yield Quantity(
            f"dE/d{symbol}",
            lambda s, key=(i, name): s.record["gradients"].get(key),  # type: ignore[misc]
            [(("backward", names[i]), f"{name} gradient")],
        )
    printed = list(article.new_weights or ())
    for (i, name), symbol in symbols.items():
        size = getattr(case.layers[i], name).size
        yield Quantity(
            f"new {symbol}",
            lambda s, i=i, name=name: s.after["arrays"][i].get(name),  # type: ignore[misc]
            [(("update", f"{names[i]} {name}"), "new value")],
            tuple(printed[:size]),
        )
        del printed[:size]


def step_table(run: Comparison) -> Table:
    sides = {side: run.sides[side] for side in ["reference", *run.ports]}
    steps = [history.first for history in sides.values() if history.first]
    if len(steps) < len(sides):
        return Table("", ["No step was taken"], [])
    listed = [(q, [q.read(step) for step in steps]) for q in quantities(run)]
    everything = sum(np.asarray(arrays[0]).size for _, arrays in listed) < MOST_ROWS
    rows = []
    for quantity, arrays in listed:
        ours = np.asarray(arrays[0])
        measures = [
            m
            for history in map(sides.__getitem__, run.ports)
            for place, name in quantity.judged_as
            for m in history.first_measures.get(place, [])
            if m.quantity == name
        ]
        alike = [a if a is not None and a.shape == ours.shape else None for a in arrays]
        for index in np.ndindex(ours.shape) if everything else [widest_gap(alike)]:
            shown = index[1:] if quantity.per_sample and len(ours) == 1 else index
            printed = np.ravel(() if quantity.printed is None else quantity.printed)
            figure = (
                float(printed.reshape(ours.shape)[index]) if printed.size == ours.size else None
            )
            values = [None if a is None else float(a[index]) for a in alike]
            shares = [share_at(m, ours.shape, index) if everything else m.share for m in measures]
            rows.append(row(quantity.label + element(shown), figure, values, shares))
    if run.plan.steps == 1 and run.finished:
        rows.append(new_error(run, list(sides.values())))
    headers = ["Step 1", "Article", *(TITLES[side] for side in sides), "Gap", "Used"]
    note = "Gap: between the sides. Used: how much of its rounding allowance that operation took."
    if not everything:
        note = f"Each array is shown at its widest gap. {note}"
    return without_empty_columns(Table("", headers, rows, note))


def share_at(measure: Measure, shape: tuple[int, ...], index: tuple[int, ...]) -> float:
    known = measure.shares is not None and measure.shares.shape == shape
    return float(np.asarray(measure.shares)[index]) if known else measure.share


def new_error(run: Comparison, histories: list[History]) -> list[str]:
    measures: list[Measure] = [
        m for h in histories[1:] for ms in h.final_measures.values() for m in ms
    ]
    values: list[float | None] = [float(history.evaluations[1].loss) for history in histories]
    shares = [worst_of(measures).share] if measures else []
    return row("new error", run.plan.case.article.new_error, values, shares)


def widest_gap(arrays: list[ref.Array | None]) -> tuple[int, ...]:
    """Where the sides differ most or, if they are identical, where the value is largest."""
    with np.errstate(all="ignore"):
        present = [array for array in arrays if array is not None]
        gaps = np.ptp(present, axis=0)
    where = (gaps if np.any(gaps) else np.abs(present[0])).argmax()
    return tuple(map(int, np.unravel_index(where, present[0].shape)))


def row(
    label: str, printed: float | None, values: list[float | None], shares: list[float]
) -> list[str]:
    cells = ["-" if value is None else number(value) for value in values]
    used = share_text(max(shares)) if shares else "-"
    return [label, figure_text(printed), *cells, gap_text(values), used]


def figure_text(printed: float | None) -> str:
    """An article's figure with the digits that it has, or as many as ours show."""
    return "" if printed is None else min(repr(printed), number(printed), key=len)


def gap_text(values: list[float | None]) -> str:
    with np.errstate(all="ignore"):
        gap = float(np.ptp([value for value in values if value is not None]))
    return f"{gap:.0e}" if gap else "0"


def without_empty_columns(table: Table) -> Table:
    kept = [n for n in range(len(table.headers)) if any(row[n] for row in table.rows)]
    rows = [[row[n] for n in kept] for row in table.rows]
    return Table(table.title, [table.headers[n] for n in kept], rows, table.note)
