"""What the readers share."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Labelled = tuple[NDArray[np.uint8], NDArray[np.int64]]


class DataError(ValueError):
    """A data file cannot be used. The message names it and says why."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path}: {getattr(cause, 'strerror', None) or cause}")
