"""What a user's own code may do, going by its text and without running it."""

import dis
import inspect
import itertools
from collections.abc import Collection, Iterable, Iterator
from types import CodeType
from typing import Any

from .closures import names_in, within_reach
from .source_lines import is_users


def reached_from(roots: Iterable[Any]) -> list[Any]:
    """Also through classes, modules and decorators, which hold code though no state to put back."""
    found: dict[int, Any] = {}
    waiting = list(roots)
    while new := [x for x in within_reach(waiting) if id(x) not in found]:
        found |= {id(x): x for x in new}
        names = set().union(*map(names_in, users_code(new)))
        waiting = [getattr(x, "python_function", None) for x in new if callable(x)]
        for thing in new:
            if isinstance(thing, type):
                waiting += (
                    x
                    for kind in thing.__mro__
                    for x in vars(kind).values()
                    if inspect.isfunction(x)
                )
            elif inspect.ismodule(thing):
                waiting += filter(inspect.isfunction, map(vars(thing).get, names))
    return list(found.values())


def users_code(things: Iterable[Any]) -> Iterator[CodeType]:
    """Constructors are left out: they have run already."""
    functions = (x for x in things if inspect.isfunction(x) and x.__name__ != "__init__")
    waiting = [x.__code__ for x in functions if is_users(x.__code__.co_filename)]
    while waiting:
        yield (code := waiting.pop())
        waiting += (constant for constant in code.co_consts if isinstance(constant, CodeType))


def numbers_in(roots: Iterable[Any]) -> list[float]:
    things = reached_from(roots)
    constants = within_reach(code.co_consts for code in users_code(things))
    return [thing for thing in (*things, *constants) if type(thing) in (int, float)]


def may_set(roots: Iterable[Any], names: Collection[str]) -> bool:
    """Whether their code names one of these, as an attribute, key or keyword, but to look it up."""
    for code in users_code(reached_from(roots)):
        keywords = (x for each in code.co_consts if isinstance(each, tuple) for x in each)
        if any(isinstance(word, str) and word in names for word in [*code.co_names, *keywords]):
            return True
        for this, following in itertools.pairwise(dis.get_instructions(code)):
            is_key = this.opname == "LOAD_CONST" and isinstance(this.argval, str)
            if is_key and this.argval in names and following.opname != "BINARY_SUBSCR":
                return True
    return False
