"""Checks a learner's own backpropagation, of which only the loss and the gradients can be seen.

So it is judged end to end. The allowance is how far the network's own results move when every
number on the way is rounded at random.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..checking.arguments import as_array, require_same_length
from ..checking.table import row_of
from ..errors import BadInput, CannotCompare
from ..judge.diagnosis import factor_text
from ..judge.findings import UNKNOWN, Cause, Finding
from ..judge.measure import Measure, worst_of
from ..names import listed
from ..recording.recording import Array, Held, Task
from ..recording.side import Side, open_side, undisturbed
from ..report import Report, Table
from ..twins.allowance import DROPPED_BITS, jitter, trials
from ..twins.replay import Replay
from ..twins.rounding import MARGIN, distance, largest
from .theories import Gradients, Search, Theory

TITLES = "Reference", "your function"
LOSS = "the loss"
# One operation of the network's may be many of the function's, each with its own rounding.
COARSER_BITS = 3


def check_backprop(
    function: Callable[..., Any], network: Any, x: Any, y: Any, layout: str = "out_in"
) -> Report:
    """Checks `function(parameters, x, y)`, which returns the gradient of each parameter, or the
    loss and those gradients.

    `parameters` is a list of float64 arrays in layer order: [W1, b1, W2, b2]. Matrices have one
    row for each neuron, or with `layout="in_out"` one column. `network` is what the function is
    meant to implement: a reference `Network`, or a `(model, loss)` of either framework.
    """
    if layout not in ("out_in", "in_out"):
        raise BadInput(f"layout must be 'out_in' or 'in_out', not {layout!r}")
    x, y = as_array(x, "x"), as_array(y, "y")
    require_same_length(x, y)
    with undisturbed():
        lesson = Lesson(open_side(network, "network"), x, y)
        lesson.ask(function, layout == "in_out")
        return lesson.report()


class Lesson:
    def __init__(self, side: Side, x: Array, y: Array) -> None:
        side.dtype, self.side = side.dtype or "float64", side
        if side.loss_name is None:
            raise BadInput("network has no loss: pass (model, loss)")
        task = Task(x, 1, y)
        if obstacles := side.obstacles(task) or (recording := side.record(task)).obstacles:
            raise side.refusal("; ".join(obstacles))
        if recording.draw_count:
            raise side.refusal("dropout in a hand-written function, whose mask is not known")
        self.replay = Replay(recording, side.dtype).run(recording.operations)
        self.x, self.y = self.replay[recording.inputs[""]], y
        known = {
            h.name: h
            for c in recording.calls
            for r in ("weight", "bias")
            if (h := c.weights.get(r))
        }
        self.roles = {h.name: role for call in recording.calls for role, h in call.weights.items()}
        trained = {name: w for name, w in recording.weights.items() if w.gradient is not None}
        self.held = {name: held for name, held in known.items() if name in trained}
        for name in trained.keys() - known:
            shape = recording.shapes[trained[name].before]
            self.held[name] = Held(name, shape, tuple(range(len(shape))))
        if trained.keys() - known:  # then the model's own order is the only one there is
            self.held = {name: self.held[name] for name in trained}
        self.weights = {
            k: h.to_reference(self.replay[trained[k].before]) for k, h in self.held.items()
        }
        self.right = self.results(self.replay.values)
        if not all(np.isfinite(array).all() for array in self.right.values()):
            raise CannotCompare("the network's own gradients are not finite on this input")

    def results(self, values: dict[int, Array]) -> Gradients:
        """The gradients and the loss. A reference network keeps its penalty in its optimizer."""
        recording = self.replay.recording

        def read(value: Any) -> Array:
            return values.get(value, self.replay[value])

        found = {
            k: h.to_reference(read(recording.weights[k].gradient)) for k, h in self.held.items()
        }
        loss = read(recording.loss).reshape(())
        if self.side.framework == "reference":
            optimizer = self.side.optimizer  # type: ignore[attr-defined]
            found = {name: optimizer.penalized(self.weights[name], g) for name, g in found.items()}
            loss = loss + sum(map(optimizer.penalty, self.weights.values()))
        return found | {LOSS: np.asarray(loss)}

    def ask(self, function: Callable[..., Any], transposed: bool) -> None:
        def flipped(name: str, array: Array) -> Array:
            return array.T if transposed and self.weights[name].ndim == 2 else array

        parameters = [flipped(name, w).astype(float, order="C") for name, w in self.weights.items()]
        try:
            answer = function(parameters, self.x.copy(), self.y.copy())
        except Exception as error:
            shapes = ", ".join(str(parameter.shape) for parameter in parameters)
            raise CannotCompare(
                f"the function failed on parameters of {shapes}: {error!r}"
            ) from error
        loss = None
        if (
            isinstance(answer, tuple)
            and len(answer) == 2
            and isinstance(answer[1], list | tuple | dict)
        ):
            loss, answer = answer
        answer = list(answer.values()) if isinstance(answer, dict) else answer
        if not isinstance(answer, Sequence) or len(answer) != len(self.weights):
            wanted = f"{len(self.weights)} gradients: of {listed(list(self.weights))}"
            raise BadInput(f"the function must return a list of {wanted}")
        dtypes = {self.side.dtype, *(str(getattr(g, "dtype", "")) for g in (loss, *answer))}
        self.dtype = "float32" if "float32" in dtypes else "float64"
        try:
            self.got = {
                k: flipped(k, np.asarray(g, float))
                for k, g in zip(self.weights, answer, strict=True)
            }
            self.loss = None if loss is None else np.asarray(loss, float).squeeze()
        except (ValueError, TypeError) as error:
            raise BadInput(f"the function must return arrays of numbers: {error}") from None
        for name, array in self.got.items():
            if (
                self.weights[name].shape == array.squeeze().shape
                or array.size == 1 == self.weights[name].size
            ):
                self.got[name] = array.reshape(self.weights[name].shape)
        self.allowances = self.measured_allowances()

    def measured_allowances(self) -> dict[str, float]:
        bits, operations = DROPPED_BITS[self.dtype] + COARSER_BITS, self.replay.recording.operations

        def attempt(trial: int) -> Any:
            return self.results(
                self.replay.rerun(operations, change=lambda _, a: jitter(a, trial, bits))
            )

        moved: list[Any] = list(trials(attempt, 3))
        steepest, allowances = max(map(largest, self.right.values())), {}
        for name, right in self.right.items():
            size, gaps = largest(right), (largest(distance(each[name], right)) for each in moved)
            allowances[name] = MARGIN * max([*gaps, size * 2.0 ** (bits - 54), 1e-300])
            if allowances[name] > size > 1e-9 * steepest:
                raise CannotCompare(
                    f"cannot judge {name}: in {self.dtype}, rounding alone could change its sign"
                )
        return allowances

    def measure(self, name: str, expected: Array, got: Array) -> Measure:
        quantity = "loss" if name == LOSS else f"{self.roles.get(name, name)} gradient"
        if got.shape != expected.shape:
            return Measure(
                quantity, math.inf, problem=f"its shape is {got.shape}, not {expected.shape}"
            )
        gaps = distance(expected, got)
        index = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
        larger = max(largest(expected) / (largest(self.right[name]) or math.inf), 1)
        share = float(gaps[index]) / self.allowances[name] / larger
        return Measure(quantity, share, index, float(got[index]), float(expected[index]))

    def wrong_among(self, expected: Gradients) -> set[str]:
        return {k for k, got in self.got.items() if not self.measure(k, expected[k], got).passed}

    def diagnose(self, search: Search) -> tuple[list[Finding], list[str]]:
        theory, expected, findings = Theory(), self.right, dict[str, Finding]()
        while wrong := self.wrong_among(expected):
            name = (
                search.last_of(wrong)
                if search.is_chain
                else [k for k in self.got if k in wrong][-1]
            )
            layer = search.places[name][0] if search.is_chain else None
            own = [
                k for k in wrong if k == name or (search.is_chain and search.places[k][0] == layer)
            ]
            worst = worst_of([self.measure(k, expected[k], self.got[k]) for k in sorted(own)])
            if layer is None or (better := search.improved(theory, wrong)) is None:
                where = name if layer is None else search.names[layer]
                findings["unknown"] = Finding.of(
                    "backward", where, UNKNOWN, worst, TITLES, TITLES[1]
                )
                rest = ["The layers before it inherit its error, so they were not judged."]
                return list(findings.values()), [] if next(iter(self.got)) in own else rest
            for stage, where, cause in search.mistakes(theory, better):
                finding = Finding.of(stage, where, cause, worst, TITLES, TITLES[1])
                if same := findings.get(cause.text):  # one wrong line, used for several layers
                    finding = replace(same, where=f"{same.where}, {where}")
                findings[cause.text] = finding
            theory, expected = better, search.expected(better)
        return list(findings.values()), []

    def loss_finding(self, measure: Measure, where: str) -> Finding:
        text = "the loss that the function returns is not the network's"
        if (
            measure.expected
            and measure.got
            and math.isfinite(ratio := measure.got / measure.expected)
        ):
            text += f": it is {factor_text(float(f'{ratio:.6g}'))} times that"
        cause = Cause("wrong-loss", text, "return the network's loss, with any penalty")
        return Finding.of("loss", where, cause, measure, TITLES, TITLES[1])

    def report(self) -> Report:
        lr = getattr(getattr(self.side.model, "optimizer", None), "lr", 1.0)
        search = Search(self.replay, self.right, self.got, self.wrong_among, lr)
        findings, notes = self.diagnose(search)
        measures = {
            f"d {search.title(k)}": self.measure(k, self.right[k], g)
            for k, g in reversed(self.got.items())
        }
        if self.loss is not None:
            measures = {"loss": self.measure(LOSS, self.right[LOSS], self.loss)} | measures
            if not (measures["loss"].passed or any(f.stage != "backward" for f in findings)):
                findings.insert(0, self.loss_finding(measures["loss"], search.loss_name))
        note = (
            "Each gradient is shown at its worst element. Used: how much of its allowance it took."
        )
        rows = [row_of(name, measure) for name, measure in measures.items()]
        checked = "the gradient of every parameter" + (
            "" if self.loss is None else ", and the loss"
        )
        return Report(
            title=f"Your backpropagation against the reference ({self.dtype})",
            findings=findings,
            scope=f"your function and the reference, on {checked}",
            judged=len(measures),
            usage={name: measure.share for name, measure in measures.items()},
            tables=[Table("", ["Gradient", *TITLES, "Gap", "Used"], rows, note)],
            notes=notes,
            versions={"numpy": np.__version__},
        )
