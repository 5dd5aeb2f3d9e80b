"""The data and small models that the tests of `check` share."""

import numpy as np
from pairs import Pair, data
from torch import nn

IMAGE, ROWS = data(5, 2, 8, 8), data(6, 4)
LABELS, TARGET = np.array([0, 2, 1, 2, 0, 1]), data(6, 3, seed=1)
LINEAR, DENSE = "nn.Linear(4, 3)", "L.Dense(3)"
MSE = "nn.MSELoss()", "losses.MeanSquaredError()"


def trained(torch, keras, *after, dense=DENSE, **how):
    return Pair((LINEAR, MSE[0], torch, *after), (dense, MSE[1], keras), y=TARGET, **how)


def sequential(*layers):
    return nn.Sequential(nn.Linear(4, 4), *layers, nn.Linear(4, 3))


def relayered(model, *layers):
    return nn.Sequential(model[0], *layers, model[-1])
