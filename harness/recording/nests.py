"""Tuples, lists and dicts of tensors, to any depth."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any


def flattened(nest: Any, path: str = "") -> dict[str, Any]:
    """Each thing in a nest by its path, such as "logits" or "cache.0". A lone thing's is ""."""
    if dataclasses.is_dataclass(nest) and not isinstance(nest, Mapping | type):
        nest = vars(nest)
    if parameters := getattr(nest, "arg_constraints", None):  # a PyTorch distribution
        nest = {name: getattr(nest, name) for name in parameters if name in vars(nest)}
    if not isinstance(nest, Mapping | list | tuple):
        return {} if nest is None else {path: nest}
    things: dict[str, Any] = {}
    for key, item in nest.items() if isinstance(nest, Mapping) else enumerate(nest):
        things |= flattened(item, f"{path}.{key}" if path else str(key))
    return things


def mapped(change: Callable[[str, Any], Any], nest: Any, path: str = "") -> Any:
    """The nest with `change(path, thing)` in place of each thing."""

    def inner(key: Any, item: Any) -> Any:
        return mapped(change, item, f"{path}.{key}" if path else str(key))

    if isinstance(nest, Mapping):
        return {key: inner(key, item) for key, item in nest.items()}
    if isinstance(nest, tuple):
        return tuple(inner(key, item) for key, item in enumerate(nest))
    return None if nest is None else change(path, nest)


def found_in(nest: Any, kind: type) -> Iterator[Any]:
    if isinstance(nest, kind):
        yield nest
    elif isinstance(nest, list | tuple | dict):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from found_in(item, kind)


def arguments_for(function: Callable[..., Any], x: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple as positional arguments and a dict as named ones, unless only the whole fits."""
    if not isinstance(x, tuple | dict):
        return (x,), {}
    args, kwargs = (x, {}) if isinstance(x, tuple) else ((), x)
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*args, **kwargs).arguments
    except TypeError:
        return (x,), {}
    if "training" in bound and "training" not in kwargs:  # a switch, not an input
        return (x,), {}
    return args, kwargs
