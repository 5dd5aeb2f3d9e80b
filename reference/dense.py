"""The fully connected layer."""

from dataclasses import dataclass

import numpy as np

from .layer import Array, Weighted


@dataclass(eq=False)
class Dense(Weighted):
    """Each neuron takes a weighted sum of all the inputs.

    y[j] = sum over i of weight[j, i] * x[i] + bias[j]
    y = x @ weight.T + bias
    dx = dy @ weight
    dweight = dy.T @ x
    dbias = dy summed over the batch
    """

    kind = "dense"

    weight: Array  # [out, in]
    bias: Array | None = None  # [out]

    def forward(self, x: Array) -> Array:
        y = x @ self.weight.T  # [batch, out]
        return y if self.bias is None else y + self.bias

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return dy @ self.weight  # [batch, in]

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        x = x.reshape(-1, x.shape[-1])  # [rows, in]
        dy = dy.reshape(-1, dy.shape[-1])  # [rows, out]
        return {"weight": np.dot(dy.T, x), "bias": dy.sum(axis=0)}
