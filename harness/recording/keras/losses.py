"""Scores a model's output as `fit` would, regularizers and sample weights included."""

import inspect
from typing import Any

import keras
import tensorflow as tf

from ...causes.readers.keras.losses import read_loss
from ..recording import Spec


def is_loss(loss: Any) -> bool:
    """A loss, its name, or a list or dict of these for several outputs."""
    items = [item for item in tf.nest.flatten(loss) if item is not None]
    return bool(items) and all(
        isinstance(item, str) or (callable(item) and not isinstance(item, type)) for item in items
    )


def compiled_with(loss: Any, model: Any) -> keras.Model:
    """An empty model, since only `compile` knows all that it makes of a loss."""
    scorer = keras.Model(name="scorer")
    scorer.output_names = getattr(model, "output_names", None)
    scorer.compile(None, loss, jit_compile=False)
    return scorer


def given_score(loss: Any, model: Any, output: Any, y: Any, sample_weight: Any) -> tf.Tensor:
    weighs = callable(loss) and "sample_weight" in inspect.signature(loss).parameters
    if not callable(loss) or not (weighs or sample_weight is None):
        terms = compiled_with(loss, model).compute_loss(None, y, output, sample_weight)
    else:
        if isinstance(output, list) and len(output) == 1:
            [output] = output
        terms = loss(
            y, output, **({} if sample_weight is None else {"sample_weight": sample_weight})
        )
    for penalty in model.losses if isinstance(model, keras.Layer) else ():
        terms = tf.reduce_sum(terms) + tf.cast(tf.reduce_sum(penalty), terms.dtype)
    return terms


def spec_of(
    loss: Any, outputs: list[tuple[int, ...]], targets: list[tuple[int, ...]]
) -> Spec | None:
    """`compile` chooses a "crossentropy" by the shapes of the output and the target."""
    if isinstance(loss, str) and loss.lower() in ("crossentropy", "ce") and outputs:
        loss = "categorical_crossentropy"
        if outputs[0][-1:] == (1,):
            loss = "binary_crossentropy"
        elif outputs[:1] != targets[:1]:
            loss = "sparse_categorical_crossentropy"
    return None if loss is None else read_loss(loss)
