"""Losses in Keras. Each is called as loss(target, output)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from keras import losses

from .. import share_of_sum

Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
CLIP = 1e-7  # Keras keeps probabilities this far from 0 and 1


def reduced(
    loss: Callable[..., Loss], reduction: str, scale: float, rank: int, **options: Any
) -> Loss:
    """A loss with any reduction. Keras always averages over the last axis first, even for "sum"."""
    if reduction == "mean" and scale == 1:
        return loss(**options)
    total = loss(reduction="sum", **options)
    if reduction == "sum_of_means" and scale == 1 and rank <= 2:
        return total
    return lambda t, y: total(t, y) * (y.shape[-1] * scale * share(reduction, y))


def share(reduction: str, terms: tf.Tensor) -> float | tf.Tensor:
    samples = terms.shape[0] or tf.cast(tf.shape(terms)[0], terms.dtype)
    return share_of_sum(reduction, samples * terms.shape[1:].num_elements(), samples)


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
    no, yes = class_weights or (1, 1)

    def plain(t: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        if clips:
            return losses.binary_crossentropy(t[..., None], y[..., None], from_logits)
        return floored(t, y)

    def loss(t: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        t = tf.reshape(tf.cast(t, y.dtype), tf.shape(y))
        t = t * (1 - label_smoothing) + label_smoothing / 2
        each = yes * t * plain(tf.ones_like(t), y) + no * (1 - t) * plain(tf.zeros_like(t), y)
        return tf.reduce_sum(each) * (scale * share(reduction, each))

    return loss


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
    targets: str,
) -> Loss:
    own = {"sum": "sum", "mean": "sum_over_batch_size"}.get(reduction)
    if own and scale == 1 and not class_weights and inputs != "log_probabilities":
        logits = inputs == "logits"
        sparse_fits = not label_smoothing and (logits or safeguard == "clip_then_rescale")
        gradient_fits = targets == "distributions" or assume_normalized
        dense_fits = gradient_fits if logits else safeguard == "rescale_then_clip"
        if targets == "indices" and sparse_fits:
            return losses.SparseCategoricalCrossentropy(logits, reduction=own)
        if targets != "indices" and dense_fits:
            return losses.CategoricalCrossentropy(logits, label_smoothing, reduction=own)

    def loss(t: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        classes = y.shape[-1]
        if targets == "indices":
            t = tf.one_hot(tf.reshape(tf.cast(t, "int64"), tf.shape(y)[:-1]), classes)
        t = tf.cast(t, y.dtype)
        weight = tf.constant(class_weights or [1.0] * classes, y.dtype)
        sample_weight = tf.gather(weight, tf.argmax(t, -1))
        part = t * (1 - label_smoothing) + label_smoothing / classes
        part = part * weight if weighting == "per_class" else part
        if assume_normalized and inputs == "logits":
            each = tf.nn.softmax_cross_entropy_with_logits(part, y)
        else:
            each = -tf.reduce_sum(part * log_probabilities(y, inputs, safeguard), -1)
        each = each * sample_weight if weighting == "per_sample" else each
        if reduction == "weighted_mean":
            return tf.reduce_sum(each) * scale / tf.reduce_sum(sample_weight)
        return tf.reduce_sum(each) * (scale * share(reduction, each))

    return loss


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
