"""Draws the layers for sequences."""

from typing import Any

import numpy as np

from ..siblings import reference as ref
from . import images
from .layers import Draw, divisors

LONG = 100  # steps


def ordering(draw: Draw, keeps_steps: bool = True) -> dict[str, Any]:
    """A layer passes over the padding, or else now and then reads the batch as the steps."""
    masked = draw.padded and draw.chance(0.8)
    return {"masked": masked, "batch_first": masked or not keeps_steps or draw.chance(0.75)}


def frozen(draw: Draw, kind: Any) -> tuple[str, ...]:
    return (draw.pick(kind.parameters),) if draw.chance(0.1) else ()


def table(draw: Draw, kind: Any, rows: int, features: int) -> None:
    weight = draw.awkward(draw.rng.normal(0, 0.5, (rows, features)))
    draw.add(kind, weight=weight, frozen=frozen(draw, kind))


def recurrent(draw: Draw, returns: str = "all") -> None:
    kind: Any = draw.pick([ref.RNN, ref.LSTM, ref.GRU])
    both, init = draw.chance(0.35), draw.pick(["uniform", "uniform", "glorot"])
    arrays = ref.initializers.recurrent(init, kind, draw.shape[1], draw.whole(1, 6), both, draw.rng)
    arrays["weight"] = draw.awkward(arrays["weight"])
    arrays["recurrent_weight"] *= draw.pick([1, 1, 1, 2])
    for name in draw.pick([(), (), ("recurrent_bias",), ("bias", "recurrent_bias")]):
        del arrays[name]
    options = ordering(draw, returns == "all") | {"returns": returns, "bidirectional": both}
    draw.add(kind, **arrays, **options, frozen=frozen(draw, kind))


def attention(draw: Draw) -> None:
    features = draw.shape[1]
    heads, width = draw.pick(divisors(features)), features
    if draw.chance(0.3):  # Keras lets the heads have any size
        heads = draw.whole(1, 3)
        width = heads * draw.whole(1, 4)
    given = draw.weights((3 * width, features))
    output = draw.weights((features, width))
    given |= {"output_weight": output["weight"], "output_bias": output["bias"]}
    given["frozen"] = frozen(draw, ref.SelfAttention)
    draw.add(ref.SelfAttention, **given, **ordering(draw), heads=heads)


def block(draw: Draw) -> None:
    """As in a transformer, with the norm at the start of the branch or after the sum."""
    norm_first, mixer = draw.chance(0.5), draw.pick([attention, attention, attention, recurrent])

    def branch() -> None:
        if norm_first:
            draw.normalization()
        mixer(draw)

    draw.block(branch, lambda shape: draw.dense(shape[-1]))
    if not norm_first:
        draw.normalization()


def convolution(draw: Draw) -> None:
    draw.add(ref.Transpose)
    images.same_convolution(draw, draw.whole(1, 6), draw.whole(1, 3))
    draw.add(ref.Transpose)


def body(draw: Draw) -> None:
    """From ids or rows of features, usually to one row of features."""
    steps = LONG if draw.chance(0.12) else draw.whole(1, 9)
    draw.padded = draw.chance(0.5)
    if draw.chance(0.4):
        draw.shapes = [(steps,)]
        table(draw, ref.Embedding, draw.whole(2, 12), draw.whole(1, 8))
    else:
        draw.shapes = [(steps, draw.whole(1, 8))]
    if draw.chance(0.25):
        table(draw, ref.PositionTable, *draw.shape)
    parts = [recurrent, recurrent, recurrent, attention, block, block, convolution]
    for _ in range(draw.whole(1, 2)):
        draw.pick([*parts, Draw.dense_block])(draw)
        if draw.chance(0.2):
            draw.trimmings()
    ending = draw.pick(["every step", "last", "last", "mean", "flat"])
    if ending == "last":
        recurrent(draw, "last")
    elif ending == "mean":
        draw.add(ref.SequenceMean, masked=draw.padded and draw.chance(0.8))
    elif ending == "flat":
        draw.add(ref.Flatten)


def with_padding(draw: Draw, x: ref.Array) -> ref.Array:
    """Each sequence cut to a length of its own, and filled up with zeros."""
    samples, steps = x.shape[:2]
    lengths = draw.rng.integers(1, steps + 1, samples)
    x[np.arange(steps) >= lengths[:, None]] = 0
    return x
