"""Recurrent layers in Keras."""

from typing import Any

import keras
from keras import Layer, layers

from .. import Saved, Spec
from .cells import GRUCell, LSTMCell, SimpleCell
from .sequences import StepsFirst


def rnn(spec: Spec, activation: str) -> Layer:
    fits = spec["recurrent_bias"] is None
    return recurrent(layers.SimpleRNN if fits else SimpleCell, spec, activation=activation)


def lstm(spec: Spec) -> Layer:
    return recurrent(layers.LSTM if spec["recurrent_bias"] is None else LSTMCell, spec)


def gru(spec: Spec, gate_order: str, reset_after: bool) -> Layer:
    fits = spec["recurrent_bias"] is None
    if reset_after:  # Keras then holds both biases, in one variable
        states = {
            (spec[name] is None, name in spec["frozen"]) for name in ("bias", "recurrent_bias")
        }
        fits = len(states) == 1
    if fits and gate_order == "zrn":
        return recurrent(layers.GRU, spec, reset_after=reset_after)
    return recurrent(GRUCell, spec, gate_order=gate_order, reset_after=reset_after)


def recurrent(kind: type[Layer], spec: Spec, **options: Any) -> Layer:
    """`kind` is a whole layer, or a cell for Keras' RNN to run."""
    units, use_bias = spec["recurrent_weight"].shape[-1], spec["bias"] is not None
    shows_padding = spec["masked"] and spec["returns"] == "all"
    zeros = shows_padding and spec["padded_output"] == "zeros"
    outputs = {"return_sequences": spec["returns"] == "all", "zero_output_for_mask": zeros}
    if issubclass(kind, layers.RNN):
        layer = kind(units, use_bias=use_bias, **options, **outputs)
    else:
        cell = kind(units, use_bias, spec["recurrent_bias"] is not None, **options)
        layer = layers.RNN(cell, **outputs)
    if spec["bidirectional"]:
        repeats = shows_padding and not zeros
        layer = (RepeatingBidirectional if repeats else layers.Bidirectional)(layer)
    return layer if spec["batch_first"] else StepsFirst(layer)


@keras.saving.register_keras_serializable("gradparity")
class RepeatingBidirectional(Saved, layers.Bidirectional):
    """Repeats the previous output at padding, where Bidirectional always gives zeros."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.forward_layer.zero_output_for_mask = self.backward_layer.zero_output_for_mask = False
