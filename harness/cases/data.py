"""Reads the `[data]` and `[held_out]` tables of a case, and fits their targets to the network."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from ..names import counted
from ..siblings import digits
from ..siblings import reference as ref
from .case import Data, Shape
from .limits import MAX_VALUES
from .losses import OVER_CLASSES, target_fault
from .sources import CHANNELS, SOURCES, Stored, load
from .table import Table

COMMON = ["shape", "divide_by"]
KEYS = list(dict.fromkeys([*SOURCES, *(key for keys in SOURCES.values() for key in keys), *COMMON]))
INHERITED = ["colour", "channels_last", "divide_by"]  # by held-out data, from the training data


@dataclass
class Samples:
    """Data as the network takes it, before the network's output is known."""

    table: Table
    stored: Stored
    x: ref.Array
    divisor: float
    picture: Shape | None

    def fitted(self, output: Shape, loss: ref.Loss) -> Data:
        y, classes = self.stored.y[: len(self.x)], output[-1]
        if (values := len(y) * math.prod(output)) > MAX_VALUES:
            cause = f"its outputs are {values:,} values, over the limit of {MAX_VALUES:,}"
            self.table.fail("", f"{cause}; use fewer samples, with count")
        if self.are_labels(y, output, loss):
            return self.labelled(y.reshape(len(y), *output[:-1]), classes, loss)
        y = y.astype(float)
        if classes == 1 and len(output) <= 2 and y.shape[1:] == output[:-1]:
            y = y[..., None]
        if y.shape[1:] != output:
            cause = f"each target is {list(y.shape[1:])}, but the output is {list(output)}"
            if len(output) == 2 and y.ndim == 1:
                cause += '; for one target to a sequence, use sequence_mean or returns = "last"'
            self.fail(cause)
        if fault := target_fault(loss, y):
            self.fail(fault)
        binary = len(output) == 1 and np.isin(y, (0, 1)).all()
        if binary and classes == 1:
            return Data(self.x, y, self.divisor, y[:, 0].astype(int), self.picture)
        classified = binary and (y.sum(axis=1) == 1).all()
        return Data(self.x, y, self.divisor, y.argmax(axis=1) if classified else None, self.picture)

    @staticmethod
    def are_labels(y: ref.Array, output: Shape, loss: ref.Loss) -> bool:
        """Whether the targets name a class for each sample, or for each step of a sequence."""
        if len(output) == 2:
            return isinstance(loss, OVER_CLASSES) and y.shape[1:] == output[:1]
        in_a_column = isinstance(loss, OVER_CLASSES) and y.shape[1:] == (1,)
        return len(output) == 1 and output[0] > 1 and (y.ndim == 1 or in_a_column)

    def labelled(self, y: ref.Array, classes: int, loss: ref.Loss) -> Data:
        no_class = (y != np.floor(y)) | (y < 0) | (y >= classes)
        if (wrong := no_class & (y != getattr(loss, "ignore_index", None))).any():
            place = first(wrong)
            self.fail(
                f"{place_text(place)} has the label {y[place]:g}, but the network has {classes} "
                f"outputs: give a class from 0 to {classes - 1}, or {classes} numbers"
            )
        y = y.astype(np.int64)
        labels = y if y.ndim == 1 and not no_class.any() else None
        if not isinstance(loss, ref.CrossEntropy):
            y = one_hot(y, classes)
            if fault := target_fault(loss, y):
                self.fail(fault)
        return Data(self.x, y, self.divisor, labels, self.picture)

    def check_ids(self, vocabulary: int, embedding: str) -> None:
        """Whether the embedding at this key has a row for each of the inputs."""
        ids = self.x if self.divisor == 1 else self.x / self.divisor
        if (wrong := (ids != np.floor(ids)) | (ids < 0) | (ids >= vocabulary)).any():
            place = first(wrong)
            cause = f"{place_text(place)} has the id {ids[place]:g}, but {embedding} takes whole "
            cause += f"numbers from 0 to {vocabulary - 1:,}"
            if self.divisor != 1:
                cause += f"; the data is divided by {self.divisor:g}, so write divide_by = 1"
            self.table.fail(next(key for key in SOURCES if key in self.table), cause)

    def fail(self, cause: str) -> NoReturn:
        file = self.stored.y_file
        self.table.fail(self.stored.y_key, f"{file}: {cause}" if file else cause)


def one_hot(labels: ref.Array, classes: int) -> ref.Array:
    return (labels[..., None] == np.arange(classes)).astype(float)


def first(found: ref.Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(found.argmax(), found.shape)))


def place_text(place: tuple[int, ...]) -> str:
    return f"sample {place[0]}" if len(place) == 1 else f"step {place[1]} of sample {place[0]}"


def read_samples(table: Table, folder: Path, like: Samples | None = None) -> Samples:
    """Paths are relative to `folder`. Held-out data is read as the training data, `like`, was."""
    table.only(KEYS)
    source = next((key for key in SOURCES if key in table), None)
    if source is None:
        table.fail("", "give x and y, or one of npz, folder, images or digits")
    allowed = [source, *SOURCES[source], *COMMON]
    for key in table.values:
        if key not in allowed:
            table.fail(key, f"it cannot be used together with {source}")
    if like:
        handed_down = {
            k: v for k, v in like.table.values.items() if k in INHERITED and k in allowed
        }
        table = Table(handed_down | table.values, table.path)
    try:
        stored = load(table, source, folder)
    except digits.DataError as error:
        table.fail(source, str(error))
    x = stored.x
    if not x.size:
        table.fail(source, "it holds no samples")
    if len(x) != len(stored.y):
        table.fail(
            stored.y_key, f"{counted(len(stored.y), 'target')} for {counted(len(x), 'input')}"
        )
    key = "digits" if source == "digits" else "count"
    if not 1 <= (count := table.get(key, int, len(x))) <= len(x):
        table.fail(key, f"expected 1 to {len(x):,} samples, not {count:,}")
    if like:
        check_alike(table, source, stored, like)
    shape = table.get("shape", tuple[int, ...], like.x.shape[1:] if like else x.shape[1:])
    if math.prod(shape) != x[0].size or not 1 <= len(shape) <= 3:
        cause = f"samples of {list(x.shape[1:])} cannot be given to the network as {list(shape)}"
        table.fail("shape" if "shape" in table else source, cause)
    if like and shape != like.x.shape[1:]:
        table.fail("shape", f"the network takes {list(like.x.shape[1:])}, not {list(shape)}")
    divisor = table.get("divide_by", float, stored.divisor)
    return Samples(table, stored, x[:count].reshape(count, *shape), divisor, picture(x, shape))


def check_alike(table: Table, source: str, stored: Stored, like: Samples) -> None:
    """Held-out samples of another shape or scale would give a wrong accuracy, and no error."""
    ours, theirs = stored.x[0], like.stored.x[0]
    flat = 1 in (ours.ndim, theirs.ndim)
    if ours.size != theirs.size or not (flat or ours.squeeze().shape == theirs.squeeze().shape):
        cause = f"its samples are {list(ours.shape)}, but those of [data] are {list(theirs.shape)}"
        table.fail(source, cause)
    if "divide_by" not in table and stored.divisor != like.divisor:
        cause = f"[data] is divided by {like.divisor:g}, and this would be by {stored.divisor:g}"
        table.fail("divide_by", f"missing: {cause}; say which is meant")


def picture(x: ref.Array, shape: Shape) -> Shape | None:
    """The shape of a sample as an image, if it is stored as one or given to the network as one."""
    if x.ndim == 3 and x.dtype == np.uint8:
        return (1, *x.shape[1:])
    return next((s for s in (x.shape[1:], shape) if len(s) == 3 and s[0] in CHANNELS), None)
