"""Losses in PyTorch. Each is called as loss(output, target)."""

from collections.abc import Callable
from dataclasses import dataclass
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
    return Reduced(loss(reduction="none", **options), reduction, scale)


def summed(each: Tensor, reduction: str, scale: float) -> Tensor:
    return each.sum() * (scale * share_of_sum(reduction, each.numel(), len(each)))


class Reduced(nn.Module):
    """A built-in loss's terms, with one of the reference's reductions."""

    def __init__(self, terms: Loss, reduction: str, scale: float = 1.0) -> None:
        super().__init__()
        self.terms, self.reduction, self.scale = terms, reduction, scale

    def forward(self, y: Tensor, t: Tensor) -> Tensor:
        return summed(self.terms(y, t), self.reduction, self.scale)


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
    return BinaryCrossEntropy(reduction, scale, inputs, label_smoothing, class_weights, saturation)


@dataclass(eq=False)
class BinaryCrossEntropy:
    """With the reference's options, where no built-in has them."""

    reduction: str = "mean"
    scale: float = 1.0
    inputs: str = "logits"
    label_smoothing: float = 0.0
    class_weights: tuple[float, float] | None = None
    saturation: str = "floor"

    def __call__(self, y: Tensor, t: Tensor) -> Tensor:
        builtin = nn.BCEWithLogitsLoss if self.inputs == "logits" else nn.BCELoss
        plain = builtin(reduction="none")
        if self.inputs == "probabilities" and self.saturation == "clip":
            y = y.clamp(CLIP, 1 - CLIP)
        no, yes = self.class_weights or (1, 1)
        t = t * (1 - self.label_smoothing) + self.label_smoothing / 2
        if_yes, if_no = plain(y, torch.ones_like(t)), plain(y, torch.zeros_like(t))
        return summed(yes * t * if_yes + no * (1 - t) * if_no, self.reduction, self.scale)


def cross_entropy(
    reduction: str,
    scale: float,
    inputs: str,
    label_smoothing: float,
    class_weights: tuple[float, ...] | None,
    weighting: str,
    safeguard: str,
    assume_normalized: bool,
    ignore_index: int | None,
    targets: str,
    dtype: torch.dtype,
) -> Loss:
    weight = torch.tensor(class_weights, dtype=dtype) if class_weights else None
    # With class indices and weights, PyTorch's "mean" divides by the sum of the weights.
    its_mean = "weighted_mean" if class_weights and targets == "indices" else "mean"
    if reduction == "weighted_mean" and not class_weights:
        reduction = "mean"
    own = {"sum": "sum", its_mean: "mean"}.get(reduction)
    if own and scale == 1 and weighting == "per_class" and not assume_normalized:
        ignored = -100 if ignore_index is None or targets != "indices" else ignore_index
        shared: Any = {"reduction": own, "ignore_index": ignored}
        if inputs == "logits":
            return nn.CrossEntropyLoss(weight, label_smoothing=label_smoothing, **shared)
        if inputs == "log_probabilities" and targets == "indices" and not label_smoothing:
            return nn.NLLLoss(weight, **shared)
    options = label_smoothing, class_weights, weighting, safeguard, assume_normalized, ignore_index
    return CrossEntropy(reduction, scale, inputs, *options)


@dataclass(eq=False)
class CrossEntropy:
    """With the reference's options, where no built-in has them."""

    reduction: str = "mean"
    scale: float = 1.0
    inputs: str = "logits"
    label_smoothing: float = 0.0
    class_weights: tuple[float, ...] | None = None
    weighting: str = "per_class"
    safeguard: str = "none"
    assume_normalized: bool = False
    ignore_index: int | None = None

    def __call__(self, y: Tensor, t: Tensor) -> Tensor:
        classes = y.shape[-1]
        kept = y.new_ones(y.shape[:-1], dtype=torch.bool)
        if t.ndim < y.ndim:
            kept = kept if self.ignore_index is None else t != self.ignore_index
            t = F.one_hot(t * kept, classes).to(y.dtype)
        weight = y.new_tensor(self.class_weights or [1.0] * classes)
        sample_weight = weight[t.argmax(-1)] * kept
        share = t * (1 - self.label_smoothing) + self.label_smoothing / classes
        share = share * weight if self.weighting == "per_class" else share
        each = -(share * log_probabilities(y, self.inputs, self.safeguard)).sum(-1)
        if self.assume_normalized and self.inputs == "logits":
            # Adds nothing in value, and makes the gradient p - t. The shift keeps it accurate:
            # logsumexp's gradient is exp(y - total), which rounds at the size of the logits.
            total = (y - y.amax(-1, keepdim=True).detach()).logsumexp(-1)
            each = each + (1 - share.sum(-1)) * (total - total.detach())
        each = each * (sample_weight if self.weighting == "per_sample" else kept)
        if self.reduction == "weighted_mean":
            return each.sum() * self.scale / sample_weight.sum()
        if self.reduction == "mean" and self.ignore_index is not None:
            return each.sum() * self.scale / kept.sum().clamp(min=1)
        return summed(each, self.reduction, self.scale)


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
