"""Runs a user's own objects on copies of their state, and puts everything back afterwards.

A deep copy of the model would not do: a loss or hook that closes over it would see the original.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.optim.lr_scheduler import LRScheduler

from .attachments import hooks_of, within_reach


def on_cpu(value: Any) -> Any:
    return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value


def copied_state(optimizer: optim.Optimizer) -> dict[str, Any]:
    groups = [
        {name: on_cpu(value) for name, value in group.items()}
        | dict.fromkeys({"capturable"} & set(group), False)
        for group in optimizer.param_groups
    ]
    state = defaultdict[Tensor, Any](dict)
    for weight, slots in optimizer.state.items():
        state[weight] = {name: on_cpu(value) for name, value in slots.items()}
    return {"state": state, "param_groups": groups}


class Borrower:
    """Also borrows what the hooks reach: a scheduler that one steps, or an averaged model."""

    def __init__(self, modules: list[nn.Module], optimizer: optim.Optimizer | None) -> None:
        given: list[Any] = [
            *(part for m in modules for part in m.modules()),
            *filter(None, [optimizer]),
        ]
        found = [*given, *within_reach(hook for owner in given for hook in hooks_of(owner))]
        parts = (part for x in found if isinstance(x, nn.Module) for part in x.modules())
        self.modules = list(dict.fromkeys(parts))
        self.optimizers = {x: copied_state(x) for x in found if isinstance(x, optim.Optimizer)}
        self.schedulers = {x: dict(vars(x)) for x in found if isinstance(x, LRScheduler)}
        held = [t for m in self.modules for t in (*m.parameters(False), *m.buffers(False))]
        held += [t for x in self.optimizers for group in x.param_groups for t in group["params"]]
        self.data = {tensor: on_cpu(tensor) for tensor in dict.fromkeys(held)}

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        owners = [*self.modules, *self.optimizers, *self.schedulers]
        attributes = [dict(vars(owner)) for owner in owners]
        containers = [v for kept in attributes for v in kept.values() if isinstance(v, dict | list)]
        contents = [copy.copy(container) for container in containers]
        theirs = {tensor: (tensor.data, tensor.grad) for tensor in self.data}
        try:
            for tensor, data in self.data.items():
                tensor.grad, tensor.data = None, data
            for module in self.modules:  # tensors that are plain attributes
                plain = {k: v for k, v in vars(module).items() if isinstance(v, Tensor)}
                vars(module).update({k: on_cpu(v) for k, v in plain.items() if not v.is_cpu})
            for owner, state in (*self.optimizers.items(), *self.schedulers.items()):
                vars(owner).update(state)
            with (
                torch.random.fork_rng(devices=[]),
                torch.inference_mode(False),
                torch.enable_grad(),
            ):
                yield
            self.data = {tensor: tensor.data for tensor in self.data}
            self.schedulers = {x: dict(vars(x)) for x in self.schedulers}
        finally:
            for tensor, (data, gradient) in theirs.items():
                tensor.grad = None
                tensor.data, tensor.grad = data, gradient
            for owner, kept in zip(owners, attributes, strict=True):
                vars(owner).clear()
                vars(owner).update(kept)
            for container, content in zip(containers, contents, strict=True):
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(content)
