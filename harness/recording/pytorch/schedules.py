"""The rates that a PyTorch optimizer's schedulers will give."""

import bisect
import contextlib
import inspect
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import optim
from torch.optim import lr_scheduler as stock

from ...names import listed, name_of
from ..recording import Array
from ..schedule import FEWEST_STEPS, Extent, Recipe, Schedule
from ..user_code import numbers_in

MOST_SECONDS = 1.0  # for schedulers that have to be taken through every step
# These keep their arguments as attributes of the same names.
WRITABLE = (
    stock.StepLR,
    stock.MultiStepLR,
    stock.ExponentialLR,
    stock.ConstantLR,
    stock.LinearLR,
    stock.PolynomialLR,
    stock.CosineAnnealingLR,
    stock.CosineAnnealingWarmRestarts,
)
JUMPING = (*WRITABLE, stock.LambdaLR, stock.OneCycleLR, stock.CyclicLR)  # by step(epoch)


def parts_of(scheduler: Any) -> list[Any]:
    """SequentialLR and ChainedScheduler have no accessor for theirs."""
    return vars(scheduler).get("_schedulers", [])


def starts_of(sequence: stock.SequentialLR) -> list[int]:
    return [0, *vars(sequence)["_milestones"]]


def outermost(side: Any) -> list[Any]:
    inner = [part for scheduler in side.schedulers for part in parts_of(scheduler)]
    return [scheduler for scheduler in side.schedulers if scheduler not in inner]


def counter_of(scheduler: Any) -> Any:
    is_chain = isinstance(scheduler, stock.ChainedScheduler)
    return counter_of(parts_of(scheduler)[0]) if is_chain else scheduler


def groups_in(optimizers: list[optim.Optimizer]) -> list[dict[str, Any]]:
    return [group for optimizer in optimizers for group in optimizer.param_groups]


def schedule_of(side: Any) -> Schedule | None:
    if not side.schedulers:
        return None
    schedule = described(side.optimizers, outermost(side), side.borrower.borrowed)
    places = {w: n for n, group in enumerate(groups_in(side.optimizers)) for w in group["params"]}
    schedule.groups = {name: places[w] for name, w in side.tensors().items() if w in places}
    return schedule


def pace(side: Any, batches: int, updates: int) -> int | None:
    """How far the passes so far have moved the schedulers for each update, if steadily."""
    left = {id(held): content for held, content in side.borrower.ours.contents.containers}
    counters = (vars(counter_of(scheduler)) for scheduler in outermost(side))
    moved = {left.get(id(x), x).get("last_epoch", 0) - x.get("last_epoch", 0) for x in counters}
    return moved.pop() // updates if moved in ({batches}, {updates}) else None


def built(recipe: Recipe, rate: float) -> Schedule:
    optimizer = optim.SGD([torch.zeros(1, requires_grad=True)], rate)

    def scheduler(recipe: Recipe) -> Any:
        arguments = dict(recipe.arguments)
        if "schedulers" in arguments:
            arguments["schedulers"] = list(map(scheduler, arguments["schedulers"]))
        return getattr(stock, recipe.kind)(optimizer, **arguments)

    return described([optimizer], [scheduler(recipe)], contextlib.nullcontext)


def described(
    optimizers: list[optim.Optimizer],
    schedulers: list[Any],
    borrowed: Callable[[], AbstractContextManager[Any]],
) -> Schedule:
    start = getattr(counter_of(schedulers[0]), "last_epoch", 0)
    starts = [getattr(scheduler, "last_epoch", 0) for scheduler in schedulers]
    are_apart = len({scheduler.optimizer for scheduler in schedulers}) == len(schedulers)
    jumps = are_apart and all(map(can_jump, schedulers))

    def rates(steps: Sequence[int]) -> Array:
        found = np.full((len(steps), len(groups_in(optimizers))), np.nan)
        deadline, reached = time.process_time() + MOST_SECONDS, 0
        # A scheduler raises at its end, or if it wants a metric. The later rates stay unknown.
        with borrowed(), contextlib.suppress(ArithmeticError, LookupError, TypeError, ValueError):
            for row, step in enumerate(steps):
                for scheduler, first in zip(schedulers, starts, strict=True):
                    if jumps and step:
                        jump(scheduler, first + step)
                while not jumps and reached < step:
                    if reached % 1000 == 999 and time.process_time() > deadline:
                        return found
                    for scheduler in schedulers:
                        scheduler.step()
                    reached += 1
                found[row] = [float(group["lr"]) for group in groups_in(optimizers)]
        return found

    return Schedule(
        listed([name_of(scheduler) for scheduler in schedulers]),
        rates,
        together(schedulers).shifted(-start),
        recipe_of(schedulers[0]) if len(schedulers) == len(optimizers) == 1 else None,
        [float(group.get("initial_lr", group["lr"])) for group in groups_in(optimizers)],
        cycles_momentum=any(getattr(x, "cycle_momentum", False) for x in schedulers),
    )


def can_jump(scheduler: Any) -> bool:
    if type(scheduler) is stock.SequentialLR:
        return all(map(can_jump, parts_of(scheduler)))
    return type(scheduler) in JUMPING


def jump(scheduler: Any, step: int) -> None:
    if isinstance(scheduler, stock.SequentialLR):
        starts = starts_of(scheduler)
        place = bisect.bisect_right(starts, step) - 1
        jump(parts_of(scheduler)[place], step - starts[place])
    else:
        scheduler.step(step)


def recipe_of(scheduler: Any) -> Recipe | None:
    if type(scheduler) is stock.SequentialLR:
        parts = list(map(recipe_of, parts_of(scheduler)))
        arguments = {"schedulers": parts, "milestones": starts_of(scheduler)[1:]}
        return Recipe("SequentialLR", arguments) if all(parts) else None
    if type(scheduler) not in WRITABLE:
        return None
    names = inspect.signature(type(scheduler)).parameters
    arguments = {name: vars(scheduler).get(name) for name in names}
    for name in ("optimizer", "last_epoch", "verbose"):
        arguments.pop(name, None)
    if isinstance(scheduler, stock.MultiStepLR):
        arguments["milestones"] = sorted(map(int, scheduler.milestones.elements()))
    return Recipe(type(scheduler).__name__, arguments)


def together(schedulers: list[Any]) -> Extent:
    extents = list(map(extent_of, schedulers))
    return Extent(
        [step for extent in extents for step in extent.landmarks],
        [step for extent in extents for step in extent.guesses],
        any(extent.ends for extent in extents),
    )


def extent_of(scheduler: Any) -> Extent:
    match scheduler:
        case stock.SequentialLR():
            starts = starts_of(scheduler)
            extent = extent_of(parts_of(scheduler)[-1]).shifted(starts[-1])
            extent.landmarks += starts
            return extent
        case stock.ChainedScheduler():
            return together(parts_of(scheduler))
        case stock.StepLR():
            return Extent.repeating(scheduler.step_size)
        case stock.MultiStepLR():
            return Extent(list(map(int, scheduler.milestones)))
        case stock.CosineAnnealingLR():
            return Extent([int(scheduler.T_max)], ends=True)
        case stock.CosineAnnealingWarmRestarts():
            return Extent.repeating(scheduler.T_0)
        case stock.CyclicLR():
            return Extent.repeating(scheduler.total_size)
        case stock.OneCycleLR():
            return Extent([scheduler.total_steps - 1], ends=True)
        case stock.PolynomialLR():
            return Extent([int(scheduler.total_iters)], ends=True)
        case stock.LinearLR():
            falls = scheduler.end_factor < scheduler.start_factor
            return Extent([int(scheduler.total_iters)], ends=falls)
        case stock.ConstantLR():
            return Extent([int(scheduler.total_iters)])
        case stock.ExponentialLR():
            return Extent([], [FEWEST_STEPS])
    own = [
        value for name, value in vars(scheduler).items() if name not in ("optimizer", "last_epoch")
    ]
    return Extent.guessed(numbers_in([type(scheduler), *own]))
