"""Batch and layer normalization in Keras."""

import keras
import tensorflow as tf
from keras import Layer, layers

from .. import Array


def batch_norm(
    axis: int,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    momentum: float,
    running_variance: str,
    trains_on: str,
) -> Layer:
    norm = layers.BatchNormalization if running_variance == "biased" else UnbiasedBatchNorm
    return (FrozenBatchNorm if trains_on == "running" else norm)(
        axis=axis,
        momentum=1 - momentum,  # in Keras, the weight of the old value
        epsilon=eps,
        scale=weight is not None,
        center=bias is not None,
    )


def layer_norm(
    weight: Array | None, bias: Array | None, eps: float, axes: tuple[int, ...]
) -> Layer:
    return layers.LayerNormalization(
        axis=list(axes), epsilon=eps, scale=weight is not None, center=bias is not None
    )


@keras.saving.register_keras_serializable("gradparity")
class FrozenBatchNorm(layers.BatchNormalization):
    """Uses its running statistics in training too, as a PyTorch layer does after `eval()`."""

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return super().call(x, training=False)


@keras.saving.register_keras_serializable("gradparity")
class UnbiasedBatchNorm(layers.BatchNormalization):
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
