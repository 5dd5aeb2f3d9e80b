"""Rows that know whether they fail, and their folding by module so that a large model fits."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from ..names import shared_path

SMALLEST_FOLD = 3  # rows
MOST_PARTS = 16  # in one fold. With more, neighbours are folded together
FEW_PLACES = 3  # a cause at more places than this is unfolded only at its first
MOST_OPENED = 4  # rows for which folds are opened


class Mark(StrEnum):
    NONE = ""
    ALLOWED = "allowed"
    FAILS = "differs"


@dataclass(eq=False, kw_only=True)
class Row:
    cells: Sequence[str] = ()
    path: tuple[str, ...] = ()  # the modules that it is in, and its own name. Joined, they are text
    share: float = 0.0
    mark: Mark = Mark.NONE
    findings: tuple[int, ...] = ()  # those behind its mark, as indices into `Report.differences`


class Layer(NamedTuple):
    number: int  # in the order in which its own side runs them, from 1
    name: str
    is_judged: bool = True  # not if it leads to no output that was compared


@dataclass(eq=False, kw_only=True)
class Twins(Row):
    """The layers that two models have at one place. One side may have none."""

    sides: tuple[list[Layer], list[Layer]]
    is_compared: bool  # if not, they are judged only by what follows from them


@dataclass(eq=False)
class Fold:
    title: str
    parts: list["Row | Fold"]
    is_open: bool = True
    is_module: bool = True  # if not, it is a run of neighbours

    @property
    def rows(self) -> list[Row]:
        return [row for part in self.parts for row in rows_of(part)]

    @property
    def worst(self) -> Row:
        return max(self.rows, key=lambda row: (list(Mark).index(row.mark), row.share))

    @property
    def mark(self) -> Mark:
        return self.worst.mark

    @property
    def tally(self) -> str:
        """How many rows have its mark: "5 differ"."""
        mark = self.mark
        count = sum(row.mark == mark for row in self.rows)
        return mark and f"{count} {'differ' if mark == Mark.FAILS and count > 1 else mark}"

    def layers(self, side: int) -> list[Layer]:
        return [layer for row in self.rows if isinstance(row, Twins) for layer in row.sides[side]]

    @property
    def findings(self) -> list[int]:
        return sorted({n for row in self.rows for n in row.findings})

    def visible(self) -> Iterator["Row | Fold"]:
        """Its rows and closed folds."""
        for part in self.parts:
            if isinstance(part, Fold) and part.is_open:
                yield from part.visible()
            else:
                yield part


def rows_of(part: Row | Fold) -> list[Row]:
    return part.rows if isinstance(part, Fold) else [part]


def folded(title: str, rows: Sequence[Row]) -> Fold:
    """Closed but for where the faults are, and for a module that is most of the model."""
    whole = Fold(title, by_module(rows, 0, featured(rows)))
    while True:
        shown = list(whole.visible())
        bulk = max(shown, key=lambda part: len(rows_of(part)))
        if not isinstance(bulk, Fold) or 2 * len(bulk.rows) <= len(rows):
            return whole
        if len(shown) + len(bulk.parts) > 1.5 * MOST_PARTS:
            return whole
        bulk.is_open = True


def featured(rows: Sequence[Row]) -> set[Row]:
    """The failing rows to be seen without unfolding: each cause's first, before any second."""
    places: dict[tuple[int, ...], list[Row]] = {}
    for row in rows:
        if row.mark == Mark.FAILS:
            places.setdefault(row.findings, []).append(row)
    firsts = [own[0] for own in places.values()]
    others = [row for own in places.values() if len(own) <= FEW_PLACES for row in own[1:]]
    return set([*firsts, *others][:MOST_OPENED])


def by_module(rows: Sequence[Row], depth: int, opened: set[Row]) -> list[Row | Fold]:
    parts: list[Row | Fold] = []
    for name, neighbours in itertools.groupby(rows, lambda row: row.path[depth : depth + 1]):
        group = list(neighbours)
        if not name or len(group) < SMALLEST_FOLD:
            parts += group
            continue
        module = shared_path(row.path for row in group)
        inner = by_module(group, len(module), opened)
        parts.append(Fold("".join(module), inner, not opened.isdisjoint(group)))
    return in_runs(parts, opened) if len(parts) > MOST_PARTS else parts


def in_runs(parts: list[Row | Fold], opened: set[Row]) -> list[Row | Fold]:
    """A long list with no modules to fold it by, such as a Sequential's layers."""
    length, runs = math.ceil(2 * len(parts) / MOST_PARTS), list[Row | Fold]()
    for is_shut, neighbours in itertools.groupby(parts, lambda p: opened.isdisjoint(rows_of(p))):
        group = list(neighbours)
        for start in range(0, len(group), length):
            run = group[start : start + length]
            if is_shut and len(run) > 1:
                title = f"{name_of(run[0])} to {name_of(run[-1])}"
                runs.append(Fold(title, run, is_open=False, is_module=False))
            else:
                runs += run
    return runs


def name_of(part: Row | Fold) -> str:
    return part.title if isinstance(part, Fold) else "".join(part.path)
