"""Fits Python code into a width, so that it still means the same when pasted."""

import re
import textwrap
from collections.abc import Iterator

TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*|.""")
KEYWORD, OPERATOR = re.compile(r"(if|else|for|and|or) "), re.compile(r"[-+*/@|] ")
ANY_SPACE, BRACKET, ARITHMETIC, COMMA, CLAUSE, CALL = range(6)  # places to break, the best last


def wrap_code(code: str, width: int) -> list[str]:
    lines: list[str] = []
    depth, in_docstring = 0, False
    for line in code.splitlines():
        indent = line[: len(line) - len(line.lstrip())]
        if in_docstring or '"""' in line:
            in_docstring ^= line.count('"""') % 2 == 1
            lines += wrap_text(line.strip(), width, indent, indent)
            continue
        tokens = TOKEN.findall(line)
        if len(line) > width and tokens[-1].startswith("#"):  # the comment goes above its line
            comment = tokens.pop()
            lines += wrap_text(comment[1:].strip(), width, f"{indent}# ", f"{indent}# ")
            if not (line := "".join(tokens).rstrip()):
                continue
        lines += broken(line, depth, width, indent + " " * (8 if line.endswith(":") else 4))
        depth += sum(map(nesting, tokens))
    return lines


def wrap_text(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    ) or [""]


def nesting(token: str) -> int:
    return (token in ("(", "[", "{")) - (token in (")", "]", "}"))


def broken(line: str, depth: int, width: int, indent: str) -> Iterator[str]:
    """The line in pieces. `depth` counts the brackets that are open where it starts."""
    while len(line) > width:
        places = []
        for at, inside, rank in breaks(line, depth):
            if len(indent) + 1 < at <= width - 2 * (inside == 0):
                fits = len(indent + line[at:].lstrip()) <= width
                rank = BRACKET if rank == CALL and not fits else rank
                # The best place leaves a rest that fits, and is the least nested.
                places.append((fits, rank > ANY_SPACE, -inside, rank, at, inside))
        if not places and depth and (halves := split_string(line, width)):
            yield halves[0]
            line = halves[1]
            continue
        if not places:
            break
        *_, at, depth = max(places)
        yield line[:at].rstrip() + " \\" * (depth == 0)
        line = indent + line[at:].lstrip()
    yield line


def split_string(line: str, width: int) -> tuple[str, str] | None:
    """A line that starts with a long string, as two strings that Python joins again."""
    if start := re.match(r' *f?"', line):
        for at in reversed(range(start.end() + 1, width)):
            before = line[start.end() : at]
            if (
                before.endswith(" ")
                and '"' not in before
                and before.count("{") == before.count("}")
            ):
                return line[:at] + '"', start.group() + line[at:]
    return None


def breaks(line: str, depth: int) -> Iterator[tuple[int, int, int]]:
    """Each place where a line can break, the brackets open there, and how well it reads."""
    for match in TOKEN.finditer(line.rstrip()):
        token, at = match.group(), match.end()
        depth += nesting(token)
        if not line[at:].strip() or not line[:at].strip():
            continue
        if token == ",":
            yield at, depth, COMMA if depth else BRACKET
        elif nesting(token) > 0 and nesting(line[at]) >= 0:
            yield at, depth, BRACKET if token == "[" else CALL
        elif token == " " and KEYWORD.match(line, at):
            yield at - 1, depth, CLAUSE
        elif token == " ":
            yield at - 1, depth, ARITHMETIC if OPERATOR.match(line, at) else ANY_SPACE
