"""Differences in layers and activations."""

import math

import numpy as np

from .convention import Convention, Way

RAMP = np.arange(16.0).reshape(1, 1, 4, 4)
FRESH = {  # a new batch norm's arrays
    "weight": np.ones(1),
    "bias": np.zeros(1),
    "running_mean": np.zeros(1),
    "running_var": np.ones(1),
}

CONVENTIONS = [
    Convention(
        "relu-at-zero",
        ("relu",),
        "ReLU's slope at zero",
        "Both built-ins use 0. Written as a maximum, it is 0.5 in PyTorch (1 with clamp) and 1 in "
        "TensorFlow.",
        Way("lambda x: torch.maximum(x, torch.zeros_like(x))", {"slope_at_zero": 0.5}),
        Way("lambda x: tf.maximum(x, 0)", {"slope_at_zero": 1.0}),
        x=[[-1, 0, 1]],
        shows="gradient",
    ),
    Convention(
        "leaky-slope",
        ("leaky_relu",),
        "The leaky ReLU's slope",
        "The default is 0.01 in PyTorch, 0.3 in Keras' layer, and 0.2 in Keras' function.",
        Way("nn.LeakyReLU()", {"slope": 0.01}),
        Way("keras.layers.LeakyReLU()", {"slope": 0.3}),
        x=[[-1, 1]],
    ),
    Convention(
        "selu-at-zero",
        ("selu",),
        "SELU's slope at zero",
        "PyTorch takes the slope from the left of the kink, and Keras from the right.",
        Way("nn.SELU()", {"kink": "left"}),
        Way('keras.layers.Activation("selu")', {"kink": "right"}),
        x=[[-1, 0, 1]],
        shows="gradient",
    ),
    Convention(
        "gelu-form",
        ("gelu",),
        "GELU's form",
        "nn.GELU and keras.activations.gelu are exact, but keras.ops.gelu uses the tanh form.",
        Way("nn.GELU()", {"approximate": False}),
        Way("keras.ops.gelu", {"approximate": True}),
        x=[[-1, 1]],
    ),
    Convention(
        "softplus-threshold",
        ("softplus",),
        "Softplus above 20",
        "PyTorch returns x itself there, which float64 can tell from log(1 + exp(x)).",
        Way("nn.Softplus()", {"threshold": 20.0}),
        Way('keras.layers.Activation("softplus")', {"threshold": math.inf}),
        x=[[20.5]],
        dtype="float64",
    ),
    Convention(
        "softmax-axis",
        ("softmax", "log_softmax"),
        "The softmax's axis",
        "Keras takes the last. Without dim, PyTorch takes axis 0 of a 3-D input, and otherwise 1.",
        Way("nn.Softmax()", {"axis": 0}),
        Way("keras.layers.Softmax()", {"axis": -1}),
        x=np.zeros((2, 1, 4)),
    ),
    Convention(
        "conv-padding",
        ("conv2d", "conv1d"),
        "The convolution's padding",
        'With a stride, Keras\' "same" puts an odd pixel at the bottom and right, while PyTorch '
        "pads both sides alike. Margins read (top, bottom, left, right).",
        Way("nn.Conv2d(1, 1, 3, stride=2, padding=1, bias=False)", {"padding": (1, 1, 1, 1)}),
        Way('keras.layers.Conv2D(1, 3, 2, "same", use_bias=False)', {"padding": "same"}),
        x=RAMP,
        shared={"weight": np.ones((1, 1, 3, 3)), "stride": (2, 2)},
    ),
    Convention(
        "pool-padding",
        ("max_pool2d", "avg_pool2d", "max_pool1d", "avg_pool1d"),
        "The pooling's padding",
        'Keras\' "same" puts an odd pixel at the bottom and right, while PyTorch pads both sides '
        "alike. Margins read (top, bottom, left, right).",
        Way("nn.MaxPool2d(3, stride=2, padding=1)", {"padding": (1, 1, 1, 1)}),
        Way('keras.layers.MaxPooling2D(3, 2, "same")', {"padding": "same"}),
        x=RAMP,
        shared={"size": (3, 3), "stride": (2, 2)},
    ),
    Convention(
        "average-counts-padding",
        ("avg_pool2d", "avg_pool1d"),
        "The average at a padded edge",
        "PyTorch counts the padding's zeros, and Keras does not.",
        Way("nn.AvgPool2d(3, stride=1, padding=1)", {"count_padding": True}),
        Way('keras.layers.AveragePooling2D(3, 1, "same")', {"count_padding": False}),
        x=np.ones((1, 1, 2, 2)),
        shared={"size": (3, 3), "stride": (1, 1), "padding": "same"},
    ),
    Convention(
        "global-max-ties",
        ("global_max_pool2d", "global_max_pool1d"),
        "Ties in global max pooling",
        "PyTorch's adaptive pool sends the gradient to the first, and Keras shares it out.",
        Way("nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())", {"ties": "first"}),
        Way("keras.layers.GlobalMaxPooling2D()", {"ties": "shared"}),
        x=np.ones((1, 1, 2, 2)),
        shows="gradient",
    ),
    Convention(
        "flatten-order",
        ("flatten",),
        "The flatten order",
        "PyTorch reads an image channel by channel, and Keras pixel by pixel, so the next layer's "
        "weights need reordering.",
        Way("nn.Flatten()", {"order": "channels_first"}),
        Way("keras.layers.Flatten()", {"order": "channels_last"}),
        x=np.arange(8.0).reshape(1, 2, 2, 2),
    ),
    Convention(
        "batch-norm-epsilon",
        ("batch_norm",),
        "Batch norm's epsilon",
        "The default is 1e-05 in PyTorch and 0.001 in Keras.",
        Way("nn.BatchNorm1d(1)", {"eps": 1e-5}),
        Way("keras.layers.BatchNormalization()", {"eps": 1e-3}),
        x=[[0], [0.1]],
        shared=FRESH | {"running_variance": "biased", "momentum": 0.01},
    ),
    Convention(
        "batch-norm-momentum",
        ("batch_norm",),
        "Batch norm's momentum",
        "PyTorch's momentum is the weight of the new value (default 0.1), and Keras' that of the "
        "old one (default 0.99), so each is 1 minus the other.",
        Way("nn.BatchNorm1d(1)", {"momentum": 0.1}),
        Way("keras.layers.BatchNormalization()", {"momentum": 0.01}),
        x=[[0], [2]],
        shows="running_mean",
        called="the weight of the new value",
        shared=FRESH | {"running_variance": "biased", "eps": 1e-3},
    ),
    Convention(
        "running-variance",
        ("batch_norm",),
        "The running variance",
        "PyTorch divides by n - 1 and Keras by n, so training outputs agree and inference outputs "
        "drift apart. Neither has a setting for it.",
        Way("nn.BatchNorm1d(1)", {"running_variance": "unbiased"}),
        Way("keras.layers.BatchNormalization(momentum=0.9)", {"running_variance": "biased"}),
        x=[[0], [2]],
        shows="running_var",
        shared=FRESH,
    ),
    Convention(
        "frozen-batch-norm",
        ("batch_norm",),
        "A frozen batch norm",
        "When not trainable, Keras' layer uses its running statistics in training. PyTorch's goes "
        "on using the batch's until its eval() is called.",
        Way("nn.BatchNorm1d(1).requires_grad_(False)", {"trains_on": "batch"}),
        Way(
            "keras.layers.BatchNormalization(epsilon=1e-5, trainable=False)",
            {"trains_on": "running"},
        ),
        x=[[0], [2]],
        shared=FRESH | {"running_variance": "biased", "momentum": 0.01},
    ),
    Convention(
        "layer-norm-epsilon",
        ("layer_norm",),
        "Layer norm's epsilon",
        "The default is 1e-05 in PyTorch and 0.001 in Keras.",
        Way("nn.LayerNorm(2)", {"eps": 1e-5}),
        Way("keras.layers.LayerNormalization()", {"eps": 1e-3}),
        x=[[0, 0.1]],
        shared={"weight": np.ones(2), "bias": np.zeros(2)},
    ),
]
