"""Normalization in PyTorch."""

from typing import Any

from torch import Tensor, nn

from .. import Array, Cumulative, Sizes


def batch_norm(
    input_shape: tuple[int, ...],
    weight: Array | None,
    bias: Array | None,
    eps: float,
    momentum: Any,
    running_variance: str,
    trains_on: str,
) -> nn.Module:
    channels = input_shape[1]
    affine = weight is not None or bias is not None
    momentum = None if isinstance(momentum, Cumulative) else momentum
    if trains_on == "running":
        return FrozenBatchNorm(channels, eps, momentum, affine)
    if running_variance == "biased":
        return BiasedBatchNorm(channels, eps, momentum, affine)
    norm = nn.BatchNorm2d if len(input_shape) == 4 else nn.BatchNorm1d
    return norm(channels, eps, momentum, affine)


def layer_norm(
    input_shape: tuple[int, ...],
    weight: Array | None,
    bias: Array | None,
    eps: float,
    axes: tuple[int, ...],
) -> nn.Module:
    axes, shape, are_last = normalized(input_shape, axes)
    affine = weight is not None or bias is not None
    if are_last:
        return nn.LayerNorm(shape, eps, affine, bias=bias is not None)
    return LayerNormOver(axes, shape, eps, affine)


def rms_norm(input_shape: Sizes, weight: Array | None, eps: float, axes: Sizes) -> nn.Module:
    axes, shape, are_last = normalized(input_shape, axes)
    if are_last:
        return nn.RMSNorm(shape, eps, elementwise_affine=weight is not None)
    return RMSNormOver(axes, shape, eps, elementwise_affine=weight is not None)


def normalized(input_shape: Sizes, axes: Sizes) -> tuple[Sizes, list[int], bool]:
    """The axes in order, their sizes, and whether they are the last ones."""
    rank = len(input_shape)
    axes = tuple(sorted(axis % rank for axis in axes))
    return axes, [input_shape[axis] for axis in axes], axes[0] == rank - len(axes)


def group_norm(
    input_shape: Sizes, weight: Array | None, bias: Array | None, eps: float, groups: int
) -> nn.Module:
    if weight is None and bias is not None:
        return ShiftedGroupNorm(groups, input_shape[1], eps)
    return nn.GroupNorm(groups, input_shape[1], eps, affine=weight is not None or bias is not None)


def instance_norm(
    input_shape: Sizes, weight: Array | None, bias: Array | None, eps: float
) -> nn.Module:
    norm = nn.InstanceNorm2d if len(input_shape) == 4 else nn.InstanceNorm1d
    return norm(input_shape[1], eps, affine=weight is not None or bias is not None)


class ShiftedGroupNorm(nn.GroupNorm):
    """Has a bias and no weight, with which the built-in's backward pass raises an error."""

    def forward(self, x: Tensor) -> Tensor:
        z = nn.functional.group_norm(x, self.num_groups, eps=self.eps)
        return z + self.bias.reshape(-1, *[1] * (x.ndim - 2))


class FrozenBatchNorm(nn.BatchNorm1d):
    """Uses its running statistics in training too, as a Keras layer does when not trainable."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


class BiasedBatchNorm(nn.BatchNorm1d):
    """Keeps a running variance that is divided by n, as Keras does, and not by n - 1."""

    running_var: Tensor

    def forward(self, x: Tensor) -> Tensor:
        n = x.numel() // x.shape[1]
        factor = n / (n - 1) if self.training else 1
        self.running_var.data *= factor  # to unbiased for PyTorch's update, then back
        y = super().forward(x.flatten(2) if x.ndim > 3 else x)
        self.running_var.data /= factor
        return y.view_as(x)


class OverAxes(nn.Module):
    """A norm over any axes. PyTorch's own takes only the last ones."""

    def __init__(self, axes: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.axes = axes

    def forward(self, x: Tensor) -> Tensor:
        last = tuple(range(-len(self.axes), 0))
        return super().forward(x.movedim(self.axes, last)).movedim(last, self.axes)


class LayerNormOver(OverAxes, nn.LayerNorm):
    pass


class RMSNormOver(OverAxes, nn.RMSNorm):
    pass
