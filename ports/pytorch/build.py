"""From plain data to PyTorch objects, and their arrays back again."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn, optim

from .. import Array, Spec, builder, call_with, label
from . import activations, images, layers, losses, normalization, optimizers

MODULES = (activations, layers, images, normalization, losses, optimizers)
SLOTS = {  # PyTorch's name for what an optimizer remembers, and ours
    "momentum_buffer": "velocity",
    "exp_avg": "mean",
    "grad_avg": "mean",
    "exp_avg_sq": "square",
    "square_avg": "square",
    "sum": "square",
    "max_exp_avg_sq": "peak",
}


def layer(spec: Spec, dtype: str = "float32") -> nn.Module:
    """The layer that `spec` describes, holding its arrays."""
    module: nn.Module = call_with(builder(spec["kind"], MODULES), spec | {"dtype": dtype})
    module.to(getattr(torch, dtype))
    for part in module.modules():
        for name, _ in list(part.named_parameters(recurse=False)):
            if spec[name] is None:  # a norm with only one of its weight and bias
                setattr(part, name, None)
    for name, tensor in tensors(module).items():
        tensor.data = torch.tensor(spec[name], dtype=tensor.dtype).contiguous()
        if name in spec["frozen"]:
            tensor.requires_grad_(False)
    if not is_builtin(module):
        label(module, spec)
    return module


def loss(spec: Spec, dtype: str = "float32") -> losses.Loss:
    """The loss that `spec` describes."""
    built = call_with(builder(spec["kind"], MODULES), spec | {"dtype": getattr(torch, dtype)})
    if not is_builtin(built):
        label(built, spec)
    return built


def optimizer(spec: Spec, weights: Iterable[Tensor]) -> optim.Optimizer:
    """The optimizer that `spec` describes. The L2 penalty belongs to the loss, and is left out."""
    coupled = spec["weight_decay"] if spec["decay"] == "coupled" else 0.0
    arguments = spec | {"weights": list(weights), "coupled": coupled, "prepared": preparation(spec)}
    return call_with(builder(spec["kind"], MODULES), arguments)


def preparation(spec: Spec) -> Spec:
    """PyTorch's optimizers do not clip, and only its Adams can decouple their weight decay."""
    prepared = {}
    if spec["clip"] != "none":
        prepared = {name: spec[name] for name in ("clip", "clip_limit", "clip_offset")}
    if spec["weight_decay"] and spec["decay"] == "decoupled" and "adam" not in spec["kind"]:
        prepared["decoupled_decay"] = spec["weight_decay"]
    return prepared


def needs_hook(spec: Spec) -> bool:
    return bool(preparation(spec))


def is_builtin(built: Any) -> bool:
    return type(built).__module__.startswith("torch.")


def tensors(module: nn.Module) -> dict[str, Tensor]:
    """A layer's parameters and running statistics, by our names, which are PyTorch's."""
    named = [*module.named_parameters(), *module.named_buffers()]
    return {name.rpartition(".")[2]: t for name, t in named if t.is_floating_point()}


def array(tensor: Tensor) -> Array:
    return tensor.detach().numpy().copy()


def slots(built: optim.Optimizer, weight: Tensor) -> dict[str, Array]:
    """What the optimizer remembers about a weight. Most of it appears only at the first step."""
    state = built.state.get(weight, {})
    return {SLOTS[name]: array(t) for name, t in state.items() if name in SLOTS and t is not None}


def chained(layers: list[nn.Module], _input_shape: tuple[int, ...], _dtype: str) -> nn.Module:
    """A model from built layers."""
    parts = [list(x) if type(x) is nn.Sequential else [x] for x in layers]
    return nn.Sequential(*(part for group in parts for part in group))
