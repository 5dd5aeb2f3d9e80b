"""Optimizers: how a gradient g moves a weight w.

An optimizer holds settings only. What it remembers about a weight is a `State`, made by `start`
and passed back to `step`, which changes it and the weight in place. To spare a copy of every
gradient at every step, it may overwrite g too.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from .layer import Array
from .options import Options

State = dict[str, Array]

OPTIMIZERS: dict[str, type["Optimizer"]] = {}


@dataclass(eq=False, kw_only=True)
class Optimizer(Options):
    """What all optimizers share: the penalty, then clipping, then weight decay, then the step."""

    kind: ClassVar[str]

    lr: float = 0.001
    l2: float = 0.0  # adds l2 * sum(w^2) to the loss
    l2_on: Literal["matrices", "all"] = "matrices"  # "matrices" spares biases and other vectors
    clip: Literal["none", "value", "norm", "global_norm"] = "none"
    clip_limit: float = 1.0
    clip_offset: float = 0.0  # added to the norm before dividing by it
    weight_decay: float = 0.0
    decay: Literal["coupled", "decoupled"] = "coupled"  # added to g, or taken straight off w

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            OPTIMIZERS[cls.kind] = cls

    def start(self, w: Array) -> State:
        return {}

    def change(self, g: Array, state: State, t: int) -> Array:
        """What to subtract from the weight at step t (counted from 1). It may overwrite g."""
        raise NotImplementedError

    def penalizes(self, w: Array) -> bool:
        return bool(self.l2) and (self.l2_on == "all" or w.ndim > 1)

    def penalty(self, w: Array) -> Array | float:
        return self.l2 * np.square(w).sum() if self.penalizes(w) else 0.0

    def penalized(self, w: Array, g: Array) -> Array:
        return g + 2 * self.l2 * w if self.penalizes(w) else g

    def clipped(self, gradients: list[Array]) -> list[Array]:
        if self.clip == "none":
            return gradients
        if self.clip == "value":
            return [np.clip(g, -self.clip_limit, self.clip_limit) for g in gradients]
        squares = [np.square(g).sum() for g in gradients]
        if self.clip == "global_norm":
            squares = [sum(squares)] * len(squares)
        return [
            g * (self.clip_limit / np.maximum(np.sqrt(square) + self.clip_offset, self.clip_limit))
            for g, square in zip(gradients, squares, strict=True)
        ]

    def step(self, w: Array, g: Array, state: State, t: int) -> None:
        if self.weight_decay and self.decay == "coupled":
            g = g + self.weight_decay * w
        elif self.weight_decay:
            w -= self.lr * self.weight_decay * w
        w -= self.change(g, state, t)


@dataclass(eq=False, kw_only=True)
class WithMomentum(Optimizer):
    """An optimizer that can keep a velocity: a fading sum of its past steps."""

    momentum: float = 0.0
    # Whether lr multiplies the velocity, or is held inside it. This matters when lr changes.
    lr_position: Literal["outside", "inside"] = "outside"

    def start(self, w: Array) -> State:
        return {"velocity": np.zeros_like(w)} if self.momentum else {}

    def with_momentum(self, g: Array, state: State, nesterov: bool = False) -> Array:
        push = self.lr * g if self.lr_position == "inside" else g
        velocity = state["velocity"] = self.momentum * state["velocity"] + push
        direction = push + self.momentum * velocity if nesterov else velocity
        return direction if self.lr_position == "inside" else self.lr * direction


@dataclass(eq=False, kw_only=True)
class SGD(WithMomentum):
    """Gradient descent, with momentum if asked.

    w = w - lr * g
    with momentum: velocity = momentum * velocity + g, and w = w - lr * velocity
    with Nesterov's: w = w - lr * (g + momentum * velocity)
    """

    kind = "sgd"

    nesterov: bool = False

    def change(self, g: Array, state: State, t: int) -> Array:
        if not self.momentum:
            g *= self.lr  # lr * g, without a copy of g
            return g
        return self.with_momentum(g, state, self.nesterov)


@dataclass(eq=False, kw_only=True)
class Adam(Optimizer):
    """Divides a running mean of the gradient by the root of a running mean of its square.

    mean = beta1 * mean + (1 - beta1) * g
    square = beta2 * square + (1 - beta2) * g^2
    w = w - lr * (mean / (1 - beta1^t)) / (sqrt(square / (1 - beta2^t)) + eps)
    """

    kind = "adam"

    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    eps_position: Literal["after_correction", "before_correction"] = "after_correction"
    amsgrad: bool = False  # divide by the largest square so far

    def start(self, w: Array) -> State:
        names = ("mean", "square", "peak") if self.amsgrad else ("mean", "square")
        return {name: np.zeros_like(w) for name in names}

    def corrections(self, t: int) -> tuple[float, float]:
        """The running means start at zero, so early on they are too small by these factors."""
        return 1 - self.beta1**t, 1 - self.beta2**t

    def change(self, g: Array, state: State, t: int) -> Array:
        mean = state["mean"] = self.beta1 * state["mean"] + (1 - self.beta1) * g
        square = state["square"] = self.beta2 * state["square"] + (1 - self.beta2) * np.square(g)
        if self.amsgrad:
            square = state["peak"] = np.maximum(state["peak"], square)
        mean_correction, square_correction = self.corrections(t)
        # The formula above, with the root of the second correction multiplied through.
        root_correction = square_correction**0.5
        eps = self.eps * root_correction if self.eps_position == "after_correction" else self.eps
        return self.lr * root_correction / mean_correction * mean / (np.sqrt(square) + eps)


@dataclass(eq=False, kw_only=True)
class AdamW(Adam):
    """Adam, with weight decay kept out of the running means.

    w = w - lr * weight_decay * w, then Adam's step
    """

    kind = "adamw"

    weight_decay: float = 0.01
    decay: Literal["coupled", "decoupled"] = "decoupled"


def root(square: Array, eps: float, eps_position: str) -> Array:
    return np.sqrt(square + eps) if eps_position == "inside_root" else np.sqrt(square) + eps


@dataclass(eq=False, kw_only=True)
class RMSprop(WithMomentum):
    """Divides the gradient by the root of a running mean of its square.

    square = rho * square + (1 - rho) * g^2
    w = w - lr * g / (sqrt(square) + eps)
    """

    kind = "rmsprop"

    lr: float = 0.01
    rho: float = 0.99
    eps: float = 1e-8
    eps_position: Literal["outside_root", "inside_root"] = "outside_root"
    centered: bool = False  # divide by the gradient's standard deviation instead

    def start(self, w: Array) -> State:
        names = ("square", "mean") if self.centered else ("square",)
        return super().start(w) | {name: np.zeros_like(w) for name in names}

    def change(self, g: Array, state: State, t: int) -> Array:
        square = state["square"] = self.rho * state["square"] + (1 - self.rho) * np.square(g)
        if self.centered:
            mean = state["mean"] = self.rho * state["mean"] + (1 - self.rho) * g
            square = np.maximum(square - np.square(mean), 0)  # rounding can take it below 0
        g = g / root(square, self.eps, self.eps_position)
        return self.with_momentum(g, state) if self.momentum else self.lr * g


@dataclass(eq=False, kw_only=True)
class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares so far.

    square = square + g^2
    w = w - lr * g / (sqrt(square) + eps)
    """

    kind = "adagrad"

    lr: float = 0.01
    initial_accumulator: float = 0.0
    eps: float = 1e-10
    eps_position: Literal["outside_root", "inside_root"] = "outside_root"

    def start(self, w: Array) -> State:
        return {"square": np.zeros_like(w) + self.initial_accumulator}

    def change(self, g: Array, state: State, t: int) -> Array:
        square = state["square"] = state["square"] + np.square(g)
        return self.lr * g / root(square, self.eps, self.eps_position)
