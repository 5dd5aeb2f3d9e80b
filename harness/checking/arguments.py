"""The batch as the user gives it, turned into NumPy arrays."""

from typing import Any

import numpy as np

from ..errors import BadInput
from ..names import counted
from ..recording.nests import flattened, mapped
from ..recording.recording import Array


def as_array(value: Any, name: str, may_be_infinite: bool = False) -> Array:
    """A finite NumPy array from a list, an array, or either framework's tensor."""
    try:
        array = np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
    except (ValueError, TypeError) as error:
        raise BadInput(f"{name} is not one array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" or not array.size or not (array.ndim or may_be_infinite):
        raise BadInput(
            f"{name} must be a batch of numbers, not {array.dtype} of shape {array.shape}"
        )
    if not (sound := ~np.isnan(array) if may_be_infinite else np.isfinite(array)).all():
        index = np.unravel_index(sound.argmin(), array.shape)
        raise BadInput(f"{name}{list(map(int, index))} is {array[index]}")
    return array


def as_batch(value: Any, name: str) -> Any:
    """An array, or a tuple or dict of them. One of several may be a mask of -inf, or a number."""
    if isinstance(value, list) and len({tuple(getattr(item, "shape", ())) for item in value}) > 1:
        value = tuple(value)  # several inputs, as Keras takes them
    if isinstance(value, tuple) and not any(
        hasattr(item, "shape") for item in flattened(value).values()
    ):
        return as_array(value, name)  # rows of plain numbers
    batch = mapped(
        lambda path, item: as_array(item, f"{name}[{path}]" if path else name, bool(path)), value
    )
    if value is not None and not flattened(batch):
        raise BadInput(f"{name} holds no arrays")
    return batch


def require_same_length(x: Any, y: Any) -> None:
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and len(x) != len(y):
        raise BadInput(f"x has {counted(len(x), 'sample')} and y has {len(y)}")
