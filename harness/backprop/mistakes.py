"""Mistakes in hand-written backpropagation that reach beyond one layer's rule."""

import math
from typing import Any

from ..judge.diagnosis import factor_text
from ..judge.findings import Cause
from ..judge.slips import Slip, is_a
from ..siblings import reference as ref


def off_by(factor: float, variable: str, samples: int, elements: int) -> Cause:
    """What a constant factor in a gradient most likely comes from."""
    meanings = [
        (-1, "wrong-sign", "the sign is wrong, as from target - output for output - target"),
        (0.5, "missing-two", "the 2 from differentiating the square is missing"),
        (1 / samples, "extra-mean", "it is divided by the batch size once too often"),
        (samples, "missing-mean", "the 1/N of the mean over the batch is missing"),
        (elements, "missing-mean", "the mean's division by the number of elements is missing"),
        (elements / samples, "missing-mean", "the mean is over the samples, but not the outputs"),
        (samples / 2, "missing-mean", "both the square's 2 and the batch's 1/N are missing"),
        (elements / 2, "missing-mean", "both the square's 2 and the mean's division are missing"),
    ]
    text = f"the gradient is {factor_text(factor)} times what it should be"
    fix = f"{variable} = {variable} * {factor_text(1 / factor)}"
    for known, code, meaning in meanings:
        if math.isclose(known, factor):
            return Cause(code, f"{text}: {meaning}", fix)
    return Cause("constant-factor", text, fix)


def stale(lr: float) -> Slip:
    cause = Cause(
        "updated-too-early",
        f"the weights were updated (at a rate of {lr:g}) before the backward pass had used them",
        "dx = dz @ W  # first; only then W -= lr * dW",
    )

    def rule(layer: Any, x: ref.Array, y: ref.Array, dy: ref.Array) -> ref.Array:
        return dy @ (layer.weight - lr * layer.gradients(x, dy)["weight"])

    return Slip(cause, is_a(ref.Dense), "backward", rule)
