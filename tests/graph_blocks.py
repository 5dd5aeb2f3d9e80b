"""The blocks of the random graphs, each with the same weights in PyTorch and in Keras.

Each framework has its own idiom: a built-in layer on one side may be a formula on the other.
"""

import math
from dataclasses import dataclass, field

import keras
import numpy as np
import tensorflow as tf
import torch
from keras import layers as L
from torch import nn
from torch.nn import functional as F

BLOCKS = {"rows": [], "sequence": [], "image": []}


def block(*kinds):
    def register(make):
        for kind in kinds:
            BLOCKS[kind].append(make)
        return make

    return register


def array(tensor):
    return tensor.detach().numpy().copy()


@dataclass
class Block:
    """`torch(parts, x)` and `keras(parts, x, training)` keep the shape of x."""

    torch: object
    keras: object
    modules: list = field(default_factory=list)
    layers: list = field(default_factory=list)
    random: bool = False


def built(layer, shape, weights):
    layer.build(shape)
    layer.set_weights(weights)
    return layer


def linear(rng, inputs, outputs):
    module = nn.Linear(inputs, outputs)
    if rng.random() < 0.3:
        nn.init.zeros_(module.bias)
    layer = built(L.Dense(outputs), (None, inputs), [array(module.weight).T, array(module.bias)])
    return module, layer


def conv(rng, inputs, outputs, size=3, groups=1):
    module = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups)
    if rng.random() < 0.3:
        nn.init.zeros_(module.bias)
    kernel = array(module.weight).transpose(2, 3, 1, 0)
    layer = L.Conv2D(outputs, size, padding="same")
    if groups > 1:
        layer, kernel = L.DepthwiseConv2D(size, padding="same"), kernel.transpose(0, 1, 3, 2)
    return module, built(layer, (None, None, None, inputs), [kernel, array(module.bias)])


def scattered(rng, module):
    """A norm's weights as after training, or else left as new."""
    if rng.random() < 0.6:
        nn.init.uniform_(module.weight, 0.5, 1.5)
        nn.init.normal_(module.bias, 0, 0.3)
    return [array(module.weight), array(module.bias)]


ACTIVATIONS = [
    (F.relu, tf.nn.relu),
    (torch.tanh, tf.tanh),
    (F.silu, lambda x: x * tf.sigmoid(x)),
    (F.elu, tf.nn.elu),
    (F.gelu, lambda x: 0.5 * x * (1 + tf.math.erf(x / math.sqrt(2)))),
    (lambda x: F.leaky_relu(x, 0.25), lambda x: tf.nn.leaky_relu(x, 0.25)),
    (lambda x: x * torch.tanh(F.softplus(x, threshold=50)), keras.activations.mish),
    (lambda x: x / (1 + x.abs()), tf.nn.softsign),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


@block("rows", "sequence")
def dense(rng, shape):
    (module, layer), (f, g) = linear(rng, shape[-1], shape[-1]), pick(rng, ACTIVATIONS)
    return Block(lambda x: f(module(x)), lambda x, _: g(layer(x)), [module], [layer])


@block("rows", "sequence")
def residual(rng, shape):
    width, (f, g) = shape[-1], pick(rng, ACTIVATIONS)
    (up, k_up), (down, k_down) = linear(rng, width, 2 * width), linear(rng, 2 * width, width)
    return Block(
        lambda x: x + down(f(up(x))),
        lambda x, _: x + k_down(g(k_up(x))),
        [up, down],
        [k_up, k_down],
    )


@block("rows", "sequence")
def gated(rng, shape):
    module, layer = linear(rng, shape[-1], 2 * shape[-1])
    return Block(
        lambda x: F.glu(module(x)), lambda x, _: keras.activations.glu(layer(x)), [module], [layer]
    )


@block("rows", "sequence")
def shared(rng, shape):
    module, layer = linear(rng, shape[-1], shape[-1])
    return Block(
        lambda x: module(torch.tanh(module(x))),
        lambda x, _: layer(tf.tanh(layer(x))),
        [module],
        [layer],
    )


@block("rows", "sequence")
def layer_norm(rng, shape):
    module = nn.LayerNorm(shape[-1])
    layer = built(L.LayerNormalization(epsilon=1e-5), shape, scattered(rng, module))
    return Block(module, lambda x, _: layer(x), [module], [layer])


@block("rows", "sequence")
def sampled(rng, shape):
    """A variational layer's noise."""
    module, layer = linear(rng, shape[-1], shape[-1])

    def ours(x):
        return x + torch.randn_like(x) * torch.exp(0.5 * module(x).tanh())

    def theirs(x, _):
        return x + tf.exp(tf.tanh(layer(x)) / 2) * tf.random.normal(tf.shape(x), dtype=x.dtype)

    return Block(ours, theirs, [module], [layer], random=True)


@block("rows", "sequence", "image")
def dropout(rng, shape):
    module, layer = nn.Dropout(0.25), L.Dropout(0.25)
    return Block(module, lambda x, training: layer(x, training=training), [module], [layer], True)


@block("rows", "sequence", "image")
def straight_through(rng, shape):
    """A gradient that is not the derivative."""

    @tf.custom_gradient
    def theirs(x):
        return tf.sin(x), lambda dy: 0.5 * dy

    return Block(lambda x: x / 2 + (x.sin() - x / 2).detach(), lambda x, _: theirs(x))


def recurrent_weights(module, suffix=""):
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    weights = [array(getattr(module, f"{name}_l0{suffix}")) for name in names]
    if isinstance(module, nn.LSTM):
        return [weights[0].T, weights[1].T, weights[2] + weights[3]]
    weights = [np.concatenate([np.split(w, 3)[n] for n in (1, 0, 2)]) for w in weights]
    return [weights[0].T, weights[1].T, np.stack(weights[2:])]


@block("sequence")
def recurrent(rng, shape):
    ours, theirs = pick(rng, [(nn.LSTM, L.LSTM), (nn.GRU, L.GRU)])
    both_ways = bool(rng.random() < 0.3)
    units = shape[-1] // (1 + both_ways)
    module = ours(shape[-1], units, batch_first=True, bidirectional=both_ways)
    layer, weights = theirs(units, return_sequences=True), recurrent_weights(module)
    if both_ways:
        layer, weights = L.Bidirectional(layer), weights + recurrent_weights(module, "_reverse")
    built(layer, shape, weights)
    made = Block(lambda x: module(x)[0], lambda x, _: layer(x), [module], [layer])
    made.sums_biases = ours is nn.LSTM
    return made


@block("sequence")
def attention(rng, shape):
    width, causal = shape[-1], bool(rng.random() < 0.5)
    heads = 2
    if (
        keras.config.floatx() == "float64"
    ):  # Keras rounds its scale to float32, so that must be exact
        heads = width if width % 4 else width // 4
    module = nn.MultiheadAttention(width, heads, batch_first=True)
    if rng.random() < 0.5:
        nn.init.normal_(module.in_proj_bias, 0, 0.2)
    layer, weights = L.MultiHeadAttention(heads, width // heads), []
    layer.build(shape, shape)
    parts = np.split(array(module.in_proj_weight), 3), np.split(array(module.in_proj_bias), 3)
    for w, b in zip(*parts, strict=True):
        weights += [w.T.reshape(width, heads, -1), b.reshape(heads, -1)]
    out = module.out_proj
    layer.set_weights([*weights, array(out.weight).T.reshape(heads, -1, width), array(out.bias)])
    mask = torch.ones(shape[1], shape[1], dtype=bool).triu(1) if causal else None
    return Block(
        lambda x: x + module(x, x, x, attn_mask=mask, need_weights=False)[0],
        lambda x, _: x + layer(x, x, use_causal_mask=causal),
        [module],
        [layer],
    )


@block("sequence")
def attention_by_hand(rng, shape):
    modules, layers = zip(*(linear(rng, shape[-1], shape[-1]) for _ in range(3)), strict=True)
    allowed = np.tril(np.ones((shape[1], shape[1]), bool))

    def ours(x):
        q, k, v = (module(x) for module in modules)
        scores = q @ k.transpose(1, 2) / math.sqrt(shape[-1])
        return x + scores.masked_fill(~torch.tensor(allowed), -math.inf).softmax(-1) @ v

    def theirs(x, _):
        q, k, v = (layer(x) for layer in layers)
        scores = tf.einsum("btc,bsc->bts", q * shape[-1] ** -0.5, k) - 1e9 * (1.0 - allowed)
        return x + tf.einsum("bts,bsc->btc", tf.nn.softmax(scores), v)

    return Block(ours, theirs, list(modules), list(layers))


@block("image")
def convolution(rng, shape):
    groups = shape[-1] if rng.random() < 0.3 else 1
    (module, layer), (f, g) = conv(rng, shape[-1], shape[-1], 3, groups), pick(rng, ACTIVATIONS)
    return Block(lambda x: f(module(x)), lambda x, _: g(layer(x)), [module], [layer])


class UnbiasedBatchNormalization(L.BatchNormalization):
    """Keeps the running variance that PyTorch keeps."""

    def call(self, x, training=False):
        old = tf.identity(self.moving_variance)
        y = super().call(x, training=training)
        if training:
            n = math.prod(x.shape[:-1])
            self.moving_variance.assign(
                old * 0.75 + (self.moving_variance - old * 0.75) * n / (n - 1)
            )
        return y


def batch_norm(rng, channels):
    module = nn.BatchNorm2d(channels, momentum=0.25)
    weights = [*scattered(rng, module), array(module.running_mean), array(module.running_var)]
    layer = UnbiasedBatchNormalization(momentum=0.75, epsilon=1e-5)
    return module, built(layer, (None, None, None, channels), weights)


@block("image")
def residual_convolution(rng, shape):
    (module, layer), (norm, k_norm) = conv(rng, shape[-1], shape[-1]), batch_norm(rng, shape[-1])

    def ours(x):
        y = norm(module(x))
        y += x
        return y.relu_()

    return Block(
        ours,
        lambda x, training: tf.nn.relu(k_norm(layer(x), training=training) + x),
        [module, norm],
        [layer, k_norm],
    )


@block("image")
def u_shape(rng, shape):
    (low, k_low), (mix, k_mix) = conv(rng, shape[-1], 3), conv(rng, shape[-1] + 3, shape[-1], 1)
    down, k_down = pick(
        rng, [(F.max_pool2d, L.MaxPooling2D()), (F.avg_pool2d, L.AveragePooling2D(2))]
    )
    up = L.UpSampling2D()
    return Block(
        lambda x: mix(torch.cat([x, F.interpolate(low(down(x, 2)).tanh(), scale_factor=2)], 1)),
        lambda x, _: k_mix(tf.concat([x, up(tf.tanh(k_low(k_down(x))))], -1)),
        [low, mix],
        [k_low, k_mix, k_down, up],
    )


@block("image")
def group_norm(rng, shape):
    module = nn.GroupNorm(2, shape[-1])
    layer = built(L.GroupNormalization(2, epsilon=1e-5), shape, scattered(rng, module))
    return Block(module, lambda x, _: layer(x), [module], [layer])


@block("image")
def squeeze_and_excite(rng, shape):
    module, layer = linear(rng, shape[-1], shape[-1])
    return Block(
        lambda x: x * module(x.mean((2, 3))).sigmoid()[..., None, None],
        lambda x, _: x * tf.sigmoid(layer(tf.reduce_mean(x, (1, 2))))[:, None, None],
        [module],
        [layer],
    )
