"""The way to the other three folders: subpackages once installed, neighbours in a clone."""

from importlib import import_module
from typing import Any

INSTALLED = __package__ == "gradparity"

if INSTALLED:
    from . import digits, ports, reference
else:
    import digits
    import ports
    import reference

__all__ = ["digits", "load_port", "ports", "reference"]

FOLDERS = {"torch": "pytorch", "tensorflow": "tensorflow"}


def load_port(name: str, module: str = "") -> Any:
    """Imports a port, or one of its modules, and with it the framework."""
    return import_module(".".join(filter(None, [ports.__name__, FOLDERS[name], module])))
