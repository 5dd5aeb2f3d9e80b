"""`convert` and `to_source`."""

import copy
import inspect
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ..checking.arguments import as_batch
from ..checking.check import check
from ..errors import BadInput, CannotCompare
from ..names import counted
from ..recording.nests import flattened, mapped
from ..recording.recording import Task
from ..recording.side import COLOURS, TITLES, Side, open_side, undisturbed
from ..spelling import port_named
from .generalizing import Runs
from .graph import Graph
from .layouts import laid_out
from .reference import network_of
from .simplifying import absorb_padding
from .source import loading

READERS = {"torch": ".pytorch.reader", "tensorflow": ".keras.reader", "reference": ".reference"}
WRITERS = {"torch": ".pytorch.writer", "tensorflow": ".keras.writer"}


class Converted(NamedTuple):
    model: Any
    source: str = ""


def convert(model: Any, to: str, x: Any, *, training: bool = True) -> Any:
    """The same model in "torch", "keras" or "reference", with its weights and its conventions.

    `x` is an example batch, or a tuple or dict of several inputs. The result takes images in its
    own framework's layout. It is checked against `model` on `x` before it is returned: at
    inference, and unless `training` is False, in training too.

    Raises `CannotCompare` with all that cannot be carried over.
    """
    return converted(model, target_named(to), x, training).model


def to_source(model: Any, to: str, x: Any, *, training: bool = True) -> str:
    """The Python file that `convert` builds its model from, once that model has been checked."""
    if (target := target_named(to)) == "reference":
        raise BadInput('to_source writes "torch" or "keras"; convert can make a reference network')
    return converted(model, target, x, training).source


def target_named(to: str) -> str:
    return "reference" if str(to).lower() in ("reference", "numpy") else port_named(to)


def converted(model: Any, target: str, x: Any, training: bool) -> Converted:
    if isinstance(model, tuple | list):
        raise BadInput("convert takes a model alone, without its loss or optimizer")
    if x is None:
        raise BadInput("x must be an example batch for the model")
    x = with_two_samples(as_batch(x, "x"))
    with undisturbed():
        side = open_side(model, "model")
        side.dtype = side.dtype or dtype_for(side, x)
        result = translated(side, target, x, training)
    if not (report := check(model, result.model, x, training=training)).agrees:
        findings = "\n\n".join(map(str, report.findings))
        raise CannotCompare(f"the converted model does not agree with the original:\n\n{findings}")
    return result


def with_two_samples(x: Any) -> Any:
    """Batch norm cannot train on one, and a size of 1 would be taken for one that broadcasts."""
    if any(array.ndim and len(array) > 1 for array in flattened(x).values()):
        return x

    def doubled(_: str, array: Any) -> Any:
        other = array / 2 + 1 if array.dtype.kind == "f" else array
        return np.concatenate([array, other]) if array.ndim else array

    return mapped(doubled, x)


def dtype_for(side: Side, x: Any) -> str:
    """Of a model that has none of its own."""
    is_single = all(array.dtype != np.float64 for array in flattened(x).values())
    return "float32" if is_single and side.framework != "reference" else "float64"


def translated(side: Side, target: str, x: Any, training: bool) -> Converted:
    """Unchecked. Where the target cannot leave the input's sizes free, they are the example's."""
    if obstacles := side.obstacles(Task(x)):
        raise refusal(side, target, obstacles)
    if side.framework == target == "reference":
        return Converted(copy.deepcopy(side.model))
    trace = import_module(READERS[side.framework], __package__).trace
    runs, failure = Runs(side, partial(trace, side, training), x, training), CannotCompare()
    if runs.refusals and not runs.graph.nodes:
        raise refusal(side, target, runs.refusals)
    for graph in runs.graphs():
        graph.refusals = list(runs.refusals)
        try:
            return written(graph, side, target, training)
        except CannotCompare as error:
            failure = error
    raise failure


def written(graph: Graph, side: Side, target: str, training: bool) -> Converted:
    graph = laid_out(graph, target)
    if target != "tensorflow":
        absorb_padding(graph)
    if target == "reference":
        network = network_of(graph)
    else:
        writer = import_module(WRITERS[target], __package__).WRITER(graph, side.dtype, training)
    if graph.refusals:
        raise refusal(side, target, graph.refusals)
    if target == "reference":
        return Converted(network)
    source = writer.text()
    try:
        return Converted(writer.build(loading.load(source, inspect.getsource(loading))), source)
    except Exception as error:
        reason = COLOURS.sub("", str(error))
        raise CannotCompare(f"the converted model cannot be built: {reason}") from error


def refusal(side: Side, target: str, reasons: list[str]) -> CannotCompare:
    reasons = list(dict.fromkeys(reasons))
    lines = "".join(f"\n- {reason}" for reason in reasons)
    count = counted(len(reasons), "thing")
    return CannotCompare(
        f"{side.label} has {count} that cannot be converted to {TITLES[target]}:{lines}"
    )
