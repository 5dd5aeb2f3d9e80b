"""Optimizers in PyTorch. Keras' conventions are reached by small subclasses.

`prepared` holds the arguments of `Prepared`. Unless it is empty, no stock class will do.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn, optim

Weights = list[Tensor]
Options = dict[str, Any]
BUILT_IN_OFFSET = 1e-6  # what clip_grad_norm_ adds to the norm


def sgd(
    weights: Weights,
    lr: float,
    momentum: float,
    nesterov: bool,
    lr_position: str,
    coupled: float,
    prepared: Options,
) -> optim.Optimizer:
    kind = PreparedSGD if prepared else optim.SGD
    if momentum and lr_position == "inside":
        kind = LrInsideSGD
    nesterov = nesterov and momentum > 0
    return kind(weights, lr, momentum, weight_decay=coupled, nesterov=nesterov, **prepared)


def adam(
    weights: Weights,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    eps_position: str,
    amsgrad: bool,
    weight_decay: float,
    decay: str,
    prepared: Options,
) -> optim.Optimizer:
    kind = PreparedAdam if prepared else optim.Adam
    if eps_position == "before_correction":
        kind = EarlyEpsAdam
    decoupled = decay == "decoupled"
    return kind(
        weights,
        lr,
        (beta1, beta2),
        eps,
        weight_decay,
        amsgrad,
        decoupled_weight_decay=decoupled,
        **prepared,
    )


def adamw(
    weights: Weights,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    eps_position: str,
    amsgrad: bool,
    weight_decay: float,
    decay: str,
    prepared: Options,
) -> optim.Optimizer:
    if eps_position == "after_correction" and decay == "decoupled" and not prepared:
        return optim.AdamW(weights, lr, (beta1, beta2), eps, weight_decay, amsgrad)
    return adam(
        weights, lr, beta1, beta2, eps, eps_position, amsgrad, weight_decay, decay, prepared
    )


def rmsprop(
    weights: Weights,
    lr: float,
    rho: float,
    eps: float,
    eps_position: str,
    momentum: float,
    lr_position: str,
    centered: bool,
    coupled: float,
    prepared: Options,
) -> optim.Optimizer:
    eps_inside, lr_inside = eps_position == "inside_root", momentum > 0 and lr_position == "inside"
    if eps_inside or lr_inside or prepared:
        return InsideRMSprop(
            weights,
            lr,
            rho,
            eps,
            coupled,
            momentum,
            centered,
            eps_inside=eps_inside,
            lr_inside=lr_inside,
            **prepared,
        )
    return optim.RMSprop(weights, lr, rho, eps, coupled, momentum, centered)


def adagrad(
    weights: Weights,
    lr: float,
    initial_accumulator: float,
    eps: float,
    eps_position: str,
    coupled: float,
    prepared: Options,
) -> optim.Optimizer:
    kind = PreparedAdagrad if prepared else optim.Adagrad
    if eps_position == "inside_root":
        kind = InsideAdagrad
    return kind(
        weights,
        lr,
        weight_decay=coupled,
        initial_accumulator_value=initial_accumulator,
        eps=eps,
        **prepared,
    )


def each_weight(optimizer: optim.Optimizer) -> Iterator[tuple[Any, Tensor, Tensor, Any]]:
    """Counts the step, and gives each weight's settings, itself, its decayed gradient and state."""
    for group in optimizer.param_groups:
        coupled = 0 if group.get("decoupled_weight_decay") else group["weight_decay"]
        for w in group["params"]:
            if w.grad is not None:
                optimizer.state[w]["step"] = optimizer.state[w].get("step", 0) + torch.tensor(1.0)
                g = -w.grad if group["maximize"] else w.grad
                yield group, w, g + coupled * w, optimizer.state[w]


class Prepared(optim.Optimizer):
    """Clips the gradients and decays the weights directly, as Keras' optimizers do.

    `clip` is "none", "value", "norm" (each gradient's own) or "global_norm".
    """

    def __init__(
        self,
        *arguments: Any,
        clip: str = "none",
        clip_limit: float = 1.0,
        clip_offset: float = 0.0,
        decoupled_decay: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self.add_defaults(clip=clip, clip_limit=clip_limit, clip_offset=clip_offset)
        self.add_defaults(decoupled_decay=decoupled_decay)
        self.register_step_pre_hook(before_step)

    def add_defaults(self, **settings: Any) -> None:
        """Settings live in the groups, which is all that pickling and `state_dict` keep."""
        self.defaults |= settings
        for group in self.param_groups:
            group.update(settings | group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_unpickled = not vars(self)  # `load_state_dict` comes here too, and keeps the hooks
        super().__setstate__(state)
        self.add_defaults(**self.defaults)
        if is_unpickled:
            self.register_step_pre_hook(before_step)


class PreparedSGD(Prepared, optim.SGD):
    """PyTorch's SGD, with Keras' decay and clipping."""


class PreparedAdam(Prepared, optim.Adam):
    """PyTorch's Adam, with Keras' decay and clipping."""


class PreparedAdagrad(Prepared, optim.Adagrad):
    """PyTorch's Adagrad, with Keras' decay and clipping."""


class LrInsideSGD(PreparedSGD):
    """Keeps the learning rate inside the velocity, as Keras does."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group, w, g, state in each_weight(self):
            push, momentum = group["lr"] * g, group["momentum"]
            velocity = state["momentum_buffer"] = momentum * state.get("momentum_buffer", 0) + push
            w -= push + momentum * velocity if group["nesterov"] else velocity


class EarlyEpsAdam(PreparedAdam):
    """Adds eps before the bias correction, as Keras does."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group, w, g, state in each_weight(self):
            lr, (beta1, beta2) = group["lr"], group["betas"]
            if group["decoupled_weight_decay"]:
                w *= 1 - lr * group["weight_decay"]
            t = int(state["step"])
            mean = state["exp_avg"] = beta1 * state.get("exp_avg", 0) + (1 - beta1) * g
            square = state["exp_avg_sq"] = beta2 * state.get("exp_avg_sq", 0) + (1 - beta2) * g * g
            if group["amsgrad"]:
                square = state["max_exp_avg_sq"] = square.clamp(min=state.get("max_exp_avg_sq", 0))
            rate = lr * math.sqrt(1 - beta2**t) / (1 - beta1**t)
            w -= rate * mean / (square.sqrt() + group["eps"])


class InsideRMSprop(Prepared, optim.RMSprop):
    """Can put eps inside the root and the learning rate inside the velocity, as Keras does."""

    def __init__(
        self, *arguments: Any, eps_inside: bool = False, lr_inside: bool = False, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self.add_defaults(eps_inside=eps_inside, lr_inside=lr_inside)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group, w, g, state in each_weight(self):
            lr, rho, eps = group["lr"], group["alpha"], group["eps"]
            square = state["square_avg"] = rho * state.get("square_avg", 0) + (1 - rho) * g * g
            if group["centered"]:
                mean = state["grad_avg"] = rho * state.get("grad_avg", 0) + (1 - rho) * g
                square = square - mean * mean
            push = g / ((square + eps).sqrt() if group["eps_inside"] else square.sqrt() + eps)
            push = lr * push if group["lr_inside"] else push
            if group["momentum"]:
                push = group["momentum"] * state.get("momentum_buffer", 0) + push
                state["momentum_buffer"] = push
            w -= push if group["lr_inside"] else lr * push


class InsideAdagrad(PreparedAdagrad):
    """Puts eps inside the root, as Keras does."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group, w, g, state in each_weight(self):
            state["sum"] += g * g
            w -= group["lr"] * g / (state["sum"] + group["eps"]).sqrt()


@torch.no_grad()
def before_step(optimizer: optim.Optimizer, *_: Any) -> None:
    first = optimizer.param_groups[0]
    clip, limit, offset = first["clip"], first["clip_limit"], first["clip_offset"]
    weights = [w for group in optimizer.param_groups for w in group["params"] if w.grad is not None]
    if clip == "value":
        nn.utils.clip_grad_value_(weights, limit)
    elif clip != "none":
        for together in [weights] if clip == "global_norm" else [[w] for w in weights]:
            if offset == BUILT_IN_OFFSET:
                nn.utils.clip_grad_norm_(together, limit)
                continue
            norm = nn.utils.get_total_norm([w.grad for w in together])
            for w in together:
                w.grad *= limit / (norm + offset).clamp(min=limit)
    for group in optimizer.param_groups:
        for w in group["params"] if group["decoupled_decay"] else ():
            if w.grad is not None:
                w *= 1 - group["lr"] * group["decoupled_decay"]
