"""The errors that mean "could not compare": exit status 2 on the command line."""

from collections.abc import Iterable
from difflib import get_close_matches


class CannotCompare(Exception):
    """No verdict was reached. The message says why."""


class TooWide(CannotCompare):
    """On this data an allowance is so wide that a wrong sign would pass."""


class BadInput(CannotCompare, ValueError):
    """A file, option or argument cannot be used."""


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: a suggestion, or else the choices."""
    choices = list(known)
    close = get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"expected one of {', '.join(choices)}"
