"""Multi-head self-attention."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .layer import Array, Weighted
from .sequences import Masked
from .softmax import softmax


@dataclass(eq=False)
class SelfAttention(Masked, Weighted):
    """Each step takes a mean of all the steps' values, weighted by how its query fits their keys.

    q, k, v = the three blocks of x @ weight.T + bias, each cut into heads
    p = softmax(q @ k.T * scale), with -inf in place of the scores that a mask hides
    y = (p @ v, with the heads joined) @ output_weight.T + output_bias
    dv = p.T @ dmixed and dp = dmixed @ v.T, where mixed = p @ v
    dscores = p * (dp - sum(dp * p)) * scale, and sum(dp * p) is sum(dmixed * mixed)
    dq = dscores @ k and dk = dscores.T @ q
    """

    kind = "self_attention"
    parameters = ("weight", "bias", "output_weight", "output_bias")

    weight: Array  # [3 * heads * head size, feature]
    output_weight: Array  # [feature, heads * head size]
    bias: Array | None = None
    output_bias: Array | None = None
    heads: int = 1
    causal: bool = False  # a step sees only itself and those before it
    scaled_by: Literal["head", "all_heads", "nothing"] = "head"  # 1 / sqrt of that size
    batch_first: bool = True  # if not, the first axis is read as the steps

    def forward(self, x: Array) -> Array:
        q, k, v = self.projections(self.ordered(x))
        mixed = self.joined(self.probabilities(q, k) @ v)  # [batch, step, heads * head size]
        y = mixed @ self.output_weight.T
        return self.ordered(y if self.output_bias is None else y + self.output_bias)

    def differentiate(self, x: Array, y: Array, dy: Array) -> tuple[Array, dict[str, Array]]:
        x, dy = self.ordered(x), self.ordered(dy)
        q, k, v = self.projections(x)
        p = self.probabilities(q, k)
        mixed, dmixed = p @ v, self.cut(dy @ self.output_weight)  # [batch, head, step, head size]
        dv, dp = p.mT @ dmixed, dmixed @ v.mT
        dscores = p * (dp - (dmixed * mixed).sum(axis=-1, keepdims=True)) * self.scale()
        dq, dk = dscores @ k, dscores.mT @ q
        dprojected = np.concatenate([self.joined(d) for d in (dq, dk, dv)], axis=-1)
        return self.ordered(dprojected @ self.weight), {
            "weight": rows(dprojected).T @ rows(x),
            "bias": rows(dprojected).sum(axis=0),
            "output_weight": rows(dy).T @ rows(self.joined(mixed)),
            "output_bias": rows(dy).sum(axis=0),
        }

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return self.differentiate(x, y, dy)[0]

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        return self.differentiate(x, dy, dy)[1]  # y is not read

    def projections(self, x: Array) -> list[Array]:
        projected = x @ self.weight.T if self.bias is None else x @ self.weight.T + self.bias
        return [self.cut(block) for block in np.split(projected, 3, axis=-1)]

    def probabilities(self, q: Array, k: Array) -> Array:  # [batch, head, query, key]
        scores, steps = q @ k.mT * self.scale(), q.shape[2]
        if self.causal:
            scores = np.where(np.tri(steps, dtype=bool), scores, -np.inf)
        if self.real is not None:
            scores = np.where(self.real[:, None, None, :], scores, -np.inf)
        return softmax(scores)

    def scale(self) -> float:
        width = len(self.weight) // 3
        size = {"head": width // self.heads, "all_heads": width, "nothing": 1}[self.scaled_by]
        return 1 / math.sqrt(size)

    def cut(self, x: Array) -> Array:  # [batch, head, step, head size]
        return x.reshape(*x.shape[:2], self.heads, -1).transpose(0, 2, 1, 3)

    def joined(self, x: Array) -> Array:  # [batch, step, heads * head size]
        return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], -1)

    def ordered(self, x: Array) -> Array:
        return x if self.batch_first else x.transpose(1, 0, 2)


def rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])
