"""`check` and `assert_agree`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..causes.codes import as_codes
from ..causes.findings import Findings
from ..errors import BadInput, CannotCompare
from ..names import listed
from ..recording.side import open_sides, recorder_for, undisturbed
from ..report import Report
from .batches import opened
from .passes import Passes
from .progress import progress
from .reporting import report
from .runner import Runner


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
    allow: Iterable[str] = (),
) -> Report:
    """Runs both sides at inference and for `steps` training steps, and reports where they part.

    A side is a PyTorch, Keras, TensorFlow or reference model, alone or as `(model, loss,
    optimizer, scheduler)` with as many of those as it has, or a `Step`. `x` is a batch in the first
    side's layout, or a tuple or dict of several inputs, and `y` goes to each side's loss. Without
    `y`, a random gradient is sent back from the outputs, unless `x` is a dataset of `(x, y)`.
    `second_x` and `second_y` are the second side's own, where their names, layout or encoding
    differ. With `training=False` there is inference alone. `allow` holds the codes of differences
    to accept. Nothing that is passed in is changed.

    Raises `CannotCompare` for anything that cannot be judged.
    """
    is_function = callable(first) and not isinstance(first, type) and not recorder_for(first)
    if is_function and y is not None:
        from ..backprop.checking import check_backprop

        if second_x is not None or second_y is not None or not training or allow:
            raise BadInput("a function that returns gradients takes x and y alone")
        return check_backprop(first, second, x, y)
    if isinstance(steps, bool) or not isinstance(steps, int | np.integer) or steps < 1:
        raise BadInput(f"steps must be a whole number from 1, not {steps!r}")
    codes = as_codes(allow)
    with undisturbed(), opened(x, y, second_x, second_y) as batches, progress() as meter:
        findings = Findings(open_sides(first, second, ("first", "second")), codes)
        runner = Runner(findings, batches, steps, training, meter)
        require_all_to_be_checked(runner)
        passes = Passes(runner)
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
    allow: Iterable[str] = (),
) -> Report:
    """Like `check`, but raises AssertionError with the findings if the sides disagree."""
    __tracebackhide__ = True
    try:
        found = check(
            first,
            second,
            x,
            y,
            steps,
            second_x=second_x,
            second_y=second_y,
            training=training,
            allow=allow,
        )
    except CannotCompare as error:
        raise error.with_traceback(None) from None
    if not found.agrees:
        parts = [found.verdict, found.subtitle, *map(str, found.findings), found.next_step]
        raise AssertionError("\n\n".join(filter(None, parts)))
    return found


def require_all_to_be_checked(runner: Runner) -> None:
    """What the user passed is checked or refused, never passed over."""
    for side, other in (runner.sides, runner.sides[::-1]):
        if runner.batches.have_targets and side.loss_name is None:
            raise BadInput(
                f"there are targets, but {side.argument} has no loss: pass (model, loss) or "
                "(model, loss, optimizer), or leave y out"
            )
        if side.given and not runner.batches.have_targets and (runner.training or not side.step):
            how = "make each batch a pair (x, y)" if runner.batches.vary else "pass y"
            raise BadInput(
                f"{side.argument} was given with its {listed(side.given)}, but there is no y to "
                f"check that on: {how}, or pass the model alone"
            )
        has_update = side.step or "optimizer" in side.given
        if has_update and runner.training and other.optimizer_name is None:
            raise BadInput(
                f"{side.argument} has an optimizer, but {other.argument} has none to compare it "
                "with: give both one, or neither"
            )
