"""The rules of the layers for signals and images."""

import math
from typing import Any

import numpy as np

from ...siblings import reference as ref
from ..case import Shape
from ..limits import MAX_REACH
from .rules import WITH_CHANNELS, Arrays, Rules, Seeded


def padded(lengths: Shape, margins: tuple[int, ...]) -> list[int]:
    ends = zip(lengths, margins[::2], margins[1::2], strict=True)
    return [before + length + after for length, before, after in ends]


class Spatial(Rules):
    """A layer whose kind says how many axes follow the channels: one for "1d", otherwise two."""

    @property
    def axes(self) -> int:
        return 1 if self.kind.kind.endswith("1d") else 2

    def check(self) -> None:
        super().check()
        self.require({self.axes + 1: WITH_CHANNELS[self.axes + 1]})

    def step_axis(self, layer: Any, axis: int) -> int | None:
        return None if axis == 0 else super().step_axis(layer, axis)  # axis 0 counts channels


class Sliding(Spatial):
    def room(self, layer: ref.Sliding) -> list[int]:
        return padded(self.shape[1:], layer.margins((1, *self.shape)))

    def places(self, layer: ref.Sliding) -> list[int]:
        """How many windows there are along each axis."""
        room, span, stride = self.room(layer), layer.span(), layer.geometry()[1]
        if any(reach > length for reach, length in zip(span, room, strict=True)):
            unit = "places" if self.axes == 1 else "pixels"
            self.table.fail("", f"a window of {list(span)} does not fit in {room} {unit}")
        return [(n - reach) // step + 1 for n, reach, step in zip(room, span, stride, strict=True)]

    def working_values(self, layer: ref.Sliding) -> int:
        windows = math.prod([*self.places(layer), *layer.geometry()[0]])
        return self.shape[0] * (math.prod(self.room(layer)) + windows)


class Pool(Sliding):
    def output(self, layer: ref.Sliding) -> Shape:
        places, size = self.places(layer), layer.geometry()[0]
        if any(margin >= size[n // 2] for n, margin in enumerate(layer.margins((1, *self.shape)))):
            self.table.fail("padding", "must be smaller than the window")
        return self.shape[0], *places


class Convolution(Sliding, Seeded):
    keys = ("filters", "kernel", "init")
    inits = tuple(ref.INITIALIZERS)
    layout = "filters, channels / groups, then the window"

    @property
    def groups(self) -> int:
        return self.options.get("groups", 1)

    def filters(self) -> int:
        return self.size("filters", 0)

    def check(self) -> None:
        super().check()
        channels, filters = self.shape[0], self.filters()
        if channels % self.groups or filters % self.groups:
            self.table.fail("groups", f"must divide the {channels} channels and {filters} filters")

    def kernel(self) -> Shape:
        if self.written is not None and "kernel" not in self.table:
            return tuple(self.size("kernel", axis) for axis in range(-self.axes, 0))
        return self.table.get("kernel", tuple[int] if self.axes == 1 else tuple[int, int])

    def weight_shapes(self) -> dict[str, Shape]:
        return {"weight": (self.filters(), self.shape[0] // self.groups, *self.kernel())}

    def bias_shapes(self) -> dict[str, Shape]:
        return {"bias": (self.filters(),)}

    def drawn(self, layer: ref.Convolution, rng: np.random.Generator) -> Arrays:
        weight, bias = ref.INITIALIZERS[self.init](layer.weight.shape, rng, self.filters())
        return {"weight": weight, "bias": bias}

    def output(self, layer: Any) -> Shape:
        return self.filters(), *self.places(layer)


class TransposedConvolution(Convolution):
    layout = "channels, filters / groups, then the window"

    def filters(self) -> int:
        return self.size("filters", 1) * (1 if "filters" in self.table else self.groups)

    def weight_shapes(self) -> dict[str, Shape]:
        return {"weight": (self.shape[0], self.filters() // self.groups, *self.kernel())}

    def output(self, layer: ref.TransposedConvolution) -> Shape:
        if layer.padding == "same" and any(layer.output_padding):
            self.table.fail("output_padding", 'it does nothing when the padding is "same"')
        if any(kept >= step for kept, step in zip(layer.output_padding, layer.stride, strict=True)):
            cause = f"must be smaller than the stride of {list(layer.stride)}"
            self.table.fail("output_padding", cause)
        output = layer.output_shape((1, *self.shape))[1:]
        if min(output) < 1:
            self.table.fail("padding", "it is cropped from the output, and leaves nothing of it")
        return output

    def working_values(self, layer: Any) -> int:
        uncropped = padded(self.output(layer)[1:], layer.margins((1, *self.shape)))
        windows = math.prod([*self.shape[1:], *self.kernel()])
        return self.filters() * (math.prod(uncropped) + windows)


class GlobalPool(Spatial):
    def output(self, layer: ref.Layer) -> Shape:
        return self.shape[:1]


class Pad(Spatial):
    def output(self, layer: ref.Pad2d) -> Shape:
        return self.shape[0], *padded(self.shape[1:], layer.padding)


class Upsample(Spatial):
    def output(self, layer: ref.Upsample) -> Shape:
        if not all(1 <= scale <= MAX_REACH for scale in layer.scale):
            self.table.fail("scale", f"must be from 1 to {MAX_REACH:,}, not {list(layer.scale)}")
        channels, height, width = self.shape
        return channels, height * layer.scale[0], width * layer.scale[1]

    def working_values(self, layer: ref.Upsample) -> int:
        """The shares of each old row and column in each new one."""
        return sum(n * n * scale for n, scale in zip(self.shape[1:], layer.scale, strict=True))


class PixelShuffle(Spatial):
    def output(self, layer: ref.PixelShuffle) -> Shape:
        (channels, height, width), factor = self.shape, layer.factor
        if channels % factor**2:
            cause = f"its square, {factor**2}, must divide the {channels} channels"
            self.table.fail("factor", cause)
        return channels // factor**2, height * factor, width * factor
