"""Losses in Keras. Each is called as loss(target, output)."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import losses

from .. import Saved, share_of_sum

Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
CLIP = 1e-7  # Keras keeps probabilities this far from 0 and 1


def reduced(
    loss: Callable[..., Loss], reduction: str, scale: float, rank: int, **options: Any
) -> Loss:
    """A loss with any reduction. Keras always averages over the last axis first, even for "sum"."""
    if reduction == "mean" and scale == 1:
        return loss(**options)
    if reduction == "sum_of_means" and scale == 1 and rank <= 2:
        return loss(reduction="sum", **options)
    return Reduced(loss(reduction=None, **options), reduction, scale)


def share(reduction: str, terms: tf.Tensor) -> float | tf.Tensor:
    samples = terms.shape[0] or tf.cast(tf.shape(terms)[0], terms.dtype)
    return share_of_sum(reduction, samples * terms.shape[1:].num_elements(), samples)


class Summed(Saved, keras.Loss):
    """Gives each sample's part of the loss, for Keras to weigh and sum. `reduce` is one of the
    reference's reductions."""

    def __init__(self, reduce: str = "mean", scale: float = 1.0, **options: Any) -> None:
        options |= {"reduction": "sum", "dtype": options.get("dtype") or keras.config.floatx()}
        super().__init__(**options)
        self.reduce, self.scale = reduce, scale


@keras.saving.register_keras_serializable("gradparity")
class Reduced(Summed):
    """A built-in loss's terms, with any reduction."""

    def __init__(self, terms: Any, reduce: str = "mean", scale: float = 1.0, **options: Any):
        super().__init__(reduce, scale, **options)
        self.terms = losses.get(terms)

    def call(self, t: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return self.terms(t, y) * (y.shape[-1] * self.scale * share(self.reduce, y))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"terms": losses.serialize(self.terms)}


def squared_error(reduction: str, scale: float, rank: int) -> Loss:
    return reduced(losses.MeanSquaredError, reduction, scale, rank)


def absolute_error(reduction: str, scale: float, rank: int) -> Loss:
    return reduced(losses.MeanAbsoluteError, reduction, scale, rank)


def huber(reduction: str, scale: float, rank: int, delta: float, smooth_l1: bool) -> Loss:
    return reduced(
        losses.Huber, reduction, scale / delta if smooth_l1 else scale, rank, delta=delta
    )


def binary_cross_entropy(
    reduction: str,
    scale: float,
    rank: int,
    inputs: str,
    label_smoothing: float,
    class_weights: tuple[float, float] | None,
    saturation: str,
) -> Loss:
    from_logits = inputs == "logits"
    clips = from_logits or saturation == "clip"
    if clips and not class_weights:
        options = {"from_logits": from_logits, "label_smoothing": label_smoothing}
        return reduced(losses.BinaryCrossentropy, reduction, scale, rank, **options)
    return BinaryCrossEntropy(reduction, scale, inputs, label_smoothing, class_weights, saturation)


@keras.saving.register_keras_serializable("gradparity")
class BinaryCrossEntropy(Summed):
    """With the reference's options, where the built-in does not have them."""

    def __init__(
        self,
        reduce: str = "mean",
        scale: float = 1.0,
        inputs: str = "logits",
        label_smoothing: float = 0.0,
        class_weights: tuple[float, float] | None = None,
        saturation: str = "floor",
        **options: Any,
    ) -> None:
        super().__init__(reduce, scale, **options)
        self.inputs, self.label_smoothing = inputs, label_smoothing
        self.class_weights, self.saturation = class_weights, saturation

    def call(self, t: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        no, yes = self.class_weights or (1, 1)
        t = tf.reshape(t, tf.shape(y)) * (1 - self.label_smoothing) + self.label_smoothing / 2
        if_yes, if_no = self.plain(tf.ones_like(t), y), self.plain(tf.zeros_like(t), y)
        each = yes * t * if_yes + no * (1 - t) * if_no
        total = tf.reduce_sum(each, -1) if len(y.shape) > 1 else each
        return total * (self.scale * share(self.reduce, y))

    def plain(self, t: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        if self.inputs == "probabilities" and self.saturation == "floor":
            return floored(t, y)
        return losses.binary_crossentropy(t[..., None], y[..., None], self.inputs == "logits")


def floored(t: tf.Tensor, p: tf.Tensor) -> tf.Tensor:
    """PyTorch's BCELoss. It floors its value and its gradient in different places, so the value
    comes from one expression and the gradient from another."""
    log_yes, log_no = tf.maximum(tf.math.log(p), -100), tf.maximum(tf.math.log(1 - p), -100)
    variance = tf.maximum(p * (1 - p), float(np.float32(1e-12)))
    bowl = tf.square(p - t) / (2 * tf.stop_gradient(variance))
    return tf.stop_gradient(-t * log_yes - (1 - t) * log_no) + (bowl - tf.stop_gradient(bowl))


def cross_entropy(
    reduction: str,
    scale: float,
    inputs: str,
    label_smoothing: float,
    class_weights: tuple[float, ...] | None,
    weighting: str,
    safeguard: str,
    assume_normalized: bool,
    ignore_index: int | None,
    targets: str,
) -> Loss:
    if reduction == "weighted_mean" and not class_weights:
        reduction = "mean"
    own = {"sum": "sum", "mean": "sum_over_batch_size"}.get(reduction)
    if own and scale == 1 and not class_weights and inputs != "log_probabilities":
        logits = inputs == "logits"
        sparse_fits = logits or (safeguard == "clip_then_rescale" and not label_smoothing)
        gradient_fits = targets == "distributions" or assume_normalized
        dense_fits = gradient_fits if logits else safeguard == "rescale_then_clip"
        if targets == "indices" and sparse_fits:
            return losses.SparseCategoricalCrossentropy(
                logits, ignore_index, reduction=own, label_smoothing=label_smoothing
            )
        if targets != "indices" and dense_fits:
            return losses.CategoricalCrossentropy(logits, label_smoothing, reduction=own)
    options = label_smoothing, class_weights, weighting, safeguard, assume_normalized, ignore_index
    return CrossEntropy(reduction, scale, inputs, *options, sparse=targets == "indices")


@keras.saving.register_keras_serializable("gradparity")
class CrossEntropy(Summed):
    """With the reference's options, where no built-in has them. `sparse` targets are labels."""

    def __init__(
        self,
        reduce: str = "mean",
        scale: float = 1.0,
        inputs: str = "logits",
        label_smoothing: float = 0.0,
        class_weights: tuple[float, ...] | None = None,
        weighting: str = "per_class",
        safeguard: str = "none",
        assume_normalized: bool = False,
        ignore_index: int | None = None,
        sparse: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(reduce, scale, **options)
        self.inputs, self.label_smoothing, self.safeguard = inputs, label_smoothing, safeguard
        self.class_weights, self.weighting = class_weights, weighting
        self.assume_normalized = assume_normalized
        self.ignore_index, self.sparse = ignore_index, sparse

    def call(self, t: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        classes, kept = y.shape[-1], tf.ones(tf.shape(y)[:-1], y.dtype)
        if self.sparse:
            labels = tf.reshape(tf.cast(t, "int64"), tf.shape(y)[:-1])
            if self.ignore_index is not None:
                kept = tf.cast(labels != self.ignore_index, y.dtype)
            t = tf.one_hot(labels, classes, dtype=y.dtype)
        weight = tf.constant(self.class_weights or [1.0] * classes, y.dtype)
        sample_weight = tf.gather(weight, tf.argmax(t, -1)) * kept
        part = t * (1 - self.label_smoothing) + self.label_smoothing / classes
        part = part * weight if self.weighting == "per_class" else part
        if self.assume_normalized and self.inputs == "logits":
            each = tf.nn.softmax_cross_entropy_with_logits(part, y)
        else:
            each = -tf.reduce_sum(part * log_probabilities(y, self.inputs, self.safeguard), -1)
        each = each * (sample_weight if self.weighting == "per_sample" else kept)
        if self.reduce == "weighted_mean":
            return each * self.scale / tf.reduce_sum(sample_weight)
        if self.reduce == "mean" and self.ignore_index is not None:
            return each * self.scale / tf.maximum(tf.reduce_sum(kept), 1)
        each.set_shape(y.shape[:-1])
        return each * (self.scale * share(self.reduce, each))


def log_probabilities(y: tf.Tensor, inputs: str, safeguard: str) -> tf.Tensor:
    match inputs, safeguard:
        case "logits", _:
            return tf.nn.log_softmax(y)
        case "log_probabilities", _:
            return y
        case _, "rescale_then_clip":
            y = y / tf.reduce_sum(y, -1, keepdims=True)
            return tf.math.log(tf.clip_by_value(y, CLIP, 1 - CLIP))
        case _, "clip_then_rescale":
            return tf.nn.log_softmax(tf.math.log(tf.clip_by_value(y, CLIP, 1 - CLIP)))
    return tf.math.log(y)
