"""The places that samples come from: the case file itself, an `.npz` file, or images."""

import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..siblings import digits
from ..siblings import reference as ref
from .table import Table

SOURCES = {  # the key that names each source, and the other keys that go with it
    "npz": ["x", "y", "channels_last", "count"],
    "folder": ["colour", "count"],
    "images": ["labels", "count"],
    "digits": [],
    "x": ["y", "count"],
}
CHANNELS = (1, 3)  # of an image that can be shown


@dataclass
class Stored:
    """Samples as their source holds them, with any images channels first."""

    x: ref.Array
    y: ref.Array
    y_key: str  # the key to name when the targets are at fault
    y_file: Path | None = None
    divisor: float = 1.0
    files: list[Path] = field(default_factory=list)


def load(table: Table, source: str, folder: Path) -> Stored:
    if source == "x":
        x = table.array("x")
        if x.ndim == 1:
            table.fail("x", "expected a list for each sample, as in [[0, 1], [1, 0]]")
        return Stored(x, table.array("y"), "y")
    path = digits.BUILT_IN if source == "digits" else table.path_at(source, folder)
    if source == "npz":
        x, y = (read_npz(path, table.get(key, str, key), key) for key in "xy")
        if y.dtype.kind != "f" and y.shape[1:] == (1,):  # labels in a column, as CIFAR's are
            y = y[:, 0]
        return Stored(laid_out(table, x), y, source, path, files=[path])
    if source == "images":
        labels = table.path_at("labels", folder)
        return Stored(*digits.read_idx(path, labels), "labels", labels, 255, [path, labels])
    count, colour = table.get("count", int, None), table.get("colour", bool, False)
    images, files = digits.read_folder(path, count, colour), digits.folder_files(path)
    return Stored(*images, source, files[0] if source == "folder" else None, 255, files)


def laid_out(table: Table, x: ref.Array) -> ref.Array:
    if "channels_last" in table and x.ndim != 4:
        table.fail("channels_last", f"it is for images of 3 axes, not of {list(x.shape[1:])}")
    if table.get("channels_last", bool, False):
        return np.moveaxis(x, -1, 1)
    doubtful = x.ndim == 4 and x.shape[3] in (*CHANNELS, 4) and x.shape[1] not in CHANNELS
    if doubtful and "channels_last" not in table:
        cause = f"its samples of {list(x.shape[1:])} look like [height, width, channels]"
        table.fail("npz", f"{cause}; write channels_last = true, or false if they are not")
    return x[:, None] if x.ndim == 1 else x


def read_npz(path: Path, name: str, key: str) -> ref.Array:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if name not in archive:
                held = ", ".join(archive) or "none"
                raise ValueError(f"it has no array {name!r}; set {key} to one that it has: {held}")
            array = np.asarray(archive[name])
    except zipfile.BadZipFile:
        raise digits.DataError(path, "it is truncated, or is not an .npz file") from None
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, zlib.error) as error:
        pickled = f"{name!r} holds Python objects, which are never unpickled"
        raise digits.DataError(path, pickled if "allow_pickle" in str(error) else error) from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise digits.DataError(path, f"{name!r} is not an array of real numbers")
    if not (finite := np.isfinite(array)).all():
        index = np.unravel_index(finite.argmin(), array.shape)
        raise digits.DataError(path, f"{name}{list(map(int, index))} is {array[index]}")
    return array.astype(float) if array.dtype.kind in "bf" else array
