"""Layers that shift and scale their input to mean 0 and variance 1, then apply a learned scale."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from .layer import Array, Mode, Weighted
from .windows import place_axes

Axes = tuple[int, ...]


def other_axes(x: Array, axes: Axes) -> Axes:
    return tuple(axis for axis in range(x.ndim) if axis not in axes)


@dataclass(eq=False)
class Normalization(Weighted):
    """What the norms share. They differ in the axes that they average over."""

    weight: Array | None = None  # gamma
    bias: Array | None = None  # beta
    eps: float = 1e-5

    def feature_axes(self, x: Array) -> Axes:
        """The axes along which the weight and bias vary."""
        raise NotImplementedError

    def averaged_axes(self, x: Array) -> Axes:
        raise NotImplementedError

    def mean(self, x: Array) -> Array:
        """Shaped to broadcast against x."""
        return x.mean(axis=self.averaged_axes(x), keepdims=True)

    def moments(self, x: Array) -> tuple[Array, Array]:
        mean = self.mean(x)
        return mean, self.mean(np.square(x - mean))

    def standardize(self, x: Array) -> tuple[Array, Array]:
        mean, variance = self.moments(x)
        std = np.sqrt(variance + self.eps)
        return (x - mean) / std, std

    def spread(self, per_feature: Array, x: Array) -> Array:
        """`per_feature`, shaped to broadcast against x."""
        return np.expand_dims(per_feature, other_axes(x, self.feature_axes(x)))

    def scaled(self, x: Array) -> Array:
        return x if self.weight is None else x * self.spread(self.weight, x)

    def forward(self, x: Array) -> Array:
        y = self.scaled(self.standardize(x)[0])
        return y if self.bias is None else y + self.spread(self.bias, x)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        z, std = self.standardize(x)
        dz = self.scaled(dy)
        return (dz - self.mean(dz) - z * self.mean(dz * z)) / std

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        shared = other_axes(x, self.feature_axes(x))
        z, _ = self.standardize(x)
        return {"weight": (dy * z).sum(axis=shared), "bias": dy.sum(axis=shared)}


@dataclass(eq=False)
class BatchNorm(Normalization):
    """Normalises each channel over the batch. At inference it uses running statistics.

    z = (x - mean) / std, where std = sqrt(variance + eps)
    y = weight * z + bias
    dx = (dz - mean(dz) - z * mean(dz * z)) / std, where dz = weight * dy
    dweight = sum(dy * z)
    dbias = sum(dy)
    running = (1 - momentum) * running + momentum * this batch's value
    """

    kind = "batch_norm"
    statistics = ("running_mean", "running_var")

    running_mean: Array = field(kw_only=True)  # [channel]
    running_var: Array = field(kw_only=True)  # [channel]
    momentum: float = 0.1  # the weight of the new value
    running_variance: Literal["unbiased", "biased"] = "unbiased"  # divided by n - 1, or by n
    trains_on: Literal["batch", "running"] = "batch"  # the statistics used during training
    training: bool = field(default=False, init=False)

    def feature_axes(self, x: Array) -> Axes:
        return (1,)

    def averaged_axes(self, x: Array) -> Axes:
        return other_axes(x, (1,))

    def prepare(self, x: Array, mode: Mode) -> None:
        self.training = mode.training

    def uses_batch(self) -> bool:
        return self.training and self.trains_on == "batch"

    def moments(self, x: Array) -> tuple[Array, Array]:
        if self.uses_batch():
            return super().moments(x)
        return self.spread(self.running_mean, x), self.spread(self.running_var, x)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        if self.uses_batch():
            return super().backward(x, y, dy)
        return self.scaled(dy) / self.standardize(x)[1]  # running statistics do not depend on x

    def next_statistics(self, x: Array) -> dict[str, Array]:
        if not self.uses_batch():
            return {"running_mean": self.running_mean, "running_var": self.running_var}
        mean, variance = (moment.reshape(-1) for moment in self.moments(x))
        if self.running_variance == "unbiased":
            n = x.size // x.shape[1]
            variance = variance * n / (n - 1)
        return {
            "running_mean": (1 - self.momentum) * self.running_mean + self.momentum * mean,
            "running_var": (1 - self.momentum) * self.running_var + self.momentum * variance,
        }


@dataclass(eq=False)
class LayerNorm(Normalization):
    """Normalises each sample over its own features, in training and at inference alike.

    z = (x - mean) / std, where std = sqrt(variance + eps)
    y = weight * z + bias
    dx = (dz - mean(dz) - z * mean(dz * z)) / std, where dz = weight * dy
    dweight = sum(dy * z)
    dbias = sum(dy)
    """

    kind = "layer_norm"

    axes: Axes = (-1,)

    def feature_axes(self, x: Array) -> Axes:
        return tuple(sorted(axis % x.ndim for axis in self.axes))

    def averaged_axes(self, x: Array) -> Axes:
        return self.feature_axes(x)


@dataclass(eq=False)
class RMSNorm(LayerNorm):
    """Layer norm without the mean: it only divides by the size of the features.

    z = x / rms, where rms = sqrt(mean(x^2) + eps)
    y = weight * z
    dx = (dz - z * mean(dz * z)) / rms, where dz = weight * dy
    dweight = sum(dy * z)
    """

    kind = "rms_norm"
    parameters = ("weight",)

    bias: None = field(default=None, init=False)
    eps: float = 1e-6

    def standardize(self, x: Array) -> tuple[Array, Array]:
        rms = np.sqrt(self.mean(np.square(x)) + self.eps)
        return x / rms, rms

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        z, rms = self.standardize(x)
        dz = self.scaled(dy)
        return (dz - z * self.mean(dz * z)) / rms


@dataclass(eq=False)
class InstanceNorm(Normalization):
    """Normalises each channel of each sample over its own pixels.

    z = (x - mean) / std, where std = sqrt(variance + eps)
    y = weight * z + bias
    dx = (dz - mean(dz) - z * mean(dz * z)) / std, where dz = weight * dy
    dweight = sum(dy * z)
    dbias = sum(dy)
    """

    kind = "instance_norm"

    def feature_axes(self, x: Array) -> Axes:
        return (1,)

    def averaged_axes(self, x: Array) -> Axes:
        return place_axes(x)


@dataclass(eq=False)
class GroupNorm(Normalization):
    """Normalises each sample over each group of neighbouring channels, with all their pixels.

    z = (x - mean) / std, where std = sqrt(variance + eps)
    y = weight * z + bias
    dx = (dz - mean(dz) - z * mean(dz * z)) / std, where dz = weight * dy
    dweight = sum(dy * z)
    dbias = sum(dy)
    """

    kind = "group_norm"

    groups: int = 1

    def feature_axes(self, x: Array) -> Axes:
        return (1,)

    def mean(self, x: Array) -> Array:
        grouped = x.reshape(len(x), self.groups, -1)  # [batch, group, its channels and pixels]
        return np.broadcast_to(grouped.mean(axis=2, keepdims=True), grouped.shape).reshape(x.shape)
