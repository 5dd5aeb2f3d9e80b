"""A recurrent step that PyTorch has no setting for."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence


class GeneralGRU(nn.GRU):
    """A one-layer nn.GRU that can have Keras' order of gates, and reset before the product."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        gate_order: str = "rzn",
        reset_after: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, **options)
        if self.num_layers != 1:
            raise ValueError("GeneralGRU is one layer: stack several in place of num_layers")
        self.gate_order, self.reset_after = gate_order, reset_after

    def step(self, x: Tensor, h: Tensor, weights: Any) -> Tensor:
        w, u = weights[:2]
        b, c = weights[2:] if self.bias else (None, None)
        order = [self.gate_order.index(gate) for gate in "rzn"]
        x_r, x_z, x_n = (F.linear(x, w, b).chunk(3, -1)[place] for place in order)
        h_r, h_z, h_n = (F.linear(h, u, c).chunk(3, -1)[place] for place in order)
        r, z = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
        reset = r * h_n if self.reset_after else F.linear(r * h, u, c).chunk(3, -1)[2]
        return z * h + (1 - z) * torch.tanh(x_n + reset)

    def forward(self, x: Any, start: Tensor | None = None) -> tuple[Any, Tensor]:
        if isinstance(x, PackedSequence):
            steps, lengths = pad_packed_sequence(x)
            y, last = self.run(steps, lengths.to(steps.device), start)
            return pack_padded_sequence(y, lengths, enforce_sorted=False), last
        steps = x.transpose(0, 1) if self.batch_first else x
        y, last = self.run(steps, torch.full(steps.shape[1:2], len(steps), device=x.device), start)
        return y.transpose(0, 1) if self.batch_first else y, last

    def run(self, x: Tensor, lengths: Tensor, start: Tensor | None) -> tuple[Tensor, Tensor]:
        """x is [step, batch, feature]."""
        outputs, last = [], []
        for direction, weights in enumerate(self.all_weights):
            h = x.new_zeros(x.shape[1], self.hidden_size) if start is None else start[direction]
            states = {}
            for t in reversed(range(len(x))) if direction else range(len(x)):
                states[t] = h = self.step(x[t], h, weights).where(t < lengths[:, None], h)
            outputs.append(torch.stack([states[t] for t in range(len(x))]))
            last.append(h)
        return torch.cat(outputs, dim=-1), torch.stack(last)
