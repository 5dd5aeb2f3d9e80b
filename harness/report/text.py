"""A report as text, in any of tabulate's formats."""

import html
import re
import textwrap

from tabulate import tabulate

from ..judge.findings import WIDTH
from ..names import printable
from .report import Report, Table

MARKDOWN = ("github", "pipe")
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
    blocks.append(joined(*map(prose, report.notes)))
    verdict = prose(report.verdict, GREEN if report.agrees else RED)
    blocks.append(joined(verdict, report.next_step and prose(report.next_step)))
    return "\n\n".join(filter(None, blocks))


def grid(table: Table, form: str) -> str:
    def cell(text: str) -> str:
        return markdown_text(printable(text)) if form in MARKDOWN else printable(text)

    return str(
        tabulate(
            [[cell(text) for text in row] for row in table.rows],
            [cell(text) for text in table.headers],
            tablefmt=form,
            colalign=["left"] + ["right"] * (len(table.headers) - 1) if table.rows else None,
            disable_numparse=True,
        )
    )


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*|<>#&~]|(?<!\w)_|_(?!\w)|\](?=\()", r"\\\g<0>", text)
