"""The whole network and its training step in PyTorch."""

from collections.abc import Callable, Iterator
from copy import deepcopy

import torch
from torch import Tensor, nn

from .. import Array, Batches, Record, Sizes, Spec, State, is_read_twice
from . import arrays, build
from .arrays import array, joined
from .sequences import Masked, real_steps


class Model(nn.ModuleList):
    """Layers, each of which reads earlier values. A skip connection reads one of them again."""

    def __init__(self, layers: list[nn.Module], sources: list[Sizes]) -> None:
        super().__init__(layers)
        self.sources = sources
        self.has_skips = any(len(each) > 1 for each in sources)

    def forward(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """x and each layer's output, and each layer's input."""
        values, inputs = [x], []
        for layer, (source, *shortcut) in zip(self, self.sources, strict=True):
            x = values[source]
            if self.has_skips and is_read_twice(source, self.sources):
                x = x.view_as(x)  # so that this reader's gradient can be told from the other's
            inputs.append(x)
            if shortcut:
                values.append(layer(x, values[shortcut[0]]))
            elif isinstance(layer, Masked) and layer.masked:
                values.append(layer(x, real_steps(values[0])))
            else:
                values.append(layer(x.long() if isinstance(layer, nn.Embedding) else x))
        return values, inputs


class Network:
    """A model, its loss and its optimizer."""

    def __init__(self, spec: Spec) -> None:
        self.versions = {"torch": str(torch.__version__)}
        layers = [build.layer(s, spec["dtype"]) for s in spec["layers"]]
        self.model = Model(layers, [tuple(each) for each in spec["sources"]])
        self.loss = build.loss(spec["loss"], spec["dtype"])
        self.weights = {
            (i, name): tensors
            for i, layer in enumerate(self.model)
            for name, tensors in arrays.parts(layer).items()
            if tensors[0].requires_grad
        }
        self.tensors = [w for tensors in self.weights.values() for w in tensors]
        self.settings = settings = spec["optimizer"]
        # An array's norm is that of all its tensors, which the optimizer would take one by one.
        self.clips = settings["clip"] == "norm" and len(self.tensors) > len(self.weights)
        rest = settings | {"clip": "none"} if self.clips else settings
        self.optimizer = build.optimizer(rest, self.tensors)
        self.optimizer.param_groups[0]["foreach"] = False  # the CPU's default, not sought anew
        self.l2, everything = settings["l2"], settings["l2_on"] == "all"
        self.penalized = [
            w
            for (i, name), tensors in self.weights.items()
            if self.l2 and (everything or spec["layers"][i][name].ndim > 1)
            for w in tensors
        ]
        self.steps = 0

    def step(self, x: Tensor, y: Tensor, gradients: dict[Tensor, Array] | None = None) -> Tensor:
        for weight in self.tensors:
            weight.grad = None  # what optimizer.zero_grad() does, without its overhead
        values, _ = self.model(x)
        loss = self.loss(values[-1], y)
        loss.backward()
        if gradients is not None:
            gradients.update({w: array(w.grad) for w in self.tensors if w.grad is not None})
        if self.penalized:
            penalty = self.l2 * torch.stack([w.square().sum() for w in self.penalized]).sum()
            penalty.backward()
            loss = loss + penalty
        if self.clips:
            self.clip()
        self.optimizer.step()
        self.steps += 1
        return loss

    def clip(self) -> None:
        for tensors in self.weights.values():
            gradients = [w.grad for w in tensors if w.grad is not None]
            norm = nn.utils.get_total_norm(gradients) + self.settings["clip_offset"]
            for gradient in gradients:
                gradient.mul_((self.settings["clip_limit"] / norm).clamp(max=1))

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
        values: list[Tensor] = []
        inputs: list[Tensor] = []

        def keep(_model: nn.Module, _x: object, output: tuple[list[Tensor], list[Tensor]]) -> None:
            values.extend(output[0])
            inputs.extend(output[1])
            for tensor in values + inputs:
                if tensor.requires_grad:
                    tensor.retain_grad()

        gradients: dict[Tensor, Array] = {}
        with self.model.register_forward_hook(keep):
            loss = self.step(x.requires_grad_(), y, gradients)
        return {
            "values": [array(value) for value in values],
            "deltas": [None if value.grad is None else array(value.grad) for value in values],
            "input_gradients": [None if x.grad is None else array(x.grad) for x in inputs],
            "loss": array(loss),
            "gradients": {
                key: joined([gradients[w] for w in tensors])
                for key, tensors in self.weights.items()
                if tensors[0] in gradients
            },
        }

    @torch.no_grad()
    def infer(self, x: Array) -> list[Array]:
        values, _ = self.model.eval()(torch.from_numpy(x))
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

    def slots(self, tensors: list[Tensor]) -> dict[str, Array]:
        each = [build.slots(self.optimizer, w) for w in tensors]
        return {name: joined([slots[name] for slots in each]) for name in each[0]}

    def state(self) -> State:
        return {
            "arrays": [arrays.read(layer) for layer in self.model],
            "slots": {key: self.slots(tensors) for key, tensors in self.weights.items()},
            "steps": self.steps,
        }
