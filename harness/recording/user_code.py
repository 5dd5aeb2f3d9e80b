"""Looks through a user's own code, and what that refers to, without running it."""

import dis
import inspect
import itertools
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from types import CodeType, SimpleNamespace
from typing import Any

LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "keras", "tensorflow", "gradparity"}
MOST_ITEMS = 100  # a longer list or dict is data


def is_users(thing: Any) -> bool:
    module = thing.__name__ if inspect.ismodule(thing) else thing.__module__
    return str(module).partition(".")[0] not in LIBRARIES


def code_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_in(constant)


def referred_to(thing: Any) -> Iterable[Any]:
    if isinstance(thing, list | tuple | set | dict):
        items = thing.values() if isinstance(thing, dict) else thing
        return items if len(thing) <= MOST_ITEMS else ()
    if isinstance(thing, partial):
        return thing.func, thing.args, thing.keywords
    if inspect.ismethod(thing):
        return thing.__self__, thing.__func__
    if inspect.isfunction(thing):
        return used_by(thing) if is_users(thing) else [getattr(thing, "__wrapped__", None)]
    if isinstance(thing, type):
        classes = filter(is_users, thing.__mro__)
        members = (x for each in classes for name, x in vars(each).items() if name != "__init__")
        return [getattr(x, "__func__", x) if isinstance(x, staticmethod) else x for x in members]
    if isinstance(thing, SimpleNamespace) or is_users(type(thing)):
        return [type(thing), *getattr(thing, "__dict__", {}).values()]
    return (
        [vars(thing).get("__wrapped__")] if callable(thing) and hasattr(thing, "__dict__") else ()
    )


def used_by(function: Any) -> list[Any]:
    codes = list(code_in(function.__code__))
    names = {name for code in codes for name in code.co_names}
    found = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # it has no value yet
            continue
    modules = [x for x in found if inspect.ismodule(x) and is_users(x)]
    found += (vars(module).get(name) for module in modules for name in names)
    found += (constant for code in codes for constant in code.co_consts)
    return [*found, function.__defaults__, function.__kwdefaults__]


def reached_from(things: Iterable[Any]) -> Iterator[Any]:
    seen: dict[int, Any] = {}
    waiting = list(things)
    while waiting:
        if id(thing := waiting.pop()) not in seen:
            seen[id(thing)] = thing
            yield thing
            waiting += referred_to(thing)


def numbers_in(things: Iterable[Any]) -> list[float]:
    return [thing for thing in reached_from(things) if type(thing) in (int, float)]


def may_set(things: Iterable[Any], names: Collection[str]) -> bool:
    """Whether their code names one of these, as an attribute, key or keyword, but to look it up."""
    functions = (x for x in reached_from(things) if inspect.isfunction(x) and is_users(x))
    for code in (code for function in functions for code in code_in(function.__code__)):
        keywords = (x for each in code.co_consts if isinstance(each, tuple) for x in each)
        if any(isinstance(word, str) and word in names for word in [*code.co_names, *keywords]):
            return True
        for this, following in itertools.pairwise(dis.get_instructions(code)):
            is_key = this.opname == "LOAD_CONST" and isinstance(this.argval, str)
            if is_key and this.argval in names and following.opname != "BINARY_SUBSCR":
                return True
    return False
