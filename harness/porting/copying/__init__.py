"""`copy_weights`. docs/copy-weights.md gives the method."""

import warnings
from collections.abc import Callable
from typing import Any

from ...checking.arguments import as_batch
from ...checking.layouts import InputLayout, has_channels, input_layouts
from ...errors import BadInput, CannotCompare
from ...names import listed
from ...recording.nests import flattened
from ...recording.recording import Recording, Task
from ...recording.side import Side, open_sides, undisturbed
from .examples import example_input, require_variety, varied
from .flow import Flow
from .plan import Plan, Recordings, extended, leading_to, plan_inference, used


def copy_weights(source: Any, target: Any, x: Any = None, *, second_x: Any = None) -> None:
    """Carries the parameters and running statistics of one model into another that computes the
    same function, or would but for settings such as an epsilon.

    Which weight goes where, and in what layout, follows from running both. `x` is an example input
    for `source`, or a tuple or dict of several, needed only if its shape cannot be worked out.
    `second_x` is the same example for `target`, where names, layout or encoding differ.

    If a weight that the target uses has no source that can be confirmed, it raises `CannotCompare`
    and changes nothing. A warning names the weights that it skipped.
    """
    if x is None and second_x is not None:
        raise BadInput("second_x was given without x, which is the source's")
    with undisturbed():
        sides = open_sides(source, target, ("source", "target"))
        first = record_source(sides, as_batch(x, "x"), may_vary=second_x is None)
        try:
            plan, second, moves = in_best_layout(sides, first, as_batch(second_x, "second_x"))
            plan = with_training(plan, sides, (first, second), moves)
        except BadInput as error:
            raise BadInput(f"no weights were copied: {error}") from None
        for name, array in plan.numbers(first, second).items():
            sides[1].assign(name, array)
    if skipped := skipped_text(plan, (first, second)):
        warnings.warn(skipped, stacklevel=2)


def record(side: Side, task: Task) -> Recording:
    recording = side.record(task)
    if obstacles := side.obstacles(task) or recording.obstacles:
        raise side.refusal("; ".join(obstacles))
    return recording


def record_source(sides: tuple[Side, Side], x: Any, may_vary: bool) -> Recording:
    if x is None:
        return record(sides[0], Task(example_input(*sides)))
    recording = record(sides[0], Task(varied(x) if may_vary else x))
    if (
        may_vary
        and sides[0].takes_floats
        and any(a.dtype.kind != "f" for a in flattened(x).values())
    ):
        recording = record(sides[0], Task(varied(sides[0].typed(x))))
    require_variety(recording.task.x)
    return recording


def in_best_layout(
    sides: tuple[Side, Side], first: Recording, second_x: Any
) -> tuple[Plan, Recording, bool]:
    """Also returns the target's recording, and whether it holds its channels elsewhere."""
    x, errors = first.task.x, []
    found: list[tuple[Plan, Recording, bool]] = []
    layouts: list[InputLayout | None] = [None]
    if second_x is None:
        layouts = list(input_layouts(x, *sides, has_channels(first)))
    one_is_keras = [side.framework for side in sides].count("tensorflow") == 1
    for layout in layouts:
        if found and layout and layout.is_last_resort:
            continue
        try:
            second = record(sides[1], Task(layout(x) if layout else second_x))
            moves = (one_is_keras and has_channels(first)) or bool(layout and layout.moves_channels)
            found.append((on_stand_ins(plan_inference, (first, second), moves), second, moves))
        except CannotCompare as error:
            errors.append(error)
            continue
        if not found[-1][0].differences:
            break
    if not found:  # a model that ran and was refused says more than one that did not run
        raise min(errors, key=lambda error: error.__cause__ is not None)
    return min(found, key=lambda each: each[0].differences)


def on_stand_ins(make_plan: Callable[..., Plan], *arguments: Any) -> Plan:
    try:
        return make_plan(*arguments)
    except CannotCompare:
        raise
    except Exception as error:  # the user's operations, on numbers that were not meant for them
        raise CannotCompare(
            f"no weights were copied: the models could not be run with other weights: {error}"
        ) from error


def with_training(plan: Plan, sides: tuple[Side, Side], inference: Recordings, moves: bool) -> Plan:
    """Adds the weights that only training uses, such as an auxiliary head's."""
    idle = inference[1].weights.keys() - used(inference[1]) - plan.covered(1)
    if not idle:
        return plan
    second = sides[1].record(Task(inference[1].task.x, 1))
    changed = [w.after_forward for w in second.weights.values() if w.after_forward is not None]
    only_read = Flow(second).uses.keys() - Flow(inference[1]).uses.keys()
    wanted = idle & (leading_to(second, [*second.outputs.values(), *changed]) | only_read)
    if not wanted:
        return plan
    first = sides[0].record(Task(inference[0].task.x, 1))
    return on_stand_ins(extended, plan, (first, second), wanted, moves)


def skipped_text(plan: Plan, recordings: Recordings) -> str:
    sentences = []
    for side, owner in enumerate(("source", "target")):
        weights = recordings[side].weights
        covered = {weights[name].before for name in plan.covered(side)}
        left = [name for name, weight in weights.items() if weight.before not in covered]
        if unused := [name for name in left if name not in plan.constants[side]]:
            why = "it does not use" if side else "the target has no use for"
            sentences.append(f"copy_weights skipped the {owner}'s {listed(unused)}, which {why}.")
        if fixed := [name for name in left if name in plan.constants[side]]:
            sentences.append(f"copy_weights took the {owner}'s {listed(fixed)} to be constant.")
    return " ".join(sentences)
