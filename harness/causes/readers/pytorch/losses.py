"""Guesses what a PyTorch loss is, in the reference's terms."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ....names import name_of
from ....pieces import Spec

REDUCTIONS = {"sum": "sum", "batchmean": "batch_mean"}


def read_loss(function: Callable[..., Any], kwargs: Any) -> Spec | None:
    """PyTorch's loss functions pass all their options on by name."""
    name, weight = name_of(function), kwargs.get("weight")
    weights = tuple(weight.tolist()) if isinstance(weight, Tensor) and weight.ndim == 1 else None
    positive = kwargs.get("pos_weight")
    binary = (1.0, float(positive)) if positive is not None and positive.numel() == 1 else None
    smoothing = {"label_smoothing": kwargs.get("label_smoothing", 0.0), "class_weights": weights}
    if kwargs.get("ignore_index", -100) != -100:  # the default counts only if a label has it
        smoothing["ignore_index"] = kwargs["ignore_index"]
    known: dict[str, Spec] = {
        "mse_loss": {"kind": "squared_error"},
        "l1_loss": {"kind": "absolute_error"},
        "huber_loss": {"kind": "huber", "delta": kwargs.get("delta")},
        "smooth_l1_loss": {"kind": "huber", "delta": kwargs.get("beta"), "smooth_l1": True},
        "binary_cross_entropy": {"kind": "binary_cross_entropy", "inputs": "probabilities"},
        "binary_cross_entropy_with_logits": {
            "kind": "binary_cross_entropy",
            "class_weights": binary,
        },
        "cross_entropy": {"kind": "cross_entropy"} | smoothing,
        "nll_loss": {"kind": "cross_entropy", "inputs": "log_probabilities"} | smoothing,
        "kl_div": {"kind": "kl_divergence"},
    }
    if name not in known:
        return None
    return known[name] | {"reduction": REDUCTIONS.get(kwargs.get("reduction"), "mean")}
