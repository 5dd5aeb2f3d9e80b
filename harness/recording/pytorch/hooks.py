"""Finds a user's hooks, and the objects of theirs that running those hooks may change."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.optim.lr_scheduler import LRScheduler

LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "keras", "tensorflow"}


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


def hooks_of(owner: nn.Module | optim.Optimizer) -> Iterator[Any]:
    for held in vars(owner).values():
        if isinstance(held, dict):
            yield from (x for x in held.values() if callable(x) and not isinstance(x, nn.Module))
    for weight in owner.parameters(recurse=False) if isinstance(owner, nn.Module) else ():
        for hooks in gradient_hooks(weight):
            yield from hooks.values()


def within_reach(hooks: Iterable[Any]) -> list[Any]:
    """The modules, optimizers and schedulers that the hooks refer to, however indirectly."""
    seen: dict[int, Any] = {}
    waiting = list(hooks)
    while waiting:
        if id(thing := waiting.pop()) not in seen:
            seen[id(thing)] = thing
            waiting += referred_to(thing)
    return [x for x in seen.values() if isinstance(x, nn.Module | optim.Optimizer | LRScheduler)]


def referred_to(thing: Any) -> Iterable[Any]:
    if isinstance(thing, list | tuple | set | dict):
        return thing.values() if isinstance(thing, dict) else thing
    if isinstance(thing, partial):
        return thing.func, thing.args, thing.keywords
    if inspect.ismethod(thing):
        return thing.__self__, thing.__func__
    if inspect.isfunction(thing) and is_users(thing):
        names = inspect.getclosurevars(thing)
        return [*names.nonlocals.values(), *names.globals.values(), thing.__defaults__]
    if isinstance(thing, nn.Module | optim.Optimizer | type):
        return ()
    if isinstance(thing, LRScheduler | SimpleNamespace) or is_users(type(thing)):
        return getattr(thing, "__dict__", {}).values()
    return ()


def is_users(code: Any) -> bool:
    return str(code.__module__).partition(".")[0] not in LIBRARIES
