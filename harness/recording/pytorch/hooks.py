"""Finds a user's hooks, holds them back, and runs them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def gradient_hooks(tensor: Tensor) -> tuple[dict[int, Any], dict[int, Any]]:
    """The hooks that get its gradient, and those that run once that is in `grad`. Only a new
    hook's handle leads to them."""
    if not (tensor.requires_grad and tensor.is_leaf):
        return {}, {}
    with (
        tensor.register_hook(print) as early,
        tensor.register_post_accumulate_grad_hook(print) as late,
    ):
        return early.hooks_dict_ref(), late.hooks_dict_ref()


@contextmanager
def held_back(hooks: list[dict[int, Any]]) -> Iterator[None]:
    kept = [dict(each) for each in hooks]
    try:
        for each in hooks:
            each.clear()
        yield
    finally:
        for each, content in zip(hooks, kept, strict=True):
            each.update(content)


@torch.no_grad()
def accumulate(tensor: Tensor, gradient: Tensor) -> None:
    """Puts a gradient in place as `backward()` does, through the tensor's hooks."""
    early, late = gradient_hooks(tensor)
    for hook in list(early.values()):
        gradient = gradient if (changed := hook(gradient)) is None else changed
    tensor.grad = torch.empty_like(tensor).copy_(gradient)  # laid out in memory as the tensor is
    for hook in list(late.values()):
        hook(tensor)


def hooks_of(owner: Any) -> Iterator[Any]:
    for held in vars(owner).values():
        if isinstance(held, dict):
            yield from (x for x in held.values() if callable(x) and not isinstance(x, nn.Module))
    for weight in owner.parameters(recurse=False) if isinstance(owner, nn.Module) else ():
        for hooks in gradient_hooks(weight):
            yield from hooks.values()
