"""KL divergence and the focal losses in Keras. Each is called as loss(target, output)."""

from typing import Any

import keras
import tensorflow as tf
from keras import losses

from .losses import CLIP, Loss, Summed, reduced, share


def kl_divergence(
    reduction: str, scale: float, rank: int, inputs: str, clipped: bool, swapped: bool
) -> Loss:
    if inputs == "probabilities" and clipped and not swapped and scale == 1:
        if reduction == "batch_mean" and rank == 2:
            return losses.KLDivergence()
        if reduction == "sum":
            return losses.KLDivergence(reduction="sum")
    return KLDivergence(reduction, scale, inputs, clipped, swapped)


@keras.saving.register_keras_serializable("gradparity")
class KLDivergence(Summed):
    """With the reference's options, where the built-in does not have them."""

    def __init__(
        self,
        reduce: str = "batch_mean",
        scale: float = 1.0,
        inputs: str = "log_probabilities",
        clipped: bool = False,
        swapped: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(reduce, scale, **options)
        self.inputs, self.clipped, self.swapped = inputs, clipped, swapped

    def call(self, t: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        t = tf.clip_by_value(t, CLIP, 1) if self.clipped else t
        if self.inputs == "probabilities":
            y = tf.math.log(tf.clip_by_value(y, CLIP, 1) if self.clipped else y)
        each = tf.exp(y) * (y - tf.math.log(t)) if self.swapped else tf.math.xlogy(t, t) - t * y
        return tf.reduce_sum(each, -1) * (self.scale * share(self.reduce, y))


def binary_focal(
    reduction: str, scale: float, rank: int, gamma: float, alpha: float | None
) -> Loss:
    options: dict[str, Any] = {"gamma": gamma, "from_logits": True}
    if alpha is not None:
        options |= {"apply_class_balancing": True, "alpha": alpha}
    return reduced(losses.BinaryFocalCrossentropy, reduction, scale, rank, **options)


def focal(reduction: str, scale: float, gamma: float, alpha: float, clipped: bool) -> Loss:
    own = {"sum": "sum", "mean": "sum_over_batch_size"}.get(reduction)
    if own and scale == 1 and clipped:
        return losses.CategoricalFocalCrossentropy(alpha, gamma, from_logits=True, reduction=own)
    return Focal(reduction, scale, gamma, alpha, clipped)


@keras.saving.register_keras_serializable("gradparity")
class Focal(Summed):
    """With the reference's options, where the built-in does not have them."""

    def __init__(
        self,
        reduce: str = "mean",
        scale: float = 1.0,
        gamma: float = 2.0,
        alpha: float = 1.0,
        clipped: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(reduce, scale, **options)
        self.gamma, self.alpha, self.clipped = gamma, alpha, clipped

    def call(self, t: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        p, log_p = tf.nn.softmax(y), tf.nn.log_softmax(y)
        if self.clipped:
            p = tf.clip_by_value(p, CLIP, 1 - CLIP)
            log_p = tf.math.log(p)
        factor = (1 - p) ** self.gamma if self.gamma else 1
        each = -tf.reduce_sum(self.alpha * t * factor * log_p, -1)
        return each * (self.scale * share(self.reduce, each))
