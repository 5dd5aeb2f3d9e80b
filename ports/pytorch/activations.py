"""Activations in PyTorch."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Function(nn.Module):
    """Any function of a tensor, as a layer."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def sigmoid() -> nn.Module:
    return nn.Sigmoid()


def tanh() -> nn.Module:
    return nn.Tanh()


def relu(slope_at_zero: float) -> nn.Module:
    if slope_at_zero == 0:
        return nn.ReLU()
    return Function(lambda x: torch.where(x == 0, slope_at_zero * x, x.relu()))


def leaky_relu(slope: float) -> nn.Module:
    return nn.LeakyReLU(slope)


def elu(alpha: float) -> nn.Module:
    return nn.ELU(alpha)


def selu(kink: str) -> nn.Module:
    if kink == "left":
        return nn.SELU()
    return Function(lambda x: torch.where(x == 0, 1.0507009873554805 * x, torch.selu(x)))


def gelu(approximate: bool) -> nn.Module:
    return nn.GELU("tanh" if approximate else "none")


def silu() -> nn.Module:
    return nn.SiLU()


def softplus(threshold: float) -> nn.Module:
    # Above 40, log(1 + exp(x)) is x even in float64.
    return nn.Softplus(threshold=min(threshold, 40))


def relu6() -> nn.Module:
    return nn.ReLU6()


def hard_sigmoid(dtype: str) -> nn.Module:
    if dtype == "float32":
        return nn.Hardsigmoid()
    return Function(lambda x: nn.functional.relu6(x + 3) / 6)  # the built-in's slope is a float32


def softmax(axis: int) -> nn.Module:
    return nn.Softmax(dim=axis)


def log_softmax(axis: int) -> nn.Module:
    return nn.LogSoftmax(dim=axis)


def rescale(scale: float, offset: float) -> nn.Module:
    return Function(lambda x: scale * x + offset)
