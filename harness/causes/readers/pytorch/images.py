"""Reads PyTorch's convolution, pooling, padding and upsampling, over one axis or two."""

from typing import Any

from torch import Tensor

from ....pieces import Spec
from .registry import reader, reader_of

Sizes = tuple[int, ...]


def named(family: str, x: Tensor) -> Spec:
    """Raises ValueError unless x is a batch of signals or of images."""
    if x.ndim not in (3, 4):
        raise ValueError(x.shape)
    return {"kind": f"{family}{x.ndim - 2}d"}


def sizes(value: Any, x: Tensor) -> Sizes:
    """One for each of x's axes of places."""
    values, count = [value] if isinstance(value, int) else list(value), x.ndim - 2
    if len(values) not in (1, count):
        raise ValueError(value)
    return tuple(values * (count // len(values)))


def both_sides(padding: Any, x: Tensor) -> Sizes:
    return tuple(margin for margin in sizes(padding, x) for _ in range(2))


@reader_of("conv1d", "conv2d")
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Spec | None:
    if input.ndim != weight.ndim:
        return None
    padding = 0 if padding == "valid" else padding
    margins = padding if padding == "same" else both_sides(padding, input)
    steps = {"stride": sizes(stride, input), "dilation": sizes(dilation, input), "groups": groups}
    return named("conv", input) | {"weight": weight, "bias": bias, "padding": margins} | steps


@reader_of("conv_transpose1d", "conv_transpose2d")
def transposed_convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Spec | None:
    spec = convolution(input, weight, bias, stride, padding, dilation, groups)
    own = named("conv_transpose", input) | {"output_padding": sizes(output_padding, input)}
    return spec and spec | own


def window(x: Tensor, size: Any, stride: Any, padding: Any, ceil_mode: bool) -> Spec:
    size, margins = sizes(size, x), list(both_sides(padding, x))
    stride = sizes(stride, x) if stride else size
    for axis in range(len(size)) if ceil_mode else ():  # a last, partial window is more padding
        length, before = x.shape[2 + axis], margins[2 * axis]
        span = length + 2 * before - size[axis]
        extra = -span % stride[axis]
        margins[2 * axis + 1] += extra if span + extra < length + before else 0
    return {"size": size, "stride": stride, "padding": tuple(margins)}


@reader_of("max_pool1d", "max_pool2d")
def max_pool(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    **_: Any,
) -> Spec | None:
    spec = named("max_pool", input) | window(input, kernel_size, stride, padding, ceil_mode)
    return spec if max(sizes(dilation, input)) == 1 else None


@reader_of("avg_pool1d", "avg_pool2d")
def avg_pool(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: Any = None,
) -> Spec | None:
    spec = named("avg_pool", input) | window(input, kernel_size, stride, padding, ceil_mode)
    counts = count_include_pad and any(sizes(padding, input))
    if divisor or (counts and spec["padding"] != both_sides(padding, input)):
        return None
    return spec | {"count_padding": counts}


def adaptive(family: str, x: Tensor, output_size: Any) -> Spec | None:
    if max(wanted := sizes(output_size, x)) == 1:
        return named(f"global_{family}", x)
    size, odd = zip(*map(divmod, x.shape[2:], wanted), strict=True)
    return None if any(odd) else named(family, x) | {"size": size}


@reader_of("adaptive_avg_pool1d", "adaptive_avg_pool2d")
def adaptive_avg_pool(input: Tensor, output_size: Any) -> Spec | None:
    return adaptive("avg_pool", input, output_size)


@reader_of("adaptive_max_pool1d", "adaptive_max_pool2d")
def adaptive_max_pool(input: Tensor, output_size: Any, **_: Any) -> Spec | None:
    return adaptive("max_pool", input, output_size)


@reader
def pad(input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Any:
    count = 2 * (input.ndim - 2)
    margins = [*pad, *[0] * count]
    if mode != "constant" or input.ndim not in (3, 4) or any(margins[count:]):
        return None
    ours = (*margins[2:count], *margins[:2])  # PyTorch starts from the last axis
    return {"kind": "zero_pad2d", "padding": ours, "value": value or 0.0}


@reader
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    **_: Any,
) -> Spec | None:
    if input.ndim != 4 or mode not in ("nearest", "bilinear"):
        return None
    if size is None:
        factors = scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor] * 2
    else:
        factors = [new / old for new, old in zip(sizes(size, input), input.shape[2:], strict=True)]
    if any(factor % 1 for factor in factors):
        return None
    spec = {"kind": "upsample2d", "scale": tuple(map(int, factors)), "mode": mode}
    return spec | {"align": "corners" if align_corners else "edges"}


@reader
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Spec | None:
    return {"kind": "pixel_shuffle", "factor": upscale_factor} if input.ndim == 4 else None
