"""Draws a random case from everything that the reference has, with awkward ones on purpose."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ..cases.case import Case, Data, Schedule, Shape, Training
from ..pieces import choices, from_spec, option_fields
from ..run.plan import Plan
from ..run.scratch import Scratch
from ..siblings import reference as ref

T = TypeVar("T")
HEALTHY = 1e12  # no value may be larger, so that sums of squares fit float32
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


def draw_case(seed: int) -> Case:
    """The case with this seed. A draw whose training blows up in the reference is drawn again;
    that is settled before any port sees it, and is the same for both dtypes."""
    draws = (Draw(seed, attempt).case() for attempt in itertools.count())
    return next(case for case in draws if is_healthy(case))


def is_healthy(case: Case) -> bool:
    for dtype in ("float64", "float32"):
        plan, side = Plan(case, dtype), Scratch(case.spec(dtype))
        arrays: list[Any] = []
        for step in range(plan.steps + 1):
            if step:
                record = side.record(plan.batch(step))
                arrays += [*record["values"], *record["deltas"][1:], *record["gradients"].values()]
            values = side.infer(case.data.inputs(..., dtype))
            arrays += [*values, side.score(values[-1], case.data.targets(..., dtype))]
        if not all(np.abs(array).max() < HEALTHY for array in arrays):
            return False
    return True


class Draw:
    def __init__(self, seed: int, attempt: int) -> None:
        self.seed, self.rng = seed, np.random.default_rng([seed, attempt])
        self.coarse = self.chance(0.25)  # few distinct values, which makes exact zeros and ties
        self.batch = self.pick([1, 1, 2, 3, 4, 7, 16])
        self.short_batch = self.batch > 3 and self.chance(0.2)
        self.layers: list[ref.Layer] = []
        self.shapes: list[Shape] = []

    def pick(self, items: Sequence[T]) -> T:
        return items[self.whole(0, len(items) - 1)]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def whole(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def settings(self, kind: Any, **given: Any) -> dict[str, Any]:
        spec = {name: self.pick(values) for name, values in choices(kind).items()}
        for name, field in option_fields(kind).items():
            if field.type is float:
                default: Any = field.default
                spec[name] = self.pick(VALUES.get(name, (default, default * 0.3, default * 2)))
        return {"kind": kind.kind} | spec | given

    def add(self, kind: Any, **given: Any) -> None:
        layer = from_spec(self.settings(kind, **given))
        self.layers.append(layer)
        self.shapes.append(layer.forward(np.zeros((1, *self.shapes[-1]))).shape[1:])

    def weights(self, shape: Shape) -> dict[str, Any]:
        weight, bias = ref.INITIALIZERS["uniform"](shape, self.rng)
        weight *= self.pick([1, 1, 1, 2.5, 10])  # the larger gains saturate units
        if self.coarse:
            weight, bias = self.rng.integers(-2, 3, shape) / 4, np.zeros(shape[0])
        elif self.chance(0.1):
            weight = np.abs(weight)  # sums whose terms all have one sign
        frozen = ("bias",) if self.chance(0.1) else ()
        return {"weight": weight, "bias": bias if self.chance(0.8) else None, "frozen": frozen}

    def dense(self, units: int) -> None:
        self.add(ref.Dense, **self.weights((units, self.shapes[-1][-1])))

    def padding(self, below: tuple[int, int]) -> Any:
        top, bottom, left, right = (self.whole(0, limit - 1) for limit in below for _ in "12")
        return self.pick([(0, 0, 0, 0), "same", (top, top, left, left), (top, bottom, left, right)])

    def conv(self) -> None:
        channels, height, width = self.shapes[-1]
        groups = self.pick([1, *(g for g in range(1, channels + 1) if channels % g == 0)])
        kernel = self.whole(1, min(height, 4)), self.whole(1, min(width, 4))
        dilation = tuple(
            self.pick([1, 1, 2]) if 2 * k - 1 <= room else 1
            for k, room in zip(kernel, (height, width), strict=True)
        )
        self.add(
            ref.Conv2d,
            **self.weights((groups * self.whole(1, 4), channels // groups, *kernel)),
            stride=(self.pick([1, 1, 2, 3]), self.pick([1, 1, 2])),
            dilation=dilation,
            groups=groups,
            padding=self.padding((3, 3)),
        )

    def pool(self) -> None:
        _, height, width = self.shapes[-1]
        size = self.whole(1, min(height, 3)), self.whole(1, min(width, 3))
        stride = self.pick([None, (1, 1), (2, 2), (2, 1)])
        kind = self.pick([ref.MaxPool2d, ref.AvgPool2d])
        self.add(kind, size=size, stride=stride, padding=self.padding(size))

    def normalization(self) -> None:
        shape = self.shapes[-1]
        axes = self.pick([(-1,), (1,), (1, 2, 3), (2, 3)]) if len(shape) == 3 else (-1,)
        by_batch = self.chance(0.6) and self.batch * math.prod(shape[1:]) > 1
        features = shape[:1] if by_batch else tuple(shape[a % (len(shape) + 1) - 1] for a in axes)
        given = {
            "weight": self.rng.uniform(0.5, 1.5, features) if self.chance(0.85) else None,
            "bias": self.rng.normal(0, 0.2, features) if self.chance(0.85) else None,
            "eps": self.pick([1e-5, 1e-3]),
        }
        if not by_batch:
            return self.add(ref.LayerNorm, axes=axes, **given)
        given["running_mean"] = self.rng.normal(0, 0.5, features)
        given["running_var"] = self.rng.uniform(0.5, 2, features)
        return self.add(ref.BatchNorm, trains_on=self.pick(["batch"] * 4 + ["running"]), **given)

    def trimmings(self) -> None:
        """What follows a layer with weights."""
        rank = len(self.shapes[-1])
        if self.chance(0.35):
            self.normalization()
        if self.chance(0.08):
            self.add(self.pick([ref.Softmax, ref.LogSoftmax]), axis=self.whole(1, rank))
        elif self.chance(0.9):
            self.add(self.pick(ACTIVATIONS))
        if self.chance(0.15):
            self.add(ref.Dropout, whole_channels=rank == 3 and self.chance(0.5))

    def body(self) -> None:
        long_sums = self.chance(0.12)
        if self.chance(0.5):
            self.shapes = [(self.whole(1000, 5000) if long_sums else self.whole(1, 12),)]
        else:
            sides = (20, 32) if long_sums else (2, 9)
            self.shapes = [(self.whole(1, 4), self.whole(*sides), self.whole(*sides))]
            for _ in range(self.whole(1, 2)):
                if self.chance(0.15):
                    self.add(ref.Pad2d, padding=tuple(self.whole(0, 2) for _ in range(4)))
                self.conv()
                self.trimmings()
                if self.chance(0.5):
                    self.pool()
            if self.chance(0.1):
                return  # the output is an image
            if self.chance(0.1):
                self.add(ref.Reshape, shape=self.shapes[-1][::-1])
            self.add(
                self.pick([ref.Flatten, ref.Flatten, ref.GlobalAvgPool2d, ref.GlobalMaxPool2d])
            )
        for _ in range(self.whole(0, 2)):
            width = self.shapes[-1][0]
            self.dense(width if width < 64 and self.chance(0.3) else self.whole(1, 12))
            self.trimmings()

    def head(self, samples: int) -> tuple[ref.Loss, ref.Array]:
        """The last layers, with a loss and targets that suit them."""
        image = len(self.shapes[-1]) == 3
        kinds = [*ref.LOSSES.values(), ref.CrossEntropy]
        kind = self.pick([kind for kind in kinds if not (image and kind is ref.CrossEntropy)])
        spec = self.settings(kind)
        classes = self.whole(2 if kind is ref.CrossEntropy else 1, 10)
        if not image:
            self.dense(classes)
        y = self.numbers((samples, *self.shapes[-1]))
        if kind is not ref.CrossEntropy and spec["reduction"] == "weighted_mean":
            spec["reduction"] = "mean"
        if "inputs" in spec:
            binary = kind is ref.BinaryCrossEntropy
            if spec["inputs"] != "logits":
                logs = spec["inputs"] == "log_probabilities"
                self.add(ref.Sigmoid if binary else ref.LogSoftmax if logs else ref.Softmax)
            if self.chance(0.4):
                spec["class_weights"] = tuple(
                    self.rng.uniform(0.2, 3, 2 if binary else classes).tolist()
                )
            labels, soft = self.rng.integers(classes, size=samples), self.rng.random(y.shape)
            forms = [
                labels,
                labels,
                np.eye(classes)[labels],
                soft / soft.sum(-1, keepdims=True),
                soft,
            ]
            y = self.pick([soft.round(), soft] if binary else forms)
        elif self.chance(0.4):
            self.add(self.pick(ACTIVATIONS))
        return from_spec(spec), y

    def numbers(self, shape: Shape) -> ref.Array:
        if self.coarse:
            return self.rng.integers(-2, 3, shape).astype(float)
        if self.chance(0.3):  # like pixels: never negative, and often zero
            return self.rng.random(shape) * (self.rng.random(shape) < self.pick([0.2, 1]))
        return self.rng.normal(size=shape)

    def case(self) -> Case:
        samples = 2 * self.batch + (2 if self.short_batch else self.batch)
        self.body()
        loss, y = self.head(samples)
        x = self.numbers((samples, *self.shapes[0])) * self.pick([0.001, 0.1, 1, 1, 1, 10, 255])
        spec = self.settings(self.pick(list(ref.OPTIMIZERS.values())))
        spec["clip"] = spec["clip"] if self.chance(0.4) else "none"
        spec["nesterov"] = spec.get("nesterov") and spec["momentum"] > 0
        return Case(
            name=f"seed {self.seed}",
            title=f"The sweep's network with seed {self.seed}",
            seed=self.seed,
            layers=self.layers,
            sources=[(i,) for i in range(len(self.layers))],
            shapes=self.shapes,
            loss=loss,
            optimizer=from_spec(spec),
            data=Data(x, y),
            training=Training(batch_size=self.batch, shuffle=self.chance(0.3)),
            schedule=Schedule(kind=self.pick(["constant", "step", "cosine"]), factor=0.5),
        )
