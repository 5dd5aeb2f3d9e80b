"""A report as text, in any of tabulate's formats."""

import html
import re
import textwrap

from tabulate import tabulate

from ..judge.findings import WIDTH
from ..names import printable
from .report import Report, Table
from .rows import Fold, Mark

MARKDOWN = ("github", "pipe")
NARROWEST = 24  # that a label is cut to
GREEN, RED, BOLD, PLAIN = "\x1b[1;32m", "\x1b[1;31m", "\x1b[1m", "\x1b[0m"


def render(report: Report, form: str = "simple", colour: bool = False) -> str:
    # Every cell is escaped here or by tabulate, so the formats that skip that are not offered.
    def prose(text: str, style: str = "") -> str:
        text = textwrap.fill(printable(text), WIDTH, break_long_words=False, break_on_hyphens=False)
        if form == "html":
            return f"<p>{html.escape(text)}</p>"
        if form.startswith("latex"):
            return textwrap.indent(text, "% ")
        text = markdown_text(text) if form in MARKDOWN else text
        return f"{style}{text}{PLAIN}" if colour and style else text

    def verbatim(text: str) -> str:
        if form == "html":
            return f"<pre>{html.escape(text)}</pre>"
        if form.startswith("latex"):
            return textwrap.indent(text, "% ")
        return textwrap.indent(text, "    ") if form in MARKDOWN else text

    def joined(*parts: str) -> str:
        return ("\n\n" if form in MARKDOWN else "\n").join(filter(None, parts))

    blocks = [joined(prose(report.title, BOLD), report.subtitle and prose(report.subtitle))]
    for table in report.tables:
        title, note = (text and prose(text) for text in (table.title, table.note))
        blocks.append(joined(title, grid(table, form), note))
    blocks += [verbatim(str(finding)) for finding in report.findings]
    blocks += [verbatim(finding.brief()) for finding in report.allowed]
    blocks.append(joined(*map(prose, report.notes)))
    verdict = prose(report.verdict, GREEN if report.agrees else RED)
    blocks.append(joined(verdict, report.next_step and prose(report.next_step)))
    return "\n\n".join(filter(None, blocks))


def grid(table: Table, form: str) -> str:
    def cell(text: str) -> str:
        return markdown_text(printable(text)) if form in MARKDOWN else printable(text)

    def laid_out(rows: list[list[str]]) -> str:
        alignment = ["left"] + ["right"] * (len(table.headers) - 1) + ["left"] * is_marked
        return str(
            tabulate(
                [[cell(text) for text in row[: len(headers)]] for row in rows],
                [cell(text) for text in headers],
                tablefmt=form,
                colalign=alignment if rows else None,
                disable_numparse=True,
            )
        )

    rows = visible_rows(table)
    is_marked = any(row[-1] for row in rows)
    headers = table.headers + [""] * is_marked
    text = laid_out(rows)
    excess = max(map(len, text.splitlines()), default=0) - WIDTH
    if excess > 0 and rows and form == "simple":
        room = max(max(len(printable(row[0])) for row in rows) - excess, NARROWEST)
        text = laid_out([[elided(printable(label), room), *rest] for label, *rest in rows])
    return text


def visible_rows(table: Table) -> list[list[str]]:
    """The cells of each, and then its mark. A closed fold is one row."""
    rows, blank = list[list[str]](), [""] * len(table.headers)
    for section in table.outline():
        if section.title:
            rows += [["", *blank]] * bool(rows) + [[f"{section.title}:", *blank]]
        for part in section.visible():
            if isinstance(part, Fold):
                cells = [f"{part.title} ({len(part.rows)} rows)", *part.worst.cells[1:]]
                mark = part.tally
            else:
                cells, mark = list(part.cells), part.mark
            rows.append([*cells, mark.upper() if part.mark == Mark.FAILS else mark])
    return rows


def elided(label: str, room: int) -> str:
    if len(label) <= room:
        return label
    start = (room - 3) // 2
    return f"{label[:start]}...{label[start + 3 - room :]}"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*|<>#&~]|(?<!\w)_|_(?!\w)|\](?=\()", r"\\\g<0>", text)
