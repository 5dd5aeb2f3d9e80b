"""A page is a list of blocks. Each block lays itself out in the width that it is given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from .wrap import wrap_code, wrap_text

PROSE = 100  # longer lines of text are hard to read, however wide the terminal
NARROWEST_COLUMN = 58  # code is not folded into less than this for the sake of columns
INDENT, GAP, RULE = "  ", "   ", " | "
STYLES = {"bold": "\x1b[1m", "good": "\x1b[1;32m", "bad": "\x1b[1;31m"}


@dataclass(kw_only=True)
class Block:
    style: str = ""
    indented: bool = True
    joined: bool = False  # to the block after it, with no blank line between

    def lines(self, width: int) -> list[str]:
        raise NotImplementedError


@dataclass
class Heading(Block):
    text: str
    underline: str = "-"

    def __post_init__(self) -> None:
        self.style, self.indented, self.joined = "bold", False, True

    def lines(self, width: int) -> list[str]:
        lines = wrap_text(self.text, min(width, PROSE))
        return [*lines, self.underline * max(map(len, lines))] if self.underline else lines


@dataclass
class Text(Block):
    text: str

    def lines(self, width: int) -> list[str]:
        return wrap_text(self.text, min(width, PROSE - len(INDENT)))


@dataclass
class Formulas(Block):
    formulas: Sequence[str]

    def lines(self, width: int) -> list[str]:
        return [line for text in self.formulas for line in wrap_text(text, width, INDENT, " " * 6)]


@dataclass
class Labelled(Block):
    """Texts with a label to the left of each. Code is folded as code."""

    rows: Sequence[tuple[str, str]]
    code: bool = True
    margin: int = 0  # the least room for the labels

    def lines(self, width: int) -> list[str]:
        margin = max(self.margin, *(len(label) for label, _ in self.rows)) + 2
        room = max(width - margin, 8)
        return [
            f"{'' if n else label:<{margin}}{line}"
            for label, text in self.rows
            for n, line in enumerate(wrap_code(text, room) if self.code else wrap_text(text, room))
        ]


@dataclass
class Grid(Block):
    """A table whose cells may have several lines. If it is too wide, each row becomes a list."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]  # a label, then a cell for each header

    def lines(self, width: int) -> list[str]:
        rows = [[cell.splitlines() for cell in row] for row in [["", *self.headers], *self.rows]]
        widths = [max(map(widest, column)) for column in zip(*rows, strict=True)]
        if sum(widths) + len(GAP) * len(self.headers) <= width:
            rows.insert(1, [[""], *(["-" * size] for size in widths[1:])])
            return [line for row in rows for line in beside(row, widths, GAP)]
        lines = []
        for label, *cells in self.rows:
            listed = Labelled(list(zip(self.headers, cells, strict=True)))
            lines += [label, *(INDENT + line for line in listed.lines(width - len(INDENT)))]
        return lines


@dataclass
class Listing:
    title: str
    code: str
    printed: str = ""

    def lines(self, width: int) -> list[str]:
        title = wrap_text(self.title, width)
        lines = [*title, "." * widest(title), *wrap_code(self.code, width)]
        if self.printed:
            said = "\n".join(["# It prints:", *(f"# {x}" for x in self.printed.splitlines())])
            lines += ["", *wrap_code(said, width)]
        return lines


@dataclass
class Listings(Block):
    """Code side by side. Where that is too wide, the first goes above the rest, and so on."""

    listings: Sequence[Listing]

    def lines(self, width: int) -> list[str]:
        first, *rest = self.listings
        if not rest:
            return first.lines(width)
        room = width - len(RULE) * len(rest)
        natural = [widest(listing.lines(10 * PROSE)) for listing in self.listings]
        for limit in range(max(*natural, NARROWEST_COLUMN), NARROWEST_COLUMN - 1, -1):
            if sum(min(size, limit) for size in natural) <= room:
                columns = [listing.lines(limit) for listing in self.listings]
                return beside(columns, list(map(widest, columns)), RULE)
        return [*first.lines(width), "", *Listings(rest).lines(width)]


def widest(lines: Iterable[str]) -> int:
    return max(map(len, lines), default=0)


def beside(columns: Sequence[Sequence[str]], widths: Sequence[int], gap: str) -> list[str]:
    return [
        gap.join(cell.ljust(size) for cell, size in zip(cells, widths, strict=True))
        for cells in zip_longest(*columns, fillvalue="")
    ]


def numbers(values: Any, digits: int = 5) -> str:
    """An array as nested lists, with a line for each row unless it is one row or one column."""
    array = np.asarray(values)

    def text(value: Any) -> str:
        return f"{float(value) + 0.0:.{digits}g}"

    one_line = array.ndim == 0 or array.shape[-1] in (1, array.size)
    size = 0 if one_line else widest(map(text, array.flat))
    printed = np.array2string(
        array, 10 * PROSE, separator=", ", formatter={"all": lambda v: text(v).rjust(size)}
    )
    return " ".join(printed.split()) if one_line else "\n".join(filter(None, printed.splitlines()))


def render(blocks: Sequence[Block], width: int, colour: bool = False) -> str:
    lines = []
    for block in blocks:
        indent = INDENT * block.indented
        for laid_out in block.lines(max(width - len(indent), 8)):
            line = (indent + laid_out).rstrip()
            # A name or a string that is wider than the terminal has nowhere to fold.
            for part in [line[at : at + width] for at in range(0, len(line) or 1, width)]:
                lines.append(
                    f"{STYLES[block.style]}{part}\x1b[0m" if colour and block.style else part
                )
        lines += [] if block.joined else [""]
    return "\n".join(lines).rstrip()


@dataclass
class Page:
    blocks: list[Block]

    @property
    def agrees(self) -> bool:
        """Whether everything that the page judged came out as it should."""
        return all(block.style != "bad" for block in self.blocks)
