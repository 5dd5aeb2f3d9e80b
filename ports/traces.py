"""What a port reports after watching one pass through a user's own model.

A port only guesses what each call is, from its settings. The harness verifies every guess against
the recorded numbers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

Array = NDArray[Any]
Spec = dict[str, Any]
Noise = Callable[[int, tuple[int, ...]], Array]  # uniform numbers for the nth dropout's mask
IMAGE_SIDES = (28, 32, *range(1, 65), 96, 128, 224)  # tried in turn when no input is given
MOVE = "move"  # the kind of a call that only rearranges. Its `source` says from where, or is None


class Unsupported(Exception):
    """The model has something that cannot be judged. The message names it."""


@dataclass(eq=False)
class Weight:
    """A parameter or running statistic, in the reference's layout."""

    name: str
    value: Array  # before the pass
    after: Array
    assign: Callable[[Array], object]  # writes into the user's model
    trainable: bool
    gradient: Array | None = None  # through its layer
    penalty_gradient: Array | None = None  # from the loss directly
    used_gradient: Array | None = None  # as the step left it, which a hook may have clipped
    cut_at: "Call | None" = None  # if it has no gradient: the call that passes none back
    optimizer: Spec | None = None  # None if no optimizer stepped it
    t: int = 1
    slots: dict[str, Array] = field(default_factory=dict)
    slots_after: dict[str, Array] = field(default_factory=dict)


@dataclass(eq=False)
class Call:
    """One operation. Its tensors are as the model holds them."""

    name: str
    spec: Spec | None  # None: unknown, to be recognised by its numbers
    x: Array
    y: Array
    dx: Array | None = None
    dy: Array | None = None
    axes: tuple[int, ...] | None = None  # the transposition to the reference's layout
    weights: dict[str, Weight] = field(default_factory=dict)
    again: Callable[[Array], Array] | None = None  # runs an unknown call on another input


@dataclass
class Trace:
    calls: list[Call]
    loss: Array | None = None  # with any penalty, and summed if it was not one number
    loss_terms: int = 1  # how many numbers the loss returned
    loss_guess: Spec | None = None
    unused: list[str] = field(default_factory=list)  # parameters that the pass never touched


def mark_cut(calls: list[Call], reaches: Callable[[Weight, int], bool]) -> None:
    """Tells trainable weights with no gradient where the graph is cut. `reaches` says whether the
    output of the call at a place still depends on a weight."""
    starved = [
        (place, weight)
        for place, call in enumerate(calls)
        for weight in call.weights.values()
        if weight.trainable and weight.gradient is None
    ]
    if starved:
        start, last = starved[-1]
        cuts = (calls[n] for n in range(start, len(calls)) if not reaches(last, n))
        cut = next(cuts, None)
        for _, weight in starved:
            weight.cut_at = cut


class Subject(Protocol):
    """A user's model, with its loss and optimizer if it has them. Tracing changes none of them."""

    dtype: str
    versions: dict[str, str]
    device: str  # where the user keeps it
    loss_name: str | None
    loss_extra: str  # what else shapes the loss, and would outlast replacing it
    optimizer_name: str | None
    schedule: str  # what to say about a learning-rate schedule, if it has one

    def input_shapes(self) -> list[tuple[int, ...]]:
        """Shapes of one sample that it may take. The first is the declared one, if there is one."""

    def trace(
        self,
        x: Array,
        training: bool,
        noise: Noise,
        y: Array | None = None,
        upstream: Array | None = None,
        update: bool = False,
    ) -> Trace:
        """A forward pass, then a backward one from the loss on y, or from `upstream`. An update
        carries over to this subject's next trace."""


def found_in(value: Any, kind: type) -> Iterator[Any]:
    """The things of this kind in any nest of lists, tuples and dicts."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from found_in(item, kind)


def name_of(thing: Any) -> str:
    return thing if isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)
