"""The rules of the layers for sequences."""

import math
from typing import Any, ClassVar

import numpy as np

from ...siblings import reference as ref
from ..case import Shape
from .rules import SEQUENCE, Arrays, Rules, Seeded


class Sequential(Rules):
    takes: ClassVar[dict[int, str]] = {2: SEQUENCE}

    def check(self) -> None:
        super().check()
        if self.options.get("batch_first", True):
            return
        cause = "false reads the samples of a batch as the steps"
        if self.options.get("returns") == "last":
            self.table.fail(
                "batch_first", f'{cause}, so returns = "last" would lose the batch axis'
            )
        if self.options.get("masked"):
            self.table.fail("batch_first", f"{cause}, so masked would not find their padding")

    def advice(self) -> str:
        if len(self.shape) == 3:
            rows = [self.shape[0] * self.shape[1], self.shape[2]]
            return f"; to read an image row by row, reshape it, or give [data] shape = {rows}"
        return '; ids need an embedding first, and a recurrent layer before it returns = "all"'


class Embedding(Seeded):
    keys = ("vocabulary", "units", "init")
    takes: ClassVar[dict[int, str]] = {1: "[steps], with an id at each"}
    layout = "one row for each id"

    def weight_shapes(self) -> dict[str, Shape]:
        return {"weight": (self.size("vocabulary", 0), self.size("units", 1))}

    def drawn(self, layer: ref.Embedding, rng: np.random.Generator) -> Arrays:
        weight = ref.initializers.table(self.init, layer.weight.shape, rng)
        if self.init == "uniform" and not layer.trains_padding:
            weight[0] = 0  # as PyTorch's padding_idx does
        return {"weight": weight}

    def output(self, layer: ref.Embedding) -> Shape:
        return self.shape[0], layer.weight.shape[1]

    def step_axis(self, layer: ref.Embedding, axis: int) -> int:
        return 0


class PositionTable(Sequential, Seeded):
    keys = ("init",)
    layout = "one row for each step"

    def weight_shapes(self) -> dict[str, Shape]:
        return {"weight": self.shape}

    def drawn(self, layer: ref.PositionTable, rng: np.random.Generator) -> Arrays:
        return {"weight": ref.initializers.table(self.init, self.shape, rng)}


class SequenceMean(Sequential):
    def output(self, layer: ref.SequenceMean) -> Shape:
        return self.shape[1:]


class Recurrent(Sequential, Seeded):
    keys = ("units", "stack", "init")
    layout = "a block of rows for each gate; with bidirectional, a list of two such arrays"

    def units(self) -> int:
        if "units" in self.table:
            return self.table.get("units", int)
        if (rows := self.size("units", -2)) % self.kind.gates:
            cause = f"its {rows} rows are not {self.kind.gates} equal blocks, one for each gate"
            self.table.fail("weight", cause)
        return rows // self.kind.gates

    def rows(self) -> Shape:
        """The shape of a bias, which that of each weight starts with."""
        rows = self.kind.gates * self.units()
        return (2, rows) if self.options.get("bidirectional") else (rows,)

    def weight_shapes(self) -> dict[str, Shape]:
        rows = self.rows()
        return {"weight": (*rows, self.shape[1]), "recurrent_weight": (*rows, self.units())}

    def bias_shapes(self) -> dict[str, Shape]:
        return {"bias": self.rows(), "recurrent_bias": self.rows()}

    def drawn(self, layer: ref.Recurrent, rng: np.random.Generator) -> Arrays:
        sizes = self.shape[1], self.units()
        return ref.initializers.recurrent(self.init, self.kind, *sizes, layer.bidirectional, rng)

    def output(self, layer: ref.Recurrent) -> Shape:
        width = self.units() * (2 if layer.bidirectional else 1)
        return (width,) if layer.returns == "last" else (self.shape[0], width)

    def working_values(self, layer: ref.Recurrent) -> int:
        """The gates at every step, and the states, which are no more."""
        return 2 * self.shape[0] * math.prod(self.rows())


class SelfAttention(Sequential, Seeded):
    keys = ("head_size", "init")
    layout = "the rows of the queries, then the keys, then the values"

    def width(self) -> int:
        """Of all the heads together."""
        heads = self.options.get("heads", 1)
        if "head_size" in self.table:
            return heads * self.table.get("head_size", int)
        if self.written is not None:
            if len(self.written) % (3 * heads):
                cause = f"its {len(self.written)} rows are not 3 blocks of {heads} equal heads"
                self.table.fail("weight", cause)
            return len(self.written) // 3
        if self.shape[1] % heads:
            cause = f"{heads} heads do not divide the {self.shape[1]} features"
            self.table.fail("heads", f"{cause}; change either, or give head_size")
        return self.shape[1]

    def weight_shapes(self) -> dict[str, Shape]:
        width, features = self.width(), self.shape[1]
        return {"weight": (3 * width, features), "output_weight": (features, width)}

    def bias_shapes(self) -> dict[str, Shape]:
        return {"bias": (3 * self.width(),), "output_bias": self.shape[1:]}

    def drawn(self, layer: ref.SelfAttention, rng: np.random.Generator) -> Arrays:
        return ref.initializers.attention(self.init, self.shape[1], self.width(), rng)

    def working_values(self, layer: Any) -> int:
        """The queries, keys and values, and their mix. `LayerReader` counts the scores."""
        return 4 * self.shape[0] * self.width()
