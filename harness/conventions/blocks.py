"""Differences in how residual blocks are put together."""

import numpy as np

from .convention import Convention, Way

CONVENTIONS = [
    Convention(
        "block-stride",
        ("residual",),
        "Where a block's stride sits",
        "torchvision's bottleneck strides in its wide convolution (ResNet v1.5), and that of "
        "keras.applications.ResNet50 in the 1 x 1 before it, which drops places unread. The "
        "weights have the same shapes.",
        Way(
            "narrow, wide = nn.Conv1d(1, 1, 1, bias=False), nn.Conv1d(1, 1, 3, 2, 1, bias=False)\n"
            "for conv in narrow, wide: nn.init.ones_(conv.weight)\n"
            "x = x.mT\n"
            "y = (wide(narrow(x)) + x[..., ::2]).mT",
            gives=[[[(1 + 2) + 1], [(2 + 4 + 8) + 4]]],
        ),
        Way(
            'conv = functools.partial(keras.layers.Conv1D, 1, kernel_initializer="ones")\n'
            "narrow, wide = conv(1, strides=2), conv(3)\n"
            "y = wide(keras.layers.ZeroPadding1D(1)(narrow(x))) + x[:, ::2]",
            gives=[[[(1 + 4) + 1], [(1 + 4) + 4]]],
            edit=("conv(1, strides=2), conv(3)", "conv(1), conv(3, strides=2)"),
        ),
        x=[[[1], [2], [4], [8]]],
    ),
    Convention(
        "block-activation",
        ("residual",),
        "Where a block's last activation sits",
        "A ResNet applies it after the sum. Written as the last Keras layer's activation "
        "argument, it comes before the sum, and the shortcut goes around it.",
        Way(
            "layer = nn.Linear(2, 2, bias=False)\n"
            "nn.init.eye_(layer.weight)\n"
            "y = torch.relu(layer(x) + x)",
            gives=[[0, 4]],
        ),
        Way(
            'dense = functools.partial(keras.layers.Dense, 2, kernel_initializer="identity")\n'
            'y = dense(activation="relu")(x) + x',
            gives=[[-1, 4]],
            edit=('dense(activation="relu")(x) + x', "keras.layers.ReLU()(dense()(x) + x)"),
        ),
        x=[[-1, 2]],
    ),
    Convention(
        "norm-position",
        ("residual", "self_attention"),
        "The norm before or after",
        "nn.TransformerEncoderLayer normalises after each sum, unless norm_first=True. Keras has "
        "no such block, and one by hand often normalises the branch's input, as GPT-2 and ViT do. "
        "Here the branches give zero, so such a block passes x on as it is.",
        Way(
            "block = nn.TransformerEncoderLayer(2, 1, 2, dropout=0, batch_first=True)\n"
            "for w in *block.self_attn.parameters(), *block.linear2.parameters(): w.data.zero_()\n"
            "y = block(x)",
            gives=np.array([[[-1, 1]]]) / np.sqrt(1 + 1e-5),
            edit=("batch_first=True", "batch_first=True, norm_first=True"),
        ),
        Way(
            'attention = keras.layers.MultiHeadAttention(1, 2, kernel_initializer="zeros")\n'
            "z = keras.layers.LayerNormalization(epsilon=1e-5)(x)\n"
            "y = x + attention(z, z)",
            gives=[[[1, 9]]],
        ),
        x=[[[1, 9]]],
    ),
]
