"""One step of each recurrent layer, and its derivative.

In the formulas W and b are the weight and the bias, and U and c the recurrent ones. h is the
state before the step, and h' the state after it.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .activations import sigmoid
from .layer import Array
from .recurrence import Recurrent, State, StepGradients, Weights


def through_gates(dz: Array, h: Array, w: Weights, *others: Array) -> StepGradients:
    """From the gradient at z = a + h @ U.T + c. `others` is that at the rest of the state."""
    return StepGradients(dz, (dz @ w.recurrent_weight, *others), dz.T @ h, dz.sum(axis=0))


@dataclass(eq=False)
class RNN(Recurrent):
    """The simple recurrent layer: a dense layer that also reads its own last output.

    h' = tanh(z), where z = W x + b + U h + c
    dz = dh' * (1 - h'^2)
    dh = dz @ U and dx = dz @ W
    dU = dz.T @ h and dW = dz.T @ x, summed over the steps
    """

    kind = "rnn"
    gates = 1

    activation: Literal["tanh", "relu"] = "tanh"

    def step(self, a: Array, state: State, w: Weights) -> State:
        z = a + state[0] @ w.recurrent_weight.T + w.recurrent_bias
        return (np.tanh(z) if self.activation == "tanh" else np.maximum(z, 0),)

    def step_back(self, a: Array, state: State, w: Weights, dnext: State) -> StepGradients:
        [new_h], [dh] = self.step(a, state, w), dnext
        dz = dh * (1 - new_h * new_h) if self.activation == "tanh" else np.where(new_h > 0, dh, 0)
        return through_gates(dz, state[0], w)


@dataclass(eq=False)
class LSTM(Recurrent):
    """Keeps a memory m, and has gates that write to it (i), keep it (f) and read it (o).

    i, f, g, o = sigmoid, sigmoid, tanh and sigmoid of the four blocks of W x + b + U h + c
    m' = f * m + i * g
    h' = o * tanh(m')
    dm' += dh' * o * (1 - tanh(m')^2)
    di = dm' * g, df = dm' * m, dg = dm' * i, do = dh' * tanh(m'), dm = dm' * f
    """

    kind = "lstm"
    gates = 4
    state_size = 2

    def open_gates(self, a: Array, h: Array, w: Weights) -> tuple[Array, ...]:
        z = a + h @ w.recurrent_weight.T + w.recurrent_bias
        z = z.reshape(len(z), 4, -1).transpose(1, 0, 2)  # [gate, batch, hidden]
        (i, f, _, o), g = sigmoid(z), np.tanh(z[2])
        return i, f, g, o

    def step(self, a: Array, state: State, w: Weights) -> State:
        h, m = state
        i, f, g, o = self.open_gates(a, h, w)
        m = f * m + i * g
        return o * np.tanh(m), m

    def step_back(self, a: Array, state: State, w: Weights, dnext: State) -> StepGradients:
        (h, m), (dh, dm) = state, dnext
        i, f, g, o = self.open_gates(a, h, w)
        squashed = np.tanh(f * m + i * g)
        dm = dm + dh * o * (1 - squashed * squashed)
        dz = [
            dm * g * i * (1 - i),
            dm * m * f * (1 - f),
            dm * i * (1 - g * g),
            dh * squashed * o * (1 - o),
        ]
        return through_gates(np.concatenate(dz, axis=-1), h, w, dm * f)


@dataclass(eq=False)
class GRU(Recurrent):
    """Mixes its state with a new one n. One gate resets the state for that (r), one keeps it (z).

    r, z = sigmoid of their blocks of W x + b + U h + c
    n = tanh(W x + b + r * (U h + c)), or tanh(W x + b + U (r * h) + c) without reset_after
    h' = z * h + (1 - z) * n
    dz = dh' * (h - n) and dn = dh' * (1 - z)
    dh = dh' * z, plus what comes back through U
    """

    kind = "gru"
    gates = 3

    gate_order: Literal["rzn", "zrn"] = "rzn"  # of the blocks in each array
    reset_after: bool = True  # whether r acts after the product with U, or before it

    def blocks(self, array: Array, axis: int = -1) -> list[Array]:
        """Those of r, z and n."""
        parts = np.split(array, 3, axis=axis)
        return [parts[self.gate_order.index(gate)] for gate in "rzn"]

    def joined(self, blocks: list[Array], axis: int = -1) -> Array:
        return np.concatenate([blocks["rzn".index(gate)] for gate in self.gate_order], axis=axis)

    def open_gates(self, a: Array, h: Array, w: Weights) -> tuple[Array, ...]:
        """r, z, n, and the recurrent product in n."""
        (a_r, a_z, a_n), (c_r, c_z, c_n) = self.blocks(a), self.blocks(w.recurrent_bias)
        u_r, u_z, u_n = self.blocks(w.recurrent_weight, axis=0)
        r, z = sigmoid(a_r + h @ u_r.T + c_r), sigmoid(a_z + h @ u_z.T + c_z)
        if self.reset_after:
            product = h @ u_n.T + c_n
            return r, z, np.tanh(a_n + r * product), product
        product = (r * h) @ u_n.T + c_n
        return r, z, np.tanh(a_n + product), product

    def step(self, a: Array, state: State, w: Weights) -> State:
        [h] = state
        _, z, n, _ = self.open_gates(a, h, w)
        return (z * h + (1 - z) * n,)

    def step_back(self, a: Array, state: State, w: Weights, dnext: State) -> StepGradients:
        [h], [dh] = state, dnext
        r, z, n, product = self.open_gates(a, h, w)
        u_r, u_z, u_n = self.blocks(w.recurrent_weight, axis=0)
        da_z, da_n = dh * (h - n) * z * (1 - z), dh * (1 - z) * (1 - n * n)
        if self.reset_after:
            dproduct, read = da_n * r, h
            dr, through_n = da_n * product, dproduct @ u_n
        else:
            dproduct, read = da_n, r * h
            dread = dproduct @ u_n
            dr, through_n = dread * h, dread * r
        da_r = dr * r * (1 - r)
        return StepGradients(
            a=self.joined([da_r, da_z, da_n]),
            state=(dh * z + da_r @ u_r + da_z @ u_z + through_n,),
            recurrent_weight=self.joined([da_r.T @ h, da_z.T @ h, dproduct.T @ read], axis=0),
            recurrent_bias=self.joined([da_r, da_z, dproduct]).sum(axis=0),
        )
