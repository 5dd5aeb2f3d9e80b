"""Optimizers in Keras. PyTorch's conventions are reached by small subclasses.

`shared` holds the arguments that every Keras optimizer takes: the rate, decay and clipping.
"""

from typing import Any

import tensorflow as tf
from keras import Optimizer, optimizers

Shared = dict[str, Any]


def sgd(momentum: float, nesterov: bool, lr_position: str, shared: Shared) -> Optimizer:
    kind = LrOutsideSGD if momentum and lr_position == "outside" else optimizers.SGD
    return kind(momentum=momentum, nesterov=nesterov, **shared)


def adam(
    beta1: float, beta2: float, eps: float, eps_position: str, amsgrad: bool, shared: Shared
) -> Optimizer:
    kind = optimizers.Adam if eps_position == "before_correction" else LateEpsAdam
    return kind(beta_1=beta1, beta_2=beta2, epsilon=eps, amsgrad=amsgrad, **shared)


def adamw(
    beta1: float, beta2: float, eps: float, eps_position: str, amsgrad: bool, shared: Shared
) -> Optimizer:
    if eps_position == "before_correction" and "weight_decay" in shared:
        return optimizers.AdamW(beta_1=beta1, beta_2=beta2, epsilon=eps, amsgrad=amsgrad, **shared)
    return adam(beta1, beta2, eps, eps_position, amsgrad, shared)


def rmsprop(
    rho: float,
    eps: float,
    eps_position: str,
    momentum: float,
    lr_position: str,
    centered: bool,
    shared: Shared,
) -> Optimizer:
    options = {"rho": rho, "epsilon": eps, "momentum": momentum, "centered": centered} | shared
    eps_outside = eps_position == "outside_root"
    lr_outside = momentum > 0 and lr_position == "outside"
    if eps_outside or lr_outside:
        return OutsideRMSprop(eps_outside=eps_outside, lr_outside=lr_outside, **options)
    return optimizers.RMSprop(**options)


def adagrad(initial_accumulator: float, eps: float, eps_position: str, shared: Shared) -> Optimizer:
    kind = optimizers.Adagrad if eps_position == "inside_root" else OutsideAdagrad
    return kind(initial_accumulator_value=initial_accumulator, epsilon=eps, **shared)


def memory(optimizer: Optimizer, name: str) -> list[Any]:
    """The optimizer's variables of one kind, in the order of the weights that it was built on."""
    return [variable for variable in optimizer.variables if variable.name.endswith(f"_{name}")]


class Remembering(Optimizer):
    """Lets `update_step` find what the optimizer remembers about a weight."""

    def build(self, weights: list[Any]) -> None:
        super().build(weights)
        self.places = {id(w.value): place for place, w in enumerate(weights)}

    def slot(self, w: tf.Variable, name: str) -> tf.Variable:
        return memory(self, name)[self.places[id(w)]].value


class LrOutsideSGD(optimizers.SGD, Remembering):
    """Keeps the learning rate out of the velocity, as PyTorch does."""

    def update_step(self, g: tf.Tensor, w: tf.Variable, lr: tf.Tensor) -> None:
        slot = self.slot(w, "momentum")
        velocity = slot.assign(slot * self.momentum - g)
        direction = velocity * self.momentum - g if self.nesterov else velocity
        w.assign_add(tf.cast(lr, w.dtype) * direction)


class LateEpsAdam(optimizers.Adam):
    """Adds eps after the bias correction, as PyTorch does: the same as a smaller eps before it."""

    def update_step(self, g: tf.Tensor, w: tf.Variable, lr: tf.Tensor) -> None:
        given: float = self.epsilon  # type: ignore[has-type]
        t = tf.cast(self.iterations + 1, w.dtype)
        self.epsilon = tf.sqrt(1 - tf.constant(self.beta_2, w.dtype) ** t) * given
        super().update_step(g, w, lr)
        self.epsilon = given


class OutsideRMSprop(optimizers.RMSprop, Remembering):
    """Can put eps outside the root and the learning rate outside the velocity, as PyTorch does."""

    def __init__(self, eps_outside: bool = False, lr_outside: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.eps_outside, self.lr_outside = eps_outside, lr_outside

    def get_config(self) -> dict[str, Any]:
        ours = {"eps_outside": self.eps_outside, "lr_outside": self.lr_outside}
        return super().get_config() | ours

    def update_step(self, g: tf.Tensor, w: tf.Variable, lr: tf.Tensor) -> None:
        def fade(name: str, old_share: float, new: tf.Tensor) -> tf.Tensor:
            slot = self.slot(w, name)
            return slot.assign(slot * old_share + new)

        lr, eps = tf.cast(lr, w.dtype), self.epsilon
        square = fade("velocity", self.rho, g * g * (1 - self.rho))
        if self.centered:
            square = square - tf.square(fade("average_gradient", self.rho, g * (1 - self.rho)))
        push = g / (tf.sqrt(square) + eps if self.eps_outside else tf.sqrt(square + eps))
        push = push if self.lr_outside else lr * push
        push = fade("momentum", self.momentum, push) if self.momentum else push
        w.assign_sub(lr * push if self.lr_outside else push)


class OutsideAdagrad(optimizers.Adagrad, Remembering):
    """Puts eps outside the root, as PyTorch does."""

    def update_step(self, g: tf.Tensor, w: tf.Variable, lr: tf.Tensor) -> None:
        square = self.slot(w, "accumulator").assign_add(g * g)
        w.assign_sub(tf.cast(lr, w.dtype) * g / (tf.sqrt(square) + self.epsilon))


def before_step(
    gradients: list[tf.Tensor],
    weights: list[Any],
    clip: str,
    limit: float,
    offset: float,
    coupled: float,
) -> list[tf.Tensor]:
    """Clips with an offset on the norm, then adds the decay to the gradients, as PyTorch does."""
    if clip == "value":
        gradients = [tf.clip_by_value(g, -limit, limit) for g in gradients]
    elif clip != "none":
        norms = [tf.norm(g) for g in gradients]
        if clip == "global_norm":
            norms = [tf.linalg.global_norm(gradients)] * len(norms)
        gradients = [
            g * (limit / tf.maximum(norm + offset, limit))
            for g, norm in zip(gradients, norms, strict=True)
        ]
    return [g + w.value * coupled for g, w in zip(gradients, weights, strict=True)]
