"""Recurrent layers in PyTorch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .. import Spec
from .cells import GeneralGRU
from .sequences import Masked

NAMES = {  # ours, and PyTorch's
    "weight": "weight_ih_l0",
    "recurrent_weight": "weight_hh_l0",
    "bias": "bias_ih_l0",
    "recurrent_bias": "bias_hh_l0",
}


def rnn(spec: Spec, activation: str) -> nn.Module:
    return recurrent(nn.RNN, spec, nonlinearity=activation)


def lstm(spec: Spec) -> nn.Module:
    return recurrent(nn.LSTM, spec)


def gru(spec: Spec, gate_order: str, reset_after: bool) -> nn.Module:
    if gate_order == "rzn" and reset_after:
        return recurrent(nn.GRU, spec)
    return recurrent(GeneralGRU, spec, gate_order=gate_order, reset_after=reset_after)


def recurrent(kind: type[nn.RNNBase], spec: Spec, **options: Any) -> nn.Module:
    absent = [name for name in ("bias", "recurrent_bias") if spec[name] is None]
    layer = kind(
        input_size=spec["weight"].shape[-1],
        hidden_size=spec["recurrent_weight"].shape[-1],
        bias=len(absent) < 2,
        batch_first=spec["batch_first"],
        bidirectional=spec["bidirectional"],
        **options,
    )
    without = absent[0] if len(absent) == 1 else None
    padded_output = spec["padded_output"] if spec["masked"] else "zeros"
    return Recurrent(layer, spec["returns"], spec["masked"], padded_output, without)


class Recurrent(Masked):
    """Calls nn.RNN, nn.LSTM or nn.GRU, which return every step's output and the last state.

    They have two biases or none, so the one that this is `without` stays at zero.
    """

    def __init__(
        self,
        layer: nn.RNNBase,
        returns: str = "all",
        masked: bool = False,
        padded_output: str = "zeros",
        without: str | None = None,
    ) -> None:
        super().__init__(masked)
        self.layer, self.returns = layer, returns
        self.padded_output, self.without = padded_output, without
        for name, parameter in layer.named_parameters():
            if without and name.startswith(NAMES[without]):
                nn.init.zeros_(parameter).requires_grad_(False)

    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        real, first = self.mask(x, real), self.layer.batch_first
        if real is None:
            y, state = self.layer(x)
        else:
            packed = pack_padded_sequence(x, real.sum(1).cpu(), first, enforce_sorted=False)
            y, state = self.layer(packed)
            y, _ = pad_packed_sequence(y, first, total_length=real.shape[1])  # with zeros
        h = state[0] if isinstance(state, tuple) else state  # [direction, batch, hidden]
        if self.returns == "last":
            return torch.cat(list(h), dim=-1)
        if real is not None and self.padded_output == "previous":
            # The reverse direction starts in the padding, where its state is still zero.
            kept = torch.cat([h[0], *torch.zeros_like(h[1:])], dim=-1)
            return (
                y.where(real[..., None], kept[:, None])
                if first
                else y.where(real.T[..., None], kept)
            )
        return y
