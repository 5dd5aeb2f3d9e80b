"""The data of each step: the one batch that was given, or the next of a dataset."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from ..errors import BadInput
from ..names import name_of
from ..recording.nests import flattened
from .arguments import as_batch, require_same_length

DATASETS = {
    "torch.utils.data": "DataLoader",
    "tensorflow.data": "Dataset",
    "keras.utils": "PyDataset",
}


class Batch(NamedTuple):
    x: Any
    y: Any = None
    sample_weight: Any = None


class Batches:
    """Each is drawn once, and holds the first side's batch and what the second has of its own."""

    def __init__(
        self,
        first: Iterator[Batch],
        second: Iterator[Batch],
        vary: bool,
        may_be_short: bool = False,
    ) -> None:
        """If they `may_be_short`, the last batch of an epoch can have fewer samples."""
        self.sources = zip(first, second, strict=True)
        self.vary, self.may_be_short = vary, may_be_short
        self.drawn: list[tuple[Batch, Batch]] = []

    def __getitem__(self, place: int) -> tuple[Batch, Batch]:
        while len(self.drawn) <= place:
            self.drawn.append(next(self.sources))
        return self.drawn[place]

    @property
    def have_targets(self) -> bool:
        return self[0][0].y is not None


def is_dataset(x: Any) -> bool:
    """A user's object can only be of a framework that they have imported already."""
    for path, name in DATASETS.items():
        package, *rest = path.split(".")
        if owner := sys.modules.get(package):
            for part in rest:
                owner = getattr(owner, part)
            if isinstance(x, getattr(owner, name)):
                return True
    return False


@contextmanager
def opened(x: Any, y: Any, second_x: Any, second_y: Any) -> Iterator[Batches]:
    if x is None:
        raise BadInput("x must be a batch of numbers, not None")
    if second_x is not None and is_dataset(x) != is_dataset(second_x):
        raise BadInput("x and second_x must both be datasets, or both be batches")
    if not is_dataset(x):
        if second_y is not None and y is None:
            raise BadInput("second_y was given without y, which is the first side's")
        first = Batch(as_batch(x, "x"), as_batch(y, "y"))
        second = Batch(as_batch(second_x, "second_x"), as_batch(second_y, "second_y"))
        require_same_length(first.x, first.y)
        yield Batches(itertools.repeat(first), itertools.repeat(second), vary=False)
        return
    if y is not None or second_y is not None:
        raise BadInput(f"x is a {name_of(x)}, which gives the targets too: leave y out")
    with ExitStack() as stack:
        for loader in (x, second_x):  # its shuffling goes on as if we had drawn nothing
            if (generator := getattr(loader, "generator", None)) is not None:
                stack.callback(generator.set_state, generator.get_state())
        own = itertools.repeat(Batch(None)) if second_x is None else epochs(second_x, "second_x")
        yield Batches(epochs(x, "x"), own, True, may_end_short(x))


def may_end_short(dataset: Any) -> bool:
    if specs := flattened(getattr(dataset, "element_spec", None)):
        return any(spec.shape.rank and spec.shape[0] is None for spec in specs.values())
    return not getattr(dataset, "drop_last", False)


def epochs(dataset: Any, name: str) -> Iterator[Batch]:
    """Its batches, from the start again once it has run out."""
    drawn = []
    for number, item in enumerate(dataset, 1):
        parts = as_tuples(item) if isinstance(item, list | tuple) else (item,)
        if not 1 <= len(parts) <= len(Batch._fields):
            raise BadInput(
                f"{name} gives {len(parts)} things at a time: give (x, y) or "
                "(x, y, sample_weight), with several inputs as one tuple or dict"
            )
        try:
            batch = Batch(*map(as_batch, parts, Batch._fields))
            require_same_length(batch.x, batch.y)
        except BadInput as error:
            raise BadInput(f"in batch {number} of {name}, {error}") from None
        drawn.append(batch)
        yield batch
    if not drawn:
        raise BadInput(f"{name} gives no batches")
    yield from itertools.cycle(drawn)


def as_tuples(item: Any) -> Any:
    """A DataLoader turns the tuples in a sample into lists."""
    return tuple(map(as_tuples, item)) if isinstance(item, list | tuple) else item
