"""Runs a cell over the steps of a sequence, and backpropagates through time. The cells are in
cells.py."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from .layer import Array, Weighted
from .sequences import Masked

State = tuple[Array, ...]  # what a cell keeps from step to step, each [batch, hidden]. h is first


class Weights(NamedTuple):
    """Of one direction, or their gradients. Each is a stack of one block for each gate."""

    weight: Array  # [gates * hidden, in]
    recurrent_weight: Array  # [gates * hidden, hidden]
    bias: Array  # [gates * hidden]
    recurrent_bias: Array  # [gates * hidden]


class StepGradients(NamedTuple):
    a: Array  # at the input's part of the gates
    state: State  # at the state before the step
    recurrent_weight: Array
    recurrent_bias: Array


@dataclass(eq=False)
class Recurrent(Masked, Weighted):
    """With `bidirectional`, each array is a stack of two, and the second reads from the end."""

    parameters = Weights._fields
    gates: ClassVar[int]
    state_size: ClassVar[int] = 1  # how many arrays the state is

    weight: Array
    recurrent_weight: Array
    bias: Array | None = None
    recurrent_bias: Array | None = None  # PyTorch has this second bias, and Keras only in a GRU
    returns: Literal["all", "last"] = "all"  # every step's h, or only the last
    bidirectional: bool = False
    padded_output: Literal["zeros", "previous"] = "zeros"  # what a masked layer gives at padding
    batch_first: bool = True  # if not, the first axis is read as the steps

    def step(self, a: Array, state: State, w: Weights) -> State:
        """The next state. `a` is the input's part of the gates: x[t] @ weight.T + bias."""
        raise NotImplementedError

    def step_back(self, a: Array, state: State, w: Weights, dnext: State) -> StepGradients:
        """From the gradient at the next state."""
        raise NotImplementedError

    def forward(self, x: Array) -> Array:
        x, outputs = self.ordered(x), []
        for w, steps in self.directions(x):
            states = self.states(x @ w.weight.T + w.bias, w, steps)
            h = {t: self.shown(t, state[0]) for t, state in zip(steps, states[1:], strict=True)}
            if self.returns == "last":
                outputs.append(states[-1][0])  # [batch, hidden]
            else:
                outputs.append(np.stack([h[t] for t in sorted(h)], axis=1))  # [batch, step, hidden]
        return self.ordered(np.concatenate(outputs, axis=-1))

    def states(self, a: Array, w: Weights, steps: range) -> list[State]:
        """The state before each step, and then the last. Padding leaves it as it was."""
        zeros = np.zeros_like(a, shape=(len(a), w.recurrent_weight.shape[1]))
        states: list[State] = [(zeros,) * self.state_size]
        for t in steps:
            parts = zip(self.step(a[:, t], states[-1], w), states[-1], strict=True)
            states.append(tuple(self.if_real(t, new, old) for new, old in parts))
        return states

    def through_time(self, x: Array, dy: Array, w: Weights, steps: range) -> tuple[Array, Weights]:
        """One direction's dx, and the gradients of its weights."""
        a = x @ w.weight.T + w.bias  # [batch, step, gates * hidden]
        states, back = self.states(a, w, steps), {}
        dstate = states[0] if self.returns == "all" else (dy, *states[0][1:])  # zeros, or dy at h
        for t, state in reversed(list(zip(steps, states, strict=False))):
            if self.returns == "all":
                dstate = (dstate[0] + self.shown(t, dy[:, t]), *dstate[1:])
            dnext = tuple(self.if_real(t, d, 0) for d in dstate)
            back[t] = self.step_back(a[:, t], state, w, dnext)
            parts = zip(back[t].state, dstate, strict=True)
            dstate = tuple(self.if_real(t, stepped, skipped) for stepped, skipped in parts)
        da = np.stack([back[t].a for t in sorted(back)], axis=1)
        return da @ w.weight, Weights(
            weight=da.reshape(-1, da.shape[-1]).T @ x.reshape(-1, x.shape[-1]),
            recurrent_weight=sum(each.recurrent_weight for each in back.values()),  # type: ignore[arg-type]
            bias=da.sum(axis=(0, 1)),
            recurrent_bias=sum(each.recurrent_bias for each in back.values()),  # type: ignore[arg-type]
        )

    def differentiate(self, x: Array, y: Array, dy: Array) -> tuple[Array, dict[str, Array]]:
        x, directions = self.ordered(x), self.directions(self.ordered(x))
        halves = np.split(self.ordered(dy), len(directions), axis=-1)
        found = [self.through_time(x, d, *each) for d, each in zip(halves, directions, strict=True)]
        if not self.bidirectional:
            [(dx, dw)] = found
            return self.ordered(dx), dw._asdict()
        (dx, dw), (reverse_dx, reverse_dw) = found
        stacked = Weights(*(np.stack(two) for two in zip(dw, reverse_dw, strict=True)))
        return self.ordered(dx + reverse_dx), stacked._asdict()

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return self.differentiate(x, y, dy)[0]

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        return self.differentiate(x, dy, dy)[1]  # y is not read

    def directions(self, x: Array) -> list[tuple[Weights, range]]:
        """The weights of each, and the steps in its order. A missing bias is zeros."""
        zeros = np.zeros_like(self.weight, shape=self.weight.shape[:-1])
        arrays = [self.arrays().get(name, zeros) for name in Weights._fields]
        steps = range(x.shape[1])
        if not self.bidirectional:
            return [(Weights(*arrays), steps)]
        forwards, backwards = (Weights(*(array[n] for array in arrays)) for n in (0, 1))
        return [(forwards, steps), (backwards, steps[::-1])]

    def if_real(self, t: int, value: Array, otherwise: Array | float) -> Array:
        return value if self.real is None else np.where(self.real[:, t, None], value, otherwise)

    def shown(self, t: int, h: Array) -> Array:
        return self.if_real(t, h, 0) if self.padded_output == "zeros" else h

    def ordered(self, x: Array) -> Array:
        return x if self.batch_first or x.ndim == 2 else x.transpose(1, 0, 2)
