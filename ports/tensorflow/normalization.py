"""Normalization in Keras."""

from typing import Any

import keras
import tensorflow as tf
from keras import Layer, layers

from .. import Array, Cumulative, Saved, Sizes


def batch_norm(
    axis: int,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    momentum: float,
    running_variance: str,
    trains_on: str,
    frozen: tuple[str, ...],
) -> Layer:
    shared = {"axis": axis, "epsilon": eps, "scale": weight is not None, "center": bias is not None}
    is_unbiased = running_variance == "unbiased"
    if isinstance(momentum, Cumulative) and is_unbiased and trains_on == "batch":
        return CumulativeBatchNorm(momentum.batches, **shared)
    norm = UnbiasedBatchNorm if is_unbiased else layers.BatchNormalization
    if trains_on == "running":
        norm = FrozenBatchNorm
    elif is_unbiased and {"weight", "bias"} <= set(frozen):
        norm = FixedScaleBatchNorm
    return norm(momentum=1 - momentum, **shared)  # in Keras, the weight of the old value


def layer_norm(
    weight: Array | None, bias: Array | None, eps: float, axes: tuple[int, ...]
) -> Layer:
    return layers.LayerNormalization(
        axis=list(axes), epsilon=eps, scale=weight is not None, center=bias is not None
    )


def rms_norm(weight: Array | None, eps: float, axes: Sizes) -> Layer:
    if weight is not None and list(axes) == [-1]:
        return layers.RMSNormalization(epsilon=eps)
    return GeneralRMSNorm(list(axes), eps, use_scale=weight is not None)


def group_norm(weight: Array | None, bias: Array | None, eps: float, groups: int) -> Layer:
    return layers.GroupNormalization(
        groups, epsilon=eps, scale=weight is not None, center=bias is not None
    )


def instance_norm(weight: Array | None, bias: Array | None, eps: float) -> Layer:
    return group_norm(weight, bias, eps, groups=-1)  # one for each channel


@keras.saving.register_keras_serializable("gradparity")
class GeneralRMSNorm(Saved, Layer):
    """RMSNormalization always has a scale, which fits only the last axes."""

    def __init__(
        self, axis: list[int], epsilon: float = 1e-6, use_scale: bool = True, **options: Any
    ) -> None:
        super().__init__(**options)
        self.axis, self.epsilon, self.use_scale = axis, epsilon, use_scale

    def build(self, input_shape: Sizes) -> None:
        if self.use_scale:
            self.scale = self.add_weight([input_shape[a] for a in self.axis], "ones", name="scale")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        y = x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), self.axis, keepdims=True) + self.epsilon)
        rank = len(x.shape)
        shape = [n if a in self.axis or a - rank in self.axis else 1 for a, n in enumerate(x.shape)]
        return y * tf.reshape(self.scale, shape) if self.use_scale else y


@keras.saving.register_keras_serializable("gradparity")
class FrozenBatchNorm(Saved, layers.BatchNormalization):
    """Uses its running statistics in training too, as a PyTorch layer does after `eval()`."""

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return super().call(x, training=False)


@keras.saving.register_keras_serializable("gradparity")
class UnbiasedBatchNorm(Saved, layers.BatchNormalization):
    """Keeps a running variance that is divided by n - 1, as PyTorch does, and not by n."""

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not (training and self.trainable):
            return super().call(x, training=False)
        variance = self.moving_variance
        n = tf.cast(tf.size(x) // x.shape[self.axis], variance.dtype)
        variance.assign(variance * (n - 1) / n)  # to biased for Keras' update, then back
        y = super().call(x, training=True)
        variance.assign(variance * n / (n - 1))
        return y


@keras.saving.register_keras_serializable("gradparity")
class FixedScaleBatchNorm(UnbiasedBatchNorm):
    """Does not train gamma and beta, yet goes on using the batch's statistics, as a PyTorch layer
    does after `requires_grad_(False)`."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        for variable in self.trainable_weights:
            variable.trainable = False


@keras.saving.register_keras_serializable("gradparity")
class CumulativeBatchNorm(UnbiasedBatchNorm):
    """Keeps the plain average of all batches' statistics, as PyTorch does with `momentum=None`.
    `batches` is how many the statistics that it starts with were made from."""

    is_cumulative = True

    def __init__(self, batches: int = 0, **options: Any) -> None:
        super().__init__(**options | {"momentum": 0.0})
        self.batches = batches

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        start = keras.initializers.Constant(self.batches)
        self.num_batches_tracked = self.add_weight(
            (), start, "int64", trainable=False, name="num_batches_tracked"
        )

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not (training and self.trainable):
            return super().call(x, training=False)
        statistics = self.moving_mean, self.moving_variance
        before = [tf.identity(variable.value) for variable in statistics]
        y = super().call(x, training=True)  # which leaves this batch's own statistics
        self.num_batches_tracked.assign_add(1)
        for variable, old in zip(statistics, before, strict=True):
            variable.assign(old + (variable - old) / tf.cast(self.num_batches_tracked, old.dtype))
        return y
