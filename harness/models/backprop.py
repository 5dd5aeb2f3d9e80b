"""Checks a learner's own backpropagation, of which only the final gradients can be seen.

So the judging is end to end, with the rounding bounds carried through the whole pass. The fault
is looked for from the last layer back, since everything before a fault inherits it.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import BadInput, CannotCompare
from ..judge.bounded import Bounded
from ..judge.diagnosis import constant_factor, simplest
from ..judge.findings import UNKNOWN, Cause, Finding
from ..judge.measure import Measure, measure, worst_of
from ..judge.operations import bounded
from ..judge.slips import SLIPS, Slip
from ..names import element, layer_names, listed
from ..report import Report, Table
from ..siblings import ports
from ..siblings import reference as ref
from .converting import reference_layers
from .head import HeadScoring, read_ending
from .interpreting import read_chain
from .mistakes import off_by, stale
from .side import Side, as_array, untouched_randomness
from .table import row

Key = ports.Key
TITLES = "Reference", "your function"


@dataclass(frozen=True)
class Theory:
    """The mistakes that the function is supposed to make."""

    slips: tuple[tuple[int, Slip], ...] = ()
    factors: tuple[
        tuple[int | Key, float], ...
    ] = ()  # on the gradient at a layer's output, or a parameter


def check_backprop(
    function: Callable[..., Any], network: Any, x: Any, y: Any, layout: str = "out_in"
) -> Report:
    """Checks `function(parameters, x, y)`, which returns the gradient of each parameter.

    `parameters` is a list of float64 arrays in layer order: [W1, b1, W2, b2]. Matrices have one
    row for each neuron, or with `layout="in_out"` one column. `network` is what the function is
    meant to implement: a reference `Network`, or a `(model, loss)` of either framework.
    """
    if layout not in ("out_in", "in_out"):
        raise BadInput(f"layout must be 'out_in' or 'in_out', not {layout!r}")
    with untouched_randomness(), np.errstate(all="ignore"):
        lesson = Lesson(Side(network, "network"), as_array(x, "x"), as_array(y, "y"))
        lesson.ask(function, layout == "in_out")
        return lesson.report()


class Lesson:
    def __init__(self, side: Side, x: ref.Array, y: ref.Array) -> None:
        side.subject.dtype = side.subject.dtype or "float64"
        if side.subject.loss_name is None:
            raise BadInput("network has no loss: pass (model, loss)")
        trace = side.trace(x, True, y=y)
        chain = read_chain(trace, side)
        ending = read_ending(side, trace, chain, y, 0.0)
        layers, shapes = reference_layers(side, chain)
        if any(layer.kind == "dropout" for layer in layers):
            raise side.refusal("dropout in a hand-written function, whose mask is not known")
        self.layers = layers[: len(layers) - (len(ending.tail) - len(ending.head.before))]
        self.names = layer_names([layer.kind for layer in self.layers])
        self.head, self.given = ending.own.piece, (x.astype(float), y)
        self.x = (np.moveaxis(x, -1, 1) if x.shape != shapes[0] else x).astype(float)
        self.keys = [(i, name) for i, layer in enumerate(self.layers) for name in layer.trainable()]
        self.lr = getattr(getattr(side.model, "optimizer", None), "lr", 1.0)

    def ask(self, function: Callable[..., Any], transposed: bool) -> None:
        def flipped(key: Key, array: ref.Array) -> ref.Array:
            return (
                array.T
                if transposed and isinstance(self.layers[key[0]], ref.Dense) and key[1] == "weight"
                else array
            )

        parameters = [flipped(key, self.weight(key)).astype(float, order="C") for key in self.keys]
        try:
            answer = function(parameters, *deepcopy(self.given))
        except Exception as error:
            shapes = ", ".join(str(parameter.shape) for parameter in parameters)
            raise CannotCompare(
                f"the function failed on parameters of {shapes}: {error!r}"
            ) from error
        if (
            isinstance(answer, tuple)
            and len(answer) == 2
            and isinstance(answer[1], list | tuple | dict)
        ):
            answer = answer[1]  # after the loss
        answer = list(answer.values()) if isinstance(answer, dict) else answer
        if not isinstance(answer, Sequence) or len(answer) != len(self.keys):
            wanted = listed([f"{self.names[i]} {name}" for i, name in self.keys])
            raise BadInput(
                f"the function must return a list of {len(self.keys)} gradients: of {wanted}"
            )
        narrow = any(getattr(g, "dtype", None) == np.float32 for g in answer)
        self.dtype = np.dtype(np.float32 if narrow else np.float64)
        self.got = {}
        for key, gradient in zip(self.keys, answer, strict=True):
            array = flipped(key, np.asarray(gradient, self.dtype))
            vector = self.weight(key).ndim == 1 and array.size == self.weight(key).size == max(
                array.shape, default=1
            )
            self.got[key] = array.reshape(-1) if vector else array

    def weight(self, key: Key) -> ref.Array:
        return getattr(self.layers[key[0]], key[1])

    def expected(self, theory: Theory) -> dict[Key, Any]:
        layers = [bounded(layer, self.dtype) for layer in self.layers]
        for i, slip in theory.slips:
            layers[i] = slip.on(layers[i])
        values = [Bounded.exact(self.x, self.dtype) * 1]
        for layer in layers:
            values.append(layer.forward(values[-1]))
        scoring = HeadScoring("", self.head, {}, self.dtype, values[-1], self.given[1])
        dy, factors, gradients = (
            scoring.recompute(self.head)["output gradient"],
            dict(theory.factors),
            {},
        )
        for i, layer in reversed(list(enumerate(layers))):
            dy = dy * factors[i] if i in factors else dy
            for name, gradient in layer.gradients(values[i], dy).items():
                gradients[i, name] = gradient * factors.get((i, name), 1)
            dy = layer.backward(values[i], values[i + 1], dy) if i else dy
        return gradients

    def measures(self, theory: Theory) -> dict[Key, Measure]:
        expected = self.expected(theory)
        return {
            key: measure(f"{key[1]} gradient", self.got[key], expected[key]) for key in self.keys
        }

    def wrong(self, theory: Theory) -> set[Key]:
        try:
            return {key for key, m in self.measures(theory).items() if not m.passed}
        except (ValueError, IndexError):
            return set(self.keys)

    def suspects(self, theory: Theory, key: Key) -> Iterator[Theory]:
        """Each slip that could first show at this parameter, with and without a constant factor."""
        layer = key[0]
        above = min((i for i, _ in self.keys if i > layer), default=len(self.layers) - 1)
        slips: list[Any] = [()]
        for i, slip in itertools.product(range(len(self.layers)), SLIPS):
            near = layer <= i <= above or slip.method == "forward"
            if near and slip.fits(self.layers[i]) and (i, slip) not in theory.slips:
                slips.append(((i, slip),))
        if above > layer and isinstance(self.layers[above], ref.Dense):
            slips += [((above, stale(lr)),) for lr in self.rates(theory, key, above)]
        supposed = [replace(theory, slips=theory.slips + extra) for extra in slips]
        yield from supposed[1:]
        last = not any(i > layer for i, _ in self.keys)
        places: list[int | Key] = [len(self.layers) - 1 if last else layer, key]
        for each in supposed:
            for where, factor in itertools.product(places, self.factors(each, key)):
                yield replace(each, factors=(*each.factors, (where, factor)))

    def factors(self, theory: Theory, key: Key) -> list[float]:
        try:
            best = constant_factor(self.got[key], self.expected(theory)[key].value)
        except (ValueError, IndexError):
            return []
        # One number is always some multiple of another, so only a plain factor may explain it.
        found = list(simplest(best))[: None if self.got[key].size > 1 else -1] if best else []
        ratios = [best and round(best * n) / n for n in (len(self.x), self.given[1].size)]
        return [f for f in dict.fromkeys([*filter(None, ratios), *found]) if abs(f - 1) > 1e-6]

    def rates(self, theory: Theory, key: Key, above: int) -> list[float]:
        """The gradient is linear in the rate at which a weight moved too early, so it shows it."""
        still, moved = (
            self.expected(replace(theory, slips=(*theory.slips, (above, stale(lr)))))[key].value
            for lr in (0.0, 1.0)
        )
        if still.shape != self.got[key].shape:
            return []
        best = constant_factor(self.got[key] - still, moved - still)
        return [self.lr, *(list(simplest(best))[:-1] if best else [])]

    def diagnose(self) -> tuple[list[Finding], list[str]]:
        theory, findings = Theory(), dict[str, Finding]()
        while wrong := self.wrong(theory):
            key = max(wrong, key=lambda key: (key[0], key[1] == "weight"))
            measures = self.measures(theory)
            worst = worst_of([m for k, m in measures.items() if k[0] == key[0]])
            if any(m.overflowed for m in measures.values()):
                raise CannotCompare("the network's own gradients are not finite on this input")
            tried = ((self.wrong(each), each) for each in self.suspects(theory, key))
            fitting = [
                (left, each)
                for left, each in tried
                if key not in left and all(k[0] <= key[0] for k in left) and len(left) < len(wrong)
            ]
            if not fitting:
                findings["unknown"] = Finding.of(
                    "backward", self.names[key[0]], UNKNOWN, worst, TITLES, TITLES[1]
                )
                rest = ["The layers before it inherit its error, so they were not judged."]
                return list(findings.values()), rest * (key[0] > self.keys[0][0])
            better = min(fitting, key=lambda pair: len(pair[0]))[1]
            for stage, where, cause in self.mistakes(theory, better):
                finding = Finding.of(stage, where, cause, worst, TITLES, TITLES[1])
                if same := findings.get(cause.text):  # one wrong line, used for several layers
                    finding = replace(same, where=f"{same.where}, {where}")
                findings[cause.text] = finding
            theory = better
        return list(findings.values()), []

    def mistakes(self, old: Theory, new: Theory) -> Iterator[tuple[str, str, Cause]]:
        sizes = len(self.x), ref.Network(self.layers).predict(self.x).size
        for where, factor in new.factors[len(old.factors) :]:
            if isinstance(where, tuple):
                name = f"{self.names[where[0]]} {where[1]}"
                yield "backward", name, off_by(factor, "gradient", *sizes)
            elif where == len(self.layers) - 1:
                yield "loss", self.head.loss.kind, off_by(factor, "d_output", *sizes)
            else:
                yield "backward", self.names[where], off_by(factor, "dz", *sizes)
        for i, slip in new.slips[len(old.slips) :]:
            yield "forward" if slip.method == "forward" else "backward", self.names[i], slip.cause

    def report(self) -> Report:
        findings, notes = self.diagnose()
        measures = {
            f"{self.names[i]} {name}": m
            for (i, name), m in reversed(self.measures(Theory()).items())
        }
        rows = [
            row(
                f"d {name}{element(m.index)}",
                *((m.expected, m.got) if m.index else (None, None)),
                [m],
            )  # type: ignore[call-arg]
            for name, m in measures.items()
        ]
        note = (
            "Each gradient is shown at its worst element. Used: how much of its allowance it took."
        )
        return Report(
            title=f"Your backpropagation against the reference ({self.dtype})",
            findings=findings,
            scope="your function and the reference, on the gradient of every parameter",
            judged=len(measures),
            usage={name: m.share for name, m in measures.items()},
            tables=[Table("", ["Gradient", *TITLES, "Gap", "Used"], rows, note)],
            notes=notes,
            versions={"numpy": np.__version__},
        )
