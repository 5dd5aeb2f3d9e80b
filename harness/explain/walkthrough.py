"""`explain or`: the article's step of backpropagation, with the numbers put into each formula."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..cases.read import read_case
from ..names import element
from ..run.comparison import History
from .live import Runner
from .page import Block, Formulas, Heading, Labelled, Text, numbers
from .sections import compare, compared, programs, title

PLACES = 4


def n(value: Any) -> str:
    """A number as a result: as it was given, or else to a fixed count of places."""
    short = round(float(value), PLACES) + 0.0
    return f"{short:g}" if short == value else f"{short:.{PLACES}f}"


def f(value: Any) -> str:
    """A number inside a formula."""
    return f"({n(value)})" if value < 0 else n(value)


def products(left: Iterable[float], right: Iterable[float]) -> str:
    return " + ".join(f"{f(a)} * {f(b)}" for a, b in zip(left, right, strict=True))


def neurons(layer: int, name: str, weights: Any, x: Any, z: Any, y: Any) -> list[str]:
    sums = [f"z{layer}[{j}] = {products(row, x)} = {n(z[j])}" for j, row in enumerate(weights)]
    return sums + [f"{name}[{j}] = 1 / (1 + exp(-{f(z[j])})) = {n(y[j])}" for j in range(len(y))]


def error(y: Any, t: Any, loss: Any) -> str:
    squares = " + ".join(f"({n(a)} - {f(b)})^2" for a, b in zip(y, t, strict=True))
    return f"E = {squares} = {n(loss)}"


def stage(heading: str, idea: str, rules: list[str], worked: Iterable[str]) -> list[Block]:
    """The idea in words, then as formulas, then with the numbers put in."""
    general = [Formulas(rules, style="bold")] if rules else []
    return [Heading(heading), Text(idea), *general, Formulas(list(worked))]


def arithmetic(side: History, t: Any, lr: float) -> Iterator[Block]:
    """Every number here was recorded by the side. None is worked out again from rounded ones."""
    later = side.evaluations[1].values
    assert side.first and later
    record = side.first.record
    x, z1, h, z2, y = (values[0] for values in record["values"])
    d1, dh, d2, dy = (np.asarray(delta)[0] for delta in record["deltas"][1:])
    w1, _, w2, _ = (arrays.get("weight", np.empty(0)) for arrays in side.first.before["arrays"])
    v1, _, v2, _ = (arrays.get("weight", np.empty(0)) for arrays in side.first.after["arrays"])
    g1, g2 = record["gradients"][0, "weight"], record["gradients"][2, "weight"]

    yield Heading("The network")
    yield Text(
        "Two inputs x, two hidden neurons h and two outputs y, with a sigmoid after each layer and "
        f"no biases. A matrix has one row per neuron. Numbers are shown to {PLACES} places, and "
        "computed in float64."
    )
    given = {"x": x, "target t": t, "W1": w1, "W2": w2, "rate lr": lr}
    yield Labelled([(name, numbers(values)) for name, values in given.items()])
    yield from stage(
        "1. Forward: the hidden layer",
        "Each neuron takes a weighted sum of its inputs, and squashes it with the sigmoid.",
        ["z1[j] = sum over i of W1[j,i] * x[i]", "h[j] = 1 / (1 + exp(-z1[j]))"],
        neurons(1, "h", w1, x, z1, h),
    )
    yield from stage(
        "2. Forward: the output layer",
        "The same again, with the hidden neurons as the inputs.",
        ["z2[j] = sum over i of W2[j,i] * h[i]", "y[j] = 1 / (1 + exp(-z2[j]))"],
        neurons(2, "y", w2, h, z2, y),
    )
    yield from stage(
        "3. The error",
        "The squared distance from the target, neither halved nor averaged.",
        ["E = sum over j of (y[j] - t[j])^2"],
        [error(y, t, record["loss"])],
    )
    yield from stage(
        "4. Backward: the output layer",
        "A neuron's delta d is dE/dz: how the error changes with its sum. By the chain rule, it is "
        "the slope of the error times the slope of the sigmoid.",
        ["dE/dy[j] = 2 * (y[j] - t[j])", "d2[j] = dE/dy[j] * y[j] * (1 - y[j])"],
        [f"dE/dy[{j}] = 2 * ({n(y[j])} - {f(t[j])}) = {n(dy[j])}" for j in range(len(y))]
        + [f"d2[{j}] = {f(dy[j])} * {f(y[j])} * (1 - {f(y[j])}) = {n(d2[j])}" for j in range(2)],
    )
    yield from stage(
        "5. Backward: the hidden layer",
        "A hidden neuron collects the deltas of the neurons that it feeds, through the weights as "
        "they still are. Then comes the slope of the sigmoid again.",
        ["dE/dh[i] = sum over j of d2[j] * W2[j,i]", "d1[i] = dE/dh[i] * h[i] * (1 - h[i])"],
        [f"dE/dh[{i}] = {products(d2, w2[:, i])} = {n(dh[i])}" for i in range(len(h))]
        + [f"d1[{i}] = {f(dh[i])} * {f(h[i])} * (1 - {f(h[i])}) = {n(d1[i])}" for i in range(2)],
    )
    yield from stage(
        "6. The gradients",
        "A weight's gradient is the delta of its neuron times the input that it carries.",
        ["dE/dW2[j,i] = d2[j] * h[i]", "dE/dW1[j,i] = d1[j] * x[i]"],
        (
            f"dE/d{name}[{j},{i}] = {f(delta[j])} * {f(carried[i])} = {n(g[j, i])}"
            for name, delta, carried, g in (("W2", d2, h, g2), ("W1", d1, x, g1))
            for j, i in np.ndindex(g.shape)
        ),
    )
    yield from stage(
        "7. The new weights",
        "Only now do the weights move, each against its gradient.",
        ["new W = W - lr * dE/dW"],
        (
            f"new {name}[{j},{i}] = {n(old[j, i])} - {f(lr)} * {f(g[j, i])} = {n(new[j, i])}"
            for name, old, g, new in (("W2", w2, g2, v2), ("W1", w1, g1, v1))
            for j, i in np.ndindex(g.shape)
        ),
    )
    x, z1, h, z2, y = (values[0] for values in later)
    loss = side.evaluations[1].loss
    yield from stage(
        "8. The new error",
        f"Forward again, on the new weights. E goes from {n(record['loss'])} to {n(loss)}.",
        [],
        [*neurons(1, "h", v1, x, z1, h), *neurons(2, "y", v2, h, z2, y), error(y, t, loss)],
    )


def milestones(side: History) -> dict[str, Any]:
    assert side.first
    record, arrays = side.first.record, side.first.after["arrays"]
    vectors = {
        "y": record["values"][4][0],
        "d2": np.asarray(record["deltas"][3])[0],
        "d1": np.asarray(record["deltas"][1])[0],
        "new W2": arrays[2]["weight"],
        "new W1": arrays[0]["weight"],
    }
    return {
        "E": record["loss"],
        **{
            name + element(index): value
            for name, array in vectors.items()
            for index, value in np.ndenumerate(array)
        },
        "new E": side.evaluations[1].loss,
    }


def or_page(runner: Runner, program: str) -> Iterator[Block]:
    case = read_case("or")
    run = compare(runner, case)
    yield from title("or")
    yield from arithmetic(run.sides["reference"], case.data.y[0], case.optimizer.lr)
    yield Text(
        f"The article prints these two errors as {case.article.error} and {case.article.new_error}."
    )
    yield Heading("The same step, run live on all three")
    yield from compared(run, map(milestones, run.sides.values()))
    yield Heading("The whole program")
    yield from programs(runner, "or_step")
    yield Text(f"Next: {program} explain backward, or {program} run or-all", indented=False)
