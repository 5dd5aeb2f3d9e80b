"""Recurrent steps with PyTorch's conventions, for keras.layers.RNN to run."""

from typing import Any

import keras
import tensorflow as tf

from .. import Saved, Sizes

State = list[tf.Tensor]


class TwoBiasCell(Saved, keras.Layer):
    """Has a bias for the input's product and another for the state's, each trained. Keras' own
    layers have one, which would move half as fast as the two."""

    gates = 1

    def __init__(
        self, units: int, use_bias: bool = True, use_recurrent_bias: bool = True, **options: Any
    ) -> None:
        super().__init__(**options)
        self.units, self.use_bias, self.use_recurrent_bias = units, use_bias, use_recurrent_bias
        self.state_size = [units]

    def build(self, input_shape: Sizes) -> None:
        width = self.gates * self.units
        self.kernel = self.add_weight((input_shape[-1], width), "glorot_uniform", name="kernel")
        self.recurrent_kernel = self.add_weight(
            (self.units, width), "orthogonal", name="recurrent_kernel"
        )
        if self.use_bias:
            self.bias = self.add_weight((width,), "zeros", name="bias")
        if self.use_recurrent_bias:
            self.recurrent_bias = self.add_weight((width,), "zeros", name="recurrent_bias")

    def from_input(self, x: tf.Tensor) -> tf.Tensor:
        product = tf.matmul(x, self.kernel)
        return product + self.bias if self.use_bias else product

    def from_state(self, h: tf.Tensor) -> tf.Tensor:
        product = tf.matmul(h, self.recurrent_kernel)
        return product + self.recurrent_bias if self.use_recurrent_bias else product


@keras.saving.register_keras_serializable("gradparity")
class SimpleCell(TwoBiasCell):
    def __init__(self, *arguments: Any, activation: str = "tanh", **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.activation = activation

    def call(self, x: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        h = keras.activations.get(self.activation)(self.from_input(x) + self.from_state(state[0]))
        return h, [h]


@keras.saving.register_keras_serializable("gradparity")
class LSTMCell(TwoBiasCell):
    gates = 4

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.state_size = [self.units, self.units]

    def call(self, x: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        h, memory = state
        i, f, g, o = tf.split(self.from_input(x) + self.from_state(h), 4, axis=-1)
        memory = tf.sigmoid(f) * memory + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(memory)
        return h, [h, memory]


@keras.saving.register_keras_serializable("gradparity")
class GRUCell(TwoBiasCell):
    gates = 3

    def __init__(
        self, *arguments: Any, gate_order: str = "rzn", reset_after: bool = True, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self.gate_order, self.reset_after = gate_order, reset_after

    def blocks(self, gates: tf.Tensor) -> list[tf.Tensor]:
        parts = tf.split(gates, 3, axis=-1)
        return [parts[self.gate_order.index(gate)] for gate in "rzn"]

    def call(self, x: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        [h] = state
        x_r, x_z, x_n = self.blocks(self.from_input(x))
        h_r, h_z, h_n = self.blocks(self.from_state(h))
        r, z = tf.sigmoid(x_r + h_r), tf.sigmoid(x_z + h_z)
        reset = r * h_n if self.reset_after else self.blocks(self.from_state(r * h))[2]
        h = z * h + (1 - z) * tf.tanh(x_n + reset)
        return h, [h]
