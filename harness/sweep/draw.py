"""Draws a random case from everything that the reference has, with awkward ones on purpose."""

import itertools
from typing import Any

import numpy as np

from ..cases.case import Case, Data, Schedule, Training
from ..cases.losses import OVER_CLASSES, YES_OR_NO
from ..pieces import from_spec
from ..run.plan import Plan
from ..run.scratch import Scratch
from ..siblings import reference as ref
from . import images, sequences
from .layers import ACTIVATIONS, Draw

HEALTHY = 1e12  # no value may be larger, so that sums of squares fit float32


def draw_case(seed: int) -> Case:
    """The case with this seed. A draw whose training blows up in the reference is drawn again;
    that is settled before any port sees it, and is the same for both dtypes."""
    draws = (drawn(seed, Draw(seed, attempt)) for attempt in itertools.count())
    return next(case for case in draws if is_healthy(case))


def is_healthy(case: Case) -> bool:
    for dtype in ("float64", "float32"):
        plan, side = Plan(case, dtype), Scratch(case.spec(dtype))
        arrays: list[Any] = []
        for step in range(plan.steps + 1):
            if step:
                record = side.record(plan.batch(step))
                arrays += [*record["values"], *record["deltas"][1:], *record["gradients"].values()]
            values = side.infer(case.data.inputs(..., dtype))
            arrays += [*values, side.score(values[-1], case.data.targets(..., dtype))]
        if not all(np.abs(array).max() < HEALTHY for array in arrays):
            return False
    return True


def drawn(seed: int, draw: Draw) -> Case:
    is_short = draw.batch > 3 and draw.chance(0.2)  # the last batch
    samples = 2 * draw.batch + (2 if is_short else draw.batch)
    body(draw)
    loss, y = head(draw, samples)
    spec = draw.settings(draw.pick(list(ref.OPTIMIZERS.values())))
    spec["clip"] = spec["clip"] if draw.chance(0.4) else "none"
    spec["nesterov"] = spec.get("nesterov") and spec["momentum"] > 0
    return Case(
        name=f"seed {seed}",
        title=f"The sweep's network with seed {seed}",
        seed=seed,
        layers=draw.layers,
        sources=draw.sources,
        shapes=draw.shapes,
        loss=loss,
        optimizer=from_spec(spec),
        data=Data(inputs(draw, samples), y),
        training=Training(batch_size=draw.batch, shuffle=draw.chance(0.3)),
        schedule=Schedule(kind=draw.pick(["constant", "step", "cosine"]), factor=0.5),
    )


def body(draw: Draw) -> None:
    long_sums = draw.chance(0.12)
    form = draw.pick(["row"] * 2 + ["signal"] + ["image"] * 3 + ["sequence"] * 4)
    if form == "row":
        draw.shapes = [(draw.whole(1000, 5000) if long_sums else draw.whole(1, 12),)]
    elif form == "sequence":
        sequences.body(draw)
    else:
        sides = (20, 32) if long_sums else (2, 9)
        lengths = [draw.whole(*sides) for _ in range(1 if form == "signal" else 2)]
        draw.shapes = [(draw.whole(1, 4), *lengths)]
        images.body(draw)
    if len(draw.shape) > 1:
        return
    for _ in range(draw.whole(0, 2 if form == "row" else 1)):
        [width] = draw.shape
        if draw.chance(0.2):
            draw.dense_block()
        else:
            draw.dense(width if width < 64 and draw.chance(0.3) else draw.whole(1, 12))
        draw.trimmings()


def head(draw: Draw, samples: int) -> tuple[ref.Loss, ref.Array]:
    """The last layers, with a loss and targets that suit them."""
    is_image = len(draw.shape) == 3
    kinds = [*ref.LOSSES.values(), ref.CrossEntropy]
    kind = draw.pick([kind for kind in kinds if not (is_image and issubclass(kind, OVER_CLASSES))])
    spec, is_binary = draw.settings(kind), issubclass(kind, YES_OR_NO)
    classes = draw.whole(2 if issubclass(kind, OVER_CLASSES) else 1, 10)
    if not is_image:
        draw.dense(classes)
    if kind is not ref.CrossEntropy and spec["reduction"] == "weighted_mean":
        spec["reduction"] = "mean"
    if kind is ref.BinaryFocal:
        spec["alpha"] = draw.pick([None, 0.25, 0.75])
    if kind in (ref.CrossEntropy, ref.BinaryCrossEntropy) and draw.chance(0.4):
        weights = draw.rng.uniform(0.2, 3, 2 if is_binary else classes)
        spec["class_weights"] = tuple(weights.tolist())
    if spec.get("inputs") == "probabilities":
        draw.add(ref.Sigmoid if is_binary else ref.Softmax)
    elif spec.get("inputs") == "log_probabilities":
        draw.add(ref.LogSoftmax)
    elif not issubclass(kind, OVER_CLASSES | YES_OR_NO) and draw.chance(0.4):
        draw.add(draw.pick(ACTIVATIONS))
    loss = from_spec(spec)
    return loss, targets(draw, loss, samples)


def targets(draw: Draw, loss: ref.Loss, samples: int) -> ref.Array:
    shape = samples, *draw.shape
    if not isinstance(loss, OVER_CLASSES | YES_OR_NO):
        return draw.numbers(shape)
    soft = draw.rng.random(shape)
    if isinstance(loss, YES_OR_NO):
        return draw.pick([soft.round(), soft])
    labels = draw.rng.integers(shape[-1], size=shape[:-1])
    forms = [soft / soft.sum(axis=-1, keepdims=True), soft]
    if not (isinstance(loss, ref.KLDivergence) and loss.swapped and not loss.clipped):
        forms.append(np.eye(shape[-1])[labels])
    if isinstance(loss, ref.CrossEntropy):
        forms += [labels, labels]
    return draw.pick(forms)


def inputs(draw: Draw, samples: int) -> ref.Array:
    shape, first = (samples, *draw.shapes[0]), draw.layers[0]
    if isinstance(first, ref.Embedding):
        x = draw.rng.integers(len(first.weight), size=shape).astype(float)
    else:
        x = draw.numbers(shape) * draw.pick([0.001, 0.1, 1, 1, 1, 10, 255])
    return sequences.with_padding(draw, x) if draw.padded else x
