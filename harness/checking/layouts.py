"""The layouts in which the second side may take the first side's input."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..recording.nests import flattened, mapped
from ..recording.recording import Array, Recording
from ..recording.side import Side
from ..twins.arrangements import Arrangement, channel_moves, in_order
from ..twins.outputs import Layouts

MOST_LAYOUTS = 8
WITH_CHANNELS = ("conv", "pool", "batch_norm", "group_norm", "upsample")  # in operations' names


class InputLayout(NamedTuple):
    ways: dict[str, Arrangement]  # for each input
    is_last_resort: bool = False  # to be used only if the model runs on no other
    reshapes: bool = False  # flat against square

    def __call__(self, x: Any) -> Any:
        """A later batch may have other sizes than the one that the ways were made for."""

        def arranged(path: str, array: Array) -> Array:
            way = self.ways[path]
            if self.reshapes:
                return array.reshape(len(array), *way.result[1:])
            return array.transpose(way.order) if len(way.order) > 1 else array

        return mapped(arranged, x)

    @property
    def moves_channels(self) -> bool:
        return any(len(way.order) > 1 for way in self.ways.values())


def has_channels(*recordings: Recording) -> bool:
    """Whether the second axis of three counts channels, and not the steps of a sequence."""
    names = {op.name.lower() for recording in recordings for op in recording.operations}
    kinds = {call.spec["kind"] for recording in recordings for call in recording.calls if call.spec}
    return any(word in name for name in names | kinds for word in WITH_CHANNELS)


def input_layouts(x: Any, first: Side, second: Side, channels: bool) -> Iterator[InputLayout]:
    """The likeliest first. Keras holds channels last, and the others first."""
    arrays, declared = flattened(x), second.declared_shapes()
    if len(declared) != len(arrays) or isinstance(x, dict):
        declared = [()] * len(arrays)
    options = [
        ways_for(array, first, second, shape, channels)
        for array, shape in zip(arrays.values(), declared, strict=True)
    ]
    for each in itertools.islice(itertools.product(*options), MOST_LAYOUTS):
        ways, last_resorts = zip(*each, strict=True)
        yield InputLayout(dict(zip(arrays, ways, strict=True)), any(last_resorts))
    for shape in second.guessed_shapes() if isinstance(x, np.ndarray) else ():
        if np.prod(shape) == x[0].size and len(shape) != x.ndim - 1:  # flat against square
            yield InputLayout({"": in_order((len(x), *shape))}, True, True)


def ways_for(
    array: Array, first: Side, second: Side, declared: tuple[int | None, ...], channels: bool
) -> list[tuple[Arrangement, bool]]:
    same, moves = in_order(array.shape), channel_moves(array.shape)
    is_keras = [side.framework == "tensorflow" for side in (first, second)]
    ways = [(same, False)]
    if array.ndim > 3 or any(is_keras):
        ways += [(way, True) for way in moves]
    if is_keras[0] != is_keras[1] and moves and (array.ndim > 3 or channels):
        ways = [(moves[-1 if is_keras[0] else 0], False), (same, False)]

    def fits(way: Arrangement) -> bool:
        sizes = zip(declared, way.result[1:], strict=False)
        return len(declared) == array.ndim - 1 and all(a in (None, b) for a, b in sizes)

    return [(way, last_resort) for way, last_resort in ways if fits(way)] or ways


def output_layouts(sides: tuple[Side, Side], moves_channels: bool, channels: bool) -> Layouts:
    has_keras = any(side.framework == "tensorflow" for side in sides)
    if not ((has_keras and channels) or moves_channels):
        return Layouts(False, ())
    return Layouts(moves_channels, (3, 4, 5))
