"""Padding, and the simplest layers of sequences, in PyTorch. x is [batch, step, feature]."""

import torch
from torch import Tensor, nn

from .. import Array


def embedding(weight: Array, trains_padding: bool) -> nn.Module:
    ids, features = weight.shape
    return nn.Embedding(ids, features, padding_idx=None if trains_padding else 0)


def position_table(weight: Array) -> nn.Module:
    steps, features = weight.shape
    return PositionTable(steps, features)


def sequence_mean(masked: bool) -> nn.Module:
    return SequenceMean(masked)


def real_steps(x: Tensor) -> Tensor:
    """[batch, step]: False at the zeros that a sequence ends in. The first step is always real."""
    is_filled = (x != 0).reshape(*x.shape[:2], -1).any(-1)
    steps = torch.arange(x.shape[1], device=x.device)
    return steps <= (steps * is_filled).amax(1, keepdim=True)


class Masked(nn.Module):
    """PyTorch carries no mask from layer to layer, so each is called as layer(x, real)."""

    def __init__(self, masked: bool = False) -> None:
        super().__init__()
        self.masked = masked

    def mask(self, x: Tensor, real: Tensor | None) -> Tensor | None:
        """A masked layer that is given no mask looks for the padding in its own input."""
        return real_steps(x) if self.masked and real is None else real


class PositionTable(nn.Module):
    def __init__(self, steps: int, features: int) -> None:
        super().__init__()
        self.steps, self.features = steps, features
        self.weight = nn.Parameter(torch.zeros(steps, features))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight


class SequenceMean(Masked):
    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        if (real := self.mask(x, real)) is None:
            return x.mean(1)
        return (x * real[..., None]).sum(1) / real.sum(1, keepdim=True)
