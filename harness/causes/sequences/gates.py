"""How a recurrent layer's weights were copied wrongly."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...judge.findings import Cause
from ...judge.measure import Measure
from ...recording.recording import Array
from ...twins.rounding import compare
from ..context import Context
from ..findings import COPY
from ..readers.sequences import Part, Parts
from ..weights import not_copied, same_numbers
from .assignments import assignments, part_code, reordered
from .stacks import Level
from .whole import are_equal

Order = tuple[int, ...]
MATRICES, BIASES = ("weight", "recurrent_weight"), ("bias", "recurrent_bias")
GATE_ORDERS = {
    "gru": "PyTorch holds them as reset, update, new, and Keras as update, reset, new",
    "lstm": "Both frameworks hold them as input, forget, cell, output",
}
BIAS_TEXTS = {
    "recurrent-bias": "the layer's two biases do not add up to the other side's: one was dropped, "
    "or is counted twice. PyTorch has bias_ih and bias_hh, where Keras has their sum (or both, in "
    "a GRU with reset_after)",
    "forget-bias": "the bias was not copied, or not alone: Keras starts an LSTM's forget gate with "
    "a bias of 1, and that is in it",
    "bias-not-copied": not_copied("bias-not-copied").text,
}


def in_order(array: Array, order: Order) -> Array:
    blocks = np.split(array, len(order))
    return np.concatenate([blocks[n] for n in order])


class Copy:
    """One direction of a layer on both sides, with its gates in the second side's order."""

    def __init__(self, context: Context, first: Level, second: Level, way: int) -> None:
        self.context, self.parts = context, (first.ways[way], second.ways[way])
        a: Any = first.run.layer
        b: Any = second.run.layer
        self.kind, self.gates = b.kind, b.gates
        self.order: Order = tuple(range(b.gates))
        if b.kind == "gru":
            self.order = tuple(map(a.gate_order.index, b.gate_order))
        self.keeps_apart = b.kind == "gru" and a.reset_after and b.reset_after
        self.wanted = {
            role: in_order(first.whole.array(part), self.order)
            for role, part in self.parts[0].items()
        }
        self.got = {role: second.whole.array(part) for role, part in self.parts[1].items()}
        self.zeros = np.zeros(len(self.got["weight"]))

    def acting_bias(self, arrays: dict[str, Array]) -> Array:
        """Only the sum of the two counts, except behind a GRU's reset gate."""
        bias, recurrent = (arrays.get(role, self.zeros) for role in BIASES)
        behind_the_gate = np.split(recurrent, 3)[2] if self.keeps_apart else np.zeros(0)
        return np.concatenate([bias + recurrent, behind_the_gate])

    def misorder(self, roles: tuple[str, ...]) -> Order | None:
        """The order that would put these arrays' gates right, if another one does."""
        for order in list(itertools.permutations(range(self.gates)))[1:]:
            moved = {role: in_order(self.got[role], order) for role in roles if role in self.got}
            if self.agrees(moved, roles):
                return order
        return None

    def agrees(self, arrays: dict[str, Array], roles: tuple[str, ...]) -> bool:
        return self.measure(arrays, roles).passed

    def measure(self, arrays: dict[str, Array], roles: tuple[str, ...]) -> Measure:
        if roles == BIASES:
            two = self.acting_bias(self.wanted), self.acting_bias(arrays)
        else:
            two = self.wanted[roles[0]], arrays[roles[0]]
        return compare(roles[0].replace("_", " "), *two, self.context.precision)

    def bias_code(self, order: Order | None) -> str:
        """`order` is that of the matrices' gates, if those are wrong too."""
        got = [
            in_order(self.got[r], order) if order else self.got[r] for r in BIASES if r in self.got
        ]
        wanted = [self.wanted[role] for role in BIASES if role in self.wanted]
        total = sum(wanted, self.zeros)
        if any(are_equal(a, b) and a.any() for a in [*wanted, total] for b in got):
            return "recurrent-bias"
        if self.kind == "lstm":
            ones = np.repeat([0.0, 1.0, 0.0, 0.0], len(total) // 4)
            sums = [sum(got, self.zeros) + sign * ones for sign in (1, -1)]
            if any(are_equal(each, known) for each in sums for known in (total, self.zeros)):
                return "forget-bias"
        return "bias-not-copied"

    def bias_sources(self) -> dict[Part, str]:
        first, second = ([parts[r] for r in BIASES if r in parts] for parts in self.parts)
        codes = [part_code(self.context, 0, part) for part in first]
        zeros = f"np.zeros({len(self.zeros)})"
        if len(codes) > len(second):
            codes = [f"({' + '.join(codes)})"]
        codes = [reordered(code, self.order) for code in codes]
        return dict(zip(second, [*codes, zeros, zeros], strict=False))


def weight_causes(context: Context, first: Level, second: Level) -> Iterator[tuple[Cause, Measure]]:
    faults: dict[tuple[str, str], tuple[Measure, dict[Part, str]]] = {}

    def note(code: str, text: str, worst: Measure, sources: dict[Part, str]) -> None:
        faults.setdefault((code, text), (worst, {}))[1].update(sources)

    for way in range(len(second.ways)):
        copy, order = Copy(context, first, second, way), None
        for roles in [*((role,) for role in MATRICES), BIASES]:
            if roles != BIASES and copy.wanted[roles[0]].shape != copy.got[roles[0]].shape:
                continue  # that follows from the size of the input
            if (worst := copy.measure(copy.got, roles)).passed:
                continue
            parts = [copy.parts[1][role] for role in roles if role in copy.got]
            if own := copy.misorder(roles):
                order = own
                text = f"the gates are in another order. {GATE_ORDERS[copy.kind]}"
                sources = {part: reordered(part_code(context, 1, part), own) for part in parts}
                note(
                    "gru-gate-order" if copy.kind == "gru" else "block-order", text, worst, sources
                )
            elif roles != BIASES:
                code, text = matrix_mistake(copy.wanted[roles[0]], copy.got[roles[0]])
                source = part_code(context, 0, copy.parts[0][roles[0]])
                note(code, text, worst, {parts[0]: reordered(source, copy.order)})
            elif not parts:
                note("bias-on-one-side", f"only {context.titles[0]} has a bias here", worst, {})
            else:
                code = copy.bias_code(order)
                if code == "bias-not-copied" and any(c == "weights-not-copied" for c, _ in faults):
                    note(*not_copied()[:2], worst, copy.bias_sources())
                else:
                    note(code, BIAS_TEXTS[code], worst, copy.bias_sources())
    for (code, text), (worst, sources) in faults.items():
        fix = fix_for(context, second.ways, sources)
        yield Cause(code, text, fix), replace(worst, share=math.inf)


def fix_for(context: Context, ways: list[Parts], sources: dict[Part, str]) -> str:
    if sources:
        return assignments(context, ways, sources)
    setting = "bias=True" if context.framework(1) == "torch" else "use_bias=True"
    return f"{setting}  # in the layer, and then {COPY.partition('  # ')[0]}"


def matrix_mistake(wanted: Array, got: Array) -> tuple[str, str]:
    if are_equal(wanted.T, got):
        return "weights-not-transposed", "a matrix was copied without being transposed"
    if same_numbers(wanted, got):
        text = "a matrix holds the right numbers in another order, as after a wrong reshape"
        return "weights-reshaped", text
    return not_copied()[:2]
