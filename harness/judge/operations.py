"""The operations of a training step. Each holds a side's own inputs to it, and its results.

An operation can be recomputed with any piece in place of its own. That is how a cause is
verified: it is the piece that reproduces the side's numbers.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ..pieces import P, changed, options
from ..siblings import reference as ref
from .bounded import EPS, Bounded
from .measure import Measure, measure, worst_of

Results = dict[str, Any]
DECAY_RATES = ("momentum", "beta1", "beta2", "rho")
SLICE = 1 << 15  # elementwise work is done this much at a time, to stay in the cache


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
    if isinstance(piece, ref.Dense | ref.Conv2d) and piece.bias is not None:
        # PyTorch starts its sum from the bias, so every term is rounded at the bias's size.
        roundings = math.sqrt(piece.weight[0].size) / 2
        fields["bias"].error = np.abs(fields["bias"].value) * (EPS[dtype.itemsize] * roundings)
    return changed(piece, **fields)


@dataclass
class Operation:
    stage: ClassVar[str]

    where: str
    piece: Any
    results: Mapping[str, ref.Array | None]
    dtype: np.dtype[Any]

    def inputs(self) -> Sequence[ref.Array]:
        raise NotImplementedError

    def recompute(self, piece: Any) -> Results:
        raise NotImplementedError

    def exact(self, array: ref.Array) -> Any:
        return Bounded.exact(array, self.dtype)

    def parts(self, piece: Any) -> Iterator[tuple[slice, Results]]:
        """The recomputed results, whole or a few rows at a time."""
        yield slice(None), self.recompute(piece)

    def measures(self, piece: Any = None) -> list[Measure]:
        """Each result against the reference. Raises ValueError if the shapes do not fit."""
        found: dict[str, list[Measure]] = {name: [] for name in self.results}
        with np.errstate(all="ignore"):
            for rows, expected in self.parts(piece or self.piece):
                for name, got in self.results.items():
                    if name not in expected:
                        raise ValueError(f"no {name} is expected")
                    if rows.start is None or got is None:
                        found[name].append(measure(name, got, expected[name]))
                        continue
                    m = measure(name, got[rows], expected[name])
                    index = (m.index[0] + rows.start, *m.index[1:]) if m.index else ()
                    found[name].append(replace(m, index=index, shares=None))
        return [whole(parts) for parts in found.values()]

    def noise(self) -> float:
        """Results up to this size are zero but for rounding, and have no sign to get wrong."""
        return 16 * EPS[self.dtype.itemsize]

    def reproduced_by(self, piece: Any) -> bool:
        try:
            return all(m.passed for m in self.measures(piece))
        except (ValueError, IndexError):
            return False

    def has_finite_inputs(self) -> bool:
        return all(np.isfinite(array).all() for array in self.inputs())


def whole(parts: list[Measure]) -> Measure:
    """The measure of an array from those of its rows."""
    worst = next((m for m in parts if m.overflowed), worst_of(parts))
    return replace(worst, blind_to=max(m.blind_to for m in parts))


def row_slices(array: ref.Array, results: Mapping[str, ref.Array | None]) -> list[slice]:
    """Slices that cover a large array, or one that takes all of a small or misshapen one."""
    alike = all(r is not None and r.shape == array.shape for r in results.values())
    if array.size <= SLICE or not alike:
        return [slice(None)]
    rows = max(SLICE * len(array) // array.size, 1)
    return [slice(start, start + rows) for start in range(0, len(array), rows)]


@dataclass
class Forward(Operation):
    """A layer's output."""

    stage = "forward"

    x: ref.Array

    def inputs(self) -> Sequence[ref.Array]:
        return [self.x, *self.piece.arrays().values()]

    def recompute(self, piece: ref.Layer, rows: slice = slice(None)) -> Results:
        return {"output": bounded(piece, self.dtype).forward(self.exact(self.x[rows]))}

    def parts(self, piece: Any) -> Iterator[tuple[slice, Results]]:
        elementwise = isinstance(piece, ref.Activation)
        for rows in row_slices(self.x, self.results) if elementwise else [slice(None)]:
            yield rows, self.recompute(piece, rows)


@dataclass
class Statistics(Forward):
    """A layer's running statistics after a batch."""

    stage = "statistics"

    def recompute(self, piece: ref.Layer, rows: slice = slice(None)) -> Results:
        return bounded(piece, self.dtype).next_statistics(self.exact(self.x))


@dataclass
class Backward(Forward):
    """The gradients at a layer's input and parameters."""

    stage = "backward"

    dy: ref.Array

    def inputs(self) -> Sequence[ref.Array]:
        return [*super().inputs(), self.dy]

    def noise(self) -> float:
        return super().noise() * float(np.abs(self.dy).sum(dtype=float))

    def recompute(self, piece: ref.Layer, rows: slice = slice(None)) -> Results:
        layer = bounded(piece, self.dtype)
        x, dy = self.exact(self.x[rows]), self.exact(self.dy[rows])
        expected = {}
        if set(self.results) != {"input gradient"}:
            expected = {f"{name} gradient": g for name, g in layer.gradients(x, dy).items()}
        if "input gradient" in self.results:
            # y is recomputed, so a wrong forward pass is not blamed here too. Some never read it.
            y = dy if piece.parameters or isinstance(piece, ref.Sliding) else layer.forward(x)
            expected["input gradient"] = layer.backward(x, y, dy)
        return expected


@dataclass
class Scoring(Operation):
    """The loss, and its gradient at the network's output."""

    stage = "loss"

    output: ref.Array
    target: ref.Array
    penalty: Any = 0.0

    def inputs(self) -> Sequence[ref.Array]:
        return [self.output, np.asarray(getattr(self.penalty, "value", 0))]

    def recompute(self, piece: ref.Loss) -> Results:
        y, target = self.exact(self.output), self.target
        t = self.exact(target)
        if isinstance(piece, ref.CrossEntropy) and t.ndim < y.ndim:
            t = self.exact(target[..., None] == np.arange(y.shape[-1]))
        if isinstance(piece, ref.CrossEntropy | ref.BinaryCrossEntropy):
            t = t * 1  # rounds once, as z - z * t does where frameworks mean z * (1 - t)
        return {"loss": piece.forward(y, t) + self.penalty, "output gradient": piece.backward(y, t)}


@dataclass
class Update(Operation):
    """One parameter after the optimizer's step, and what the optimizer remembers about it."""

    stage = "update"

    weights: Sequence[ref.Array]  # of every parameter, since a global clip looks at them all
    gradients: Sequence[ref.Array]
    place: int  # of this one
    slots: Mapping[str, ref.Array]
    t: int

    def inputs(self) -> Sequence[ref.Array]:
        gradients = self.gradients if self.piece.clip == "global_norm" else []
        own = self.weights[self.place], self.gradients[self.place]
        return [*own, *gradients, *self.slots.values()]

    def recompute(self, piece: ref.Optimizer, rows: slice = slice(None)) -> Results:
        optimizer = bounded(piece, self.dtype)
        everyone = range(len(self.weights)) if piece.clip == "global_norm" else ()
        places = [self.place, *(place for place in everyone if place != self.place)]
        weights = [self.exact(self.weights[place][rows]) for place in places]
        gradients = [self.exact(self.gradients[place][rows]) for place in places]
        gradients = list(map(optimizer.penalized, weights, gradients))
        w, g = weights[0], optimizer.clipped(gradients)[0]
        state = optimizer.start(w) | {name: self.exact(s[rows]) for name, s in self.slots.items()}
        optimizer.step(w, g, state, self.t)
        return {"new value": w} | {f"optimizer's {name}": slot for name, slot in state.items()}

    def parts(self, piece: Any) -> Iterator[tuple[slice, Results]]:
        elementwise = "norm" not in piece.clip
        at_once = [slice(None)]
        for rows in row_slices(self.weights[self.place], self.results) if elementwise else at_once:
            yield rows, self.recompute(piece, rows)


@dataclass
class Copy(Operation):
    """A joint: arrays that must be exactly what they were somewhere else."""

    stage = "joint"

    originals: Mapping[str, ref.Array]

    def inputs(self) -> Sequence[ref.Array]:
        return list(self.originals.values())

    def measures(self, piece: Any = None) -> list[Measure]:
        with np.errstate(all="ignore"):
            return [
                measure(name, self.results.get(name), self.exact(original))
                for name, original in self.originals.items()
            ]


@dataclass
class Start(Copy):
    """A layer's starting arrays."""

    stage = "weights"
