"""Finds the layout in which the second side takes the first side's input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import BadInput, CannotCompare
from ..siblings import ports
from ..siblings import reference as ref
from .chain import Link
from .interpreting import read_chain
from .pairing import Pair, fresh_labels, pair_chains
from .side import Side


@dataclass
class Opening:
    """Both models at inference, each on the input in its own layout."""

    inputs: tuple[ref.Array, ref.Array]
    labels: tuple[ref.Array, ref.Array]
    traces: tuple[ports.traces.Trace, ports.traces.Trace]
    chains: tuple[list[Link], list[Link]]
    pairs: list[Pair]
    output_mapping: ref.Array | None


def layouts(labels: ref.Array, a: Side, b: Side) -> Iterator[ref.Array]:
    """The likely layouts, likeliest first. Keras holds images channels last."""
    candidates = [labels]
    if labels.ndim == 4:
        moved = [np.moveaxis(labels, 1, -1), np.moveaxis(labels, -1, 1)]
        keras = [side.framework == "tensorflow" for side in (a, b)]
        candidates = [labels, *moved] if keras[0] == keras[1] else [moved[keras[0]], labels]
    if declared := b.subject.input_shapes()[: b.framework == "tensorflow"]:
        candidates.sort(key=lambda candidate: candidate.shape[1:] != declared[0])
    yield from candidates
    for shape in b.subject.input_shapes():  # flat against square, or with a channel axis of 1
        if np.prod(shape) == labels[0].size and len(shape) != labels.ndim - 1:
            yield labels.reshape(-1, *shape)


def open_models(
    a: Side, b: Side, x: ref.Array, accepts: Callable[[int, Any], bool] = lambda *_: True
) -> Opening | None:
    """None if `accepts` turns down either side's trace."""
    labels = fresh_labels(x)
    if not accepts(0, first := a.trace(x)):
        return None
    chain = read_chain(first, a)
    openings, errors = [], []
    for arranged in layouts(labels, a, b):
        try:
            if not accepts(1, second := b.trace(x_b := x.ravel()[arranged])):
                return None
            other = read_chain(second, b)
        except CannotCompare as error:
            errors.append(error)
            continue
        start = labels, arranged
        paired = pair_chains(chain, other, start)
        openings.append(Opening((x, x_b), start, (first, second), (chain, other), *paired))
        # Trying on for a layout that fits is right only where Keras' differs from the others'.
        settled = "tensorflow" not in (a.framework, b.framework)
        if settled or all(pair.aligned for pair in paired[0][:2]):
            return openings[-1]
    if not openings:  # a model that ran and was refused says more than one that did not run
        raise min(errors, key=lambda error: error.__cause__ is not None)
    return openings[0]


def example_input(a: Side, b: Side) -> ref.Array:
    """An input that the first side takes, for when the user has given none."""
    theirs = b.subject.input_shapes()[: b.framework == "tensorflow"]
    moved = [(shape[-1], *shape[:-1]) for shape in theirs if a.framework != "tensorflow"]
    own = a.subject.input_shapes()
    shapes = [*own, *theirs] if a.framework == "tensorflow" else [*moved, *theirs, *own]
    for shape in dict.fromkeys([*shapes, *b.subject.input_shapes()]):
        x = np.random.default_rng(0).normal(size=(2, *shape))
        try:
            if len(a.trace(x).calls[-1].y) == len(x):
                return x
        except CannotCompare as error:
            if error.__cause__ is None:
                raise
    raise BadInput(f"the shape of {a.argument}'s input is not known: pass an example as x")
