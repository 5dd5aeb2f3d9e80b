"""A `tf.function` keeps what it has traced, whatever has changed in Python since. That is found by
tracing its code again, for the same arguments, and comparing the graphs."""

import inspect
from collections import Counter
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from .models import key_of
from .tracing import Function

UNSTEADY = {"seed", "seed2", "token", "config_proto", "shared_name"}  # from one trace to the next


def functions_in(closure: Any) -> Iterator[Any]:
    """The `tf.function`s that a model's `train_function` runs."""
    if type(closure) is Function:
        yield closure
    elif inspect.isfunction(closure):
        for name, inner in inspect.getclosurevars(closure).nonlocals.items():
            if name != "multi_step_on_iterator":  # it only repeats the one step
                yield from functions_in(inner)


def traces_of(function: Any) -> list[Any]:
    if not function.experimental_get_tracing_count():
        return []
    return list(tf.train.TrackableView.children(function, save_type="savedmodel").values())


def traced_afresh(function: Any, arguments: Any) -> Any:
    args, kwargs = arguments
    return tf.function(function.python_function).get_concrete_function(*args, **kwargs)


def fingerprint(trace: Any) -> tuple[Counter[Any], set[int]]:
    """Its operations with their settings, and its variables."""
    definition = trace.graph.as_graph_def()
    inner = (node for function in definition.library.function for node in function.node_def)
    nodes = Counter((node.op, *settings(node)) for node in (*definition.node, *inner))
    return nodes, set(map(key_of, trace.graph.variables))


def settings(node: Any) -> Iterator[bytes]:
    for name, value in sorted(node.attr.items()):
        is_name = value.HasField("func") or value.list.func or value.tensor.string_val
        if not (is_name or name.startswith("_") or name in UNSTEADY):
            yield value.SerializeToString(deterministic=True)


def is_outdated(function: Any) -> bool:
    return any(
        fingerprint(old) != fingerprint(traced_afresh(function, old.structured_input_signature))
        for old in traces_of(function)
    )
