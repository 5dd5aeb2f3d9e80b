"""Fits a fix to a width, so that it can still be pasted."""

import ast
import re
import textwrap
import warnings

INDENT = " " * 4


def wrapped_fix(fix: str, width: int) -> list[str]:
    """A comment goes under its code. Words that are no code are wrapped as words."""
    if len(fix) <= width:
        return [fix]
    code, mark, comment = fix.partition("  # ")
    if meaning(code) is None:
        return [fix] if meaning(fix) else wrapped_words(fix, width)
    comments = [f"# {line}" for line in wrapped_words(comment, width - 2)] if mark else []
    return wrapped_code(code, width) + comments


def wrapped_words(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def wrapped_code(code: str, width: int) -> list[str]:
    """Breaks after a comma or an opening bracket, and only where Python reads the same."""
    lines, rest = list[str](), code
    while len(rest) > width:
        for found in reversed(list(re.finditer(r", |\((?!\))", rest[: width + 1]))):
            line, left = rest[: found.end()].rstrip(), INDENT + rest[found.end() :]
            is_same = meaning("\n".join([*lines, line, left])) == meaning(code)
            if is_same and len(line) <= width and len(left) < len(rest):
                lines.append(line)
                rest = left
                break
        else:
            break
    return [*lines, rest]


def meaning(code: str) -> str | None:
    """None if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.dump(ast.parse(code))
    except (SyntaxError, ValueError):
        return None
