"""A small pair of models with the same weights, and a batch for it."""

import keras
import numpy as np
import torch
from keras import layers
from torch import nn


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


X, Y = normal(8, 4), normal(8, 3)


def mlp(ours=None, theirs=None):
    """`ours` and `theirs` are what each side has between its two dense layers."""
    torch.manual_seed(0)
    ours = ours if isinstance(ours, list) else [ours or nn.Tanh()]
    theirs = theirs if isinstance(theirs, list) else [theirs or layers.Activation("tanh")]
    first = nn.Sequential(nn.Linear(4, 8), *ours, nn.Linear(8, 3))
    second = keras.Sequential([keras.Input((4,)), layers.Dense(8), *theirs, layers.Dense(3)])
    for place in (0, -1):
        second.layers[place].set_weights([p.detach().numpy().T for p in first[place].parameters()])
    return first, second


def codes(report):
    return [finding.code for finding in report.findings]
