"""Puts back what tracing changes in Python: counters, lists, and an optimizer that it builds."""

from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from ..closures import CONTAINERS, Contents, identities, referred_to, variables_of, within_reach
from .tracing import Function

HOLDERS = keras.Layer, keras.Optimizer, keras.Metric, keras.Loss, tf.Module


def held_by(thing: Any) -> list[Any]:
    """What it refers to, also through Keras' own objects and through `tf.function`."""
    found = list(referred_to(thing))
    if isinstance(thing, Function):
        method = getattr(thing.python_function, "__wrapped__", None)  # which holds self weakly
        owner = getattr(getattr(method, "__self__", None), "target", None)
        return [*found, thing.python_function, owner]
    # Keras lists what an object holds in a Tracker, which has no public class.
    if isinstance(thing, HOLDERS) or type(thing).__name__ == "Tracker":
        return [*found, vars(thing)]
    return found


def reached(roots: Iterable[Any], opaque: tuple[type, ...] = ()) -> list[Any]:
    return within_reach(roots, opaque, held_by)


class Snapshot(Contents):
    def __init__(self, roots: Iterable[Any], opaque: tuple[type, ...] = ()) -> None:
        things = reached(roots, opaque)
        super().__init__(things)
        # Layers and modules wrap the lists and dicts that they are given.
        wrapped = (x for x in things if type(x) not in CONTAINERS)
        self.containers += [
            (x, dict(x) if isinstance(x, dict) else list(x))
            for x in wrapped
            if isinstance(x, list | dict) and type(x).__name__.startswith(("Tracked", "_Dict"))
        ]
        lists = (x for x in things if type(x).__name__ == "ListWrapper")
        self.containers += [
            (x, list(x)) for w in lists for x in vars(w).values() if type(x) is list
        ]

    def has_changed(self) -> bool:
        pairs = [*self.containers, *((variables_of(f), then) for f, then in self.functions)]
        return any(sorted(identities(now)) != sorted(identities(then)) for now, then in pairs)
