"""Padding, and the simplest layers of sequences, in Keras. x is [batch, step, feature]."""

from typing import Any

import keras
import tensorflow as tf
from keras import Layer, layers

from .. import Array, Saved, Sizes


def embedding(weight: Array, trains_padding: bool) -> Layer:
    ids, features = weight.shape
    return (layers.Embedding if trains_padding else FixedPaddingEmbedding)(ids, features)


def position_table() -> Layer:
    return PositionTable()


def sequence_mean() -> Layer:
    return layers.GlobalAveragePooling1D()  # which heeds a mask


def real_steps(x: tf.Tensor) -> tf.Tensor:
    """[batch, step]: False at the zeros that a sequence ends in. The first step is always real."""
    is_filled = tf.reduce_any(x != 0, axis=list(range(2, len(x.shape))))
    steps = tf.range(tf.shape(x)[1])
    return steps <= tf.reduce_max(tf.where(is_filled, steps, 0), axis=1, keepdims=True)


@keras.saving.register_keras_serializable("gradparity")
class MaskPadding(Saved, Layer):
    """Gives x the mask of its real steps, unless it has a mask. Keras hands that to the next layer.
    Its own Masking layer would also hide a row of zeros in the middle."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.identity(x)

    def compute_mask(self, x: Any, previous_mask: Any = None) -> Any:
        if previous_mask is None and isinstance(x, keras.KerasTensor):
            return keras.KerasTensor(x.shape[:2], "bool")
        return real_steps(x) if previous_mask is None else previous_mask


@keras.saving.register_keras_serializable("gradparity")
class FixedPaddingEmbedding(Saved, layers.Embedding):
    """The row of id 0 gets no gradient, as with PyTorch's padding_idx=0."""

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        y = super().call(ids)
        return tf.where(ids[..., None] == 0, tf.stop_gradient(y), y)


@keras.saving.register_keras_serializable("gradparity")
class PositionTable(Saved, Layer):
    def build(self, input_shape: Sizes) -> None:
        self.embeddings = self.add_weight(input_shape[1:], "zeros", name="embeddings")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.embeddings

    def compute_mask(self, x: Any, previous_mask: Any = None) -> Any:
        return previous_mask


@keras.saving.register_keras_serializable("gradparity")
class StepsFirst(Saved, layers.Wrapper):
    """Has a layer read [step, batch, feature], as PyTorch's do without batch_first."""

    def build(self, input_shape: Sizes) -> None:
        if not self.layer.built:
            self.layer.build((None, None, input_shape[-1]))

    def call(self, x: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        y = self.layer(tf.transpose(x, (1, 0, 2)), mask=mask)
        return tf.transpose(y, (1, 0, 2)) if len(y.shape) == 3 else y

    def compute_mask(self, x: Any, previous_mask: Any = None) -> None:
        return None
