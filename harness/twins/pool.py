"""One side's tensors, sorted by a summary that no arrangement changes."""

import bisect
import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..recording.recording import Array, Value
from .arrangements import Arrangement, by_rank, likeliest
from .replay import Replay
from .rounding import largest

NEAR = {"float32": 1e-5, "float64": 1e-9}  # tensors further apart are not tried as twins
MOST_CANDIDATES = 6


def norm(array: Array) -> float:
    flat = array.ravel(order="K")
    total = float(np.dot(flat, flat))
    if not math.isfinite(total):
        flat = np.clip(np.nan_to_num(flat), -1e30, 1e30)
        total = float(np.dot(flat, flat))
    return math.sqrt(total)


def extremes(array: Array) -> tuple[float, float]:
    return max(float(array.min()), -1e300), min(float(array.max()), 1e300)


def has_extremes(array: Array, ends: tuple[float, float], within: float) -> bool:
    limit = within * max(map(abs, ends))
    return all(abs(a - b) <= limit for a, b in zip(extremes(array), ends, strict=True))


class Pool:
    def __init__(self, replay: Replay) -> None:
        self.replay, self.near = replay, NEAR[replay.precision]
        self.by_size: dict[int, list[tuple[float, Value]]] = {}
        self.norms: dict[Value, float] = {}
        recording = replay.recording
        for value in sorted(recording.data):
            maker, array = recording.maker.get(value), replay.values.get(value)
            if array is None or array.dtype.kind != "f" or (maker and maker.stage == "update"):
                continue
            source = maker.inputs[0] if maker and maker.moves else None
            is_copy = source in self.norms and replay[source].size == array.size
            self.norms[value] = self.norms[source] if is_copy else norm(array)  # type: ignore[index]
            self.by_size.setdefault(array.size, []).append((self.norms[value], value))
        for entries in self.by_size.values():
            entries.sort()

    def shared_weights(self, other: Replay) -> tuple[set[Value], set[Value]]:
        """On each side, the weights whose very numbers the other side holds too."""
        keys = [
            {
                w.before: (r[w.before].size, f"{norm(r[w.before]):.11e}")
                for w in r.recording.weights.values()
            }
            for r in (self.replay, other)
        ]
        common = set(keys[0].values()) & set(keys[1].values())
        first, second = ({value for value, key in own.items() if key in common} for own in keys)
        return first, second

    def around(self, size: int, own: float, within: float) -> list[Value]:
        entries = self.by_size.get(size, [])
        start = bisect.bisect_left(entries, (own * (1 - within), -1))
        end = bisect.bisect_right(entries, (own * (1 + within), math.inf))
        middle = bisect.bisect_left(entries, (own, -1))
        nearby = entries[max(start, middle - 32) : min(end, middle + 32)]
        return [value for _, value in sorted(nearby, key=lambda entry: abs(entry[0] - own))]

    def candidates(self, array: Array) -> Iterator[tuple[Value, Arrangement]]:
        """Tensors that nearly hold these numbers, and how. An array of zeros has none."""
        own = norm(array) if array.size in self.by_size else 0.0
        values = self.around(array.size, own, self.near) if own else []
        roots = set()
        for value in values[: 4 * MOST_CANDIDATES]:
            root = self.replay.recording.unmoved(value)
            ways = likeliest(self.replay[value], array, 10 * self.near)
            for _, way in itertools.islice(ways, 0 if root in roots else 2):
                roots.add(root)
                yield value, way
        for value in () if roots else values[:2]:  # in an order that is no transposition
            if has_extremes(self.replay[value], extremes(array), self.near) and largest(array):
                yield value, by_rank(self.replay[value], array)
                return

    def copies(self, value: Value) -> list[Value]:
        """The tensors with exactly this one's numbers, itself among them."""
        array, recording = self.replay[value], self.replay.recording
        others = self.around(array.size, self.norms[value], 1e-14)
        root = recording.unmoved(value)
        moved = [other for other in others if recording.unmoved(other) == root]
        if rest := [other for other in others if other not in moved]:
            ends = extremes(array)
            moved += [other for other in rest if has_extremes(self.replay[other], ends, 1e-14)]
        return list(dict.fromkeys([value, *moved]))
