"""Convolution and its transpose, each as one matrix product over unrolled windows."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from .layer import Array, Weighted
from .windows import Margins, Pair, Sizes, Sliding, by_axis, place_axes


@dataclass(eq=False)
class Convolution(Sliding, Weighted):
    """A dense layer applied to every window, over any number of axes."""

    weight: Array  # [out, in / groups, *window]
    bias: Array | None = None  # [out]
    stride: Sizes = ()
    dilation: Sizes = ()
    groups: int = 1

    def geometry(self) -> tuple[Sizes, Sizes, Sizes]:
        return self.weight.shape[2:], self.stride, self.dilation

    def forward(self, x: Array) -> Array:
        return self.with_bias(self.gather(x))

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return self.scatter(dy, x.shape)

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        return {"weight": self.dweight(x, dy), "bias": dy.sum(axis=(0, *place_axes(dy)))}

    def gather(self, x: Array) -> Array:
        windows = self.windows(x)
        y = self.kernels() @ self.columns(windows)  # [groups, out / groups, places]
        return np.moveaxis(y.reshape(-1, len(x), *windows.shape[2 : x.ndim]), 0, 1)

    def scatter(self, dy: Array, shape: Sizes) -> Array:
        dcolumns = self.kernels().mT @ self.by_group(dy)  # [groups, window, places]
        dwindows = dcolumns.reshape(-1, *self.weight.shape[2:], len(dy), *dy.shape[2:])
        batch = dy.ndim - 1  # its axis, between those of the window and those of the places
        order = batch, 0, *range(batch + 1, dwindows.ndim), *range(1, batch)
        return self.add_back(shape, dwindows.transpose(*order))

    def dweight(self, x: Array, dy: Array) -> Array:
        return (self.by_group(dy) @ self.columns(self.windows(x)).mT).reshape(self.weight.shape)

    def with_bias(self, y: Array) -> Array:
        return y if self.bias is None else y + self.bias.reshape(-1, *[1] * (y.ndim - 2))

    def kernels(self) -> Array:  # [groups, out / groups, window]
        return self.weight.reshape(self.groups, len(self.weight) // self.groups, -1)

    def columns(self, windows: Array) -> Array:  # [groups, window, places]
        rank = self.weight.ndim
        order = 1, *range(rank, windows.ndim), 0, *range(2, rank)
        return windows.transpose(*order).reshape(self.groups, self.weight[0].size, -1)

    def by_group(self, dy: Array) -> Array:  # [groups, out / groups, places]
        return np.moveaxis(dy, 1, 0).reshape(self.groups, dy.shape[1] // self.groups, -1)


@dataclass(eq=False)
class Conv1d(Convolution):
    """A dense layer applied to every window of a signal. The kernel is not flipped.

    y[o, p] = sum over i, u of weight[o, i, u] * x[i, p + u] + bias[o]
    y = kernels @ columns, with one window of x in each column
    dx = kernels.T @ dy, each column added back to the places that it came from
    dweight = dy @ columns.T
    dbias = dy summed over the batch and the places
    """

    kind = "conv1d"

    padding: tuple[int, int] | Literal["same"] = field(default=(0, 0), kw_only=True)
    stride: tuple[int] = (1,)
    dilation: tuple[int] = (1,)


@dataclass(eq=False)
class Conv2d(Convolution):
    """A dense layer applied to every window of an image. The kernel is not flipped.

    y[o, r, c] = sum over i, u, v of weight[o, i, u, v] * x[i, r + u, c + v] + bias[o]
    y = kernels @ columns, with one window of x in each column
    dx = kernels.T @ dy, each column added back to the pixels that it came from
    dweight = dy @ columns.T
    dbias = dy summed over the batch and the pixels
    """

    kind = "conv2d"

    padding: Margins | Literal["same"] = field(default=(0, 0, 0, 0), kw_only=True)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)


@dataclass(eq=False)
class TransposedConvolution(Convolution):
    """A convolution run backwards. Its weight is [in, out / groups, *window], and its padding is
    cropped from the output."""

    output_padding: Sizes = ()  # places kept at the end, each fewer than the stride

    def margins(self, shape: Sizes) -> Sizes:
        """With "same", the output is stride times as long as the input."""
        return super().margins((0, 0, *self.stride))

    def output_shape(self, shape: Sizes) -> Sizes:
        counts, stride = np.array(shape[2:]), np.array(self.stride)
        lengths = counts * stride
        if self.padding != "same":
            cropped = np.sum(by_axis(self.padding), axis=1)
            lengths = (counts - 1) * stride + self.span() - cropped + self.output_padding
        return shape[0], self.weight.shape[1] * self.groups, *lengths.tolist()

    def forward(self, x: Array) -> Array:
        return self.with_bias(self.scatter(x, self.output_shape(x.shape)))

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return self.gather(dy)

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        return {"weight": self.dweight(dy, x), "bias": dy.sum(axis=(0, *place_axes(dy)))}


@dataclass(eq=False)
class ConvTranspose1d(TransposedConvolution):
    """Each place of a signal adds a scaled copy of the kernel to a longer one.

    y[o, p * stride + u] += weight[i, o, u] * x[i, p], then the ends are cropped and the bias added
    dx = the convolution of dy with the same weight
    dweight = x @ columns.T, with one window of dy in each column
    dbias = dy summed over the batch and the places
    """

    kind = "conv_transpose1d"

    padding: tuple[int, int] | Literal["same"] = field(default=(0, 0), kw_only=True)
    stride: tuple[int] = (1,)
    dilation: tuple[int] = (1,)
    output_padding: tuple[int] = (0,)


@dataclass(eq=False)
class ConvTranspose2d(TransposedConvolution):
    """Each pixel adds a scaled copy of the kernel to a larger image.

    y[o, r * stride + u, c * stride + v] += weight[i, o, u, v] * x[i, r, c]
    then the border is cropped, and the bias added
    dx = the convolution of dy with the same weight
    dweight = x @ columns.T, with one window of dy in each column
    dbias = dy summed over the batch and the pixels
    """

    kind = "conv_transpose2d"

    padding: Margins | Literal["same"] = field(default=(0, 0, 0, 0), kw_only=True)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    output_padding: Pair = (0, 0)
