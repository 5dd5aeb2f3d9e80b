"""Looks for the slips that make a chain of layers give a function's gradients.

The search goes from the last layer back, since everything before a fault inherits it.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..causes.segments import MOVE, Segment, chain
from ..judge.diagnosis import constant_factor, simplest
from ..judge.findings import Cause
from ..judge.slips import SLIPS, Slip
from ..names import layer_names
from ..recording.recording import Array
from ..siblings import reference as ref
from ..twins.replay import Replay
from .mistakes import off_by, stale

Gradients = dict[str, Array]  # by the weight's name


@dataclass(frozen=True)
class Theory:
    """The mistakes that the function is supposed to make."""

    slips: tuple[tuple[int, Slip], ...] = ()
    factors: tuple[tuple[int | str, float], ...] = ()  # at a layer's output, or on one weight
    penalty: float = 1.0  # the factor on the L2 penalty's gradient


class Move(ref.Layer):
    def __init__(self, segment: Segment) -> None:
        self.places = segment.function(np.arange(float(segment.x.size)).reshape(segment.x.shape))
        self.places = self.places.astype(int)

    def forward(self, x: Array) -> Array:
        return x.ravel()[self.places]

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return dy.ravel()[np.argsort(self.places, axis=None)].reshape(x.shape)


class Search:
    def __init__(
        self,
        replay: Replay,
        right: Gradients,
        got: Gradients,
        wrong_among: Callable[[Gradients], set[str]],
        lr: float,
    ) -> None:
        """`wrong_among` says which of the function's gradients are not these."""
        self.got, self.wrong_among, self.lr = got, wrong_among, lr
        recording = replay.recording
        self.segments = chain(replay, next(iter(recording.outputs.values())))
        while self.segments and self.segments[-1].end not in recording.gradients:
            self.segments.pop()  # the loss went past this activation
        self.layers: list[Any] = [Move(s) if s.kind == MOVE else s.layer for s in self.segments]
        self.names = layer_names([segment.kind for segment in self.segments])
        self.places = {  # the last layer that uses each weight, and the weight's name there
            held.name: (i, role)
            for i, segment in enumerate(self.segments)
            for role, held in segment.weights.items()
            if held.name in got
        }
        self.is_chain = (
            all(self.layers) and self.places.keys() == got.keys() and len(recording.outputs) == 1
        )
        self.loss_name = (recording.loss_spec or {}).get("kind", "the loss")
        if self.is_chain:
            end = self.segments[-1].end
            self.slope = replay.function(end, recording.gradients[end][-1])
            self.sizes = len(replay[end]), replay[end].size
            self.penalties = dict.fromkeys(got, np.zeros(()))
            bare = self.expected(Theory())
            self.penalties = {name: right[name] - bare[name] for name in got}

    def expected(self, theory: Theory) -> Gradients:
        layers, factors = list(self.layers), dict(theory.factors)
        for i, slip in theory.slips:
            layers[i] = slip.on(layers[i])
        x, ends = self.segments[0].replay[self.segments[0].start or 0], []
        for segment, layer in zip(self.segments, layers, strict=True):
            ends.append((segment.entering(x), layer.forward(segment.entering(x))))
            x = segment.as_held(ends[-1][1])
        dy, gradients = self.slope(x), Gradients()
        for i, segment in reversed(list(enumerate(self.segments))):
            dy = segment.leaving(dy) * factors.get(i, 1)
            for role, gradient in layers[i].gradients(ends[i][0], dy).items():
                if role in segment.weights and (name := segment.weights[role].name) in self.got:
                    gradients[name] = gradients.get(name, 0) + gradient * factors.get(name, 1)
            dy = layers[i].backward(*ends[i], dy)
            dy = dy.transpose(np.argsort(segment.axes)) if segment.axes else dy
        return {
            name: g + theory.penalty * self.penalties[name]
            if g.shape == self.penalties[name].shape
            else g
            for name, g in gradients.items()
        }

    def wrong(self, theory: Theory) -> set[str]:
        try:
            return self.wrong_among(self.expected(theory))
        except (ValueError, IndexError):
            return set(self.got)

    def last_of(self, names: set[str]) -> str:
        return max(names, key=lambda name: (self.places[name][0], self.places[name][1] == "weight"))

    def improved(self, theory: Theory, wrong: set[str]) -> Theory | None:
        """A theory that also explains the last of the wrong gradients."""
        name = self.last_of(wrong)
        fitting = [
            (len(left), n, each)
            for n, each in enumerate(self.suspects(theory, name))
            if name not in (left := self.wrong(each))
            and len(left) < len(wrong)
            and all(self.places[other][0] <= self.places[name][0] for other in left)
        ]
        return min(fitting)[2] if fitting else None

    def suspects(self, theory: Theory, name: str) -> Iterator[Theory]:
        """Each slip that could first show at this parameter, with and without a constant factor."""
        layer, last = self.places[name][0], len(self.layers) - 1
        above = min((i for i, _ in self.places.values() if i > layer), default=last)
        uses = [
            i for i, s in enumerate(self.segments) if name in (h.name for h in s.weights.values())
        ]
        slips: list[Any] = [()]
        for slip in SLIPS:
            near = [
                (i, slip)
                for i in range(len(self.layers))
                if (uses[0] <= i <= above or slip.method == "forward")
                and slip.fits(self.layers[i])
                and (i, slip) not in theory.slips
            ]
            slips += [(each,) for each in near] + ([tuple(near)] if uses[1:] and near[1:] else [])
        if above > layer and isinstance(self.layers[above], ref.Dense):
            slips += [((above, stale(lr)),) for lr in self.rates(theory, name, above)]
        supposed = [replace(theory, slips=theory.slips + extra) for extra in slips]
        yield from (replace(theory, penalty=share) for share in (0.0, 0.5, 1 / self.sizes[0]))
        yield from supposed[1:]
        is_last = not any(i > layer for i, _ in self.places.values())
        places: list[int | str] = [last if is_last else layer, name]
        for each in supposed:
            for where, factor in itertools.product(places, self.factors(each, name)):
                yield replace(each, factors=(*each.factors, (where, factor)))

    def factors(self, theory: Theory, name: str) -> list[float]:
        try:
            best = constant_factor(self.got[name], self.expected(theory)[name])
        except (ValueError, IndexError):
            return []
        # One number is always some multiple of another, so only a plain factor may explain it.
        found = list(simplest(best))[: None if self.got[name].size > 1 else -1] if best else []
        ratios = [best and round(best * n) / n for n in self.sizes]
        return [f for f in dict.fromkeys([*filter(None, ratios), *found]) if abs(f - 1) > 1e-6]

    def rates(self, theory: Theory, name: str, above: int) -> list[float]:
        """The gradient is linear in the rate at which a weight moved too early, so it shows it."""
        still, moved = (
            self.expected(replace(theory, slips=(*theory.slips, (above, stale(lr)))))[name]
            for lr in (0.0, 1.0)
        )
        if still.shape != self.got[name].shape:
            return []
        best = constant_factor(self.got[name] - still, moved - still)
        return [self.lr, *(list(simplest(best))[:-1] if best else [])]

    def mistakes(self, old: Theory, new: Theory) -> Iterator[tuple[str, str, Cause]]:
        """The stage, the place and the cause of what the new theory adds."""
        if new.penalty != old.penalty:
            share = f"{new.penalty:g} times what it should be" if new.penalty else "missing"
            text = f"the L2 penalty's gradient is {share}"
            yield "backward", "the penalty", Cause("l2-penalty", text, "dW = dW + 2 * l2 * W")
        for where, factor in new.factors[len(old.factors) :]:
            if isinstance(where, str):
                yield "backward", self.title(where), off_by(factor, "gradient", *self.sizes)
            elif where == len(self.layers) - 1:
                yield "loss", self.loss_name, off_by(factor, "d_output", *self.sizes)
            else:
                yield "backward", self.names[where], off_by(factor, "dz", *self.sizes)
        for i, slip in new.slips[len(old.slips) :]:
            yield "forward" if slip.method == "forward" else "backward", self.names[i], slip.cause

    def title(self, name: str) -> str:
        return (
            f"{self.names[self.places[name][0]]} {self.places[name][1]}" if self.is_chain else name
        )
