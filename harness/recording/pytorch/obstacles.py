"""What stands in the way of judging a PyTorch side, as far as that shows without running it."""

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from torch import nn, optim
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ...names import name_of
from ..recording import Task
from .updates import groups_of

if TYPE_CHECKING:
    from .side import PyTorchSide

AS_A_STEP = "pass your training function as gradparity.Step(function, model, optimizer)"


def argument_obstacles(loss: Any, optimizer: Any, scheduler: Any) -> Iterator[str]:
    if isinstance(loss, type) or not (loss is None or callable(loss)):
        yield f"{name_of(loss)} as a loss: pass an object such as nn.MSELoss()"
    if not (optimizer is None or isinstance(optimizer, optim.Optimizer)):
        yield f"{name_of(optimizer)} as the optimizer of a PyTorch model"
    if scheduler is None:
        return
    if not isinstance(scheduler, LRScheduler):
        yield f"{name_of(scheduler)} as a scheduler: pass one from torch.optim.lr_scheduler"
    elif scheduler.optimizer is not optimizer:
        yield f"the scheduler {name_of(scheduler)}, which was made for another optimizer"


def training_obstacles(side: "PyTorchSide", task: Task) -> Iterator[str]:
    function = side.step.function if side.step else side.loss
    if task.sample_weight is not None and not takes_three(function):
        yield (
            f"the batches hold sample weights, which {name_of(function)} does not take: pass a "
            f"function of ({'x' if side.step else 'output'}, y, sample_weight)"
        )
    if not task.update:
        return
    weights = set(side.model.parameters())
    given = [x for x in side.step.state if isinstance(x, optim.Optimizer)] if side.step else []
    for optimizer in given or side.optimizers:
        if weights and weights.isdisjoint(groups_of(optimizer)):
            yield (
                f"the optimizer {name_of(optimizer)} holds another model's weights: make one from "
                "this model's, or put both models in one nn.Module"
            )
    for optimizer in side.optimizers:
        own = [scheduler for scheduler in side.schedulers if scheduler.optimizer is optimizer]
        if "initial_lr" in optimizer.param_groups[0] and not own:
            how = "(model, loss, optimizer, scheduler)"
            if side.step:
                how = "it to Step, and step it in your function"
            yield f"the optimizer {name_of(optimizer)} has a scheduler: pass {how}"
        if any(isinstance(scheduler, ReduceLROnPlateau) for scheduler in own):
            yield (
                "ReduceLROnPlateau acts between epochs, beyond any steps that are checked: use an "
                "optimizer with no scheduler"
            )
        if isinstance(optimizer, optim.LBFGS) and not side.step:
            yield f"LBFGS needs a closure: {AS_A_STEP}"


def takes_three(function: Any) -> bool:
    function = function.forward if isinstance(function, nn.Module) else function
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return True
    # The third of F.mse_loss is an option, and that of F.cross_entropy weighs classes.
    return len(positional) >= 3 and not function.__module__.startswith("torch.")
