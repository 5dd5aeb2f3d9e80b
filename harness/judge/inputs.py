"""A piece's arrays and constants as the judge takes them. Some count as already rounded, because
frameworks arrange an equal formula differently."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..pieces import P, changed, options
from ..siblings import reference as ref
from .bounded import EPS, Bounded

DECAY_RATES = ("momentum", "beta1", "beta2", "rho")


def bounded(piece: P, dtype: np.dtype[Any]) -> P:
    """The piece with its arrays bounded, and its decay rates too: 1 - 0.999 magnifies their
    rounding, and Keras' momentum for batch norm is itself 1 - ours."""
    fields: dict[str, Any] = {}
    for name, value in options(piece).items():
        if name in DECAY_RATES and (value or name != "momentum"):
            error = abs(float(dtype.type(value)) - value) / 2
            if name != "momentum":  # old + (new - old) * (1 - rate) rounds at the old value's size
                error += EPS[dtype.itemsize] * (1 - value) / 2
            error += EPS[8] / 4 if isinstance(piece, ref.BatchNorm) else 0
            fields[name] = Bounded(np.float64(value), np.asarray(error), dtype)
    if isinstance(piece, ref.Layer):
        fields |= {name: Bounded.exact(array, dtype) for name, array in piece.arrays().items()}
    if "running_mean" in fields:  # frameworks scale x and the mean apart, and subtract afterwards
        fields["running_mean"] = fields["running_mean"] * 1
    if isinstance(piece, ref.Dense | ref.Convolution) and piece.bias is not None:
        count = bias_roundings(piece.weight.size // piece.bias.size)
        fields["bias"].error = np.abs(fields["bias"].value) * (EPS[dtype.itemsize] * count)
    if isinstance(piece, ref.Upsample) and piece.mode == "bilinear":
        fields["shares"] = partial(bounded_shares, piece)
    return changed(piece, **fields)


def roundings(layer: ref.Layer, x: ref.Array, is_backward: bool) -> dict[str, float]:
    """How many roundings each array of a measured layer counts as having had."""
    arrays = layer.arrays()
    terms = max(array.shape[-1] for name, array in arrays.items() if name.endswith("weight"))
    counts = {name: bias_roundings(terms) if name.endswith("bias") else 1 for name in arrays}
    if isinstance(layer, ref.SelfAttention) and is_backward:
        # Flash attention finds each probability again as exp(score - logsumexp), which rounds at
        # the size of the score. That scales all that comes back through the output's weight.
        q, k, _ = layer.projections(layer.ordered(x.astype(float)))
        counts["output_weight"] += float(np.abs(q @ k.mT).max()) * layer.scale() / 2
    return counts


def bias_roundings(terms: int) -> float:
    """PyTorch starts its sum from the bias, so every term is rounded at the bias's size."""
    return math.sqrt(terms) / 2


def bounded_shares(layer: ref.Upsample, x: Bounded, axis: int) -> Bounded:
    """A share is the fraction of a position, so it is rounded at the position's size."""
    length = x.shape[2 + axis]
    positions = layer.positions(length, layer.scale[axis])[:, None]
    is_near = np.abs(positions - np.arange(length)) < 1.001
    return Bounded(layer.shares(x.value, axis), x.eps * (positions + 1) * is_near, x.dtype)
