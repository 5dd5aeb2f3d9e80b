"""The backward pass, and the optimizer's step."""

from typing import Any

import torch
from torch import Tensor, optim

from ...causes.readers.pytorch.optimizers import read_optimizer
from ...names import name_of
from ..recording import Call, Place, Weight
from .calls import build
from .dispatch import Dispatch
from .hooks import accumulate, gradient_hooks, held_back


def groups_of(*optimizers: optim.Optimizer) -> dict[Tensor, dict[str, Any]]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return {tensor: group for group in groups for tensor in group["params"]}


def backward(
    ends: list[Tensor],
    seeds: list[Tensor],
    starts: list[Tensor],
    trained: dict[Tensor, Weight],
    dispatch: Dispatch,
) -> dict[Tensor, Weight]:
    """Returns the weights that got a gradient. With an update, their hooks count as part of it."""
    recording = dispatch.recording
    recording.stage = "backward"
    with held_back([gradient_hooks(tensor)[0] for tensor in trained]):
        found = torch.autograd.grad(ends, [*trained, *starts], seeds, allow_unused=True)
    gradients = {t: g for t, g in zip(trained, found, strict=False) if g is not None}
    for tensor, gradient in gradients.items():
        if not dispatch.is_dense(gradient, trained[tensor].name):
            return {}
        trained[tensor].gradient = dispatch.value(gradient)
        dispatch.note_finite(gradient, f"the gradient of {trained[tensor].name}")
    if recording.task.update:
        recording.stage = "update"
    for tensor, gradient in reversed(gradients.items()):
        if recording.task.update or any(gradient_hooks(tensor)):
            recording.place = Place(Call(f"the hook on {trained[tensor].name}"))
            accumulate(tensor, boosted(gradient, dispatch))
            if not recording.task.update and tensor.grad is not None:
                trained[tensor].gradient = dispatch.value(tensor.grad)
    return {tensor: trained[tensor] for tensor in gradients}


def update(
    optimizer: optim.Optimizer, scheduler: Any, trained: dict[Tensor, Weight], dispatch: Dispatch
) -> None:
    dispatch.recording.place = Place(Call(f"the optimizer ({name_of(optimizer)})"))
    groups = groups_of(optimizer)
    stepped = {tensor: weight for tensor, weight in trained.items() if tensor in groups}

    def read(*_: Any) -> None:
        read_step(optimizer, stepped, dispatch)

    read()
    with optimizer.register_step_pre_hook(read):  # after the user's, which may change it
        optimizer.step()
    for tensor, weight in stepped.items():
        weight.after_update = dispatch.value(tensor)
        dispatch.note_finite(tensor, f"the new {weight.name}")
        if tensor.grad is not None:
            weight.hooked_gradient = dispatch.value(tensor.grad)
    if scheduler is not None:
        scheduler.step()


def read_step(
    optimizer: optim.Optimizer, weights: dict[Tensor, Weight], dispatch: Dispatch
) -> None:
    """Notes what an optimizer is about to do, as far as its settings and its gradients tell."""
    for tensor, group in groups_of(optimizer).items():
        if (weight := weights.get(tensor)) is None:
            continue
        if tensor.grad is not None:
            weight.hooked_gradient = dispatch.value(tensor.grad)
        with dispatch.unseen():
            weight.optimizer = read_optimizer(optimizer, group)
            state = optimizer.state.get(tensor)
            if dispatch.recording.task.step == 1 and state and weight.optimizer:
                weight.state = build.slots(optimizer, tensor)
                weight.earlier_steps = int(state.get("step", bool(weight.state)))


def boosted(gradient: Tensor, dispatch: Dispatch) -> Tensor:
    """The gradient times the task's boost. To the recording it is the same value."""
    if (boost := dispatch.recording.task.boost) == 1:
        return gradient
    value = dispatch.value(gradient)
    with dispatch.unseen():
        larger = gradient.contiguous() * boost
    dispatch.hold(larger, value)
    return larger
