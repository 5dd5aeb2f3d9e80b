"""Runs a user's own objects on copies of their state, and puts everything back afterwards.

A deep copy of the model would not do: a loss or hook that closes over it would see the original.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.autograd import grad_mode
from torch.optim.lr_scheduler import LRScheduler

from ..closures import CONTAINERS, Contents, within_reach
from .hooks import hooks_of

HOLDERS = nn.Module, optim.Optimizer, LRScheduler, torch.amp.GradScaler


class State:
    """What some objects hold at this moment: attributes, containers to any depth, and tensors."""

    def __init__(self, owners: list[Any], others: list[Any]) -> None:
        """`others` are the functions, containers and tensors that the user's code reaches."""
        self.scripts = {
            module: (module.training, dict(module.named_buffers(recurse=False)))
            for module in owners
            if isinstance(module, torch.jit.ScriptModule) and hasattr(module, "training")
        }
        waiting: list[Any] = [*map(vars, owners), *others]
        waiting += ([*m.parameters(False), *m.buffers(False)] for m in self.scripts)
        found: dict[int, Any] = {}
        while waiting:
            if id(thing := waiting.pop()) not in found:
                found[id(thing)] = thing
                if type(thing) in (*CONTAINERS, tuple):
                    waiting += thing.values() if isinstance(thing, dict) else thing
        self.contents = Contents([*(x for x in found.values() if not callable(x)), *others])
        self.tensors: dict[Tensor, tuple[Tensor, bool, Tensor | None]] = {
            x: (x.data, x.requires_grad, x.grad)
            for x in found.values()
            if isinstance(x, Tensor) and is_swappable(x)
        }

    def on_cpu_copies(self) -> "State":
        for tensor, (data, trains, _) in self.tensors.items():
            self.tensors[tensor] = data.to("cpu", copy=True), trains, None
        return self

    def restore(self, gradients: bool) -> None:
        self.contents.restore()
        for module, (training, buffers) in self.scripts.items():  # which are held outside Python
            for name, value in {"training": training, **buffers}.items():
                setattr(module, name, value)
        for tensor, (data, trains, gradient) in self.tensors.items():
            tensor.grad = None  # which must never be on another device than the data
            tensor.data, tensor.requires_grad = data, trains
            tensor.grad = gradient if gradients else None


def is_swappable(tensor: Tensor) -> bool:
    return tensor.is_leaf and not nn.parameter.is_lazy(tensor) and not tensor.is_inference()


class Borrower:
    """Also borrows what functions and hooks reach: a scheduler, an averaged model, a counter."""

    def __init__(self, given: list[Any], keeps_gradients: bool) -> None:
        """With `keeps_gradients`, each tensor's `grad` lasts from one step to the next."""
        reached = within_reach(given, HOLDERS)
        hooks = [hook for owner in with_parts(reached) for hook in hooks_of(owner)]
        reached = within_reach([*reached, *hooks], HOLDERS)
        self.owners, self.keeps_gradients = with_parts(reached), keeps_gradients
        self.others = [x for x in reached if not isinstance(x, HOLDERS)]
        self.optimizers = [x for x in self.owners if isinstance(x, optim.Optimizer)]
        self.schedulers = [x for x in reached if isinstance(x, LRScheduler)]
        self.ours: State | None = None  # as the last loan ended

    def state(self) -> State:
        return State(self.owners, self.others)

    @contextmanager
    def borrowed(self, resume: bool = False) -> Iterator[None]:
        """Starts from copies of the user's state or, with `resume`, where the last loan ended."""
        theirs = self.state()
        ours = self.ours if resume and self.ours else self.state().on_cpu_copies()
        # A copy counts its changes together with the original, and a backward pass that the user
        # has pending would take those for changes to what it has saved.
        with grad_mode._unsafe_preserve_version_counter(tuple(theirs.tensors)):
            try:
                ours.restore(self.keeps_gradients)
                for group in (group for each in self.optimizers for group in each.param_groups):
                    group.update(dict.fromkeys({"capturable"} & set(group), False))  # GPU only
                with torch.inference_mode(False), torch.enable_grad():
                    yield
                self.ours = self.state()
            finally:
                theirs.restore(gradients=True)


def with_parts(things: list[Any]) -> list[Any]:
    """The modules, optimizers and schedulers among them, and those that these hold."""
    owners = {id(x): x for x in things if isinstance(x, HOLDERS)}
    for owner in (waiting := list(owners.values())):
        parts: list[Any] = []
        if isinstance(owner, nn.Module):
            parts = list(owner.children())
        elif isinstance(owner, LRScheduler | optim.Optimizer):  # a chain of them, or a wrapper
            held = [x for value in vars(owner).values() for x in as_list(value)]
            parts = [x for x in held if isinstance(x, LRScheduler | optim.Optimizer)]
        waiting += (part for part in parts if id(part) not in owners)
        owners |= {id(part): part for part in parts}
    return list(owners.values())


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


@contextmanager
def uncompiled() -> Iterator[None]:
    """Compiled and scripted code runs as it was written, with no operations fused."""
    with ExitStack() as stack:
        stack.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
        if "torch._dynamo" in sys.modules:  # otherwise nothing has been compiled
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
