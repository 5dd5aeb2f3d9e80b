"""What a case file may say about a layer, and the rules of the plainest layers."""

import math
from typing import Any, ClassVar

import numpy as np

from ...pieces import array_names
from ...siblings import reference as ref
from ..case import Shape
from ..table import Table

Arrays = dict[str, Any]  # by name; None for one that the layer does without
SIGNAL, IMAGE, SEQUENCE = "[channels, length]", "[channels, height, width]", "[steps, features]"
WITH_CHANNELS = {2: SIGNAL, 3: IMAGE}


class Rules:
    """One table of `[[layers]]`, and the shape of a sample that reaches it. As they stand, these
    are the rules of a layer that has no arrays and keeps that shape."""

    keys: ClassVar[tuple[str, ...]] = ()  # beside the layer's own options and arrays
    takes: ClassVar[dict[int, str]] = {}  # what its input may be, by number of axes. Empty: any

    def __init__(self, table: Table, kind: Any, shape: Shape) -> None:
        self.table, self.kind, self.shape = table, kind, shape
        self.options = table.options(kind, ["kind", *array_names(kind), *self.keys])

    def check(self) -> None:
        """Whether the options suit each other and the input."""
        if self.takes:
            self.require(self.takes)
        for name in self.options.get("frozen", ()):
            if name not in self.kind.parameters:
                known = " or ".join(map(repr, self.kind.parameters))
                self.table.fail("frozen", f"expected {known}, not {name!r}")

    def require(self, layouts: dict[int, str]) -> None:
        if len(self.shape) not in layouts:
            wanted = " or ".join(layouts.values())
            self.table.fail("", f"it takes {wanted}, but gets {list(self.shape)}{self.advice()}")

    def advice(self) -> str:
        """What to do about an input with the wrong number of axes."""
        return ""

    def parameter_count(self) -> int:
        """Asked before `arrays`, which may take that much memory."""
        return 0

    def arrays(self) -> Arrays:
        return {}

    def output(self, layer: Any) -> Shape:
        return self.shape

    def working_values(self, layer: Any) -> int:
        """How many values the layer holds for one sample, beside its output."""
        return 0

    def step_axis(self, layer: Any, axis: int) -> int | None:
        """Which axis of the output counts the steps that this axis of the input counts."""
        kept = len(output := self.output(layer)) == len(self.shape)
        return axis if kept and output[axis] == self.shape[axis] else None

    def optional(self, key: str, default: ref.Array, present: bool = True) -> ref.Array | None:
        """An array that is written out, left to its default (true), or absent (false)."""
        if isinstance(given := self.table.values.get(key, present), bool):
            return default if given else None
        array = self.table.array(key)
        if array.shape != default.shape:
            self.table.fail(key, f"its shape is {list(array.shape)}, not {list(default.shape)}")
        return array

    def distinct_axes(self, key: str, axes: tuple[int, ...]) -> list[int]:
        """These axes of a batch, in order, counted among those of a sample."""
        rank = len(self.shape) + 1
        if not axes or len({a % rank for a in axes if abs(a) < rank} - {0}) != len(axes):
            cause = f"expected distinct axes from 1 to {rank - 1}; axis 0 is the batch"
            self.table.fail(key, cause)
        return sorted(axis % rank - 1 for axis in axes)


class Seeded(Rules):
    """A layer whose weights are written out, or else drawn from the case's seed. Those take no
    memory until `draw`, so that a network is measured first."""

    inits: ClassVar[tuple[str, ...]] = ("uniform", "glorot")
    layout: ClassVar[str]  # of the weight, in words

    def __init__(self, table: Table, kind: Any, shape: Shape) -> None:
        super().__init__(table, kind, shape)
        self.written = table.array("weight") if "weight" in table else None
        self.init = table.choice("init", self.inits) if "init" in table else "uniform"

    def weight_shapes(self) -> dict[str, Shape]:
        raise NotImplementedError

    def bias_shapes(self) -> dict[str, Shape]:
        return {}

    def drawn(self, layer: Any, rng: np.random.Generator) -> Arrays:
        """Every array that the layer can have."""
        raise NotImplementedError

    def size(self, key: str, axis: int) -> int:
        """A size that is given by its key, or else by an axis of the written weight."""
        if key in self.table:
            return self.table.get(key, int)
        if self.written is None:
            self.table.fail("", f"give either weight or {key}")
        if not -self.written.ndim <= axis < self.written.ndim:
            self.table.fail("weight", f"it has too few axes ({self.layout})")
        return self.written.shape[axis]

    def parameter_count(self) -> int:
        return sum(map(math.prod, self.weight_shapes().values()))

    def arrays(self) -> Arrays:
        arrays: Arrays = {name: self.weight(name, s) for name, s in self.weight_shapes().items()}
        if self.written is not None and "init" in self.table:
            self.table.fail("init", "it does nothing when the weight is written out")
        has_bias = self.table.values.get("bias") is not False  # a second bias follows the first
        for name, shape in self.bias_shapes().items():
            zeros = np.broadcast_to(0.0, shape) if self.written is None else np.zeros(shape)
            arrays[name] = self.optional(name, zeros, has_bias)
        return arrays

    def weight(self, name: str, wanted: Shape) -> ref.Array:
        if (name in self.table) != (self.written is not None):
            self.table.fail(name, f"write out both weight and {name}, or neither")
        if self.written is None:
            return np.broadcast_to(0.0, wanted)
        array = self.written if name == "weight" else self.table.array(name)
        if array.shape != wanted:
            cause = f"its shape is {list(array.shape)}, but an input of {list(self.shape)} needs"
            layout = f" ({self.layout})" if name == "weight" else ""
            self.table.fail(name, f"{cause} {list(wanted)}{layout}")
        return array

    def draw(self, layer: ref.Layer, rng: np.random.Generator) -> None:
        """Fills in the arrays that the layer has, and that the file leaves to the seed."""
        if self.written is not None:
            return
        for name, array in self.drawn(layer, rng).items():
            if name in layer.arrays() and not isinstance(self.table.values.get(name), list):
                setattr(layer, name, array)


class Dense(Seeded):
    keys = ("units", "init")
    inits = tuple(ref.INITIALIZERS)
    layout = "one row for each neuron"

    def check(self) -> None:
        super().check()
        if len(self.shape) > 2:
            cause = f"it gets images of {list(self.shape)}; put a flatten layer before it"
            self.table.fail("", cause)

    def weight_shapes(self) -> dict[str, Shape]:
        return {"weight": (self.size("units", 0), self.shape[-1])}

    def bias_shapes(self) -> dict[str, Shape]:
        return {"bias": (self.size("units", 0),)}

    def drawn(self, layer: ref.Dense, rng: np.random.Generator) -> Arrays:
        weight, bias = ref.INITIALIZERS[self.init](layer.weight.shape, rng)
        return {"weight": weight, "bias": bias}

    def output(self, layer: ref.Dense) -> Shape:
        return (*self.shape[:-1], len(layer.weight))


class Softmax(Rules):
    def check(self) -> None:
        self.distinct_axes("axis", (self.options.get("axis", -1),))


class Dropout(Rules):
    def check(self) -> None:
        if self.options.get("whole_channels"):
            self.require(WITH_CHANNELS)


class Flatten(Rules):
    def output(self, layer: ref.Flatten) -> Shape:
        return (math.prod(self.shape),)


class Reshape(Rules):
    def output(self, layer: ref.Reshape) -> Shape:
        if math.prod(layer.shape) != math.prod(self.shape) or not 1 <= len(layer.shape) <= 3:
            cause = f"expected up to 3 sizes that hold the numbers of {list(self.shape)}"
            self.table.fail("shape", cause)
        return layer.shape


class Transpose(Rules):
    def check(self) -> None:
        self.require({2: f"{SEQUENCE} or {SIGNAL}"})

    def output(self, layer: ref.Transpose) -> Shape:
        return self.shape[::-1]

    def step_axis(self, layer: ref.Transpose, axis: int) -> int:
        return 1 - axis
