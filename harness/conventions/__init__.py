"""Where PyTorch and Keras differ. Each difference is stated once, in this folder.

The diagnosis takes its wording and its candidates from here, `explain` runs each example live,
and the tests check each example against the frameworks' untouched built-ins.
"""

import numpy as np

from ..pieces import Piece, Spec
from . import blocks, layers, losses, optimizers, sequences, signals
from .convention import Convention

__all__ = ["CONVENTIONS", "Convention", "describe", "of", "settings_text"]

CONVENTIONS = [
    convention
    for module in (layers, signals, blocks, sequences, losses, optimizers)
    for convention in module.CONVENTIONS
]


def of(piece: Piece) -> list[Convention]:
    return [convention for convention in CONVENTIONS if piece.kind in convention.kinds]


def settings_text(settings: Spec) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def describe(piece: Piece, first: Spec, second: Spec, sides: tuple[str, str]) -> tuple[str, str]:
    """A name for the difference between two sets of options, and a sentence about it."""
    name = next(iter(first))
    if len(first) == 1:
        contrast = f"{name} is {first[name]!r} in {sides[0]} and {second[name]!r} in {sides[1]}"
    else:
        contrast = f"{sides[0]} has {settings_text(first)}; {sides[1]} has {settings_text(second)}"
    if all(
        isinstance(a, float) and isinstance(b, float) and np.float32(a) == np.float32(b)
        for a, b in zip(first.values(), second.values(), strict=True)
    ):
        return "float32-constant", f"a constant was rounded to float32: {contrast}"
    for convention in of(piece):
        if name in convention.torch.options:
            contrast = contrast.replace(name, convention.called or name, 1)
            return convention.code, f"{convention.title}: {contrast}. {convention.note}"
    return name.replace("_", "-"), contrast
