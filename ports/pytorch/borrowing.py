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


def on_cpu(value: Any) -> Any:
    return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value


class Borrower:
    def __init__(self, modules: list[nn.Module], optimizer: optim.Optimizer | None) -> None:
        self.modules = [part for module in modules for part in module.modules()]
        self.optimizer = optimizer
        held = [t for module in modules for t in (*module.parameters(), *module.buffers())]
        self.groups, self.state = [], defaultdict[Tensor, Any](dict)
        if optimizer:
            for group in optimizer.param_groups:
                settings = {name: on_cpu(value) for name, value in group.items()}
                self.groups.append(settings | dict.fromkeys({"capturable"} & set(group), False))
                held += group["params"]
            for weight, slots in optimizer.state.items():
                self.state[weight] = {name: on_cpu(value) for name, value in slots.items()}
        self.data = {tensor: on_cpu(tensor) for tensor in held}

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        owners = [*self.modules, *filter(None, [self.optimizer])]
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
            if self.optimizer:
                self.optimizer.state, self.optimizer.param_groups = self.state, self.groups
            with (
                torch.random.fork_rng(devices=[]),
                torch.inference_mode(False),
                torch.enable_grad(),
            ):
                yield
            self.data = {tensor: tensor.data for tensor in self.data}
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
