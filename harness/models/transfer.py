"""`copy_weights`."""

from itertools import islice
from typing import Any

from ..errors import BadInput
from ..siblings import reference as ref
from .inputs import example_input, open_models
from .pairing import Pair
from .side import as_array, open_sides, untouched_randomness


def copy_weights(source: Any, target: Any, x: Any = None) -> None:
    """Carries the parameters and running statistics of one model into another.

    Transposes and flatten order follow from running both. `x` is an example input for `source`,
    needed only if neither model's input shape can be worked out. On a mismatch it raises
    `CannotCompare` and changes nothing.
    """
    with untouched_randomness():
        a, b = open_sides(source, target, ("source", "target"))
        opening = open_models(a, b, example_input(a, b) if x is None else as_array(x, "x"))
    assert opening
    weighted = [pair for pair in opening.pairs if any(link.weights for link in pair.links)]
    try:
        writes = [write for pair in weighted for write in plan(pair)]
    except BadInput as error:
        parted = (
            p.links[0].name
            for p in opening.pairs
            if all(x is None for x in p.leaving) and not p.reordered
        )
        where = "".join(f" (the shapes first part at {name})" for name in islice(parted, 1))
        raise BadInput(f"no weights were copied: {error}{where}") from None
    for assign, array in writes:
        assign(array)


def plan(pair: Pair) -> list[tuple[Any, ref.Array]]:
    """What to write for one pair of layers."""
    if not (pair.a and pair.b):
        raise BadInput(f"only the {'source' if pair.a else 'target'} has {pair.links[0].name}")
    a, b = pair.a, pair.b
    if a.kind != b.kind or a.weights.keys() != b.weights.keys():
        ours, theirs = (", ".join(link.weights) or "no weights" for link in (a, b))
        raise BadInput(f"{a.name} has {ours}, but {b.name} has {theirs}")
    planned = []
    for name, weight in b.weights.items():
        array = pair.carried(name, a.weights[name].value, weight.value.shape)
        if array.shape != weight.value.shape:
            source = f"{a.weights[name].name} is {array.shape}"
            raise BadInput(f"{source}, but {weight.name} is {weight.value.shape}")
        planned.append((weight.assign, array))
    if not pair.aligned or (pair.lost and isinstance(a.layer, ref.Dense)):
        raise BadInput(f"the inputs of {a.name} and {b.name} cannot be matched up")
    return planned
