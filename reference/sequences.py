"""What layers of sequences share, and the simplest of them. x is [batch, step, feature]."""

from dataclasses import dataclass, field

import numpy as np

from .layer import Array, Layer, Mode, Weighted


def real_steps(x: Array) -> Array:
    """[batch, step]: False at the padding, which is the zeros that a sequence ends in. The first
    step is always real. x holds an id or a row of features for each step."""
    is_filled = (x != 0).reshape(*x.shape[:2], -1).any(axis=-1)
    is_filled[:, 0] = True
    return np.logical_or.accumulate(is_filled[:, ::-1], axis=1)[:, ::-1]


@dataclass(eq=False)
class Masked(Layer):
    """A layer that can pass over the padding in the network's input."""

    masked: bool = field(default=False, kw_only=True)
    real: Array | None = field(default=None, init=False)  # [batch, step]. None: every step

    def prepare(self, x: Array, mode: Mode) -> None:
        self.real = real_steps(mode.network_input) if self.masked else None


@dataclass(eq=False)
class Embedding(Weighted):
    """Looks up a row of features for each id.

    y = weight[x]
    dweight[i] = dy summed over the places where x is i
    dx = 0, since an id is no quantity
    """

    kind = "embedding"
    parameters = ("weight",)

    weight: Array  # [ids, feature]
    trains_padding: bool = True  # if not, the row of id 0 gets no gradient

    def ids(self, x: Array) -> Array:
        ids = np.asarray(x).astype(int)
        if (ids != x).any() or ids.min() < 0 or ids.max() >= len(self.weight):
            raise ValueError(f"ids must be whole numbers from 0 to {len(self.weight) - 1}")
        return ids

    def forward(self, x: Array) -> Array:
        return self.weight[self.ids(x)]

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return np.zeros(x.shape, dy.dtype)

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        ids, dy = self.ids(x).ravel(), dy.reshape(x.size, -1)  # [places], [places, feature]
        dweight = np.zeros_like(dy, shape=self.weight.shape)
        for i in np.unique(ids):
            if i != 0 or self.trains_padding:
                dweight[i] = dy[ids == i].sum(axis=0)
        return {"weight": dweight}


@dataclass(eq=False)
class PositionTable(Weighted):
    """Adds a learned row to each step, so that attention can tell the steps apart.

    y[t] = x[t] + weight[t]
    dx = dy
    dweight = dy summed over the batch
    """

    kind = "position_table"
    parameters = ("weight",)

    weight: Array  # [step, feature]

    def forward(self, x: Array) -> Array:
        return x + self.weight

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return dy

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        return {"weight": dy.sum(axis=0)}


@dataclass(eq=False)
class SequenceMean(Masked):
    """Takes the mean over the steps, giving [batch, feature].

    y = sum over the real steps of x[t] / their count
    dx[t] = dy / count at the real steps, and 0 at the padding
    """

    kind = "sequence_mean"

    def counted(self, x: Array) -> Array:  # [batch, step, 1]
        real = np.ones(x.shape[:2]) if self.real is None else self.real
        return real[..., None].astype(x.dtype)

    def forward(self, x: Array) -> Array:
        counted = self.counted(x)
        return (x * counted).sum(axis=1) / counted.sum(axis=1)

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        counted = self.counted(x)
        return dy[:, None] * counted / counted.sum(axis=1, keepdims=True)
