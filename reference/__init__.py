"""A neural network from scratch: NumPy alone, with every derivative written by hand.

Weights are [out, in] and images are [batch, channel, height, width]. In every formula x is a
layer's input, y its output, and dx, dy the derivatives of the loss with respect to them.
"""

from .activations import (
    ELU,
    GELU,
    SELU,
    Activation,
    Clip,
    HardSigmoid,
    LeakyReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softplus,
    Tanh,
)
from .convolution import Conv2d
from .cross_entropy import BinaryCrossEntropy, CrossEntropy
from .dense import Dense
from .dropout import Dropout
from .initializers import INITIALIZERS
from .layer import LAYERS, Array, Layer
from .losses import LOSSES, AbsoluteError, Huber, Loss, SquaredError
from .network import Network
from .normalization import BatchNorm, LayerNorm
from .optimizers import OPTIMIZERS, SGD, Adagrad, Adam, AdamW, Optimizer, RMSprop
from .pooling import AvgPool2d, GlobalAvgPool2d, GlobalMaxPool2d, MaxPool2d
from .rescale import Rescale
from .shapes import Flatten, Pad2d, Reshape
from .softmax import LogSoftmax, Softmax
from .windows import Sliding

__all__ = [
    "ELU",
    "GELU",
    "INITIALIZERS",
    "LAYERS",
    "LOSSES",
    "OPTIMIZERS",
    "SELU",
    "SGD",
    "AbsoluteError",
    "Activation",
    "Adagrad",
    "Adam",
    "AdamW",
    "Array",
    "AvgPool2d",
    "BatchNorm",
    "BinaryCrossEntropy",
    "Clip",
    "Conv2d",
    "CrossEntropy",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalAvgPool2d",
    "GlobalMaxPool2d",
    "HardSigmoid",
    "Huber",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "LogSoftmax",
    "Loss",
    "MaxPool2d",
    "Network",
    "Optimizer",
    "Pad2d",
    "RMSprop",
    "ReLU",
    "ReLU6",
    "Rescale",
    "Reshape",
    "SiLU",
    "Sigmoid",
    "Sliding",
    "Softmax",
    "Softplus",
    "SquaredError",
    "Tanh",
]
