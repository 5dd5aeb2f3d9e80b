"""What a reader says of a recurrent or attention layer, which is many operations and weights."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...pieces import Spec
from ...recording.recording import Array, Call, Held, Value

ATTENTION = "attention"
PROJECTIONS = ("query", "key", "value")


class Part(NamedTuple):
    """One of the equal blocks of a weight, once that is in the reference's layout."""

    held: Held
    block: int = 0
    blocks: int = 1

    def of(self, weight: Array) -> Array:
        return np.split(self.held.to_reference(weight), self.blocks)[self.block]


Parts = dict[str, Part]  # by the reference's name for each


@dataclass(eq=False)
class SequenceCall(Call):
    """Its options are a guess, and are empty if the layer is none that we know."""

    options: Spec = field(default_factory=dict)
    parts: list[list[Parts]] = field(default_factory=list)  # by depth, and then by direction
    inner: tuple[Any, ...] = ()  # the layers that it holds. First, any that take the projections
    sources: tuple[Value, ...] = ()  # the query, key and value, if no inner layers take them
    packing: tuple[Array, Array] | None = None  # the sequence and the step of each packed row
