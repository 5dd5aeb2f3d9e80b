"""Shapes, in which a size may follow that of the model's input."""

import math
from collections.abc import Sequence
from typing import Any

Shape = tuple[int, ...]


class Free(int):
    """A size that follows the size of the input. As a number it is that of the example."""

    series: Shape  # what it was in each run

    def __new__(cls, series: Sequence[int]) -> "Free":
        size = super().__new__(cls, series[0])
        size.series = tuple(series)
        return size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Free) and other.series == self.series

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.series)


def size_of(series: Sequence[int]) -> int:
    return int(series[0]) if len(set(series)) == 1 else Free(series)


def product(sizes: Sequence[int]) -> int:
    runs = max((len(size.series) for size in sizes if isinstance(size, Free)), default=1)
    each = [size.series if isinstance(size, Free) else (size,) * runs for size in sizes]
    return size_of([math.prod(series[run] for series in each) for run in range(runs)])


def any_free(sizes: Sequence[Any]) -> bool:
    return any(isinstance(size, Free) for size in sizes)


def to_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> Shape:
    return (0, rank - 1, *range(1, rank - 1))
