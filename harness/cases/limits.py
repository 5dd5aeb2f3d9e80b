"""How large a case may be, and whether its numbers fit the dtype of a run."""

import math

import numpy as np

from ..errors import BadInput
from ..pieces import Piece, options
from ..siblings import reference as ref
from .case import Case

MAX_LAYERS = 200
MAX_PARAMETERS = 50_000_000
MAX_VALUES = 200_000_000  # the outputs of all layers for one batch, or of the last for all samples
MAX_REACH = 1024  # pixels, of a stride, a dilation or an upsampling
MAX_STEPS = 10_000_000


def check_fits(case: Case, dtype: str) -> None:
    """What depends on the command line as well as on the file: the run's length and its dtype."""

    def refuse(key: str, cause: str) -> None:
        raise BadInput(f"{case.name}: {key}: {cause}")

    steps = math.ceil(len(case.data) / case.batch_size) * case.training.epochs
    if steps > MAX_STEPS:
        refuse("training.epochs", f"{steps:,} steps are over the limit of {MAX_STEPS:,}")
    sizes: list[tuple[str, float]] = []
    for key, data in (("data", case.data), ("held_out", case.held_out)):
        if data is not None:
            sizes += [(f"{key}.x", largest(data.raw) / data.divisor), (f"{key}.y", largest(data.y))]
    pieces: list[tuple[str, Piece]] = [("loss", case.loss), ("optimizer", case.optimizer)]
    for i, layer in enumerate(case.layers):
        key = case.keys[i] if case.keys else f"layers[{i}]"
        pieces.append((key, layer))
        sizes += [(f"{key}.{name}", largest(array)) for name, array in layer.arrays().items()]
        exact = 2 ** (np.finfo(dtype).nmant + 1)  # ids travel in the run's dtype
        if isinstance(layer, ref.Embedding) and len(layer.weight) > exact:
            refuse(f"{key}.vocabulary", f"{dtype} tells only {exact:,} ids apart")
    for key, size in sizes:
        if size > float(np.finfo(dtype).max):
            refuse(key, f"{size:g} is too large for {dtype}")
    for key, piece in pieces:
        for name, value in options(piece).items():
            if isinstance(value, float) and 0 < abs(value) < float(np.finfo(dtype).tiny):
                refuse(f"{key}.{name}", f"{value:g} is too small for {dtype}")


def largest(array: ref.Array) -> float:
    return max(float(array.max()), -float(array.min()))
