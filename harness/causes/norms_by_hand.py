"""A norm that one side wrote by hand, against the other's built-in layer."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ..judge.findings import Cause
from ..pieces import changed
from ..recording.recording import Array
from ..siblings import reference as ref
from ..twins.arrangements import likeliest
from ..twins.lockstep import Fault
from .constants import MOST_CONSTANTS, constants_in
from .context import Context
from .readings import Reading, cause_of, fits
from .replacements import Edit
from .segments import Segment
from .stretches import place_of, whole_calls

NORMS = ref.LayerNorm, ref.GroupNorm, ref.InstanceNorm


class Formula(NamedTuple):
    eps: float
    is_unbiased: bool
    adds_to_std: bool  # (x - mean) / (std + eps)

    def output(self, layer: Any, x: Array) -> Array:
        mean, variance = layer.moments(x)
        if isinstance(layer, ref.RMSNorm):
            mean, variance = 0, layer.mean(np.square(x))
        if self.is_unbiased:
            first = np.eye(1, x.size).reshape(x.shape)
            variance = variance / (1 - layer.mean(first).flat[0])  # times n / (n - 1)
        std = np.sqrt(variance) + self.eps if self.adds_to_std else np.sqrt(variance + self.eps)
        y = layer.scaled((x - mean) / std)
        return y if layer.bias is None else y + layer.spread(layer.bias, x)


def norm_by_hand(context: Context, fault: Fault) -> bool:
    for side in (0, 1):
        built_in = context.segment(side, fault.ends[side])
        is_norm = built_in and isinstance(built_in.layer, NORMS) and built_in.reading()
        if built_in and is_norm and (formula := formula_of(context, fault, side, built_in)):
            return report(context, fault, side, built_in, formula)
    return False


def formula_of(context: Context, fault: Fault, side: int, built_in: Segment) -> Formula | None:
    """What gives the other side's numbers, from this side's input and weights."""
    own = built_in.as_held(built_in.y)
    if fault.arrays is None or own.size != fault.arrays[side].size:
        return None
    constants = constants_in(context.replays[1 - side], whole_calls(context, fault, 1 - side))
    small = [value for value in constants if 0 < value < 1][:MOST_CONSTANTS]
    for _, way in itertools.islice(likeliest(own, fault.arrays[side], 1e-6), 1):
        for each in itertools.product([*small, 0.0], (False, True), (False, True)):
            y = built_in.as_held(Formula(*each).output(built_in.layer, built_in.x))
            if fits(way(y), fault.arrays[1 - side], context.precision):
                return Formula(*each)
    return None


def report(context: Context, fault: Fault, side: int, built_in: Segment, formula: Formula) -> bool:
    """`side` has the built-in layer."""
    layer: Any = built_in.layer
    where, title, causes = place_of(context, fault), context.titles[1 - side], []
    if formula.is_unbiased:
        text = (
            f"{title} divides the variance by n - 1, as torch.var and torch.std do unless told "
            "otherwise. The built-in norms divide by n"
        )
        is_torch = context.framework(1 - side) == "torch"
        fix = "correction=0  # in var or std" if is_torch else "divide by n  # in the variance"
        causes.append(Cause("biased-variance", text, fix))
    if formula.adds_to_std:
        text = f"{title} adds epsilon to the standard deviation, and the built-in to the variance"
        fix = "(variance + eps) ** 0.5  # in place of std + eps"
        causes.append(Cause("eps-position", text, fix))
    for cause in causes:
        context.add("forward", where, cause, fault.worst, 1 - side)
    if math.isclose(formula.eps, layer.eps, rel_tol=1e-6):
        return bool(causes)
    readings = Reading(layer), Reading(changed(layer, eps=formula.eps))
    cause = cause_of(["eps"], readings[side], readings[1 - side], context.titles)
    if side:
        edit = Edit.of(1, built_in, options={"eps": formula.eps})
        context.add_edit("forward", where, cause, fault.worst, edit)
    else:
        fix = f"{layer.eps!r}  # in place of {formula.eps!r}, as the epsilon"
        context.add("forward", where, cause._replace(fix=fix), fault.worst)
    return True
