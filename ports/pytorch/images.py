"""Convolution, padding and pooling in PyTorch, over one axis or two."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .. import Array, Sizes, by_axis

ByAxes = dict[int, Callable[..., nn.Module]]  # PyTorch has a class for each number of axes
CONV: ByAxes = {1: nn.Conv1d, 2: nn.Conv2d}
ZERO_PAD: ByAxes = {1: nn.ZeroPad1d, 2: nn.ZeroPad2d}
CONSTANT_PAD: ByAxes = {1: nn.ConstantPad1d, 2: nn.ConstantPad2d}
MAX_POOL: ByAxes = {1: nn.MaxPool1d, 2: nn.MaxPool2d}
AVG_POOL: ByAxes = {1: nn.AvgPool1d, 2: nn.AvgPool2d}
ADAPTIVE_MAX_POOL: ByAxes = {1: nn.AdaptiveMaxPool1d, 2: nn.AdaptiveMaxPool2d}
ADAPTIVE_AVG_POOL: ByAxes = {1: nn.AdaptiveAvgPool1d, 2: nn.AdaptiveAvgPool2d}


def convolution(
    weight: Array, bias: Array | None, margins: Sizes, stride: Sizes, dilation: Sizes, groups: int
) -> nn.Module:
    outputs, inputs_per_group, *window = weight.shape
    padding = even(margins)
    conv: nn.Module = CONV[len(window)](
        inputs_per_group * groups,
        outputs,
        kernel_size=tuple(window),
        stride=stride,
        padding=padding or 0,
        dilation=dilation,
        groups=groups,
        bias=bias is not None,
    )
    return conv if padding else nn.Sequential(zero_pad(margins), conv)


def zero_pad(padding: Sizes) -> nn.Module:
    return ZERO_PAD[len(padding) // 2](last_axis_first(padding))


def max_pool(size: Sizes, stride: Sizes, margins: Sizes, pad_value: float) -> nn.Module:
    padding = even(margins, at_most_half_of=size)
    if padding and pad_value == -torch.inf:
        return MAX_POOL[len(size)](size, stride, padding)
    pad = CONSTANT_PAD[len(size)](last_axis_first(margins), pad_value)
    return nn.Sequential(pad, MAX_POOL[len(size)](size, stride))


def avg_pool(size: Sizes, stride: Sizes, margins: Sizes, count_padding: bool) -> nn.Module:
    if padding := even(margins, at_most_half_of=size):
        return AVG_POOL[len(size)](size, stride, padding, count_include_pad=count_padding)
    if count_padding:
        return nn.Sequential(zero_pad(margins), AVG_POOL[len(size)](size, stride))
    return PaddedAvgPool(size, stride, margins)


def global_avg_pool(input_shape: Sizes) -> nn.Module:
    return nn.Sequential(ADAPTIVE_AVG_POOL[len(input_shape) - 2](1), nn.Flatten())


def global_max_pool(input_shape: Sizes, ties: str) -> nn.Module:
    if ties == "first":
        return nn.Sequential(ADAPTIVE_MAX_POOL[len(input_shape) - 2](1), nn.Flatten())
    return SharedMaxPool()


conv1d = conv2d = convolution
zero_pad2d = zero_pad
max_pool1d = max_pool2d = max_pool
avg_pool1d = avg_pool2d = avg_pool
global_avg_pool1d = global_avg_pool2d = global_avg_pool
global_max_pool1d = global_max_pool2d = global_max_pool


def even(margins: Sizes, at_most_half_of: Sizes = ()) -> Sizes | None:
    """The margins as a `padding` argument, if they can be: that pads both sides alike."""
    before, after = margins[::2], margins[1::2]
    if any(2 * margin > size for margin, size in zip(before, at_most_half_of, strict=False)):
        return None
    return before if before == after else None


def last_axis_first(margins: Sizes) -> Sizes:
    """PyTorch's padding reads (left, right, top, bottom)."""
    return tuple(margin for ends in reversed(by_axis(margins)) for margin in ends)


class PaddedAvgPool(nn.Module):
    """Takes any margins (top, bottom, left, right), and leaves them out of the average."""

    def __init__(self, size: Sizes, stride: Sizes, margins: Sizes) -> None:
        super().__init__()
        self.size, self.stride, self.margins = size, stride, margins

    def forward(self, x: Tensor) -> Tensor:
        return self.average(x) / self.average(torch.ones_like(x))

    def average(self, x: Tensor) -> Tensor:
        pool = F.avg_pool1d if x.ndim == 3 else F.avg_pool2d
        return pool(F.pad(x, last_axis_first(self.margins)), self.size, self.stride)


class SharedMaxPool(nn.Module):
    """Global max pooling that shares the gradient among ties, as Keras does."""

    def __init__(self, keepdims: bool = False) -> None:
        super().__init__()
        self.keepdims = keepdims

    def forward(self, x: Tensor) -> Tensor:
        return x.amax(dim=tuple(range(2, x.ndim)), keepdim=self.keepdims)
