"""Self-attention in Keras."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import Layer, layers

from .. import Array, Saved, Sizes, attention_scale
from .sequences import StepsFirst


def self_attention(
    output_weight: Array,
    bias: Array | None,
    output_bias: Array | None,
    heads: int,
    causal: bool,
    scaled_by: str,
    batch_first: bool,
    dtype: str,
) -> Layer:
    size, biases = output_weight.shape[1] // heads, (bias is not None, output_bias is not None)
    scale = attention_scale(scaled_by, heads, size)
    is_exact = dtype != "float64" or float(np.float32(scale)) == scale  # Keras' scale is a float32
    if biases[0] == biases[1] and scaled_by == "head" and is_exact:
        layer = layers.MultiHeadAttention(heads, size, use_bias=biases[0])
    else:
        layer = GeneralAttention(heads, size, scale, *biases)
    return SelfAttention(layer, causal) if batch_first else StepsFirst(SelfAttention(layer, causal))


@keras.saving.register_keras_serializable("gradparity")
class SelfAttention(Saved, layers.Wrapper):
    """Calls MultiHeadAttention on x alone. In its masks, True means seen."""

    def __init__(self, layer: Layer, causal: bool = False, **options: Any) -> None:
        super().__init__(layer, **options)
        self.causal = causal

    def build(self, input_shape: Sizes) -> None:
        if not self.layer.built:
            self.layer.build(input_shape, input_shape)

    def call(self, x: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        x = tf.identity(x)  # a copy has no mask attached, which would hide padded queries too
        keys = None if mask is None else mask[:, None, :]
        return self.layer(x, x, attention_mask=keys, use_causal_mask=self.causal)

    def compute_mask(self, x: Any, previous_mask: Any = None) -> Any:
        return previous_mask


@keras.saving.register_keras_serializable("gradparity")
class GeneralAttention(Saved, Layer):
    """Is called as MultiHeadAttention is, and takes any scale and choice of biases."""

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        scale: float,
        use_bias: bool = True,
        use_output_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.num_heads, self.key_dim, self.scale = num_heads, key_dim, scale
        self.use_bias, self.use_output_bias = use_bias, use_output_bias

    def build(self, query_shape: Sizes, value_shape: Sizes) -> None:
        def dense(equation: str, before: Sizes, after: Sizes, bias_axes: str | None) -> Layer:
            layer = layers.EinsumDense(
                equation, (None, *after), bias_axes=bias_axes, dtype=self.dtype_policy
            )
            layer.build((None, None, *before))
            return layer

        heads, bias = (self.num_heads, self.key_dim), "hd" if self.use_bias else None
        self.query_dense = dense("btf,fhd->bthd", query_shape[2:], heads, bias)
        self.key_dense = dense("btf,fhd->bthd", value_shape[2:], heads, bias)
        self.value_dense = dense("btf,fhd->bthd", value_shape[2:], heads, bias)
        bias = "f" if self.use_output_bias else None
        self.output_dense = dense("bthd,hdf->btf", heads, query_shape[2:], bias)

    def call(
        self,
        query: tf.Tensor,
        value: tf.Tensor,
        attention_mask: tf.Tensor | None = None,
        use_causal_mask: bool = False,
    ) -> tf.Tensor:
        q, k, v = self.query_dense(query), self.key_dense(value), self.value_dense(value)
        mask = None if attention_mask is None else attention_mask[:, None]  # for every head
        scale = tf.constant(self.scale, q.dtype)
        mixed = keras.ops.dot_product_attention(q, k, v, None, mask, scale, use_causal_mask)
        return self.output_dense(mixed)
