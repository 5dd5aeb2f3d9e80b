"""`copy_weights`."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..causes.layers import as_one_kind
from ..causes.segments import Segment
from ..checking.arguments import as_array
from ..checking.layouts import input_layouts
from ..errors import BadInput, CannotCompare
from ..recording.recording import Array, Task
from ..recording.side import Side, open_sides, undisturbed
from ..siblings import reference as ref
from .labels import chain_of, fresh_labels, labelled

Labelled = tuple[Segment, Array]
Write = tuple[str, Array]  # a weight of the target, and its new numbers


def copy_weights(source: Any, target: Any, x: Any = None) -> None:
    """Carries the parameters and running statistics of one chain of layers into another.

    Transposes and flatten order follow from running both. `x` is an example input for `source`,
    needed only if neither model's input shape can be worked out. On a mismatch it raises
    `CannotCompare` and changes nothing.
    """
    with undisturbed():
        a, b = open_sides(source, target, ("source", "target"))
        x = example_input(a, b) if x is None else as_array(x, "x")
        labels = fresh_labels(x.shape)
        ours, errors = weighted(a, x, labels), []
        for layout in input_layouts(x, a, b, channels=False):
            try:
                writes = list(plan(ours, weighted(b, layout(x), layout(labels))))
            except CannotCompare as error:
                errors.append(error)
                continue
            for name, array in writes:
                b.assign(name, array)
            return
        # A model that ran and was refused says more than one that did not run.
        raise min(errors, key=lambda error: error.__cause__ is not None)


def example_input(a: Side, b: Side) -> Array:
    """An input that the first side takes, for when the user has given none."""
    theirs = b.guessed_shapes() if b.framework == "tensorflow" else []
    moved = [(shape[-1], *shape[:-1]) for shape in theirs]
    own = a.guessed_shapes()
    shapes = [*own, *theirs] if a.framework == "tensorflow" else [*moved, *theirs, *own]
    for shape in dict.fromkeys([*shapes, *b.guessed_shapes()]):
        x = np.random.default_rng(0).normal(size=(2, *shape))
        try:
            recording = a.record(Task(x))
        except CannotCompare:
            continue
        if all(recording.shapes[value][:1] == (2,) for value in recording.outputs.values()):
            return x
    raise BadInput(f"the shape of {a.argument}'s input is not known: pass an example as x")


def weighted(side: Side, x: Array, labels: Array) -> list[Labelled]:
    found = labelled(chain_of(side, Task(x)), labels)
    return [(segment, labels) for segment, labels in found if segment and segment.weights]


def plan(ours: list[Labelled], theirs: list[Labelled]) -> Iterator[Write]:
    try:
        for a, b in itertools.zip_longest(ours, theirs):
            if a is None or b is None:
                raise BadInput(f"only the {'source' if a else 'target'} has {(a or b)[0].name}")
            yield from carry(a, b)
    except BadInput as error:
        raise BadInput(f"no weights were copied: {error}") from None


def carry(source: Labelled, target: Labelled) -> Iterator[Write]:
    a, b = as_one_kind(source[0], target[0]), target[0]
    if a.kind != b.kind or a.weights.keys() != b.weights.keys():
        roles = [", ".join(segment.weights) for segment in (a, b)]
        raise BadInput(f"{a.name} has {roles[0]}, but {b.name} has {roles[1]}")
    for role, held in b.weights.items():
        array, shape = a.array(role), b.array(role).shape
        has_matrix = isinstance(a.layer, ref.Dense | ref.Convolution | ref.Embedding)
        if array.shape != shape if has_matrix else array.size != np.prod(shape):
            raise BadInput(f"{a.weights[role].name} is {array.shape}, but {held.name} is {shape}")
        if (order := feature_order(source, target)) is None:
            raise BadInput(f"the inputs of {a.name} and {b.name} cannot be matched up")
        if not has_matrix:
            array = array.ravel()[order].reshape(shape)
        elif (a.kind, role) == ("dense", "weight"):
            array = array[:, order]
        yield held.name, held.from_reference(array)


def feature_order(source: Labelled, target: Labelled) -> Array | None:
    """For each feature that the target's weights act on, its place in the source's."""
    ours, theirs = (features(segment.layer, labels) for segment, labels in (source, target))
    alike = source[1].size == target[1].size  # if not, the shapes have parted, as by a stride
    if isinstance(source[0].layer, ref.Convolution | ref.Embedding):
        return ours if not alike or np.array_equal(source[1], target[1]) else None
    if len(ours) != len(theirs) or (alike and set(ours) != set(theirs)):
        return None
    order = np.empty(len(theirs), int)
    order[np.argsort(theirs)] = np.argsort(ours)
    return order


def features(layer: Any, labels: Array) -> Array:
    """The labels along the axes that a layer's weights act on, at the start of the others."""
    axes = (labels.ndim - 1,) if isinstance(layer, ref.Dense) else getattr(layer, "axes", (1,))
    return labels[tuple(slice(None) if n in axes else 0 for n in range(labels.ndim))].ravel()
