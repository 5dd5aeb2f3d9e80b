"""Runs a converted model's source as a module whose objects pickle along with that source.

A pickle holds the text of this file too, so it imports nothing but Python's own library.
"""

import hashlib
import linecache
import sys
import types
from typing import Any

RUN = "[exec(loader, names := {}), names['load'](source, loader)][1]"


class Recipe:
    """Unpickles as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> Any:
        return self.call


def load(source: str, loader: str) -> types.ModuleType:
    """`loader` is the text of this file."""
    name = f"converted_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    module, filename = types.ModuleType(name), f"<{name}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), vars(module))
    module.__file__, sys.modules[name] = filename, module

    def reduce(self: Any, protocol: int) -> Any:
        if type(self).__module__ != name:  # a subclass of the user's
            return object.__reduce_ex__(self, protocol)
        loaded = Recipe(eval, RUN, {"source": source, "loader": loader})
        kind = Recipe(getattr, loaded, type(self).__name__)
        return eval, ("kind.__new__(kind)", {"kind": kind}), self.__getstate__()

    for kind in vars(module).values():
        # Keras pickles a model as its saved file, and finds classes by their registered names.
        if isinstance(kind, type) and kind.__module__ == name and not hasattr(kind, "get_config"):
            kind.__reduce_ex__ = reduce  # type: ignore[assignment]
    return module
