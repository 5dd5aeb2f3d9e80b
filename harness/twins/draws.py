"""Gives the second side the first side's random numbers, in its own layout.

The layout of a draw is that of the tensor that it is combined with. So two draws are paired, and
arranged, by the twins among those tensors and the ones that they were made from.
"""

import itertools

import numpy as np

from ..recording.recording import Array, Operation, Value
from .arrangements import by_rank, channel_moves, in_order, likeliest, squeezed
from .pool import norm
from .replay import Replay

Ancestry = list[tuple[Value, Array]]  # tensors, and for each drawn number its flat place in them
FURTHEST = 8  # operations between a draw and a tensor that tells its layout
ALIKE = 1e-4


def partner(replay: Replay, draw: Value) -> Value | None:
    """The first tensor of its shape, and of other origin, that the draw meets."""
    recording, derived = replay.recording, [draw]
    for value in itertools.islice(derived, 2 * FURTHEST):
        for operation in replay.readers.get(value, ()):
            others = [v for v in operation.inputs if v in recording.data and v not in derived]
            if operation.stage != recording.maker[draw].stage:
                continue
            if not others:
                derived += operation.outputs
            for other in others:
                if recording.shapes[other] == recording.shapes[draw]:
                    return other
    return None


def ancestry(replay: Replay, draw: Value) -> Ancestry:
    recording, found = replay.recording, Ancestry()
    value, places = partner(replay, draw), np.arange(recording.size(draw))
    for _ in range(FURTHEST):
        if value is None:
            break
        if value in replay.values and recording.is_float(value):
            found.append((value, places))
        if (maker := recording.maker.get(value)) is None or maker.draws:
            break
        source = maker.inputs[0]
        if maker.moves and recording.size(source) == len(places):
            labels = np.arange(float(len(places))).reshape(recording.shapes[source])
            inputs = [labels, *(replay.values.get(v) for v in maker.inputs[1:])]
            if any(array is None for array in inputs):
                break
            places = replay.compute(maker, inputs)[value].ravel()[places].astype(int)  # type: ignore[arg-type]
            value = source
        else:
            shape = recording.shapes[value]
            alike = (
                v for v in maker.inputs if v in recording.data and recording.shapes[v] == shape
            )
            value = next(alike, None)
    return found


class Draws:
    def __init__(self, first: Replay, second: Replay, moves_channels: bool) -> None:
        self.first, self.second, self.moves_channels = first, second, moves_channels
        self.offered = [operation for operation in first.recording.operations if operation.draws]
        self.taken: dict[Operation, Operation] = {}  # by the second side's draw
        # A draw that no twins place takes the next of its size. Once the verdict is in, that one
        # stays free, since it may well belong to a later draw.
        self.keeps_guesses = True

    def adopt(self, draw: Operation) -> tuple[Value, Array] | None:
        """The first side's draw that stands for this one, and its numbers in this one's layout."""
        self.taken.pop(draw, None)
        [value], taken = draw.outputs, set(self.taken.values())
        shape, size = self.second.recording.shapes[value], self.second.recording.size(value)
        free = [
            other
            for other in self.offered
            if other.draws == draw.draws
            and other not in taken
            and self.first.recording.size(other.outputs[0]) == size
        ]
        own = ancestry(self.second, value) if free else []
        for other in free[:FURTHEST]:
            if (places := self.places(ancestry(self.first, other.outputs[0]), own)) is not None:
                self.taken[draw] = other
                return other.outputs[0], self.first[other.outputs[0]].ravel()[places].reshape(shape)
        if not free:
            return None
        if self.keeps_guesses or not own:
            self.taken[draw] = free[0]
        numbers = self.first[free[0].outputs[0]]
        moves = [way for way in channel_moves(numbers.shape) if way.result == shape]
        in_place = squeezed(numbers.shape) == squeezed(shape)
        way = moves[0] if moves and (self.moves_channels or not in_place) else in_order(shape)
        return free[0].outputs[0], way(numbers)

    def places(self, theirs: Ancestry, own: Ancestry) -> Array | None:
        """For each of the second side's numbers, its flat place in the first side's draw."""
        pairs = [
            (self.first[a], a_places, self.second[b], b_places)
            for (b, b_places), (a, a_places) in itertools.product(own, theirs)
            if np.isclose(norm(self.first[a]), norm(self.second[b]), ALIKE, 0)
        ]
        transposed = (
            (pair, way)
            for pair in pairs
            for _, way in likeliest(pair[0], pair[2], ALIKE)
            if np.allclose(way(pair[0]), pair[2], ALIKE, ALIKE * np.abs(pair[2]).mean())
        )
        shuffled = ((pair, by_rank(pair[0], pair[2])) for pair in pairs[:1])
        for (a, a_places, _, b_places), way in itertools.chain(transposed, shuffled):
            sources = way(np.arange(a.size).reshape(a.shape)).ravel()
            return np.argsort(a_places)[sources[b_places]]
        return None
