"""From plain data to PyTorch objects, and their arrays back again."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn, optim

from .. import Array, Spec, builder, call_with, label
from . import (
    activations,
    arrays,
    attention,
    distributions,
    images,
    layers,
    losses,
    normalization,
    optimizers,
    recurrence,
    sequences,
    upsampling,
)
from .arrays import array

MODULES = (
    *(activations, layers, images, upsampling, normalization),
    *(sequences, recurrence, attention),
    *(losses, distributions, optimizers),
)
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
    if spec["kind"].endswith("norm"):
        for name, _ in list(module.named_parameters()):
            if spec[name] is None:  # it has only one of its weight and bias
                setattr(module, name, None)
    arrays.write(module, spec)
    held = arrays.parts(module)
    for name in held.keys() & set(spec.get("frozen", ())):
        for tensor in held[name]:
            tensor.requires_grad_(False)
    if not is_builtin(module) and held.keys() == tensors(module).keys():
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


def is_builtin(built: Any) -> bool:
    return type(built).__module__.startswith("torch.")


def tensors(module: nn.Module) -> dict[str, Tensor]:
    """Those of a layer's arrays that are one tensor each, by our names."""
    return {name: held[0] for name, held in arrays.parts(module).items() if len(held) == 1}


def slots(built: optim.Optimizer, weight: Tensor) -> dict[str, Array]:
    """What the optimizer remembers about a weight. Most of it appears only at the first step."""
    state = built.state.get(weight, {})
    return {SLOTS[name]: array(t) for name, t in state.items() if name in SLOTS and t is not None}
