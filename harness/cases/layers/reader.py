"""Follows the shape of the data through the layers and residual blocks, and measures them."""

import math
from typing import Any

import numpy as np

from ...pieces import array_names, from_spec
from ...siblings import reference as ref
from ..case import Shape
from ..limits import MAX_LAYERS, MAX_PARAMETERS, MAX_VALUES
from ..table import Table
from . import images, norms, rules, sequences

RULES: dict[type, type[rules.Rules]] = {  # a kind follows the nearest of its classes that is here
    ref.Layer: rules.Rules,
    ref.Dense: rules.Dense,
    ref.Softmax: rules.Softmax,
    ref.LogSoftmax: rules.Softmax,
    ref.Dropout: rules.Dropout,
    ref.Flatten: rules.Flatten,
    ref.Reshape: rules.Reshape,
    ref.Transpose: rules.Transpose,
    ref.Convolution: images.Convolution,
    ref.TransposedConvolution: images.TransposedConvolution,
    ref.Sliding: images.Pool,
    ref.GlobalAvgPool: images.GlobalPool,
    ref.GlobalMaxPool: images.GlobalPool,
    ref.Pad2d: images.Pad,
    ref.Upsample: images.Upsample,
    ref.PixelShuffle: images.PixelShuffle,
    ref.BatchNorm: norms.Norm,
    ref.LayerNorm: norms.LayerNorm,
    ref.InstanceNorm: norms.InstanceNorm,
    ref.GroupNorm: norms.GroupNorm,
    ref.Embedding: sequences.Embedding,
    ref.PositionTable: sequences.PositionTable,
    ref.SequenceMean: sequences.SequenceMean,
    ref.Recurrent: sequences.Recurrent,
    ref.SelfAttention: sequences.SelfAttention,
}


def rules_of(kind: type) -> type[rules.Rules]:
    return next(RULES[parent] for parent in kind.__mro__ if parent in RULES)


def tables_at(table: Table, key: str) -> list[Table]:
    """The layers of the network, or of a block's branch or shortcut."""
    items = table.required(key)
    if not isinstance(items, list) or not (items or key == "shortcut"):
        where = "in [ ], each with a kind" if table.path else "each headed [[layers]]"
        table.fail(key, f"expected one or more tables, {where}")
    if len(items) > MAX_LAYERS:
        table.fail(key, f"{len(items):,} layers are over the limit of {MAX_LAYERS}")
    return [Table(item, f"{table.name(key)}[{i}]") for i, item in enumerate(items)]


class LayerReader:
    """Lays the layers out in one list. Value 0 is the input, and value i + 1 is layer i's output.

    Seeded weights take no memory until `draw_weights`, so a network is measured first.
    """

    def __init__(self, input_shape: Shape, batch_size: int, samples: int) -> None:
        self.batch_size, self.samples = batch_size, samples
        self.layers: list[ref.Layer] = []
        self.sources: list[tuple[int, ...]] = []
        self.keys: list[str] = []
        self.shapes = [input_shape]
        # For each value, the axis that counts the input's steps, whose padding a mask hides.
        self.step_axes: list[int | None] = [0 if len(input_shape) <= 2 else None]
        self.begun = self.parameters = self.values = 0
        self.seeded: list[tuple[rules.Seeded, ref.Layer]] = []

    def follow(self, tables: list[Table], value: int = 0) -> int:
        """Reads these layers, the first of which gets `value`. Returns the value they end in."""
        for table in tables:
            kind = table.kind(ref.LAYERS)
            for each in unstacked(table) if issubclass(kind, ref.Recurrent) else [table]:
                self.begun += 1
                if self.begun > MAX_LAYERS:
                    cause = f"with blocks and stacks, the layers are over the limit of {MAX_LAYERS}"
                    table.fail("", cause)
                value = self.block(each, value) if kind is ref.Add else self.add(each, kind, value)
        return value

    def block(self, table: Table, value: int) -> int:
        table.only(["kind", "branch", "shortcut"])
        branch = self.follow(tables_at(table, "branch"), value)
        shortcut = self.follow(tables_at(table, "shortcut") if "shortcut" in table else [], value)
        ours, theirs = list(self.shapes[branch]), list(self.shapes[shortcut])
        if ours != theirs and shortcut == value:
            cause = f"it gives {ours}, which cannot be added to the block's input of {theirs}"
            table.fail("branch", f"{cause}; keep the shape, or give a shortcut that makes {ours}")
        if ours != theirs:
            table.fail("shortcut", f"it gives {theirs}, but the branch gives {ours}")
        self.hold(table, math.prod(ours))
        is_aligned = self.step_axes[branch] == self.step_axes[shortcut]
        steps = self.step_axes[branch] if is_aligned else None
        return self.append(table, ref.Add(), (branch, shortcut), self.shapes[branch], steps)

    def add(self, table: Table, kind: Any, value: int) -> int:
        reading, steps = rules_of(kind)(table, kind, self.shapes[value]), self.step_axes[value]
        reading.check()
        if kind is ref.Embedding and value != 0:
            table.fail("", "an embedding reads the ids in the data, so no layer may come before it")
        if reading.options.get("masked") and steps != 0:
            cause = "padding is the zeros that the network's input ends in, but this layer's steps"
            table.fail("masked", f"{cause} are not those of that input, {list(self.shapes[0])}")
        self.parameters += reading.parameter_count()
        if self.parameters > MAX_PARAMETERS:
            cause = f"{self.parameters:,} parameters are over the limit of {MAX_PARAMETERS:,}"
            table.fail("", cause)
        layer = from_spec({"kind": kind.kind} | reading.options | reading.arrays())
        output = reading.output(layer)
        self.hold(table, reading.working_values(layer) + math.prod(output))
        if isinstance(layer, ref.SelfAttention):
            # Across the batch, it scores each sample against all that are evaluated with it.
            keys = output[0] if layer.batch_first else self.samples
            self.hold(table, layer.heads * output[0] * keys)
        if isinstance(reading, rules.Seeded):
            self.seeded.append((reading, layer))
        steps = None if steps is None else reading.step_axis(layer, steps)
        return self.append(table, layer, (value,), output, steps)

    def hold(self, table: Table, values: int) -> None:
        """Counts this many values for each sample of a batch."""
        self.values += self.batch_size * values
        if self.values > MAX_VALUES:
            cause = f"a batch needs {self.values:,} values, over the limit of {MAX_VALUES:,}"
            table.fail("", cause + "; lower training.batch_size" * (self.batch_size > 1))

    def append(
        self,
        table: Table,
        layer: ref.Layer,
        sources: tuple[int, ...],
        output: Shape,
        step_axis: int | None,
    ) -> int:
        self.layers.append(layer)
        self.sources.append(sources)
        self.keys.append(table.path)
        self.shapes.append(output)
        self.step_axes.append(step_axis)
        return len(self.layers)

    def draw_weights(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        for reading, layer in self.seeded:
            reading.draw(layer, rng)


def unstacked(table: Table) -> list[Table]:
    """A table for each layer of a recurrent stack. All but the last pass on every step."""
    count = table.get("stack", int, 1)
    if count > MAX_LAYERS:
        table.fail("stack", f"{count:,} layers are over the limit of {MAX_LAYERS}")
    for name in array_names(ref.Recurrent):
        if count > 1 and isinstance(table.values.get(name), list):
            table.fail("stack", f"with {name} written out, give each layer a table of its own")
    return [*[Table(table.values | {"returns": "all"}, table.path)] * (count - 1), table]
