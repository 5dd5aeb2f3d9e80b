"""MNIST's own format: a pair of IDX files, gzipped or not."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .labelled import DataError, Labelled


def read_idx(images: Path, labels: Path) -> Labelled:
    pixels, digits = read_array(images, 3, "images"), read_array(labels, 1, "labels")
    if len(pixels) != len(digits):
        raise DataError(labels, f"{len(digits):,} labels for the {len(pixels):,} images")
    return pixels[:, None], digits.astype(np.int64)


def read_array(path: Path, rank: int, what: str) -> NDArray[np.uint8]:
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):  # browsers unzip these and leave the name alone
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(path, "it is truncated" if isinstance(error, EOFError) else error) from None
    start = 4 + 4 * rank
    if content[:4] != bytes([0, 0, 8, rank]) or len(content) < start:
        raise DataError(path, f"it is not an IDX file of {what}")
    shape = np.frombuffer(content, ">u4", rank, 4).tolist()
    if (size := len(content) - start) != (promised := math.prod(shape)):
        fault = "truncated" if size < promised else "too long"
        raise DataError(path, f"it is {fault}: {size:,} bytes where its header says {promised:,}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
