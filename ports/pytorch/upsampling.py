"""Layers that make a signal or an image larger, in PyTorch."""

import torch
from torch import Tensor, nn

from .. import Array, Pair, Sizes, by_axis
from .images import ByAxes, zero_pad

CONV_TRANSPOSE: ByAxes = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d}


def transposed_convolution(
    weight: Array, bias: Array | None, margins: Sizes, stride: Sizes, dilation: Sizes, groups: int
) -> nn.Module:
    inputs, outputs_per_group, *window = weight.shape
    # `padding` crops both ends alike, and `output_padding` gives back less than a stride.
    padding = margins[::2]
    given_back = tuple(before - after for before, after in by_axis(margins))
    fits = all(0 <= count < step for count, step in zip(given_back, stride, strict=True))
    conv: nn.Module = CONV_TRANSPOSE[len(window)](
        inputs,
        outputs_per_group * groups,
        kernel_size=tuple(window),
        stride=stride,
        padding=padding if fits else 0,
        output_padding=given_back if fits else tuple(max(-after, 0) for after in margins[1::2]),
        dilation=dilation,
        groups=groups,
        bias=bias is not None,
    )
    crop = zero_pad(tuple(-max(margin, 0) for margin in margins))  # negative padding crops
    return conv if fits else nn.Sequential(conv, crop)


conv_transpose1d = conv_transpose2d = transposed_convolution


def upsample2d(scale: Pair, mode: str, align: str) -> nn.Module:
    if mode == "nearest":
        return nn.Upsample(scale_factor=scale)
    if align == "origin":
        return BilinearFromOrigin(scale)
    return nn.Upsample(scale_factor=scale, mode="bilinear", align_corners=align == "corners")


def pixel_shuffle(factor: int, order: str) -> nn.Module:
    return nn.PixelShuffle(factor) if order == "channels_first" else DepthToSpace(factor)


class BilinearFromOrigin(nn.Module):
    """Bilinear upsampling whose grids share the centre of their first pixel, as in TensorFlow 1."""

    def __init__(self, scale: int | Pair) -> None:
        super().__init__()
        self.scale = (scale, scale) if isinstance(scale, int) else scale

    def forward(self, x: Tensor) -> Tensor:
        for scale in self.scale:
            x = x.mT  # the height is last, and then the width
            new = torch.arange(x.shape[-1] * scale, device=x.device)
            before = new // scale
            after = (before + 1).clamp(max=x.shape[-1] - 1)
            share = (new % scale).to(x.dtype) / scale
            x = x[..., before] * (1 - share) + x[..., after] * share
        return x


class DepthToSpace(nn.PixelShuffle):
    """Takes the channels in TensorFlow's order: all those of one new pixel, then the next's."""

    def forward(self, x: Tensor) -> Tensor:
        by_pixel = x.unflatten(1, (self.upscale_factor**2, -1))
        return super().forward(by_pixel.transpose(1, 2).flatten(1, 2))
