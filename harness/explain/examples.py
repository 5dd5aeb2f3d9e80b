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
NORM = {"weight": [2, 1], "bias": [0, 0.5]}

OPTIONS: dict[str, dict[str, Any]] = {
    "dense": {"weight": [[0.5, -1, 2], [1, 0, -0.5]], "bias": [0.1, 0.2]},
    "conv2d": {"weight": [[[[1, 2], [0, -1]]]], "bias": [0.5]},
    "batch_norm": NORM | {"running_mean": [0, 0], "running_var": [1, 1]},
    "layer_norm": {"weight": [2, 1, 1], "bias": [0, 0, 0.5]},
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
}


def example(kind: str) -> Trial:
    piece = KINDS[kind](**OPTIONS.get(kind, {}))
    if isinstance(piece, ref.Optimizer):
        return Trial(piece, [[0.5], [-0.2], [0.1]])
    if isinstance(piece, ref.Loss):
        return Trial(piece, [[2, 0.5, -1], [0.2, 3, 0.6]], target=[[1.0, 0, 0], [0, 0, 1.0]])
    trial = Trial(piece, INPUTS.get(kind, IMAGE if isinstance(piece, ref.Sliding) else ROW))
    if isinstance(piece, ref.Activation):
        return trial  # with dy = 1, dx is the slope itself
    # Equal values of dy would cancel in a softmax or a norm, and hide where a gradient goes.
    return replace(trial, dy=np.arange(1, trial.dy.size + 1).reshape(trial.dy.shape))
