"""Differences in signals, in upsampling, and in the norms of one sample."""

import numpy as np

from .convention import Convention, Way

CONVENTIONS = [
    Convention(
        "signal-flatten-order",
        ("conv1d", "flatten"),
        "The flatten order of a signal",
        "PyTorch's 1-D layers give [batch, channel, length] and Keras' [batch, length, channel], "
        "so flattening reads one channel by channel and the other place by place.",
        Way(
            "conv = nn.Conv1d(1, 2, 1, bias=False)\n"
            "conv.weight.data = torch.tensor([[[1.0]], [[10.0]]])\n"
            "y = nn.Flatten()(conv(x[:, None]))",
            gives=[[1, 2, 10, 20]],
            edit=("conv(x[:, None])", "conv(x[:, None]).mT"),
        ),
        Way(
            "kernel = keras.initializers.Constant([1.0, 10.0])\n"
            "signal = keras.layers.Conv1D(2, 1, kernel_initializer=kernel)(x[..., None])\n"
            "y = keras.layers.Flatten()(signal)",
            gives=[[1, 10, 2, 20]],
            edit=("(signal)", "(keras.layers.Permute((2, 1))(signal))"),
        ),
        x=[[1, 2]],
    ),
    Convention(
        "transposed-padding",
        ("conv_transpose2d", "conv_transpose1d"),
        "Which side a transposed convolution crops",
        "To double a size with a kernel of 3, PyTorch's padding=1 with output_padding=1 crops the "
        'top and left, and Keras\' "same" the bottom and right. Margins read (top, bottom, left, '
        "right).",
        Way(
            "nn.ConvTranspose2d(1, 1, 3, stride=2, padding=1, output_padding=1, bias=False)",
            {"padding": (1, 0, 1, 0)},
        ),
        Way('keras.layers.Conv2DTranspose(1, 3, 2, "same", use_bias=False)', {"padding": "same"}),
        x=[[[[1, 2], [3, 4]]]],
        shared={"weight": np.ones((1, 1, 3, 3)), "stride": (2, 2)},
    ),
    Convention(
        "pixel-centres",
        ("upsample2d",),
        "Where the new pixels' centres lie",
        "Keras aligns the outer edges of the two grids, as nn.Upsample does by default. With "
        "align_corners=True, and in nn.UpsamplingBilinear2d, PyTorch aligns the corner pixels' "
        "centres.",
        Way("nn.UpsamplingBilinear2d(scale_factor=(1, 2))", {"align": "corners"}),
        Way('keras.layers.UpSampling2D((1, 2), interpolation="bilinear")', {"align": "edges"}),
        x=[[[[0, 12]]]],
        shared={"mode": "bilinear", "scale": (1, 2)},
    ),
    Convention(
        "shuffle-order",
        ("pixel_shuffle",),
        "The pixel shuffle's channel order",
        "PyTorch fills one output channel's square from neighbouring channels. depth_to_space "
        "fills one pixel from them. They agree only if there is one output channel.",
        Way("nn.PixelShuffle(2)", {"order": "channels_first"}),
        Way("lambda x: keras.ops.depth_to_space(x, 2)", {"order": "channels_last"}),
        x=np.arange(8.0).reshape(1, 8, 1, 1),
    ),
    Convention(
        "group-norm-epsilon",
        ("group_norm",),
        "Group norm's epsilon",
        "The default is 1e-05 in PyTorch and 0.001 in Keras.",
        Way("nn.GroupNorm(1, 2)", {"eps": 1e-5}),
        Way("keras.layers.GroupNormalization(1)", {"eps": 1e-3}),
        x=[[[0], [0.1]]],
        shared={"weight": np.ones(2), "bias": np.zeros(2)},
    ),
    Convention(
        "instance-norm-epsilon",
        ("instance_norm",),
        "Instance norm's epsilon",
        "The default is 1e-05 in PyTorch and 0.001 in Keras, where it is a group norm with "
        "groups=-1. Only Keras' has a weight and a bias by default.",
        Way("nn.InstanceNorm1d(1)", {"eps": 1e-5}),
        Way("keras.layers.GroupNormalization(-1, center=False, scale=False)", {"eps": 1e-3}),
        x=[[[0, 0.1]]],
    ),
    Convention(
        "rms-norm-epsilon",
        ("rms_norm",),
        "RMS norm's epsilon",
        "The default is the dtype's own epsilon in PyTorch (1.2e-07 in float32), and 1e-06 in "
        "Keras.",
        Way("nn.RMSNorm(2)", {"eps": float(np.finfo(np.float32).eps)}),
        Way("keras.layers.RMSNormalization()", {"eps": 1e-6}),
        x=[[0, 0.001]],
        shared={"weight": np.ones(2)},
    ),
    Convention(
        "biased-variance",
        ("instance_norm", "group_norm", "layer_norm"),
        "The variance in a norm by hand",
        "The built-in norms all divide by n, as TensorFlow's variance does. PyTorch's var and std "
        "divide by n - 1, so a norm that is written with them is too small.",
        Way(
            "y = (x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True)",
            gives=np.array([[[-1, 1]]]) / np.sqrt(2),
            edit=("x.std(-1,", "x.std(-1, correction=0,"),
        ),
        Way(
            "mean, variance = tf.nn.moments(x, [-1], keepdims=True)\n"
            "y = (x - mean) / tf.sqrt(variance)",
            gives=[[[-1, 1]]],
        ),
        x=[[[0, 2]]],
    ),
]
