"""Runs a user's own objects on copies of their state, and puts everything back afterwards.

A deep copy of the model would not do: a loss or hook that closes over it would see the original.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.autograd import grad_mode
from torch.optim.lr_scheduler import LRScheduler

from .hooks import hooks_of, within_reach

CONTAINERS = (dict, OrderedDict, defaultdict, list, set)


class State:
    """What some objects hold at this moment: attributes, containers to any depth, and tensors."""

    def __init__(self, owners: list[Any]) -> None:
        self.contents: list[tuple[Any, Any]] = []
        self.tensors: dict[Tensor, tuple[Tensor, bool, Tensor | None]] = {}
        waiting: list[Any] = [vars(owner) for owner in owners]
        seen = set()
        while waiting:
            thing = waiting.pop()
            if type(thing) in CONTAINERS and id(thing) not in seen:
                seen.add(id(thing))
                self.contents.append((thing, thing.copy()))
                waiting += thing.values() if isinstance(thing, dict) else thing
            elif type(thing) is tuple:
                waiting += thing
            elif isinstance(thing, Tensor) and is_swappable(thing):
                self.tensors[thing] = thing.data, thing.requires_grad, thing.grad

    def on_cpu_copies(self) -> "State":
        for tensor, (data, trains, _) in self.tensors.items():
            self.tensors[tensor] = data.to("cpu", copy=True), trains, None
        return self

    def restore(self, gradients: bool) -> None:
        for container, content in self.contents:
            container.clear()
            (container.extend if type(container) is list else container.update)(content)
        for tensor, (data, trains, gradient) in self.tensors.items():
            tensor.grad = None  # which must never be on another device than the data
            tensor.data, tensor.requires_grad = data, trains
            tensor.grad = gradient if gradients else None


def is_swappable(tensor: Tensor) -> bool:
    return tensor.is_leaf and not nn.parameter.is_lazy(tensor) and not tensor.is_inference()


class Borrower:
    """Also borrows what the hooks reach: a scheduler that one steps, or an averaged model."""

    def __init__(self, modules: list[nn.Module], optimizer: optim.Optimizer | None) -> None:
        given: list[Any] = [part for module in modules for part in module.modules()]
        given += filter(None, [optimizer])
        found = within_reach(hook for owner in given for hook in hooks_of(owner))
        parts = (part for x in found if isinstance(x, nn.Module) for part in x.modules())
        self.owners = list(dict.fromkeys([*given, *found, *parts]))
        self.schedulers = [x for x in found if isinstance(x, LRScheduler)]
        self.ours: State | None = None  # as the last loan ended

    @contextmanager
    def borrowed(self, resume: bool = False) -> Iterator[None]:
        """Starts from copies of the user's state or, with `resume`, where the last loan ended."""
        theirs = State(self.owners)
        ours = self.ours if resume and self.ours else State(self.owners).on_cpu_copies()
        # A copy counts its changes together with the original, and a backward pass that the user
        # has pending would take those for changes to what it has saved.
        with grad_mode._unsafe_preserve_version_counter(tuple(theirs.tensors)):
            try:
                ours.restore(gradients=False)
                for owner in self.owners:
                    for group in owner.param_groups if isinstance(owner, optim.Optimizer) else ():
                        group.update(dict.fromkeys({"capturable"} & set(group), False))  # GPU only
                with torch.inference_mode(False), torch.enable_grad():
                    yield
                self.ours = State(self.owners)
            finally:
                theirs.restore(gradients=True)
