"""The ways in which a part of a target's weight may come from a part of a source's."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ...recording.recording import Array, Operation
from ...twins.arrangements import Arrangement, Shape, nests, squeezed, transpositions
from .flow import Flow

MOST_PARTS = 8  # of a fused weight


class Part(NamedTuple):
    """A slice of a weight along one axis. With no axis, of its numbers laid end to end."""

    name: str
    shape: Shape  # of the slice
    axis: int | None = None
    start: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stop(self) -> int:
        return self.start + (self.size if self.axis is None else self.shape[self.axis])

    def of(self, array: Array) -> Array:
        if self.axis is not None:
            return array[(slice(None),) * self.axis + (slice(self.start, self.stop),)]
        if self.size == array.size:
            return array
        return array.reshape(-1)[self.start : self.stop].reshape(self.shape)

    def filled(self, array: Array, numbers: Array) -> Array:
        """A copy of the weight, with these numbers in this part."""
        if self.size == array.size:
            return np.asarray(numbers, order="C").reshape(array.shape)
        array = array.copy(order="C")
        self.of(array)[...] = numbers
        return array

    def is_clear_of(self, other: "Part") -> bool:
        return self.axis == other.axis and (self.stop <= other.start or other.stop <= self.start)


@dataclass(eq=False)
class Link:
    source: Part
    target: Part
    arrange: Callable[[Array], Array]
    use: Operation | None = None  # a later use of a source weight that has a partner already

    def carried(self, source: Array, target: Array) -> Array:
        """The target's weight, once its part is taken from the source's."""
        numbers = self.arrange(self.source.of(source)).reshape(self.target.shape)
        return self.target.filled(target, numbers)


def parts(name: str, shape: Shape, size: int, taken: Sequence[Part]) -> list[Part]:
    """The parts of a weight that have this size and no partner."""
    whole = math.prod(shape)
    if size >= whole:
        return [Part(name, shape)] if size == whole and not taken else []
    axes: list[int | None] = [axis for axis, length in enumerate(shape) if length > 1]
    row = math.prod(shape[2:])
    if len(shape) in (2, 3) and 1 < shape[0] < whole // size and not size % row:  # a few, stacked
        axes.append(None)
    found: list[Part] = []
    for axis in axes:
        total = whole if axis is None else shape[axis]
        length, rest = divmod(size * total, whole)
        if rest:
            continue
        own = (size // row, *shape[2:])
        if axis is not None:
            own = (*shape[:axis], length, *shape[axis + 1 :])
        starts = {0, total - length, *(part.stop for part in taken)}
        if total <= MOST_PARTS * length:
            starts.update(range(0, total, length))
        found += (Part(name, own, axis, at) for at in sorted(starts) if at + length <= total)
    return [part for part in found if all(map(part.is_clear_of, taken))]


def cuts(flow: Flow, name: str) -> set[int]:
    """Into how many parts a weight's result may be cut, as a recurrent layer's is into gates."""
    if flow.hidden_depth:
        return {2, 3, 4, 6}
    recording, counts = flow.recording, set()
    starts = {flow.uses[name][0], flow.first.get(name, flow.uses[name][0])}
    for operation in itertools.chain(*map(flow.after, starts)):
        whole, part = max(operation.inputs, key=recording.size), operation.outputs[0]
        if operation.moves or operation.name == "Split":
            counts.add(recording.size(whole) / (recording.size(part) or 1))
            if recording.shapes[whole] and recording.shapes[part]:
                counts.add(recording.shapes[whole][-1] / (recording.shapes[part][-1] or 1))
    return {count for count in range(2, MOST_PARTS + 1) if count in counts}


def is_gate(flow: Flow, part: Part) -> bool:
    """Whether a part is cut along the axis of the weight's results."""
    if flow.hidden_depth or part.name not in flow.factors:
        return True
    result = flow.result_shape(part.name)
    return part.axis is not None and flow.shape(part.name)[part.axis] in (*result[1:2], result[-1])


def orders(flow: Flow, name: str, length: int, is_wide: bool) -> list[Array]:
    """Other orders for an axis whose features are flattened from a tensor, or reshaped into one."""
    use, shapes, found = flow.uses[name][0], flow.recording.shapes, list[Array]()
    earlier = flow.before(use)
    later = [v for op in flow.after(use) for v in op.outputs if flow.is_float_data(v)]
    flat = {shapes[value] for value in (*earlier[:2], *use.outputs)}
    tensors = (shapes[v] for v in earlier + later if (*shapes[v][:1], length) in flat or is_wide)
    for shape in dict.fromkeys(squeezed(shape[1:]) for shape in tensors):
        if math.prod(shape) == length:
            splits = [math.prod(shape[:n]) for n in range(1, len(shape))]
            splits += [length // split for split in splits]
            found += (np.arange(length).reshape(split, -1).T.ravel() for split in splits)
    for shape in dict.fromkeys(shapes[value][1:] for value in earlier if is_wide):
        found += wider_orders(squeezed(shape), length)
    for value in earlier if is_wide else ():
        found += joined_orders(flow, flow.recording.maker.get(value), length)
    distinct = {order.tobytes(): order for order in found}
    distinct.pop(np.arange(length).tobytes(), None)
    return list(distinct.values())


def wider_orders(shape: Shape, length: int) -> Iterator[Array]:
    """Any of a tensor's axes, flattened in any order."""
    for axes in itertools.chain(itertools.permutations(shape, 2), itertools.permutations(shape, 3)):
        for order in itertools.permutations(range(len(axes))) if math.prod(axes) == length else ():
            yield np.arange(length).reshape(axes).transpose(order).ravel()


def joined_orders(flow: Flow, join: Operation | None, length: int) -> Iterator[Array]:
    """For features that are concatenated: each piece in its own flatten order, or moved whole."""
    recording = flow.recording
    pieces = list(filter(flow.is_float_data, join.inputs)) if join else []
    size = sum(map(recording.size, pieces))
    if not join or len(pieces) < 2 or size != recording.size(join.outputs[0]) or size % length:
        return
    ends = np.cumsum([recording.size(piece) * length // size for piece in pieces])
    blocks = np.split(np.arange(length), ends[:-1])
    shapes = [squeezed(recording.shapes[recording.unmoved(piece)][1:]) for piece in pieces]
    for end in (1, -1):  # the channels were first, or last
        yield np.concatenate(
            [
                block.reshape(math.prod(shape[:end]), -1).T.ravel()
                if math.prod(shape) == block.size
                else block
                for block, shape in zip(blocks, shapes, strict=True)
            ]
        )
    if len(blocks) <= 4:
        yield from map(np.concatenate, itertools.permutations(blocks))


def arrangements(
    flow: Flow, source: Part, target: Part, is_wide: bool
) -> Iterator[Callable[[Array], Array]]:
    """The plainest first."""
    ways, samples = transpositions(source.shape, target.shape)
    distinct: dict[bytes, Arrangement] = {}
    for way, sample in zip(ways, samples, strict=True):
        if len(way.shape) > 1 or nests(source.shape, target.shape):
            distinct.setdefault(sample.tobytes(), way)
    yield from distinct.values()
    is_whole = source.size == flow.size(source.name)
    for axis, length in enumerate(source.shape):
        for order in orders(flow, source.name, length, is_wide) if length > 1 and is_whole else ():
            yield from (partial(reordered, way, axis, order) for way in distinct.values())


def reordered(way: Callable[[Array], Array], axis: int, order: Array, array: Array) -> Array:
    return way(array.take(order, axis))
