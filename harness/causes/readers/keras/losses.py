"""Guesses what a Keras loss is, in the reference's terms."""

from typing import Any

import keras
import numpy as np

from ....names import name_of
from ....pieces import Spec
from ....siblings import load_port, ports

LOSSES = {
    "meansquarederror": "squared_error",
    "meanabsoluteerror": "absolute_error",
    "huber": "huber",
    "binarycrossentropy": "binary_cross_entropy",
    "categoricalcrossentropy": "cross_entropy",
    "kldivergence": "kl_divergence",
    "binaryfocalcrossentropy": "binary_focal",
    "categoricalfocalcrossentropy": "focal",
    "sparsecategoricalcrossentropy": "cross_entropy",
}
ours = load_port("tensorflow", "losses")
OURS = {ours.CrossEntropy: "cross_entropy", ours.BinaryCrossEntropy: "binary_cross_entropy"}
REDUCTIONS = {"sum": "sum_of_means"}


def read_loss(loss: Any) -> Spec | None:
    if spec := ports.label_of(loss):
        return spec
    if type(loss) in OURS:
        return loss.get_config() | {"kind": OURS[type(loss)], "reduction": loss.reduce}
    loss = keras.losses.get(loss) if isinstance(loss, str) else loss
    if (name := name_of(loss).lower().replace("_", "")) not in LOSSES:
        return None
    config = loss.get_config() if isinstance(loss, keras.Loss) else {}
    if LOSSES[name] == "kl_divergence":
        reduction = "sum" if config.get("reduction") == "sum" else "batch_mean"
        return {
            "kind": LOSSES[name],
            "reduction": reduction,
            "inputs": "probabilities",
            "clipped": True,
        }
    is_balanced = config.get("apply_class_balancing") or LOSSES[name] == "focal"
    alpha = config.get("alpha", 0.25)
    if np.ndim(alpha):  # one for each class
        return None
    return {
        "kind": LOSSES[name],
        "gamma": float(config.get("gamma", 2.0)),
        "alpha": float(alpha) if is_balanced else None,
        "clipped": True,
        "reduction": REDUCTIONS.get(config.get("reduction", ""), "mean"),
        "ignore_index": config.get("ignore_class"),
        "delta": config.get("delta", 1.0),
        "inputs": "logits" if config.get("from_logits") else "probabilities",
        "label_smoothing": config.get("label_smoothing", 0.0),
        "saturation": "clip",
        "safeguard": "clip_then_rescale" if "sparse" in name else "rescale_then_clip",
    }
