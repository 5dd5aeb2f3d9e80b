"""Reads the `[[layers]]` of a case, following the shape of the data through them."""

import math
from typing import Any

import numpy as np

from ..pieces import array_names, from_spec
from ..siblings import reference as ref
from .case import Shape
from .limits import MAX_PARAMETERS, MAX_VALUES
from .table import Table

SEEDED = {"dense": ["units", "init"], "conv2d": ["filters", "kernel", "init"]}
IMAGE_LAYERS = (ref.Sliding, ref.Pad2d, ref.GlobalAvgPool2d, ref.GlobalMaxPool2d)
KEEP_SHAPE = (ref.Activation, ref.Dropout, ref.BatchNorm, ref.LayerNorm)


class LayerReader:
    """Seeded weights take no memory until `draw_weights`, so a network is measured first."""

    def __init__(self, input_shape: Shape, batch_size: int, seed: int) -> None:
        self.layers: list[ref.Layer] = []
        self.shapes = [input_shape]
        self.batch_size, self.rng = batch_size, np.random.default_rng(seed)
        self.parameters = self.values = 0
        self.undrawn: list[tuple[Any, str, bool]] = []  # layer, initializer, whether its bias too

    def add(self, table: Table) -> None:
        kind, shape = table.kind(ref.LAYERS), self.shapes[-1]
        extra = ["kind", *array_names(kind), *SEEDED.get(kind.kind, [])]
        spec = {"kind": kind.kind} | table.options(kind, extra)
        for name in spec.get("frozen", ()):
            if name not in kind.parameters:
                table.fail("frozen", f"expected 'weight' or 'bias', not {name!r}")
        if (issubclass(kind, IMAGE_LAYERS) or spec.get("whole_channels")) and len(shape) != 3:
            table.fail("", f"it takes [channels, height, width], but gets {list(shape)}")
        axes = spec.get("axes", (spec.get("axis", -1),))
        rank = len(shape) + 1
        if not axes or len({a % rank for a in axes if abs(a) < rank} - {0}) != len(axes):
            key = "axes" if "axes" in spec else "axis"
            table.fail(key, f"expected distinct axes from 1 to {rank - 1}; axis 0 is the batch")
        if kind.kind in SEEDED:
            spec |= self.weights(table, spec, shape)
        elif kind.parameters:
            features = (shape[0],)
            if kind is ref.LayerNorm:
                features = tuple(shape[axis - 1] for axis in sorted(a % rank for a in axes))
            spec |= self.normalization(table, kind, features)
        layer = from_spec(spec)
        self.layers.append(layer)
        self.shapes.append(self.output_shape(table, layer, shape))
        if kind.kind in SEEDED and "weight" not in table:
            init = table.choice("init", ref.INITIALIZERS) if "init" in table else "uniform"
            self.undrawn.append((layer, init, table.values.get("bias", True) is True))

    def draw_weights(self) -> None:
        for layer, init, with_bias in self.undrawn:
            layer.weight, bias = ref.INITIALIZERS[init](layer.weight.shape, self.rng)
            if with_bias:
                layer.bias = bias

    def allow(self, table: Table, shape: Shape) -> None:
        self.parameters += math.prod(shape)
        if self.parameters > MAX_PARAMETERS:
            cause = f"{self.parameters:,} parameters are over the limit of {MAX_PARAMETERS:,}"
            table.fail("", cause)

    def weights(self, table: Table, spec: dict[str, Any], shape: Shape) -> dict[str, Any]:
        """A dense or convolutional layer's weight and bias: as written, or seeded."""
        dense, groups = spec["kind"] == "dense", spec.get("groups", 1)
        size_key = SEEDED[spec["kind"]][0]
        if dense and len(shape) > 2:
            table.fail("", f"it gets images of {list(shape)}; put a flatten layer before it")
        if "weight" not in table and size_key not in table:
            table.fail("", f"give either weight or {size_key}")
        written = table.array("weight") if "weight" in table else None
        outputs = table.get(size_key, int, None) or len(written)  # type: ignore[arg-type]
        if dense:
            wanted: Shape = (outputs, shape[-1])
        else:
            if shape[0] % groups or outputs % groups:
                table.fail("groups", f"must divide the {shape[0]} channels and {outputs} filters")
            known = written is not None and "kernel" not in table
            kernel = written.shape[-2:] if known else table.get("kernel", tuple[int, int])  # type: ignore[union-attr]
            wanted = (outputs, shape[0] // groups, *kernel)
        if written is not None and written.shape != wanted:
            layout = "one row for each neuron" if dense else "filters, channels, height, width"
            cause = f"its shape is {list(written.shape)}, but an input of {list(shape)} needs"
            table.fail("weight", f"{cause} {list(wanted)} ({layout})")
        self.allow(table, wanted)
        if written is not None and "init" in table:
            table.fail("init", "it does nothing when the weight is written out")
        weight, bias = np.broadcast_to(0.0, wanted), np.broadcast_to(0.0, outputs)
        if written is not None:
            weight, bias = written, np.zeros(outputs)
        return {"weight": weight, "bias": optional(table, "bias", bias)}

    def normalization(self, table: Table, kind: Any, features: Shape) -> dict[str, Any]:
        self.allow(table, (2, *features))
        ones = ("weight", "running_var")
        arrays = {
            name: optional(table, name, np.full(features, float(name in ones)))
            for name in array_names(kind)
        }
        for name in kind.statistics:
            if (array := arrays[name]) is None or (name == "running_var" and array.min() < 0):
                table.fail(name, "expected a number for each channel, and no negative variance")
        return arrays

    def output_shape(self, table: Table, layer: ref.Layer, shape: Shape) -> Shape:
        output, work = None, 0
        if isinstance(layer, ref.Sliding):
            output, work = slid(table, layer, shape)
        elif isinstance(layer, ref.Pad2d):
            output = padded(shape, layer.padding)
        elif isinstance(layer, ref.Dense):
            output = (*shape[:-1], len(layer.weight))
        elif isinstance(layer, KEEP_SHAPE):
            output = shape
        elif isinstance(layer, ref.Reshape) and (
            math.prod(layer.shape) != math.prod(shape) or not 1 <= len(layer.shape) <= 3
        ):
            table.fail("shape", f"expected up to 3 sizes that hold the numbers of {list(shape)}")
        self.values += self.batch_size * (work + math.prod(output or shape))
        if self.values > MAX_VALUES:
            cause = f"a batch needs {self.values:,} values, over the limit of {MAX_VALUES:,}"
            table.fail("", cause + "; lower training.batch_size" * (self.batch_size > 1))
        return output or layer.forward(np.broadcast_to(0.0, (1, *shape))).shape[1:]


def padded(shape: Shape, margins: tuple[int, ...]) -> Shape:
    top, bottom, left, right = margins
    return shape[0], top + shape[1] + bottom, left + shape[2] + right


def slid(table: Table, layer: ref.Sliding, shape: Shape) -> tuple[Shape, int]:
    """The shape of a sliding layer's output, and how many values its input and windows hold."""
    margins, span, (size, stride, _) = layer.margins((1, *shape)), layer.span(), layer.geometry()
    channels, *room = padded(shape, margins)
    if span[0] > room[0] or span[1] > room[1]:
        table.fail("", f"a window of {list(span)} does not fit in {room} pixels")
    if not layer.parameters and (max(margins[:2]) >= size[0] or max(margins[2:]) >= size[1]):
        table.fail("padding", "must be smaller than the window")
    places = [(room[axis] - span[axis]) // stride[axis] + 1 for axis in (0, 1)]
    filters = len(layer.weight) if isinstance(layer, ref.Conv2d) else channels
    return (filters, *places), channels * (math.prod(room) + math.prod([*places, *size]))


def optional(table: Table, key: str, default: ref.Array) -> ref.Array | None:
    """An array that is written out, left to its default (true), or absent (false)."""
    if isinstance(given := table.values.get(key, True), bool):
        return default if given else None
    array = table.array(key)
    if array.shape != default.shape:
        table.fail(key, f"its shape is {list(array.shape)}, not {list(default.shape)}")
    return array
