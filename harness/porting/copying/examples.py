"""The inputs on which the two models are run."""

from typing import Any

import numpy as np

from ...errors import BadInput, CannotCompare
from ...recording.nests import flattened, mapped
from ...recording.recording import Array, Task
from ...recording.side import Side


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


def varied(x: Any) -> Any:
    """Equal numbers would hide a wrong order. What is added is below 1, so that ids that are held
    as floats stay the same. Of several inputs, one that may be a mask is left alone."""
    rng, is_alone = np.random.default_rng(0), len(flattened(x)) == 1

    def vary(_: str, array: Array) -> Array:
        may_be_mask = array.ndim < 3 and bool(np.isin(array, (0, 1)).all())
        is_data = is_alone or not (may_be_mask or np.ptp(array * 1.0) > 0)
        if array.dtype.kind != "f" or not array.ndim or not is_data:
            return array
        return array + rng.uniform(0, 0.9, array.shape)

    return mapped(vary, x)


def require_variety(x: Any) -> None:
    if not any(np.ptp(array * 1.0) for array in flattened(x).values()):
        raise BadInput("all of x's numbers are equal, which would hide a wrong order: vary them")
