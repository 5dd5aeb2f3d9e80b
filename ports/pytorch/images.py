"""Convolution, padding and pooling in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .. import Array, Margins, Pair


def conv2d(
    weight: Array, bias: Array | None, margins: Margins, stride: Pair, dilation: Pair, groups: int
) -> nn.Module:
    outputs, inputs_per_group, height, width = weight.shape
    padding = even(margins)
    conv = nn.Conv2d(
        inputs_per_group * groups,
        outputs,
        kernel_size=(height, width),
        stride=stride,
        padding=padding or 0,
        dilation=dilation,
        groups=groups,
        bias=bias is not None,
    )
    return conv if padding else nn.Sequential(zero_pad2d(margins), conv)


def zero_pad2d(padding: Margins) -> nn.Module:
    top, bottom, left, right = padding
    return nn.ZeroPad2d((left, right, top, bottom))


def max_pool2d(size: Pair, stride: Pair, margins: Margins, pad_value: float) -> nn.Module:
    padding = even(margins, at_most_half_of=size)
    if padding and pad_value == -torch.inf:
        return nn.MaxPool2d(size, stride, padding)
    top, bottom, left, right = margins
    pad = nn.ConstantPad2d((left, right, top, bottom), pad_value)
    return nn.Sequential(pad, nn.MaxPool2d(size, stride))


def avg_pool2d(size: Pair, stride: Pair, margins: Margins, count_padding: bool) -> nn.Module:
    if padding := even(margins, at_most_half_of=size):
        return nn.AvgPool2d(size, stride, padding, count_include_pad=count_padding)
    if count_padding:
        return nn.Sequential(zero_pad2d(margins), nn.AvgPool2d(size, stride))
    return PaddedAvgPool(size, stride, margins)


def global_avg_pool2d() -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def global_max_pool2d(ties: str) -> nn.Module:
    if ties == "first":
        return nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())
    return SharedMaxPool()


def even(margins: Margins, at_most_half_of: Pair | None = None) -> Pair | None:
    """The margins as a `padding` argument, if they can be: that pads both sides alike."""
    top, bottom, left, right = margins
    if at_most_half_of and (2 * top > at_most_half_of[0] or 2 * left > at_most_half_of[1]):
        return None
    return (top, left) if (top, left) == (bottom, right) else None


class PaddedAvgPool(nn.Module):
    """Takes any margins (top, bottom, left, right), and leaves them out of the average."""

    def __init__(self, size: Pair, stride: Pair, margins: Margins) -> None:
        super().__init__()
        self.size, self.stride, self.margins = size, stride, margins

    def forward(self, x: Tensor) -> Tensor:
        return self.average(x) / self.average(torch.ones_like(x))

    def average(self, x: Tensor) -> Tensor:
        top, bottom, left, right = self.margins
        return F.avg_pool2d(F.pad(x, (left, right, top, bottom)), self.size, self.stride)


class SharedMaxPool(nn.Module):
    """Global max pooling that shares the gradient among ties, as Keras does."""

    def __init__(self, keepdims: bool = False) -> None:
        super().__init__()
        self.keepdims = keepdims

    def forward(self, x: Tensor) -> Tensor:
        return x.amax(dim=(2, 3), keepdim=self.keepdims)
