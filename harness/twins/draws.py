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

Ancestry = list[tuple[Value, Array]]  # tensors, and for each number the drawn one that it meets
FURTHEST = 8  # operations between a draw and a tensor that tells its layout
ALIKE = 1e-4


def moved(replay: Replay, move: Operation, labels: Array) -> Array | None:
    """What a move makes of these labels. None if it cannot be run yet."""
    if any(value not in replay.values for value in move.inputs[1:]):
        return None
    inputs = [labels.astype(float), *(replay[value] for value in move.inputs[1:])]
    return replay.compute(move, inputs)[move.outputs[0]].astype(int)


def spread(labels: Array, shape: tuple[int, ...]) -> Array | None:
    try:
        return np.broadcast_to(labels, shape)
    except ValueError:
        return None


def partner(replay: Replay, draw: Value) -> tuple[Value, Array] | None:
    """The first tensor of other origin that the draw meets."""
    recording, shapes = replay.recording, replay.recording.shapes
    derived = [(draw, np.arange(recording.size(draw)).reshape(shapes[draw]))]
    for value, labels in itertools.islice(derived, 2 * FURTHEST):
        for operation in replay.readers.get(value, ()):
            if operation.stage != recording.maker[draw].stage:
                continue
            own = {known for known, _ in derived}
            others = [v for v in operation.inputs if v in recording.data and v not in own]
            for other in others:
                if (met := spread(labels, shapes[other])) is not None:
                    return other, met
            result = operation.outputs[0]
            made = (
                moved(replay, operation, labels)
                if operation.moves
                else spread(labels, shapes[result])
            )
            if not others and made is not None:
                derived.append((result, made))
    return None


def ancestry(replay: Replay, draw: Value) -> Ancestry:
    recording, found, latest = replay.recording, Ancestry(), partner(replay, draw)
    for _ in range(FURTHEST):
        if latest is None:
            break
        value, labels = latest
        if value in replay.values and recording.is_float(value):
            found.append(latest)
        if (maker := recording.maker.get(value)) is None or maker.draws:
            break
        shapes, source = recording.shapes, maker.inputs[0]
        if maker.moves and recording.size(source) == labels.size:
            places = moved(replay, maker, np.arange(labels.size).reshape(shapes[source]))
            if places is None or places.size != labels.size:
                break
            latest = source, labels.ravel()[np.argsort(places, axis=None)].reshape(shapes[source])
        else:
            alike = (v for v in maker.inputs if v in recording.data and shapes[v] == labels.shape)
            latest = next(((other, labels) for other in alike), None)
    return found


def counts_down(replay: Replay, draw: Value) -> bool:
    """Whether it is small numbers that this draw keeps, as in `rand < keep`."""
    for reader in replay.readers.get(draw, ())[:1]:
        if reader.name in ("lt", "le", "Less", "LessEqual"):
            return reader.inputs[0] == draw
        if reader.name in ("Mul", "AddV2", "Sub"):  # TensorFlow scales it to its range first
            return counts_down(replay, reader.outputs[0])
    return False


class Draws:
    def __init__(self, first: Replay, second: Replay, moves_channels: bool) -> None:
        self.first, self.second, self.moves_channels = first, second, moves_channels
        self.offered = [operation for operation in first.recording.operations if operation.draws]
        self.taken: dict[Operation, Operation] = {}  # by the second side's draw
        # A draw that no twins place takes the next of its shape. Once the verdict is in, that one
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
        own, unplaced = ancestry(self.second, value) if free else [], []
        for other in free[:FURTHEST]:
            met = corresponding(
                self.first, ancestry(self.first, other.outputs[0]), self.second, own
            )
            if met is None:
                unplaced.append(other)
                continue
            places = np.zeros(size, int)
            places[met[1]] = met[0]
            if np.array_equal(places[met[1]], met[0]) and len(np.unique(places)) == size:
                self.taken[draw] = other  # both share out their numbers alike
                return other.outputs[0], self.numbers(other, value).ravel()[places].reshape(shape)
        for other in unplaced:
            numbers = self.numbers(other, value)
            moves = [way for way in channel_moves(numbers.shape) if way.result == shape]
            same = [in_order(shape)] if squeezed(numbers.shape) == squeezed(shape) else []
            for way in moves + same if self.moves_channels else same + moves:
                if self.keeps_guesses or not own:
                    self.taken[draw] = other
                return other.outputs[0], way(numbers)
        return None

    def numbers(self, draw: Operation, taker: Value) -> Array:
        [value] = draw.outputs
        if draw.draws == "uniform" and counts_down(self.first, value) != counts_down(
            self.second, taker
        ):
            return np.asarray(1 - self.first[value])
        return self.first[value]


def corresponding(
    first: Replay, theirs: Ancestry, second: Replay, own: Ancestry
) -> tuple[Array, Array] | None:
    """For each number of a pair of twins, the drawn number that it meets on each side."""
    pairs = [
        (first[a], a_labels, second[b], b_labels)
        for (b, b_labels), (a, a_labels) in itertools.product(own, theirs)
        if a_labels.size == b_labels.size and np.isclose(norm(first[a]), norm(second[b]), ALIKE, 0)
    ]
    for a, a_labels, b, b_labels in pairs:
        for _, way in likeliest(a, b, ALIKE):
            if np.allclose(way(a), b, ALIKE, ALIKE * np.abs(b).mean()):
                return way(a_labels).ravel(), b_labels.ravel()
    for a, a_labels, b, b_labels in pairs:
        if np.allclose((way := by_rank(a, b))(a), b, ALIKE, ALIKE * np.abs(b).mean()):
            return way(a_labels).ravel(), b_labels.ravel()
    return None
