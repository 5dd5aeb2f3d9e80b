"""Losses in PyTorch. Each is called as loss(output, target)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .. import share_of_sum

Loss = Callable[[Tensor, Tensor], Tensor]
CLIP = 1e-7  # Keras keeps probabilities this far from 0 and 1


def reduced(loss: Callable[..., Loss], reduction: str, scale: float, **options: Any) -> Loss:
    """A loss with any reduction. PyTorch itself has "mean" and "sum", both over every term."""
    if reduction in ("mean", "sum") and scale == 1:
        return loss(reduction=reduction, **options)
    return summed(loss(reduction="none", **options), reduction, scale)


def summed(terms: Loss, reduction: str, scale: float) -> Loss:
    def loss(output: Tensor, target: Tensor) -> Tensor:
        each = terms(output, target)
        return each.sum() * (scale * share_of_sum(reduction, each.numel(), len(each)))

    return loss


def squared_error(reduction: str, scale: float) -> Loss:
    return reduced(nn.MSELoss, reduction, scale)


def absolute_error(reduction: str, scale: float) -> Loss:
    return reduced(nn.L1Loss, reduction, scale)


def huber(reduction: str, scale: float, delta: float, smooth_l1: bool) -> Loss:
    if smooth_l1:
        return reduced(nn.SmoothL1Loss, reduction, scale, beta=delta)
    return reduced(nn.HuberLoss, reduction, scale, delta=delta)


def binary_cross_entropy(
    reduction: str,
    scale: float,
    inputs: str,
    label_smoothing: float,
    class_weights: tuple[float, float] | None,
    saturation: str,
) -> Loss:
    builtin = nn.BCEWithLogitsLoss if inputs == "logits" else nn.BCELoss
    clips = inputs == "probabilities" and saturation == "clip"
    if not (label_smoothing or class_weights or clips):
        return reduced(builtin, reduction, scale)
    plain = builtin(reduction="none")
    no, yes = class_weights or (1, 1)

    def terms(y: Tensor, t: Tensor) -> Tensor:
        y = y.clamp(CLIP, 1 - CLIP) if clips else y
        t = t * (1 - label_smoothing) + label_smoothing / 2
        if_yes, if_no = plain(y, torch.ones_like(t)), plain(y, torch.zeros_like(t))
        return yes * t * if_yes + no * (1 - t) * if_no

    return summed(terms, reduction, scale)


def cross_entropy(
    reduction: str,
    scale: float,
    inputs: str,
    label_smoothing: float,
    class_weights: tuple[float, ...] | None,
    weighting: str,
    safeguard: str,
    assume_normalized: bool,
    targets: str,
    dtype: torch.dtype,
) -> Loss:
    weight = torch.tensor(class_weights, dtype=dtype) if class_weights else None
    # With class indices and weights, PyTorch's "mean" divides by the sum of the weights.
    its_mean = "weighted_mean" if class_weights and targets == "indices" else "mean"
    own = {"sum": "sum", its_mean: "mean"}.get(reduction)
    if own and scale == 1 and weighting == "per_class" and not assume_normalized:
        if inputs == "logits":
            return nn.CrossEntropyLoss(weight, reduction=own, label_smoothing=label_smoothing)
        if inputs == "log_probabilities" and targets == "indices" and not label_smoothing:
            return nn.NLLLoss(weight, reduction=own)

    def loss(y: Tensor, t: Tensor) -> Tensor:
        classes = y.shape[-1]
        t = F.one_hot(t, classes).to(y.dtype) if t.ndim < y.ndim else t
        share = t * (1 - label_smoothing) + label_smoothing / classes
        if weight is not None and weighting == "per_class":
            share = share * weight
        each = -(share * log_probabilities(y, inputs, safeguard)).sum(-1)
        if assume_normalized and inputs == "logits":
            # Adds nothing in value, and makes the gradient p - t. The shift keeps it accurate:
            # logsumexp's gradient is exp(y - total), which rounds at the size of the logits.
            total = (y - y.amax(-1, keepdim=True).detach()).logsumexp(-1)
            each = each + (1 - share.sum(-1)) * (total - total.detach())
        if weight is not None and weighting == "per_sample":
            each = each * weight[t.argmax(-1)]
        if weight is not None and reduction == "weighted_mean":
            return each.sum() * scale / weight[t.argmax(-1)].sum()
        return each.sum() * (scale * share_of_sum(reduction, each.numel(), len(each)))

    return loss


def log_probabilities(y: Tensor, inputs: str, safeguard: str) -> Tensor:
    match inputs, safeguard:
        case "logits", _:
            return y.log_softmax(-1)
        case "log_probabilities", _:
            return y
        case _, "rescale_then_clip":
            return (y / y.sum(-1, keepdim=True)).clamp(CLIP, 1 - CLIP).log()
        case _, "clip_then_rescale":
            return y.clamp(CLIP, 1 - CLIP).log().log_softmax(-1)
    return y.log()
