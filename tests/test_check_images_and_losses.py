"""Causes and fixes for signals, enlarged images, blocks, the other norms, and KL and focal losses."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers as L
from pairs import NAMES, Apply, data
from sequence_pairs import Net, array, built, chain, found, graph, keywords, seed
from torch import nn
from torch.nn import functional as F

from gradparity import check

SIGNAL, IMAGE, ROWS = data(2, 2, 6), data(2, 4, 3, 5), data(5, 3)
both_orders = pytest.mark.parametrize("step", [1, -1], ids=["to Keras", "to PyTorch"])


@pytest.fixture(autouse=True)
def seeded():
    seed()


def last(x):
    return np.moveaxis(x, 1, -1)


def copy(source, target):
    """Kernels, scales and biases, in order."""
    ours, theirs = (source, target) if isinstance(source, nn.Module) else (target, source)
    for parameter, variable in zip(ours.parameters(), theirs.weights, strict=True):
        order = (*range(2, parameter.ndim), *range(min(parameter.ndim, 2))[::-1])
        if ours is source:
            variable.assign(array(parameter).transpose(order))
        else:
            parameter.data = torch.tensor(variable.numpy().transpose(np.argsort(order)).copy())


def resize_from_the_origin():
    return L.Lambda(lambda x: tf.compat.v1.image.resize_bilinear(x, (6, 10)))


LAYERS = {
    "a strided signal": (lambda: (nn.Conv1d(2, 3, 3, 2, 1), L.Conv1D(3, 3, 2, "same")), SIGNAL, "conv-padding"),
    "a causal signal": (lambda: (nn.Conv1d(2, 3, 3, 1, 1), L.Conv1D(3, 3, 1, "causal")), SIGNAL, "conv-padding"),
    "a pooled signal": (lambda: (nn.AvgPool1d(3, 1, 1), L.AveragePooling1D(3, 1, "same")), SIGNAL, "average-counts-padding"),
    "the side that is cropped": (lambda: (nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), L.Conv2DTranspose(2, 3, 2, "same")), IMAGE, "transposed-padding"),
    "corners": (lambda: (nn.UpsamplingBilinear2d(scale_factor=2), L.UpSampling2D(interpolation="bilinear")), IMAGE, "pixel-centres"),
    "the origin": (lambda: (nn.Upsample((6, 10), mode="bilinear"), resize_from_the_origin()), IMAGE, "pixel-centres"),
    "nearest or bilinear": (lambda: (nn.Upsample(scale_factor=2, mode="bilinear"), L.UpSampling2D()), IMAGE, "mode"),
    "a shuffle": (lambda: (nn.PixelShuffle(2), L.Lambda(lambda x: tf.nn.depth_to_space(x, 2))), data(2, 8, 3, 5), "shuffle-order"),
    "group norm": (lambda: (nn.GroupNorm(2, 4), L.GroupNormalization(2)), IMAGE, "group-norm-epsilon"),
    "instance norm": (lambda: (nn.InstanceNorm2d(4, affine=True), L.GroupNormalization(-1)), IMAGE, "instance-norm-epsilon"),
    "RMS norm": (lambda: (nn.RMSNorm(3), L.RMSNormalization()), ROWS / 100, "rms-norm-epsilon"),
}  # fmt: skip


@both_orders
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_mended_by_its_replacement(name, step):
    make, x, code = LAYERS[name]
    ours, theirs = make()
    first, second = (nn.Sequential(ours), chain(last(x), theirs))[::step]
    copy(first, second)
    given = x if step == 1 else last(x)
    [finding] = found(first, second, given, code, training=False)
    mended = chain(last(x), built(finding)) if step == 1 else nn.Sequential(built(finding))
    copy(first, mended)
    found(first, mended, given, training=False)


def test_a_wrong_crop_is_part_of_the_transposed_convolution():
    ours = nn.Sequential(nn.ConvTranspose1d(2, 3, 3, 2, 1, 1))
    copy(ours, theirs := chain(last(SIGNAL), L.Conv1DTranspose(3, 3, 2), L.Cropping1D((0, 1))))
    [finding] = found(ours, theirs, SIGNAL, "transposed-padding")
    copy(ours, mended := chain(last(SIGNAL), built(finding)))
    found(ours, mended, SIGNAL, training=False)


def test_the_flatten_order_of_a_signal():
    ours = nn.Sequential(nn.Conv1d(2, 3, 2), nn.Flatten(), nn.Linear(15, 1))
    copy(ours, theirs := chain(last(SIGNAL), L.Conv1D(3, 2), L.Flatten(), L.Dense(1)))
    [finding] = found(ours, theirs, SIGNAL, "flatten-order")
    exec(finding.fix, NAMES | {"first": ours, "second": theirs})
    found(ours, theirs, SIGNAL)


def test_a_norm_by_hand():
    def by_hand(eps, **options):
        def run(x):
            return (x - x.mean(-1, True)) / (x.var(-1, keepdim=True, **options) + eps).sqrt()

        return Apply(run)

    theirs = chain(ROWS, L.LayerNormalization(center=False, scale=False))
    variance, eps = found(theirs, by_hand(1e-5), ROWS, "biased-variance", "layer-norm-epsilon")
    found(theirs, by_hand(built(eps), **keywords(variance)), ROWS)


def block(strides, relu_last, *, in_keras):
    if in_keras:
        a, b, skip = L.Conv2D(4, 1, strides[0]), L.Conv2D(4, 1, strides[1]), L.Conv2D(4, 1, 2)

        def call(x):
            h = b(L.ReLU()(a(x)))
            return L.ReLU()(h + skip(x)) if relu_last else L.ReLU()(h) + skip(x)

        return graph(last(IMAGE), call), [a, b, skip]
    a, b, skip = (nn.Conv2d(4, 4, 1, stride) for stride in (*strides, 2))

    def run(m, x):
        h = m.b(F.relu(m.a(x)))
        return F.relu(h + m.skip(x)) if relu_last else F.relu(h) + m.skip(x)

    return Net(run, a=a, b=b, skip=skip), [a, b, skip]


@both_orders
def test_where_a_block_has_its_last_activation(step):
    (ours, modules), (theirs, layers) = (block((2, 1), n == 0, in_keras=n == 1) for n in (0, 1))
    for module, layer in zip(modules, layers, strict=True):
        copy(module, layer)
    found(*(ours, theirs)[::step], IMAGE if step == 1 else last(IMAGE), "block-activation")


def test_where_a_block_has_its_stride():
    x = data(2, 4, 7, 7)
    modules = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 3, 2, 1), nn.Conv2d(4, 4, 1, 2)
    parts = dict(zip(("a", "b", "skip"), modules, strict=True))
    ours = Net(lambda m, x: F.relu(m.b(F.relu(m.a(x))) + m.skip(x)), **parts)

    def port(a, b, skip):
        model = graph(last(x), lambda x: L.ReLU()(b(L.ReLU()(a(x))) + skip(x)))
        for module, layer in zip(modules, (a, b, skip), strict=True):
            copy(module, layer)
        return model

    theirs = port(L.Conv2D(4, 1, 2), L.Conv2D(4, 3, padding="same"), L.Conv2D(4, 1, 2))
    findings = found(ours, theirs, x, "stride", "stride")
    found(ours, port(*map(built, findings), L.Conv2D(4, 1, 2)), x)


def focal(output, y, gamma=2, alpha=None):
    p, entropy = output.sigmoid(), F.binary_cross_entropy_with_logits(output, y, reduction="none")
    terms = entropy * (1 - (p * y + (1 - p) * (1 - y))) ** gamma
    return (terms if alpha is None else terms * (alpha * y + (1 - alpha) * (1 - y))).mean()


def kl_from_logits(output, y):
    return F.kl_div(output.log_softmax(-1), y)


SHARES = np.random.default_rng(0).dirichlet(np.ones(4), 5)
BITS = (SHARES > 0.25).astype(float)
KL, FOCAL = keras.losses.KLDivergence, keras.losses.BinaryFocalCrossentropy
LOSSES = {
    "KL's reduction": ([nn.LogSoftmax(1)], nn.KLDivLoss(), "softmax", KL(), SHARES, "kl-reduction"),
    "KL from logits": ([], kl_from_logits, "softmax", KL(), SHARES, "kl-reduction"),
    "KL's arguments": ([nn.LogSoftmax(1)], nn.KLDivLoss(reduction="batchmean"), "softmax", lambda y, p: KL()(p, y), SHARES, "kl-argument-order"),
    "balancing": ([], lambda z, y: focal(z, y, alpha=0.25), None, FOCAL(from_logits=True), BITS, "focal-balancing"),
    "gamma": ([], lambda z, y: focal(z, y, gamma=3), "sigmoid", FOCAL(), BITS, "gamma"),
}  # fmt: skip


@both_orders
@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_mended_by_its_replacement(name, step):
    tail, loss, activation, other_loss, y, code = LOSSES[name]
    ours = nn.Sequential(nn.Linear(3, 4), *tail)
    copy(ours, theirs := chain(ROWS, L.Dense(4, activation)))
    first, second = ((ours, loss), (theirs, other_loss))[::step]
    [finding] = found(first, second, ROWS, code, y=y)
    exec(finding.fix, names := dict(NAMES))
    found(first, (second[0], names["loss"]), ROWS, y=y)


def test_a_constant_in_an_operations_attributes():
    def port(alpha):
        layer = L.Lambda(lambda x: tf.nn.local_response_normalization(x, 1, 2.0, alpha, 0.5))
        return chain(last(IMAGE), layer)

    ours = nn.LocalResponseNorm(3, alpha=0.3, beta=0.5, k=2.0)
    [finding] = found(ours, port(0.3), IMAGE, "constant", training=False)
    assert keywords(finding) == {"alpha": 0.1}
    found(ours, port(**keywords(finding)), IMAGE, training=False)


def test_formulas_are_shown_with_what_only_one_has():
    ours = Apply(lambda x: x.sin() * 0.75 + x.exp())
    theirs = chain(ROWS, L.Lambda(lambda x: tf.sin(x) * 0.25 + tf.abs(x)))
    [finding] = check(ours, theirs, ROWS).findings
    for words in ("constant 0.75", "constant 0.25", "PyTorch has the operation exp", "tion Abs"):
        assert words in finding.cause
