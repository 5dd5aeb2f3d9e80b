"""Finds a user's hooks, and the objects of theirs that running those hooks may change."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn, optim
from torch.optim.lr_scheduler import LRScheduler

LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "keras", "tensorflow"}


def gradient_hooks(tensor: Tensor) -> list[Any]:
    """Its post-accumulate-grad hooks. Only a new hook's handle leads to them."""
    if not (tensor.requires_grad and tensor.is_leaf):
        return []
    with tensor.register_post_accumulate_grad_hook(print) as handle:
        hooks = handle.hooks_dict_ref()
    return list(hooks.values())


def hooks_of(owner: nn.Module | optim.Optimizer) -> Iterator[Any]:
    for held in vars(owner).values():
        if isinstance(held, dict):
            yield from (x for x in held.values() if callable(x) and not isinstance(x, nn.Module))
    for weight in owner.parameters(recurse=False) if isinstance(owner, nn.Module) else ():
        yield from gradient_hooks(weight)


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
