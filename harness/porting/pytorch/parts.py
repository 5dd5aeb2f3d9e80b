"""Functions and classes that a converted PyTorch model's source may hold."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def pad_same(
    x: Tensor, window: tuple[int, ...], stride: tuple[int, ...], value: float = 0
) -> Tensor:
    """Keras' "same" padding, which with a stride depends on the size of x."""
    margins: list[int] = []
    for length, reach, step in zip(x.shape[2:], window, stride, strict=True):
        total = max((length - 1) // step * step + reach - length, 0)
        margins = [total // 2, total - total // 2, *margins]
    return F.pad(x, margins, value=value)


def future(query: Tensor, key: Tensor) -> Tensor:
    """[query, key]: True where the key comes later."""
    return query.new_ones(query.shape[1], key.shape[1], dtype=torch.bool).triu(1)


def run_masked(
    layer: nn.RNNBase, x: Tensor, mask: Tensor, start: Any = None, repeat: bool = False
) -> Any:
    """Skips the steps where the mask is False, as Keras does. Packing alone skips only the last.
    At a skipped step the output is zero, or with `repeat` that of the step before."""
    lengths, seen = mask.sum(1), mask.cumsum(1)
    x = x.take_along_dim((~mask).argsort(dim=1, stable=True)[..., None], 1)
    packed = pack_padded_sequence(
        x, lengths.clamp(min=1).cpu(), batch_first=True, enforce_sorted=False
    )
    y, last = layer(packed, start)
    y, _ = pad_packed_sequence(y, batch_first=True, total_length=mask.shape[1])
    outputs = []
    for half, place in zip(
        y.split(layer.hidden_size, -1), (seen - 1, seen - mask.long()), strict=False
    ):
        is_shown = (place >= 0) & (place < lengths[:, None]) if repeat else mask
        place = place.clamp(0, mask.shape[1] - 1)
        outputs.append(half.take_along_dim(place[..., None], 1) * is_shown[..., None])
    has_run = lengths[:, None] > 0
    if isinstance(last, tuple):
        last = tuple(
            new.where(has_run, old) for new, old in zip(last, start or (0, 0), strict=True)
        )
    else:
        last = last.where(has_run, 0 if start is None else start)
    return torch.cat(outputs, -1), last


class KerasAttention(nn.Module):
    """nn.MultiheadAttention ties the size of its heads to its width, and has no mask of queries.
    In `mask`, which is [batch, query, key], True means seen."""

    def __init__(
        self,
        features: int,
        heads: int,
        head_size: int,
        scale: float | None = None,
        dropout: float = 0.0,
        bias: bool = True,
        output_bias: bool = True,
    ) -> None:
        super().__init__()
        self.heads, self.scale = heads, head_size**-0.5 if scale is None else scale
        self.query = nn.Linear(features, heads * head_size, bias)
        self.key = nn.Linear(features, heads * head_size, bias)
        self.value = nn.Linear(features, heads * head_size, bias)
        self.output = nn.Linear(heads * head_size, features, output_bias)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        q, k, v = self.cut(self.query(query)), self.cut(self.key(key)), self.cut(self.value(value))
        scores = q @ k.mT * self.scale
        if mask is not None:
            scores = scores.where(mask[:, None], torch.finfo(scores.dtype).min)
        shares = scores.softmax(-1)
        if mask is not None and self.dropout.p:  # only then does Keras zero a row that sees nothing
            shares = shares * mask[:, None]
        return self.output((self.dropout(shares) @ v).transpose(1, 2).flatten(2))

    def cut(self, x: Tensor) -> Tensor:  # [batch, head, step, head size]
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)
