"""Optimizers in Keras. PyTorch's conventions are reached by small subclasses.

`shared` holds the arguments that every Keras optimizer takes: the rate, decay and clipping. Where
it also holds an argument of `Prepared`, no stock class will do.
"""

from typing import Any

import keras
import tensorflow as tf
from keras import Optimizer, optimizers

Shared = dict[str, Any]


def plainest(stock: Any, prepared: Any, shared: Shared) -> Any:
    return prepared if "coupled_decay" in shared or "clip_offset" in shared else stock


def sgd(momentum: float, nesterov: bool, lr_position: str, shared: Shared) -> Optimizer:
    kind = plainest(optimizers.SGD, PreparedSGD, shared)
    if momentum and lr_position == "outside":
        kind = LrOutsideSGD
    return kind(momentum=momentum, nesterov=nesterov, **shared)


def adam(
    beta1: float, beta2: float, eps: float, eps_position: str, amsgrad: bool, shared: Shared
) -> Optimizer:
    kind = plainest(optimizers.Adam, PreparedAdam, shared)
    if eps_position == "after_correction":
        kind = LateEpsAdam
    return kind(beta_1=beta1, beta_2=beta2, epsilon=eps, amsgrad=amsgrad, **shared)


def adamw(
    beta1: float, beta2: float, eps: float, eps_position: str, amsgrad: bool, shared: Shared
) -> Optimizer:
    if (
        eps_position == "before_correction"
        and "weight_decay" in shared
        and "clip_offset" not in shared
    ):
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
    return plainest(optimizers.RMSprop, OutsideRMSprop, shared)(**options)


def adagrad(initial_accumulator: float, eps: float, eps_position: str, shared: Shared) -> Optimizer:
    kind = plainest(optimizers.Adagrad, PreparedAdagrad, shared)
    if eps_position == "outside_root":
        kind = OutsideAdagrad
    return kind(initial_accumulator_value=initial_accumulator, epsilon=eps, **shared)


def memory(optimizer: Optimizer, name: str) -> list[Any]:
    """The optimizer's variables of one kind, in the order of the weights that it was built on."""
    own = (v for v in optimizer.variables if not v.name.endswith("_gradient_accumulator"))
    return [variable for variable in own if variable.name.endswith(f"_{name}")]


def is_decayed(optimizer: Optimizer, w: Any) -> bool:
    """Whether an optimizer decays this weight. `exclude_from_weight_decay` has no getter."""
    if optimizer.built:
        return optimizer._use_weight_decay(w)
    return not optimizer._is_excluded_from_weight_decay(w)


class Prepared(Optimizer):
    """Prepares the gradients as PyTorch does.

    `clip_offset` is added to the norm in clipping. Then `coupled_decay` times each weight is added
    to its gradient, unless it is excluded from weight decay.
    """

    def __init__(
        self, *arguments: Any, coupled_decay: float = 0.0, clip_offset: float = 0.0, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self.coupled_decay, self.clip_offset = float(coupled_decay), float(clip_offset)

    def get_config(self) -> dict[str, Any]:
        ours = {"coupled_decay": self.coupled_decay, "clip_offset": self.clip_offset}
        return super().get_config() | ours

    def _clip_gradients(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        """No public method comes between gradient accumulation and the step."""
        limit = self.clipnorm or self.global_clipnorm
        if not (limit and self.clip_offset):
            return super()._clip_gradients(gradients)
        gradients = [tf.convert_to_tensor(g) for g in gradients]
        if self.global_clipnorm:
            norms = [tf.linalg.global_norm(gradients)] * len(gradients)
        else:
            norms = [tf.norm(g) for g in gradients]
        return [
            g * (float(limit) / tf.maximum(norm + self.clip_offset, float(limit)))
            for g, norm in zip(gradients, norms, strict=True)
        ]

    def decayed(self, g: tf.Tensor, w: tf.Variable) -> tf.Tensor:
        g = tf.convert_to_tensor(g)  # an embedding's comes as rows
        return g + w * self.coupled_decay if self.coupled_decay and is_decayed(self, w) else g

    def update_step(self, g: tf.Tensor, w: tf.Variable, lr: tf.Tensor) -> None:
        super().update_step(self.decayed(g, w), w, lr)

    def build(self, weights: list[Any]) -> None:
        super().build(weights)
        self.places = {id(w.value): place for place, w in enumerate(weights)}

    def slot(self, w: tf.Variable, name: str) -> tf.Variable:
        """What the optimizer remembers about a weight."""
        return memory(self, name)[self.places[id(w)]].value


@keras.saving.register_keras_serializable("gradparity")
class PreparedSGD(Prepared, optimizers.SGD):
    """Keras' SGD, with PyTorch's decay and clipping."""


@keras.saving.register_keras_serializable("gradparity")
class PreparedAdam(Prepared, optimizers.Adam):
    """Keras' Adam, with PyTorch's decay and clipping."""


@keras.saving.register_keras_serializable("gradparity")
class PreparedAdagrad(Prepared, optimizers.Adagrad):
    """Keras' Adagrad, with PyTorch's decay and clipping."""


@keras.saving.register_keras_serializable("gradparity")
class LrOutsideSGD(PreparedSGD):
    """Keeps the learning rate out of the velocity, as PyTorch does."""

    def update_step(self, g: tf.Tensor, w: tf.Variable, lr: tf.Tensor) -> None:
        if not self.momentum:
            super().update_step(g, w, lr)
            return
        g, slot = self.decayed(g, w), self.slot(w, "momentum")
        velocity = slot.assign(slot * self.momentum - g)
        direction = velocity * self.momentum - g if self.nesterov else velocity
        w.assign_add(tf.cast(lr, w.dtype) * direction)


@keras.saving.register_keras_serializable("gradparity")
class LateEpsAdam(PreparedAdam):
    """Adds eps after the bias correction, as PyTorch does: the same as a smaller eps before it."""

    def update_step(self, g: tf.Tensor, w: tf.Variable, lr: tf.Tensor) -> None:
        given: float = self.epsilon  # type: ignore[has-type]
        t = tf.cast(self.iterations + 1, w.dtype)
        self.epsilon = tf.sqrt(1 - tf.constant(self.beta_2, w.dtype) ** t) * given
        super().update_step(g, w, lr)
        self.epsilon = given


@keras.saving.register_keras_serializable("gradparity")
class OutsideRMSprop(Prepared, optimizers.RMSprop):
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

        g, lr, eps = self.decayed(g, w), tf.cast(lr, w.dtype), self.epsilon
        square = fade("velocity", self.rho, g * g * (1 - self.rho))
        if self.centered:
            square = square - tf.square(fade("average_gradient", self.rho, g * (1 - self.rho)))
        push = g / (tf.sqrt(square) + eps if self.eps_outside else tf.sqrt(square + eps))
        push = push if self.lr_outside else lr * push
        push = fade("momentum", self.momentum, push) if self.momentum else push
        w.assign_sub(lr * push if self.lr_outside else push)


@keras.saving.register_keras_serializable("gradparity")
class OutsideAdagrad(PreparedAdagrad):
    """Puts eps outside the root, as PyTorch does."""

    def update_step(self, g: tf.Tensor, w: tf.Variable, lr: tf.Tensor) -> None:
        g = self.decayed(g, w)
        square = self.slot(w, "accumulator").assign_add(g * g)
        w.assign_sub(tf.cast(lr, w.dtype) * g / (tf.sqrt(square) + self.epsilon))
