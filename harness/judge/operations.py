"""The operations of a training step. Each holds a side's own inputs to it, and its results.

An operation can be recomputed with any piece in place of its own. That is how a cause is
verified: it is the piece that reproduces the side's numbers.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from ..pieces import changed
from ..siblings import reference as ref
from .bounded import EPS, Bounded
from .inputs import bounded, roundings
from .jitter import TRIALS, Entry, is_measured, measured
from .measure import Measure, measure, worst_of

Results = dict[str, Any]
GUESS_TRIALS = 4  # for a piece that is tried as a cause: most of those are far off
SLICE = 1 << 15  # elementwise work is done this much at a time, to stay in the cache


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
    mode: ref.Mode | None = field(default=None, kw_only=True)  # None: the piece is prepared already

    def inputs(self) -> Sequence[ref.Array]:
        return [self.x, *self.piece.arrays().values()]

    def formula(self, layer: ref.Layer, x: Any, enter: Callable[[ref.Array], Any]) -> Results:
        """The results, by the layer's own rules. `enter` takes in any further array."""
        return {"output": layer.forward(x)}

    def prepared(self, piece: ref.Layer) -> ref.Layer:
        layer = changed(piece)
        if self.mode:
            layer.prepare(self.x, self.mode)
        return layer

    def recompute(self, piece: ref.Layer, rows: slice = slice(None)) -> Results:
        if is_measured(piece):
            return self.by_trials(piece)[0]
        x = self.x if isinstance(piece, ref.Embedding) else self.exact(self.x[rows])
        layer = bounded(self.prepared(piece), self.dtype)
        results = self.formula(layer, x, lambda array: self.exact(array[rows]))
        return {name: self.exact(result) for name, result in results.items()}

    def parts(self, piece: Any) -> Iterator[tuple[slice, Results]]:
        elementwise = isinstance(piece, ref.Activation)
        for rows in row_slices(self.x, self.results) if elementwise else [slice(None)]:
            yield rows, self.recompute(piece, rows)

    def measures(self, piece: Any = None) -> list[Measure]:
        if is_measured(piece or self.piece):
            return self.by_trials(piece or self.piece)[1]
        return super().measures(piece)

    @np.errstate(all="ignore")
    def by_trials(self, piece: ref.Layer) -> tuple[Results, list[Measure]]:
        layer = self.prepared(piece)
        counts = roundings(layer, self.x, self.stage == "backward")

        def formula(enter: Entry) -> Results:
            arrays = {name: enter(array, counts[name]) for name, array in layer.arrays().items()}
            return self.formula(changed(layer, **arrays), enter(self.x), enter)

        trials = TRIALS if piece is self.piece else GUESS_TRIALS
        return measured(formula, self.results, self.dtype, trials)


@dataclass
class Statistics(Forward):
    """A layer's running statistics after a batch."""

    stage = "statistics"

    def formula(self, layer: ref.Layer, x: Any, enter: Callable[[ref.Array], Any]) -> Results:
        return layer.next_statistics(x)


@dataclass
class Backward(Forward):
    """The gradients at a layer's input and parameters."""

    stage = "backward"

    dy: ref.Array

    def inputs(self) -> Sequence[ref.Array]:
        return [*super().inputs(), self.dy]

    def noise(self) -> float:
        return super().noise() * float(np.abs(self.dy).sum(dtype=float))

    def formula(self, layer: ref.Layer, x: Any, enter: Callable[[ref.Array], Any]) -> Results:
        dy = enter(self.dy)
        if "input gradient" in self.results:
            # y is recomputed, so a wrong forward pass is not blamed here too. Some never read it.
            y = dy if layer.parameters or isinstance(layer, ref.Sliding) else layer.forward(x)
            dx, gradients = layer.differentiate(x, y, dy)
            gradients = gradients | {"input": dx}
        else:
            gradients = layer.gradients(x, dy)
        return {f"{name} gradient": gradient for name, gradient in gradients.items()}


@dataclass
class Total(Operation):
    """A sum of what several layers gave."""

    terms: Sequence[ref.Array]

    def inputs(self) -> Sequence[ref.Array]:
        return self.terms

    def recompute(self, piece: Any) -> Results:
        # Each rounds once more: a compiler may fuse the sum with the product that made a term.
        first, *others = (self.exact(term) * 1 for term in self.terms)
        return dict.fromkeys(self.results, sum(others, first))


@dataclass
class Merge(Total):
    """A residual block's output."""

    stage = "forward"


@dataclass
class Fork(Total):
    """The gradient at a value that several layers read."""

    stage = "joint"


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
        if isinstance(piece, ref.CrossEntropy | ref.BinaryCrossEntropy | ref.BinaryFocal):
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
