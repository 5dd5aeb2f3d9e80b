"""A case, once it has been read and checked."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..pieces import layer_spec, loss_spec, to_spec
from ..siblings import reference as ref

Shape = tuple[int, ...]


@dataclass
class Data:
    raw: ref.Array  # pixels stay bytes until a batch of them is needed
    y: ref.Array  # floats shaped like the output, or class indices for a cross-entropy
    divisor: float = 1.0
    labels: ref.Array | None = None  # each sample's class, if the task is to classify
    picture: Shape | None = None  # (channels, height, width), if the samples are images

    def __len__(self) -> int:
        return len(self.raw)

    def inputs(self, rows: Any, dtype: str) -> ref.Array:
        return (self.raw[rows] / self.divisor).astype(dtype, copy=False)

    def targets(self, rows: Any, dtype: str) -> ref.Array:
        return self.y[rows].astype(dtype if self.y.dtype.kind == "f" else np.int64)


@dataclass(kw_only=True)
class Training:
    epochs: int = 1
    batch_size: int | None = None  # None: an epoch is one step on all the data
    shuffle: bool = False


@dataclass(kw_only=True)
class Schedule:
    """How the learning rate changes from step to step."""

    kind: Literal["constant", "step", "cosine"] = "constant"
    factor: float = 0.1  # "step" multiplies the rate by this every so many steps
    every: int = 1

    def rates(self, lr: float, steps: ref.Array, total: int) -> ref.Array:
        """The rate at each of these steps, counted from 0."""
        if self.kind == "cosine":
            return lr * (1 + np.cos(math.pi * steps / total)) / 2
        return lr * (self.factor if self.kind == "step" else 1.0) ** (steps // self.every)


@dataclass(kw_only=True)
class Article:
    """What a source prints for this case. It is shown beside our numbers, never in their place."""

    note: str = ""
    hidden: tuple[float, ...] | None = None
    output: tuple[float, ...] | None = None
    error: float | None = None
    new_weights: tuple[float, ...] | None = None
    new_error: float | None = None
    epochs: int = 1  # the length of the run that the figures below come from
    first_epoch_error: float | None = None
    last_epoch_error: float | None = None
    first_signed_sum: float | None = None
    last_signed_sum: float | None = None
    prediction: float | None = None  # the final output for the first sample
    slip: str = ""  # a mistake in the source's code, which the run then makes on purpose too


@dataclass(kw_only=True)
class Case:
    name: str  # as given on the command line
    title: str = ""
    seed: int = 0
    layers: list[ref.Layer]  # in the order in which they run, those inside residual blocks too
    sources: list[tuple[int, ...]]  # the values that each layer reads, added up
    shapes: list[Shape]  # of one sample of each value: the input, then each layer's output
    loss: ref.Loss
    optimizer: ref.Optimizer
    data: Data
    held_out: Data | None = None
    training: Training = field(default_factory=Training)
    schedule: Schedule = field(default_factory=Schedule)
    article: Article = field(default_factory=Article)
    keys: list[str] = field(default_factory=list)  # each layer's in its file: layers[2].branch[0]
    files: list[Path] = field(default_factory=list)  # all that it was read from

    @property
    def batch_size(self) -> int:
        return min(self.training.batch_size or len(self.data), len(self.data))

    def input_shape(self, i: int) -> Shape:
        """Of one sample, as layer i reads it."""
        return self.shapes[self.sources[i][0]]

    def spec(self, dtype: str, loop_length: int = 0) -> dict[str, Any]:
        """The network as a port takes it."""
        return {
            "dtype": dtype,
            "layers": [
                layer_spec(layer, (self.batch_size, *self.input_shape(i)), shared_mask=True)
                for i, layer in enumerate(self.layers)
            ],
            "sources": self.sources,
            "loss": loss_spec(self.loss, self.data.y),
            "optimizer": to_spec(self.optimizer),
            "loop_length": loop_length,
        }
