"""Which data each step gets, and at which steps a run is looked at. Every side follows one plan."""

import math
from collections.abc import Iterator

import numpy as np

from ..cases.case import Case
from ..siblings import ports
from ..siblings import reference as ref

JUDGED = 24  # a longer run is judged at about this many steps
CHECKPOINTS = 40  # and its loss is taken about this many times
CURVE_SAMPLES = 1000  # on at most this many samples, between the start and the end
COMPILE_FROM = 150  # steps; below this, compiling a loop takes longer than it saves
CHUNK_VALUES = 1 << 18  # a side is handed about this many numbers at a time


class Plan:
    """Steps count from 1. Step 0 is the start."""

    def __init__(self, case: Case, dtype: str) -> None:
        self.case, self.dtype = case, dtype
        self.per_epoch = math.ceil(len(case.data) / case.batch_size)
        self.steps = steps = self.per_epoch * case.training.epochs
        self.dropouts = {i: x for i, x in enumerate(case.layers) if isinstance(x, ref.Dropout)}
        largest = max(math.prod(case.shapes[i]) for i in [0, -1, *(n + 1 for n in self.dropouts)])
        self.chunk = max(1, min(CHUNK_VALUES // (largest * case.batch_size), 2048, steps))
        self.loop_length = self.chunk if steps >= COMPILE_FROM else 0

        # Close together at the start, where things change fastest, and evenly after that. The
        # last step of the first epoch is among them because its batch may be a short one.
        early = np.geomspace(1, steps, JUDGED // 2).round().astype(int).tolist()
        self.judged = {*early, *spread(steps, JUDGED if steps <= JUDGED else JUDGED // 2)}
        self.judged.add(self.per_epoch)
        epochs = case.training.epochs
        self.checkpoints = {0, self.per_epoch} | (
            {self.per_epoch * epoch for epoch in spread(epochs, CHECKPOINTS)}
            if epochs >= 5 or steps < COMPILE_FROM
            else spread(steps, CHECKPOINTS) | set(range(0, steps, self.per_epoch))
        )
        self.order: tuple[int, ref.Array] | None = None

    def stops(self) -> list[int]:
        return sorted(self.judged | self.checkpoints)

    def batches(self, done: int, until: int) -> Iterator[ports.Batches]:
        """The steps after `done`, up to and including `until`, in runs of equal batches."""
        samples, size = len(self.case.data), self.case.batch_size
        while done < until:
            epoch, place = divmod(done, self.per_epoch)
            count = min(until - done, self.chunk)
            if samples % size or self.case.training.shuffle:
                count = max(min(count, samples // size - place), 1)
            width = min(size, samples - place * size)
            rows = (place * size + np.arange(count * width)).reshape(count, width) % samples
            yield self.gathered(self.shuffled(epoch, rows), np.arange(done, done + count))
            done += count

    def batch(self, step: int) -> ports.Batches:
        return next(self.batches(step - 1, step))

    def shuffled(self, epoch: int, rows: ref.Array) -> ref.Array:
        if not self.case.training.shuffle:
            return rows
        if self.order is None or self.order[0] != epoch:
            rng = np.random.default_rng([self.case.seed, 1, epoch])
            self.order = epoch, rng.permutation(len(self.case.data))
        return self.order[1][rows]

    def gathered(self, rows: ref.Array, steps: ref.Array) -> ports.Batches:
        case = self.case

        def mask(i: int, step: int) -> ref.Array:
            rng = np.random.default_rng([case.seed, 2, i, step])
            return self.dropouts[i].draw((rows.shape[1], *case.shapes[i + 1]), rng)

        return {
            "x": case.data.inputs(rows, self.dtype),
            "y": case.data.targets(rows, self.dtype),
            "lr": case.schedule.rates(case.optimizer.lr, steps, self.steps).astype(self.dtype),
            "masks": {i: np.stack([mask(i, step) for step in steps]) for i in self.dropouts},
        }


def spread(last: int, count: int) -> set[int]:
    """At most `count` evenly spaced whole numbers that end at `last`."""
    return {math.ceil(last * n / count) for n in range(1, count + 1)}
