"""KL divergence and the focal losses in PyTorch. Each is called as loss(output, target)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .losses import CLIP, Loss, reduced, summed


def kl_divergence(reduction: str, scale: float, inputs: str, clipped: bool, swapped: bool) -> Loss:
    if inputs == "probabilities" or clipped or swapped:
        return KLDivergence(reduction, scale, inputs, clipped, swapped)
    if reduction == "batch_mean" and scale == 1:
        return nn.KLDivLoss(reduction="batchmean")
    return reduced(nn.KLDivLoss, reduction, scale)


@dataclass(eq=False)
class KLDivergence:
    """With the reference's options, where the built-in does not have them."""

    reduction: str = "batch_mean"
    scale: float = 1.0
    inputs: str = "log_probabilities"
    clipped: bool = False
    swapped: bool = False

    def __call__(self, y: Tensor, t: Tensor) -> Tensor:
        t = t.clamp(CLIP, 1) if self.clipped else t
        if self.inputs == "probabilities":
            y = (y.clamp(CLIP, 1) if self.clipped else y).log()
        if self.swapped:
            each = F.kl_div(t.log(), y, reduction="none", log_target=True)
        else:
            each = F.kl_div(y, t, reduction="none")
        return summed(each, self.reduction, self.scale)


def binary_focal(reduction: str, scale: float, gamma: float, alpha: float | None) -> Loss:
    return BinaryFocal(reduction, scale, gamma, alpha)


@dataclass(eq=False)
class BinaryFocal:
    """PyTorch has no focal loss. This is the form of torchvision's sigmoid_focal_loss."""

    reduction: str = "mean"
    scale: float = 1.0
    gamma: float = 2.0
    alpha: float | None = None

    def __call__(self, y: Tensor, t: Tensor) -> Tensor:
        p = torch.sigmoid(y)
        miss = t * (1 - p) + (1 - t) * p
        each = miss**self.gamma * F.binary_cross_entropy_with_logits(y, t, reduction="none")
        if self.alpha is not None:
            each = each * (self.alpha * t + (1 - self.alpha) * (1 - t))
        return summed(each, self.reduction, self.scale)


def focal(reduction: str, scale: float, gamma: float, alpha: float, clipped: bool) -> Loss:
    return Focal(reduction, scale, gamma, alpha, clipped)


@dataclass(eq=False)
class Focal:
    """PyTorch has no focal loss."""

    reduction: str = "mean"
    scale: float = 1.0
    gamma: float = 2.0
    alpha: float = 1.0
    clipped: bool = False

    def __call__(self, y: Tensor, t: Tensor) -> Tensor:
        p, log_p = y.softmax(-1), y.log_softmax(-1)
        if self.clipped:
            p = p.clamp(CLIP, 1 - CLIP)
            log_p = p.log()
        each = -(self.alpha * t * (1 - p) ** self.gamma * log_p).sum(-1)
        return summed(each, self.reduction, self.scale)
