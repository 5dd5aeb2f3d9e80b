"""What a user's function can reach and change, and how to put that back."""

import contextlib
import inspect
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from .source_lines import is_users

CONTAINERS = (dict, OrderedDict, defaultdict, list, set, deque)
LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "keras", "tensorflow"}


def within_reach(
    roots: Iterable[Any],
    opaque: tuple[type, ...] = (),
    follow: Callable[[Any], Iterable[Any]] | None = None,
) -> list[Any]:
    """Everything that these refer to, however indirectly, but not what is inside the `opaque`."""
    seen: dict[int, Any] = {}
    waiting, follow = list(roots), follow or referred_to
    while waiting:
        if id(thing := waiting.pop()) not in seen:
            seen[id(thing)] = thing
            waiting.extend(() if isinstance(thing, opaque) else follow(thing))
    return list(seen.values())


def referred_to(thing: Any) -> Iterable[Any]:
    if isinstance(thing, (*CONTAINERS, tuple)):
        return thing.values() if isinstance(thing, dict) else thing
    if isinstance(thing, partial):
        return thing.func, thing.args, thing.keywords
    if inspect.ismethod(thing):
        return thing.__self__, thing.__func__
    if inspect.isfunction(thing):
        own = variables_of(thing).values()
        return [*own, thing.__defaults__, thing.__kwdefaults__, vars(thing).get("__wrapped__")]
    is_own = str(type(thing).__module__).partition(".")[0] not in LIBRARIES
    if (is_own or isinstance(thing, SimpleNamespace)) and not isinstance(thing, type):
        methods = (x for x in vars(type(thing)).values() if inspect.isfunction(x))
        return [getattr(thing, "__dict__", None), *methods]
    return ()


def names_in(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(names_in, inner))


def variables_of(function: FunctionType) -> dict[int | str, Any]:
    """A user's function's closure by place, and the globals that it uses by name."""
    code, found = function.__code__, dict[int | str, Any]()
    if not is_users(code.co_filename):
        return found
    for place, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it is empty
            found[place] = cell.cell_contents
    if "-packages" not in code.co_filename:  # a library's globals are its own affair
        found |= {k: function.__globals__[k] for k in names_in(code) & function.__globals__.keys()}
    return found


class Contents:
    """What some containers, arrays and functions hold at this moment."""

    def __init__(self, things: Iterable[Any]) -> None:
        self.containers = [(x, x.copy()) for x in things if type(x) in CONTAINERS]
        self.functions = [(x, variables_of(x)) for x in things if inspect.isfunction(x)]
        self.arrays = [(x, x.copy()) for x in things if type(x) is np.ndarray and x.flags.writeable]

    def restore(self) -> None:
        for array, numbers in self.arrays:
            array[...] = numbers
        for container, content in self.containers:
            if identities(container) != identities(content):
                container.clear()
                add = container.extend if isinstance(container, list | deque) else container.update
                add(content)
        for function, variables in self.functions:
            for key, value in variables.items():
                if isinstance(key, str):
                    function.__globals__[key] = value
                elif function.__closure__:
                    function.__closure__[key].cell_contents = value


def whole_numbers(things: Iterable[Any]) -> list[int]:
    """Those that these containers and functions hold directly."""
    holders = (x for x in things if type(x) in CONTAINERS or inspect.isfunction(x))
    return [item for holder in holders for item in referred_to(holder) if type(item) is int]


def identities(container: Any) -> list[int]:
    values = container.values() if isinstance(container, dict) else ()
    return [*map(id, container), *map(id, values)]
