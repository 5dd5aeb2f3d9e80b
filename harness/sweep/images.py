"""Draws the layers for signals and images."""

import math
from typing import Any

from ..cases.case import Shape
from ..siblings import reference as ref
from .layers import Draw, divisors

MOST_PLACES = 150  # in a signal or an image that is made larger still


def kind_for(draw: Draw, name: str) -> Any:
    """The kind of this name for the present number of axes: conv1d or conv2d."""
    return ref.LAYERS[f"{name}{len(draw.shape) - 1}d"]


def padding(draw: Draw, below: Shape) -> Any:
    uneven = tuple(draw.whole(0, limit - 1) for limit in below for _ in range(2))
    even = tuple(before for before in uneven[::2] for _ in range(2))
    return draw.pick([(0,) * len(uneven), "same", even, uneven])


def convolution(draw: Draw) -> None:
    channels, *lengths = draw.shape
    groups = draw.pick([1, *divisors(channels)])
    kernel = [draw.whole(1, min(length, 4)) for length in lengths]
    dilation = tuple(
        draw.pick([1, 1, 2]) if 2 * k - 1 <= room else 1
        for k, room in zip(kernel, lengths, strict=True)
    )
    draw.add(
        kind_for(draw, "conv"),
        **draw.weights((groups * draw.whole(1, 4), channels // groups, *kernel)),
        stride=tuple(draw.pick([1, 1, 1, 2, 2, 3]) for _ in lengths),
        dilation=dilation,
        groups=groups,
        padding=padding(draw, (3,) * len(lengths)),
    )


def same_convolution(draw: Draw, filters: int, size: int, stride: int = 1) -> None:
    axes = len(draw.shape) - 1
    weights = draw.weights((filters, draw.shape[0], *[size] * axes))
    draw.add(kind_for(draw, "conv"), **weights, stride=stride, padding="same")


def transposed_convolution(draw: Draw) -> None:
    channels, *lengths = draw.shape
    groups, filters = draw.pick([1, *divisors(channels)]), draw.whole(1, 3)
    kernel = [draw.whole(1, 4) for _ in lengths]
    stride = tuple(draw.pick([1, 2, 2, 3]) for _ in lengths)
    cropped = padding(draw, tuple((k + 1) // 2 for k in kernel))  # it always leaves something
    draw.add(
        kind_for(draw, "conv_transpose"),
        **draw.weights((channels, filters, *kernel), groups * filters),
        stride=stride,
        dilation=tuple(draw.pick([1, 1, 1, 2]) for _ in lengths),
        groups=groups,
        padding=cropped,
        output_padding=tuple(0 if cropped == "same" else draw.whole(0, s - 1) for s in stride),
    )


def enlargement(draw: Draw) -> None:
    if len(draw.shape) == 2 or draw.chance(0.35):
        transposed_convolution(draw)
    elif draw.chance(0.6):
        draw.add(ref.Upsample, scale=(draw.whole(1, 3), draw.whole(1, 3)))
    else:
        factor = draw.pick([2, 2, 3])
        same_convolution(draw, factor**2 * draw.whole(1, 2), 1)
        draw.add(ref.PixelShuffle, factor=factor)


def pool(draw: Draw) -> None:
    size = tuple(draw.whole(1, min(length, 3)) for length in draw.shape[1:])
    stride = tuple(draw.whole(1, 2) for _ in size) if draw.chance(0.75) else None
    kind = kind_for(draw, draw.pick(["max_pool", "avg_pool"]))
    draw.add(kind, size=size, stride=stride, padding=padding(draw, size))


def block(draw: Draw) -> None:
    stride = draw.pick([1, 1, 2])
    filters = draw.shape[0] if draw.chance(0.6) else draw.whole(1, 4)

    def branch() -> None:
        same_convolution(draw, filters, draw.whole(1, 3), stride)
        draw.trimmings()
        if draw.chance(0.5):
            same_convolution(draw, filters, draw.whole(1, 3))

    draw.block(branch, lambda shape: same_convolution(draw, filters, 1, stride))


def body(draw: Draw) -> None:
    """From a signal or an image, usually to one row of features."""
    for _ in range(draw.whole(1, 2)):
        if len(draw.shape) == 3 and draw.chance(0.15):
            draw.add(ref.Pad2d, padding=tuple(draw.whole(0, 2) for _ in range(4)))
        if draw.chance(0.25):
            block(draw)
        else:
            convolution(draw)
        draw.trimmings()
        if draw.chance(0.5):
            pool(draw)
        if math.prod(draw.shape[1:]) <= MOST_PLACES and draw.chance(0.35):
            enlargement(draw)
    if draw.chance(0.1):
        return  # the output is a signal or an image
    if draw.chance(0.1):
        draw.add(ref.Reshape, shape=draw.shape[::-1])
    pools = [kind_for(draw, "global_avg_pool"), kind_for(draw, "global_max_pool")]
    draw.add(draw.pick([ref.Flatten, ref.Flatten, *pools]))
