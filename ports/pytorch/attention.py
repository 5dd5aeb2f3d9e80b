"""Self-attention in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .. import Array, attention_scale
from .sequences import Masked

NAMES = {  # ours, and PyTorch's
    "weight": "in_proj_weight",
    "bias": "in_proj_bias",
    "output_weight": "out_proj.weight",
    "output_bias": "out_proj.bias",
}


def self_attention(
    output_weight: Array,
    bias: Array | None,
    output_bias: Array | None,
    heads: int,
    causal: bool,
    masked: bool,
    scaled_by: str,
    batch_first: bool,
) -> nn.Module:
    features, width = output_weight.shape
    size, biases = width // heads, (bias is not None, output_bias is not None)
    scale = attention_scale(scaled_by, heads, size)
    layer: nn.Module
    if width == features and biases[0] == biases[1] and scaled_by == "head":
        layer = nn.MultiheadAttention(features, heads, bias=biases[0], batch_first=batch_first)
    else:
        layer = GeneralAttention(features, heads, size, scale, *biases, batch_first)
    return SelfAttention(layer, causal, masked)


class SelfAttention(Masked):
    """Calls nn.MultiheadAttention on x alone. In its masks, True means hidden."""

    def __init__(self, layer: nn.Module, causal: bool = False, masked: bool = False) -> None:
        super().__init__(masked)
        self.layer, self.causal = layer, causal

    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        real, steps = self.mask(x, real), x.shape[1 if self.layer.batch_first else 0]
        padding = None if real is None else ~real
        later = x.new_ones(steps, steps, dtype=torch.bool).triu(1) if self.causal else None
        y: Tensor
        y, _ = self.layer(x, x, x, key_padding_mask=padding, need_weights=False, attn_mask=later)
        return y


class GeneralAttention(nn.Module):
    """Called as nn.MultiheadAttention is, it takes any head size, scale and choice of biases."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        head_dim: int,
        scale: float,
        use_bias: bool = True,
        use_output_bias: bool = True,
        batch_first: bool = False,
    ) -> None:
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, head_dim
        self.use_bias, self.use_output_bias = use_bias, use_output_bias
        self.scale, self.batch_first = scale, batch_first
        fused = nn.Linear(embed_dim, 3 * num_heads * head_dim, use_bias)
        self.in_proj_weight, self.in_proj_bias = fused.weight, fused.bias
        self.out_proj = nn.Linear(num_heads * head_dim, embed_dim, use_output_bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = False,
        attn_mask: Tensor | None = None,
    ) -> tuple[Tensor, None]:
        if need_weights:
            raise ValueError("GeneralAttention does not return its weights")
        q, k, v = (self.heads(x, block) for block, x in enumerate((query, key, value)))
        hidden = q.new_zeros(q.shape[2], k.shape[2], dtype=torch.bool)
        if attn_mask is not None:
            hidden = hidden | attn_mask
        if key_padding_mask is not None:
            hidden = hidden | key_padding_mask[:, None, None]
        mixed = F.scaled_dot_product_attention(q, k, v, ~hidden, scale=self.scale)  # True is seen
        y = self.out_proj(mixed.transpose(1, 2).flatten(2))
        return y if self.batch_first else y.transpose(0, 1), None

    def heads(self, x: Tensor, block: int) -> Tensor:  # [batch, head, step, head size]
        x = x if self.batch_first else x.transpose(0, 1)
        bias = self.in_proj_bias.chunk(3)[block] if self.use_bias else None
        projected = F.linear(x, self.in_proj_weight.chunk(3)[block], bias)
        return projected.unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
