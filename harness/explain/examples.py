"""The tiny input that each piece is shown on. A piece with no entry here gets its family's."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..pieces import KINDS
from ..siblings import reference as ref
from .trial import Trial

ROW = [[-2, -0.5, 0.5, 2]]
IMAGE = [[[[1, 5, 2, 0], [3, 4, 8, 6], [9, 2, 1, 3], [0, 7, 4, 2]]]]
SMALL_IMAGE = [[[[1, 2, 0], [0, 1, 3], [2, 0, 1]]]]
TWO_CHANNELS = [[[[1, 2], [3, 4]], [[8, 7], [6, 5]]]]
SIGNAL = [[[1, 5, 2, 0], [3, 4, 8, 6]]]
SEQUENCE = [[[1, 0], [0.5, -1], [0, 2]]]
NORM = {"weight": [2, 1], "bias": [0, 0.5]}

OPTIONS: dict[str, dict[str, Any]] = {
    "dense": {"weight": [[0.5, -1, 2], [1, 0, -0.5]], "bias": [0.1, 0.2]},
    "conv2d": {"weight": [[[[1, 2], [0, -1]]]], "bias": [0.5]},
    "batch_norm": NORM | {"running_mean": [0, 0], "running_var": [1, 1]},
    "layer_norm": {"weight": [2, 1, 1], "bias": [0, 0, 0.5]},
    "conv1d": {"weight": [[[1, 2], [0, -1]]], "bias": [0.5]},
    "conv_transpose1d": {"weight": [[[1, 2, -1]]], "bias": [0.5], "stride": 2},
    "conv_transpose2d": {"weight": [[[[1, 2], [0, -1]]]], "bias": [0.5], "stride": 2},
    "upsample2d": {"mode": "bilinear"},
    "group_norm": NORM,
    "instance_norm": NORM,
    "rms_norm": {"weight": [2, 1, 1]},
    "embedding": {"weight": [[0, 0.5], [1, -1], [2, 3]]},
    "position_table": {"weight": [[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]]},
    "rnn": {"weight": [[0.5, -1]], "recurrent_weight": [[0.8]]},
    "lstm": {
        "weight": [[0.5, -1], [1, 0], [-0.5, 1], [1, 1]],
        "recurrent_weight": [[0.8], [-1], [0.5], [1]],
    },
    "gru": {"weight": [[0.5, -1], [1, 0], [-0.5, 1]], "recurrent_weight": [[0.8], [-1], [0.5]]},
    "self_attention": {
        "weight": [[1, 0], [0.5, 1], [0, 1], [1, -0.5], [1, 2], [-1, 0]],
        "output_weight": [[1, 0.5], [0, -1]],
    },
    "focal": {"clipped": True},
    "reshape": {"shape": (2, 3)},
    "rescale": {"scale": 0.5, "offset": 1.0},
    "sgd": {"lr": 0.1},
    "adam": {"lr": 0.1},
    "adamw": {"lr": 0.1},
}
INPUTS: dict[str, Any] = {
    "dense": [[1, 2, 3]],
    "conv2d": SMALL_IMAGE,
    "batch_norm": [[1, 10], [2, 30], [6, 20]],
    "layer_norm": [[1, 2, 6]],
    "dropout": [[1, 2, 3, 4, 5, 6]],
    "reshape": [[1, 2, 3, 4, 5, 6]],
    "flatten": TWO_CHANNELS,
    "global_avg_pool2d": TWO_CHANNELS,
    "global_max_pool2d": TWO_CHANNELS,
    "zero_pad2d": [[[[1, 2], [3, 4]]]],
    "conv_transpose1d": [[[1, 2, 3]]],
    "conv_transpose2d": [[[[1, 2], [3, 4]]]],
    "upsample2d": [[[[0, 4], [8, 16]]]],
    "pixel_shuffle": np.arange(1, 9).reshape(1, 4, 1, 2),
    "group_norm": SIGNAL,
    "instance_norm": SIGNAL,
    "rms_norm": [[1, 2, 6]],
    "embedding": [[2, 0, 2]],
    "position_table": SEQUENCE,
    "transpose": SEQUENCE,
}


def usual_input(layer: ref.Layer) -> Any:
    if isinstance(layer, ref.Masked):
        return SEQUENCE
    if layer.kind.endswith("1d"):
        return SIGNAL
    return IMAGE if isinstance(layer, ref.Sliding) else ROW


def example(kind: str) -> Trial:
    piece = KINDS[kind](**OPTIONS.get(kind, {}))
    if isinstance(piece, ref.Optimizer):
        return Trial(piece, [[0.5], [-0.2], [0.1]])
    if isinstance(piece, ref.KLDivergence):
        return Trial(piece, np.log([[0.5, 0.3, 0.2]]), target=[[0.7, 0.1, 0.2]])
    if isinstance(piece, ref.Loss):
        return Trial(piece, [[2, 0.5, -1], [0.2, 3, 0.6]], target=[[1.0, 0, 0], [0, 0, 1.0]])
    trial = Trial(piece, INPUTS.get(kind, usual_input(piece)))
    if isinstance(piece, ref.Activation):
        return trial  # with dy = 1, dx is the slope itself
    # Equal values of dy would cancel in a softmax or a norm, and hide where a gradient goes.
    return replace(trial, dy=np.arange(1, trial.dy.size + 1).reshape(trial.dy.shape))
