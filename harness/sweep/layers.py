"""A random network as it grows: the dice, and the layers that suit any shape."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..cases.case import Shape
from ..pieces import choices, from_spec, option_fields
from ..siblings import reference as ref

T = TypeVar("T")
VALUES: dict[str, Sequence[Any]] = {  # for any other number: its default, or near it
    "scale": (1.0, 1.0, 1.0, 0.5, 1 / 255),
    "offset": (0.0, -0.5),
    "slope": (0.01, 0.2, 0.3),
    "slope_at_zero": (0.0, 0.0, 0.5, 1.0),
    "threshold": (math.inf, 20.0),
    "pad_value": (-math.inf, -math.inf, 0.0),
    "rate": (0.1, 0.5, 0.0),
    "eps": (1e-3, 1e-5, 1e-7, 1e-8),
    "label_smoothing": (0.0, 0.0, 0.1),
    "gamma": (2.0, 2.0, 0.0, 1.0, 1.5),
    "lr": (0.1, 0.01, 0.001),
    "l2": (0.0, 0.0, 0.01),
    "weight_decay": (0.0, 0.01, 0.1),
    "clip_limit": (0.01, 1.0),
    "clip_offset": (0.0, 1e-6),
    "momentum": (0.0, 0.01, 0.1, 0.9),
    "beta1": (0.9, 0.5, 0.0),
    "beta2": (0.999, 0.9),
    "rho": (0.99, 0.9),
    "initial_accumulator": (0.0, 0.1),
}
ACTIVATIONS = [kind for kind in ref.LAYERS.values() if issubclass(kind, ref.Activation)]


def divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]


class Draw:
    def __init__(self, seed: int, attempt: int) -> None:
        self.rng = np.random.default_rng([seed, attempt])
        self.coarse = self.chance(0.25)  # few distinct values, which makes exact zeros and ties
        self.batch = self.pick([1, 1, 2, 3, 4, 7, 16])
        self.layers: list[ref.Layer] = []
        self.sources: list[tuple[int, ...]] = []
        self.shapes: list[Shape] = []
        self.value = 0  # the one that the next layer reads
        self.padded = False  # whether the input is sequences, some of which end in padding

    @property
    def shape(self) -> Shape:
        return self.shapes[self.value]

    def pick(self, items: Sequence[T]) -> T:
        return items[self.whole(0, len(items) - 1)]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def whole(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def numbers(self, shape: Shape) -> ref.Array:
        if self.coarse:
            return self.rng.integers(-2, 3, shape).astype(float)
        if self.chance(0.3):  # like pixels: never negative, and often zero
            return self.rng.random(shape) * (self.rng.random(shape) < self.pick([0.2, 1]))
        return self.rng.normal(size=shape)

    def settings(self, kind: Any, **given: Any) -> dict[str, Any]:
        spec = {name: self.pick(values) for name, values in choices(kind).items()}
        for name, field in option_fields(kind).items():
            if field.type is float:
                default: Any = field.default
                spec[name] = self.pick(VALUES.get(name, (default, default * 0.3, default * 2)))
        return {"kind": kind.kind} | spec | given

    def add(self, kind: Any, **given: Any) -> None:
        self.append(from_spec(self.settings(kind, **given)), (self.value,))

    def append(self, layer: ref.Layer, sources: tuple[int, ...]) -> None:
        self.layers.append(layer)
        self.sources.append(sources)
        self.shapes.append(layer.forward(np.zeros((1, *self.shape))).shape[1:])
        self.value = len(self.layers)

    def block(self, branch: Callable[[], None], projection: Callable[[Shape], None]) -> None:
        """A residual block. `projection` turns its input into the shape that it is given."""
        start = self.value
        branch()
        end, self.value = self.value, start
        if self.shape != self.shapes[end] or self.chance(0.2):
            projection(self.shapes[end])
            if self.chance(0.3):
                self.normalization()
        self.append(ref.Add(), (end, self.value))

    def awkward(self, weight: ref.Array) -> ref.Array:
        """A weight as it might be after training, from one as it starts."""
        if self.coarse:
            return self.rng.integers(-2, 3, weight.shape) / 4
        weight = weight * self.pick([1, 1, 1, 2.5, 10])  # the larger gains saturate units
        return np.abs(weight) if self.chance(0.1) else weight  # sums whose terms have one sign

    def weights(self, shape: Shape, outputs: int | None = None) -> dict[str, Any]:
        weight, bias = ref.INITIALIZERS["uniform"](shape, self.rng, outputs)
        if self.coarse:
            bias = np.zeros_like(bias)
        return {
            "weight": self.awkward(weight),
            "bias": bias if self.chance(0.8) else None,
            "frozen": ("bias",) if self.chance(0.1) else (),
        }

    def dense(self, units: int) -> None:
        self.add(ref.Dense, **self.weights((units, self.shape[-1])))

    def dense_block(self) -> None:
        def branch() -> None:
            width = self.shape[-1]
            self.dense(self.whole(1, 12))
            self.trimmings()
            if self.chance(0.25):
                self.dense_block()
            self.dense(width if width < 64 and self.chance(0.7) else self.whole(1, 12))

        self.block(branch, lambda shape: self.dense(shape[-1]))

    def normalization(self) -> None:
        shape, places = self.shape, math.prod(self.shape[1:])
        kinds: list[Any] = [ref.LayerNorm, ref.LayerNorm, ref.RMSNorm]
        if self.batch * places > 1:
            kinds += [ref.BatchNorm] * 4
        if places > 1:
            kinds += [ref.InstanceNorm] * 2
        if groups := [n for n in divisors(shape[0]) if n < math.prod(shape)]:
            kinds += [ref.GroupNorm] * 2
        kind, features = self.pick(kinds), shape[:1]
        given: dict[str, Any] = {"eps": self.pick([1e-5, 1e-3])}
        if issubclass(kind, ref.LayerNorm):
            every = tuple(range(1, len(shape) + 1))
            given["axes"] = axes = self.pick([(-1,), (-1,), (1,), every, every[-2:]])
            features = tuple(shape[axis % (len(shape) + 1) - 1] for axis in axes)
        elif kind is ref.GroupNorm:
            given["groups"] = self.pick(groups)
        elif kind is ref.BatchNorm:
            given["running_mean"] = self.rng.normal(0, 0.5, features)
            given["running_var"] = self.rng.uniform(0.5, 2, features)
            given["trains_on"] = self.pick(["batch"] * 4 + ["running"])
        given["weight"] = self.rng.uniform(0.5, 1.5, features) if self.chance(0.85) else None
        given["bias"] = self.rng.normal(0, 0.2, features) if self.chance(0.85) else None
        self.add(kind, **given)

    def trimmings(self) -> None:
        """What follows a layer with weights."""
        rank = len(self.shape)
        if self.chance(0.35):
            self.normalization()
        if self.chance(0.08):
            self.add(self.pick([ref.Softmax, ref.LogSoftmax]), axis=self.whole(1, rank))
        elif self.chance(0.9):
            self.add(self.pick(ACTIVATIONS))
        if self.chance(0.15):
            self.add(ref.Dropout, whole_channels=rank > 1 and self.chance(0.5))
