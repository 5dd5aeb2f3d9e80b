"""`convert` and `to_source`."""

import copy
import inspect
import math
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
from .sizes import any_free
from .source import loading

READERS = {"torch": ".pytorch.reader", "tensorflow": ".keras.reader", "reference": ".reference"}
WRITERS = {"torch": ".pytorch.writer", "tensorflow": ".keras.writer"}
FEWEST = 16  # numbers for each channel of a batch norm


class Converted(NamedTuple):
    model: Any
    source: str = ""
    samples: int = 1  # that it takes to check it in training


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
    x = with_samples(as_batch(x, "x"), 2)  # a size of 1 would be taken for one that broadcasts
    with undisturbed():
        side = open_side(model, "model")
        side.dtype = side.dtype or dtype_for(side, x)
        result = translated(side, target, x, training)
    x = with_samples(x, result.samples if training else 1)
    if not (report := check(model, result.model, x, training=training)).agrees:
        findings = "\n\n".join(map(str, report.findings))
        raise CannotCompare(f"the converted model does not agree with the original:\n\n{findings}")
    if differs_on_one_sample(model, result.model, x):
        raise refusal(side, target, ["it computes something else on a batch of one"])
    return result


def differs_on_one_sample(model: Any, other: Any, x: Any) -> bool:
    """The model was read on several. One that cannot run on a single sample says so itself."""
    one = mapped(lambda _, array: array[:1] if array.ndim else array, x)
    try:
        return not check(model, other, one, training=False).agrees
    except CannotCompare:
        return False


def with_samples(x: Any, count: int) -> Any:
    """At least this many. The new ones hold the example's numbers in another order."""
    size = max((len(array) for array in flattened(x).values() if array.ndim), default=count)
    rng = np.random.default_rng(0)

    def extended(_: str, array: Any) -> Any:
        if array.shape[:1] != (size,):
            return array
        more = array.take(range(count - size), 0, mode="wrap")
        if array.dtype.kind == "f" and np.isfinite(array).all() and (array % 1).any():  # not ids
            more = rng.permutation(more.ravel()).reshape(more.shape)
            more = more * np.asarray(rng.uniform(0.5, 1, more.shape), array.dtype)
        return np.concatenate([array, more])

    return mapped(extended, x) if size < count else x


def samples_for(graph: Graph) -> int:
    """A batch norm that trains on a few numbers magnifies rounding until nothing can be judged."""
    norms = (
        node.output.shape for node in graph.nodes if node.op == "batch_norm" and node.in_training
    )
    places = min((math.prod(shape[2:]) for shape in norms if any_free(shape[:1])), default=FEWEST)
    return math.ceil(FEWEST / places)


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
    if any(array.dtype.kind != "f" for array in flattened(x).values()):
        side.record(Task(x))  # which finds out whether whole numbers are data to it, or ids
        dtypes = {tensor.dtype for tensor in getattr(side.model, "inputs", None) or ()}
        side.takes_floats |= side.framework == "tensorflow" and dtypes == {side.dtype}
    trace = import_module(READERS[side.framework], __package__).trace
    runs, failure = Runs(side, partial(trace, side, training), x, training), CannotCompare()
    if runs.refusals and not runs.graph.nodes:
        raise refusal(side, target, runs.refusals)
    for graph in runs.graphs():
        graph.refusals = list(runs.refusals)
        try:
            return written(graph, side, target, training)._replace(samples=samples_for(graph))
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
