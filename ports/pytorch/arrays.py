"""Where a PyTorch layer holds each of our arrays. The layouts are the same."""

import numpy as np
import torch
from torch import Tensor, nn

from .. import Array
from . import attention, recurrence


def parts(module: nn.Module) -> dict[str, list[Tensor]]:
    """A layer's parameters and running statistics, by our names. A bidirectional layer has two
    tensors for each, and any other layer one."""
    held = {
        name: t for name, t in module.state_dict(keep_vars=True).items() if t.is_floating_point()
    }
    if isinstance(module, recurrence.Recurrent):
        return {name: ts for name, ts in parts(module.layer).items() if name != module.without}
    if isinstance(module, attention.SelfAttention):
        return parts(module.layer)
    if isinstance(module, nn.RNNBase):
        ends = ("", "_reverse") if module.bidirectional else ("",)
        names = recurrence.NAMES.items()
        return {ours: [held[its + end] for end in ends] for ours, its in names if its in held}
    if isinstance(module, nn.MultiheadAttention | attention.GeneralAttention):
        return {ours: [held[its]] for ours, its in attention.NAMES.items() if its in held}
    return {name.rpartition(".")[2]: [tensor] for name, tensor in held.items()}


def array(tensor: Tensor) -> Array:
    return tensor.detach().numpy().copy()


def joined(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.stack(arrays)


def read(module: nn.Module) -> dict[str, Array]:
    return {name: joined(list(map(array, tensors))) for name, tensors in parts(module).items()}


def write(module: nn.Module, arrays: dict[str, Array]) -> None:
    for name, tensors in parts(module).items():
        if arrays[name] is None:
            continue
        values = [arrays[name]] if len(tensors) == 1 else arrays[name]
        for tensor, value in zip(tensors, values, strict=True):
            tensor.data = torch.tensor(np.ascontiguousarray(value), dtype=tensor.dtype)
