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
    return KinkedReLU(slope_at_zero)


def leaky_relu(slope: float) -> nn.Module:
    return nn.LeakyReLU(slope)


def elu(alpha: float) -> nn.Module:
    return nn.ELU(alpha)


def selu(kink: str) -> nn.Module:
    if kink == "left":
        return nn.SELU()
    return RightSELU()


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
    return ExactHardsigmoid()


def softmax(axis: int) -> nn.Module:
    return nn.Softmax(dim=axis)


def log_softmax(axis: int) -> nn.Module:
    return nn.LogSoftmax(dim=axis)


def rescale(scale: float, offset: float) -> nn.Module:
    return Rescale(scale, offset)


def clip(low: float, high: float) -> nn.Module:
    return nn.Hardtanh(low, high)


class KinkedReLU(nn.Module):
    """A ReLU with any slope at exactly zero."""

    def __init__(self, slope_at_zero: float) -> None:
        super().__init__()
        self.slope_at_zero = slope_at_zero

    def forward(self, x: Tensor) -> Tensor:
        return torch.where(x == 0, self.slope_at_zero * x, x.relu())


class RightSELU(nn.Module):
    """Takes its slope at zero from the right of the kink, as Keras does."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.where(x == 0, 1.0507009873554805 * x, torch.selu(x))


class ExactHardsigmoid(nn.Module):
    """The built-in's slope is a float32."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.relu6(x + 3) / 6


class Rescale(nn.Module):
    def __init__(self, scale: float, offset: float = 0.0) -> None:
        super().__init__()
        self.scale, self.offset = scale, offset

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x + self.offset
