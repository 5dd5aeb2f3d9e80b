"""The whole network and its training step in PyTorch."""

from collections.abc import Callable, Iterator
from copy import deepcopy

import torch
from torch import Tensor, nn

from .. import Array, Batches, Record, Spec, State
from . import build
from .build import array


class Network:
    """An `nn.Sequential`, its loss and its optimizer."""

    def __init__(self, spec: Spec) -> None:
        self.versions = {"torch": str(torch.__version__)}
        self.model = nn.Sequential(*(build.layer(s, spec["dtype"]) for s in spec["layers"]))
        self.loss = build.loss(spec["loss"], spec["dtype"])
        self.weights = {
            (i, name): tensor
            for i, layer in enumerate(self.model)
            for name, tensor in build.tensors(layer).items()
            if tensor.requires_grad
        }
        self.optimizer = build.optimizer(spec["optimizer"], self.weights.values())
        self.optimizer.param_groups[0]["foreach"] = False  # the CPU's default, not sought anew
        self.l2, everything = spec["optimizer"]["l2"], spec["optimizer"]["l2_on"] == "all"
        self.penalized = [
            w for w in self.weights.values() if self.l2 and (everything or w.ndim > 1)
        ]
        self.steps = 0

    def step(self, x: Tensor, y: Tensor, gradients: dict[Tensor, Array] | None = None) -> Tensor:
        for weight in self.weights.values():
            weight.grad = None  # what optimizer.zero_grad() does, without its overhead
        loss = self.loss(self.model(x), y)
        loss.backward()
        if gradients is not None:
            gradients.update(
                {w: array(w.grad) for w in self.weights.values() if w.grad is not None}
            )
        if self.penalized:
            penalty = self.l2 * torch.stack([w.square().sum() for w in self.penalized]).sum()
            penalty.backward()
            loss = loss + penalty
        self.optimizer.step()
        self.steps += 1
        return loss

    def prepared(self, batches: Batches) -> Iterator[tuple[Tensor, Tensor]]:
        """Each step's x and y, with the learning rate and dropout masks set for it."""
        self.model.train()
        steps = zip(torch.from_numpy(batches["x"]), torch.from_numpy(batches["y"]), strict=True)
        for n, (batch, lr) in enumerate(zip(steps, batches["lr"].tolist(), strict=True)):
            self.optimizer.param_groups[0]["lr"] = lr
            for i, masks in batches["masks"].items():
                self.model[i].mask = torch.from_numpy(masks[n])
            yield batch

    def train(self, batches: Batches) -> None:
        for x, y in self.prepared(batches):
            self.step(x, y)

    def record(self, batches: Batches) -> Record:
        [(x, y)] = self.prepared(batches)
        values = [x.requires_grad_()]

        def keep(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
            output.retain_grad()
            values.append(output)

        hooks = [layer.register_forward_hook(keep) for layer in self.model]
        gradients: dict[Tensor, Array] = {}
        loss = self.step(x, y, gradients)
        for hook in hooks:
            hook.remove()
        return {
            "values": [array(value) for value in values],
            "deltas": [None if value.grad is None else array(value.grad) for value in values],
            "loss": array(loss),
            "gradients": {key: gradients[w] for key, w in self.weights.items() if w in gradients},
        }

    @torch.no_grad()
    def infer(self, x: Array) -> list[Array]:
        values = [torch.from_numpy(x)]
        for layer in self.model.eval():
            values.append(layer(values[-1]))
        return [value.numpy() for value in values]

    def score(self, output: Array, y: Array) -> Array:
        return array(self.loss(torch.from_numpy(output), torch.from_numpy(y)))

    def save(self) -> Callable[[], None]:
        saved = deepcopy((self.model.state_dict(), self.optimizer.state_dict(), self.steps))

        def restore() -> None:
            model, optimizer, self.steps = deepcopy(saved)
            self.model.load_state_dict(model)
            self.optimizer.load_state_dict(optimizer)

        return restore

    def state(self) -> State:
        return {
            "arrays": [
                {name: array(tensor) for name, tensor in build.tensors(layer).items()}
                for layer in self.model
            ],
            "slots": {key: build.slots(self.optimizer, w) for key, w in self.weights.items()},
            "steps": self.steps,
        }
