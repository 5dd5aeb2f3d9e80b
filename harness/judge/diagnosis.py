"""Looks for the change that makes the reference reproduce an operation's numbers."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .. import conventions
from ..pieces import Piece, changed, choices, options
from ..siblings import reference as ref
from .findings import UNKNOWN, Cause
from .measure import Measure, measure
from .operations import Copy, Operation, Start
from .slips import SLIPS


def narrowed(value: float) -> float:
    return float(np.float32(value))


def variations(piece: Piece) -> Iterator[dict[str, Any]]:
    """Other settings that a side may be using: another convention, or a constant in float32."""
    current = options(piece)
    candidates = [{name: v} for name, values in choices(type(piece)).items() for v in values]
    for convention in conventions.of(piece):
        candidates += [convention.torch.options, convention.keras.options]
    for name, value in current.items():
        if isinstance(value, float):
            candidates.append({name: narrowed(value)})
    for candidate in candidates:
        if different := {name: v for name, v in candidate.items() if current[name] != v}:
            yield different


def constant_factor(got: ref.Array, expected: ref.Array) -> float | None:
    """The best single factor from `expected` to `got`. Whether it fits is for the caller."""
    size = float(np.vdot(expected, expected))
    if got.shape != np.shape(expected) or not 0 < size < math.inf:
        return None
    factor = float(np.vdot(got.astype(float), expected)) / size
    return factor if math.isfinite(factor) else None


def simplest(value: float) -> Iterator[float]:
    """Numbers that a measured value may stand for, the plainest first."""
    if value and abs(value) < 1 and math.isfinite(1 / value):
        whole = round(1 / value)
        yield from [1 / whole] if abs(whole * value - 1) < 1e-4 else []
    for digits in (1, 2, 3, 4, 6):
        if math.isclose(rounded := float(f"{value:.{digits}g}"), value, rel_tol=1e-4):
            yield rounded
    yield value


def factor_text(factor: float) -> str:
    if factor and abs(factor) < 1 and 1 / round(1 / factor) == factor:
        return f"{'-' * (factor < 0)}1/{abs(round(1 / factor))}"
    return f"{factor:.15g}"


def scaled_by(operation: Operation, failed: list[Measure]) -> float | None:
    """The one constant by which all the wrong results are off, if there is one."""
    with np.errstate(all="ignore"):
        try:
            expected = operation.recompute(operation.piece)
        except (ValueError, IndexError):
            return None
        got = operation.results[failed[0].quantity]
        if got is None or not (best := constant_factor(got, expected[failed[0].quantity].value)):
            return None
        for factor in simplest(best):
            names = [m.quantity for m in failed]
            if abs(factor - 1) > 64 * np.finfo(operation.dtype).eps and all(
                measure(n, operation.results[n], expected[n] * factor).passed for n in names
            ):
                return factor
    return None


def diagnose(
    operation: Operation, failed: list[Measure], sides: tuple[str, str] = ("the case", "this side")
) -> Cause:
    """Why a side's operation is not the one that it should be."""
    if isinstance(operation, Copy):
        return diagnose_copy(operation, failed[0])
    piece = operation.piece
    if has_negative_variance(operation):
        text = (
            "centered RMSprop takes the root of square - mean^2, and with a steady gradient "
            "rounding has made that negative. The reference stops it at 0"
        )
        return Cause("negative-variance", text, "use centered=False, or float64")
    if in_float32(operation, failed):
        text = "this step passes through float32, though the rest is float64"
        return Cause("float32-leak", text, "keep every tensor and constant here in float64")
    for settings in variations(piece):
        if operation.reproduced_by(changed(piece, **settings)):
            wanted = {name: getattr(piece, name) for name in settings}
            code, text = conventions.describe(piece, wanted, settings, sides)
            return Cause(code, text, f"make this side use {conventions.settings_text(wanted)}")
    for slip in SLIPS:
        if slip.fits(piece) and operation.reproduced_by(slip.on(piece)):
            return slip.along(getattr(piece, "axis", -1))
    # One number is always some multiple of another, so that would explain nothing.
    if count(operation, failed) > 1 and (factor := scaled_by(operation, failed)):
        text = f"every element is {factor_text(factor)} times what it should be"
        return Cause("constant-factor", text, f"multiply it by {factor_text(1 / factor)}")
    return UNKNOWN


def count(operation: Operation, failed: list[Measure]) -> int:
    results = (operation.results[m.quantity] for m in failed)
    return sum(int(np.count_nonzero(result)) for result in results if result is not None)


def has_negative_variance(operation: Operation) -> bool:
    if not getattr(operation.piece, "centered", False):
        return False
    square, mean, new = map(
        operation.results.get, ("optimizer's square", "optimizer's mean", "new value")
    )
    if square is None or mean is None or new is None or not np.isnan(new).any():
        return False
    return bool(
        (square.astype(float) <= np.square(mean, dtype=float) * (1 + np.finfo(new.dtype).eps))[
            np.isnan(new)
        ].all()
    )


def in_float32(operation: Operation, failed: list[Measure]) -> bool:
    """Whether wrong float64 results are right float32 ones."""
    results = [operation.results[m.quantity] for m in failed]
    if operation.dtype != np.float64 or any(r is None for r in results):
        return False
    with np.errstate(all="ignore"):
        narrow = {m.quantity: np.asarray(r, "f4") for m, r in zip(failed, results, strict=True)}
    if not all(np.array_equal(a, b) for a, b in zip(narrow.values(), results, strict=True)):  # type: ignore[arg-type]
        return False
    return replace(operation, results=narrow, dtype=np.dtype("f4")).reproduced_by(operation.piece)


def diagnose_copy(operation: Copy, failed: Measure) -> Cause:
    if not isinstance(operation, Start):
        return UNKNOWN
    got, original = operation.results.get(failed.quantity), operation.originals[failed.quantity]
    if got is not None and original.ndim == 2 and np.array_equal(got, original.T):
        text = "the weights were loaded transposed"
        return Cause("weights-transposed", text, "transpose them when loading")
    if got is not None and np.array_equal(got, original.astype(np.float32)):
        text = "the weights were rounded to float32 on their way in"
        return Cause("float32-leak", text, "make the layer float64 before loading them")
    text = "it does not start from the case's weights"
    return Cause("weights-not-copied", text, "load the case's weights into this layer")
