"""Guesses what a Keras loss is, in the reference's terms."""

from typing import Any

import keras

from ....names import name_of
from ....pieces import Spec
from ....siblings import ports

LOSSES = {
    "meansquarederror": "squared_error",
    "meanabsoluteerror": "absolute_error",
    "huber": "huber",
    "binarycrossentropy": "binary_cross_entropy",
    "categoricalcrossentropy": "cross_entropy",
    "sparsecategoricalcrossentropy": "cross_entropy",
}


def read_loss(loss: Any) -> Spec | None:
    if spec := ports.label_of(loss):
        return spec
    loss = keras.losses.get(loss) if isinstance(loss, str) else loss
    if (name := name_of(loss).lower().replace("_", "")) not in LOSSES:
        return None
    config = loss.get_config() if isinstance(loss, keras.Loss) else {}
    return {
        "kind": LOSSES[name],
        "reduction": "sum_of_means" if config.get("reduction") == "sum" else "mean",
        "delta": config.get("delta", 1.0),
        "inputs": "logits" if config.get("from_logits") else "probabilities",
        "label_smoothing": config.get("label_smoothing", 0.0),
        "saturation": "clip",
        "safeguard": "clip_then_rescale" if "sparse" in name else "rescale_then_clip",
    }
