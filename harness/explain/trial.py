"""One piece on one tiny input: running a line of code on it, and judging what comes out."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from ..judge.inputs import bounded
from ..judge.operations import Backward, Forward, Operation, Scoring, Statistics
from ..judge.verdict import Verdict
from ..pieces import Piece, changed, layer_spec
from ..siblings import load_port
from ..siblings import reference as ref
from ..spelling import Code, code_for

Results = dict[str, ref.Array]


@dataclass
class Trial:
    piece: Piece
    x: Any  # a layer's or loss's input; for an optimizer, each step's gradient at each weight
    target: Any = None
    dy: Any = None  # the gradient that reaches a layer's output; ones by default
    rates: tuple[float, ...] = ()  # each step's learning rate, if it changes
    dtype: str = "float32"
    only: str = ""  # the one result that matters, if not all do

    def __post_init__(self) -> None:
        self.x = np.asarray(self.x, self.dtype)
        if self.target is not None:
            target = np.asarray(self.target)
            self.target = target.astype(self.dtype if target.dtype.kind == "f" else np.int64)
        if isinstance(piece := self.piece, ref.Layer):
            arrays = {name: array.astype(self.dtype) for name, array in piece.arrays().items()}
            self.piece = changed(piece, **arrays)
            dy = np.ones_like(piece.forward(self.x)) if self.dy is None else self.dy
            self.dy = np.asarray(dy, self.dtype)

    def code(self, side: str) -> Code:
        text, native = code_for(self.piece, side, self.dtype, self.x, self.target)
        if isinstance(self.piece, ref.Loss):  # the formulas call the output y and the target t
            text = re.sub(r"\boutput\b", "y", re.sub(r"\by\b", "t", text))
        return Code(text, native)

    def run(self, side: str, code: str) -> Results:
        """What this line of code computes on this side."""
        piece, names = self.piece, {"gradparity": import_module("..", __package__)}
        probe = None if side == "reference" else load_port(side, "probe")
        if isinstance(piece, ref.Layer):
            names |= piece.arrays()  # type: ignore[arg-type]
            results = (
                probe.layer(code, names, layer_spec(piece, self.x.shape), self.x, self.dy)
                if probe
                else pass_through(eval(code, names), self.x, self.dy)
            )
            gradients = (f"{name} gradient" for name in ["input", *piece.trainable()])
            wanted = ["output", *gradients, *piece.statistics]
        elif isinstance(piece, ref.Loss):
            results = (
                probe.loss(code, names | {"t": self.target}, self.x, self.target)
                if probe
                else score(eval(code, names), self.x, self.target)
            )
            wanted = list(results)
        else:
            gradients_by_step = self.x[..., None]  # each weight is an array of one number
            inputs = np.ones_like(gradients_by_step[0]), gradients_by_step, self.rates
            history = (
                probe.optimizer(code, names, *inputs)
                if probe
                else descend(eval(code, names), *deepcopy(inputs))
            )
            wanted = list(results := by_step(history))
        return {name: results[name] for name in ([self.only] if self.only else wanted)}

    def operations(self, results: Results) -> Iterator[Operation]:
        piece, where, dtype = self.piece, self.piece.kind, np.dtype(self.dtype)
        if isinstance(piece, ref.Loss):
            yield Scoring(where, piece, results, dtype, self.x, self.target)
        elif isinstance(piece, ref.Optimizer):
            yield Descent(where, piece, results, dtype, self.x, self.rates)
        else:
            # No two frameworks draw the same dropout mask, so each is judged on its own.
            layer = in_training(piece, self.x, results.get("output", self.x) != 0)
            if output := {k: v for k, v in results.items() if k == "output"}:
                yield Forward(where, layer, output, dtype, self.x)
            if gradients := {k: v for k, v in results.items() if k.endswith(" gradient")}:
                yield Backward(where, layer, gradients, dtype, self.x, self.dy)
            if statistics := {k: v for k, v in results.items() if k in piece.statistics}:
                yield Statistics(where, layer, statistics, dtype, self.x)

    def judge(self, side: str, results: Results) -> Verdict:
        verdict = Verdict(side)
        verdict.judge(self.operations(results), 0)
        return verdict

    def gives(self, results: Results) -> bool:
        """Whether these are this piece's results, within rounding."""
        return all(o.reproduced_by(o.piece) for o in self.operations(results))


def in_training(layer: ref.Layer, x: ref.Array, mask: ref.Array | None = None) -> ref.Layer:
    """A copy that is ready for x, as a network's only layer."""
    layer = changed(layer)
    layer.prepare(x, ref.Mode(True, x, np.random.default_rng(0), mask))
    return layer


def pass_through(layer: ref.Layer, x: ref.Array, dy: ref.Array) -> Results:
    layer = in_training(layer, x)
    y = layer.forward(x)
    gradients = {"input": layer.backward(x, y, dy)} | layer.gradients(x, dy)
    named = {f"{name} gradient": gradient for name, gradient in gradients.items()}
    return {"output": y} | named | layer.next_statistics(x)


def score(loss: ref.Loss, y: ref.Array, t: ref.Array) -> Results:
    return {"loss": np.asarray(loss.forward(y, t)), "output gradient": loss.backward(y, t)}


def descend(
    optimizer: ref.Optimizer, start: Any, gradients: Any, rates: Sequence[float]
) -> list[list[Any]]:
    """The weights after each step. This overwrites `start` and `gradients`."""
    weights, history = list(start), []
    states = [optimizer.start(w) for w in weights]
    for t, step in enumerate(gradients, 1):
        optimizer = changed(optimizer, lr=rates[t - 1]) if rates else optimizer
        for w, g, state in zip(weights, optimizer.clipped(list(step)), states, strict=True):
            optimizer.step(w, g, state, t)
        history.append(deepcopy(weights))
    return history


def by_step(history: Sequence[Sequence[Any]]) -> dict[str, Any]:
    return {
        f"w{place if len(weights) > 1 else ''} after step {t}": w.reshape(())
        for t, weights in enumerate(history, 1)
        for place, w in enumerate(weights, 1)
    }


@dataclass
class Descent(Operation):
    """A few steps from weights of 1. A built-in's state is not read, so the bounds carry over."""

    stage = "update"

    gradients: ref.Array  # [step, weight]
    rates: Sequence[float]

    def inputs(self) -> Sequence[ref.Array]:
        return [self.gradients]

    def recompute(self, piece: ref.Optimizer) -> dict[str, Any]:
        start = [self.exact(np.ones(1)) for _ in self.gradients[0]]
        steps = [[self.exact(np.array([g])) for g in step] for step in self.gradients]
        return by_step(descend(bounded(piece, self.dtype), start, steps, self.rates))
