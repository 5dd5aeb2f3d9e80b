"""`check` and `assert_agree`."""

from typing import Any

import numpy as np

from ..errors import BadInput, CannotCompare
from ..names import abridged, counted, listed
from ..recording.side import open_sides, recorder_for, undisturbed
from ..report import Curves, Report, Table
from .arguments import as_batch, require_same_length
from .passes import Passes
from .runner import Batches, Runner


def check(
    first: Any,
    second: Any,
    x: Any,
    y: Any = None,
    steps: int = 3,
    *,
    second_x: Any = None,
    second_y: Any = None,
    training: bool = True,
) -> Report:
    """Runs both sides at inference and for `steps` training steps, and reports where they part.

    A side is a PyTorch, Keras or reference model, alone or as `(model, loss, optimizer)`; the
    optimizer may be left out. `x` is a batch in the first side's layout, or a tuple or dict of
    several inputs, and `y` goes to each side's loss. Without `y`, a random gradient is sent back
    from the outputs. `second_x` and `second_y` are the second side's own, where their names,
    layout or encoding differ. With `training=False` there is inference alone. Nothing that is
    passed in is changed.

    Raises `CannotCompare` for anything that cannot be judged.
    """
    is_function = callable(first) and not isinstance(first, type) and not recorder_for(first)
    if is_function and y is not None:
        from ..backprop.checking import check_backprop

        if second_x is not None or second_y is not None or not training:
            raise BadInput("a function that returns gradients takes x and y alone")
        return check_backprop(first, second, x, y)
    if isinstance(steps, bool) or not isinstance(steps, int | np.integer) or steps < 1:
        raise BadInput(f"steps must be a whole number from 1, not {steps!r}")
    if x is None:
        raise BadInput("x must be a batch of numbers, not None")
    if second_y is not None and y is None:
        raise BadInput("second_y was given without y, which is the first side's")
    given = {"x": x, "y": y, "second_x": second_x, "second_y": second_y}
    batches = Batches(*(as_batch(value, name) for name, value in given.items()))
    require_same_length(batches.x, batches.y)
    with undisturbed():
        sides = open_sides(first, second, ("first", "second"))
        for side in sides:
            if y is not None and side.loss_name is None:
                raise BadInput(
                    f"y was given, but {side.argument} has no loss: pass (model, loss) or "
                    "(model, loss, optimizer), or leave y out"
                )
        passes = Passes(Runner(sides, batches, steps if training else 0))
        passes.run()
        return report(passes)


def assert_agree(
    first: Any,
    second: Any,
    x: Any,
    y: Any = None,
    steps: int = 3,
    *,
    second_x: Any = None,
    second_y: Any = None,
    training: bool = True,
) -> Report:
    """Like `check`, but raises AssertionError with the findings if the sides disagree."""
    __tracebackhide__ = True
    try:
        found = check(
            first, second, x, y, steps, second_x=second_x, second_y=second_y, training=training
        )
    except CannotCompare as error:
        raise error.with_traceback(None) from None
    if not found.agrees:
        parts = [found.verdict, found.subtitle, *map(str, found.findings)]
        raise AssertionError("\n\n".join(filter(None, parts)))
    return found


def report(passes: Passes) -> Report:
    findings, titles, steps = passes.findings, passes.findings.titles, len(passes.losses)
    scope = f"{listed(titles)}, on {checked(passes)}"
    if findings.layout:
        scope += f". {findings.layout}"
    uncompared = passes.inference.uncompared if passes.inference else [[], []]
    for side, names in zip(passes.runner.sides, uncompared, strict=True):
        if names:
            scope += f". Not compared: {side.title}'s output {abridged(names)}"
        if passes.runner.updates and side.schedule:
            findings.note(f"{side.title}'s {side.schedule}.")
        if side.device != "cpu":
            findings.note(f"{side.title}'s model is on {side.device}; a CPU copy was checked.")
    note = (
        "Each side's own operations in float64, from the same numbers. Used: how much of its "
        "rounding allowance the worst element took."
    )
    headers = ["Step 1" if passes.runner.steps else "Inference", *titles, "Gap", "Used"]
    curves = dict(zip(titles, map(list, zip(*passes.losses, strict=True)), strict=False))
    return Report(
        title=f"{' against '.join(titles)} ({passes.runner.sides[0].dtype})",
        subtitle=summary(passes),
        findings=findings.collected(),
        scope=scope,
        judged=passes.scores.judged,
        usage=passes.scores.usage,
        tables=[Table("", headers, passes.scores.rows, note)] if passes.scores.rows else [],
        notes=findings.remarks(),
        versions=passes.runner.sides[0].versions | passes.runner.sides[1].versions,
        curves=Curves(list(range(steps)), "the batch", curves, {}) if steps > 1 else None,
    )


def checked(passes: Passes) -> str:
    """What the verdict covers. What it leaves out of what was given is noted."""
    has_y = passes.runner.batches.y is not None
    if not passes.runner.steps:
        return f"outputs{' and loss' if has_y else ''}, at inference only"
    what = "outputs and the gradients of a random upstream signal"
    if passes.runner.updates:
        what = f"outputs, loss, gradients and updates over {counted(len(passes.losses), 'step')}"
    elif has_y:
        what = "outputs, loss and gradients"
        passes.findings.note("Updates were not checked: that takes an optimizer on both sides.")
    elif any(side.loss_name and side.framework != "reference" for side in passes.runner.sides):
        passes.findings.note("The losses and optimizers were not checked: that takes y.")
    return f"{what}, in training and at inference"


def summary(passes: Passes) -> str:
    """The gap that the user sees, each side's own rounding, and the real difference."""
    if (inference := passes.inference) is None:
        return ""
    gaps = inference.gaps
    if np.isinf(gaps.seen):
        return "At inference the outputs differ in shape, or are not finite."
    rounding = (
        f"{gap:.1e} in {t}" for gap, t in zip(gaps.rounding, passes.findings.titles, strict=True)
    )
    real = "none" if inference.agrees else f"{gaps.real:.1e}"
    if inference.has_draws:
        return f"At inference the outputs are random. Rounding: {listed(list(rounding))}."
    return (
        f"At inference the outputs are {gaps.seen:.1e} apart, as a share of their size. "
        f"Rounding: {listed(list(rounding))}. Real difference: {real}."
    )
