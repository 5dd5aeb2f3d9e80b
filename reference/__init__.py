"""A neural network from scratch: NumPy alone, with every derivative written by hand.

Weights are [out, in], images [batch, channel, height, width], signals [batch, channel, length] and
sequences [batch, step, feature]. In every formula x is a layer's input, y its output, and dx, dy
the derivatives of the loss with respect to them.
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
from .attention import SelfAttention
from .cells import GRU, LSTM, RNN
from .convolution import (
    Conv1d,
    Conv2d,
    Convolution,
    ConvTranspose1d,
    ConvTranspose2d,
    TransposedConvolution,
)
from .cross_entropy import BinaryCrossEntropy, CrossEntropy
from .dense import Dense
from .divergence import KLDivergence
from .dropout import Dropout
from .focal import BinaryFocal, Focal
from .initializers import INITIALIZERS
from .layer import LAYERS, Array, Layer, Mode
from .losses import LOSSES, AbsoluteError, Huber, Loss, SquaredError
from .network import Network
from .normalization import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from .optimizers import OPTIMIZERS, SGD, Adagrad, Adam, AdamW, Optimizer, RMSprop
from .pooling import (
    AvgPool,
    AvgPool1d,
    AvgPool2d,
    GlobalAvgPool,
    GlobalAvgPool1d,
    GlobalAvgPool2d,
    GlobalMaxPool,
    GlobalMaxPool1d,
    GlobalMaxPool2d,
    MaxPool,
    MaxPool1d,
    MaxPool2d,
)
from .recurrence import Recurrent
from .rescale import Rescale
from .residual import Add, Residual
from .sequences import Embedding, Masked, PositionTable, SequenceMean
from .shapes import Flatten, Pad2d, Reshape, Transpose
from .softmax import LogSoftmax, Softmax
from .upsampling import PixelShuffle, Upsample
from .windows import Sliding

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "INITIALIZERS",
    "LAYERS",
    "LOSSES",
    "LSTM",
    "OPTIMIZERS",
    "RNN",
    "SELU",
    "SGD",
    "AbsoluteError",
    "Activation",
    "Adagrad",
    "Adam",
    "AdamW",
    "Add",
    "Array",
    "AvgPool",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "BinaryCrossEntropy",
    "BinaryFocal",
    "Clip",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Convolution",
    "CrossEntropy",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "Focal",
    "GlobalAvgPool",
    "GlobalAvgPool1d",
    "GlobalAvgPool2d",
    "GlobalMaxPool",
    "GlobalMaxPool1d",
    "GlobalMaxPool2d",
    "GroupNorm",
    "HardSigmoid",
    "Huber",
    "InstanceNorm",
    "KLDivergence",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "LogSoftmax",
    "Loss",
    "Masked",
    "MaxPool",
    "MaxPool1d",
    "MaxPool2d",
    "Mode",
    "Network",
    "Optimizer",
    "Pad2d",
    "PixelShuffle",
    "PositionTable",
    "RMSNorm",
    "RMSprop",
    "ReLU",
    "ReLU6",
    "Recurrent",
    "Rescale",
    "Reshape",
    "Residual",
    "SelfAttention",
    "SequenceMean",
    "SiLU",
    "Sigmoid",
    "Sliding",
    "Softmax",
    "Softplus",
    "SquaredError",
    "Tanh",
    "Transpose",
    "TransposedConvolution",
    "Upsample",
]
