"""`check` names what sets two sides' attention apart, and its fixes work as printed."""

import keras
import numpy as np
import pytest
import torch
from keras import layers as L
from pairs import NAMES, data
from sequence_pairs import (
    Net,
    array,
    attention_weights,
    built,
    carry_out,
    found,
    graph,
    keywords,
    seed,
    with_weights_of,
)
from torch import nn
from torch.nn import functional as F

X = data(2, 3, 4)
REAL = np.array([[True, True, True], [True, True, False]])
EARLIER = np.tri(3, dtype=bool)
both_orders = pytest.mark.parametrize("step", [1, -1], ids=["to Keras", "to PyTorch"])


@pytest.fixture
def module():
    seed()
    module = nn.MultiheadAttention(4, 2, batch_first=True)
    nn.init.normal_(module.in_proj_bias)
    return module


def original(module, **options):
    return Net(lambda m, x: m.mix(x, x, x, **options)[0], mix=module)


def port(weights, layer=None, **options):
    layer = layer or L.MultiHeadAttention(2, 2)
    model = graph(X, lambda x: layer(query=x, value=x, **options))
    layer.set_weights(weights)
    return model


@both_orders
@pytest.mark.parametrize("code", ["fused-projections", "heads-reshaped"])
def test_projections_that_were_copied_wrongly(module, code, step):
    weights = attention_weights(module)
    if code == "fused-projections":
        by_head = array(module.in_proj_weight).T.reshape(4, 2, 3, 2)
        weights[0:6:2] = [by_head[:, :, n] for n in range(3)]
    else:
        weights[0:6:2] = [w.swapaxes(1, 2) for w in weights[0:6:2]]
    first, second = (original(module), port(weights))[::step]
    carry_out(found(first, second, X, code), first, second)
    found(first, second, X, training=False)


def test_the_number_of_heads(module):
    weights = attention_weights(module)
    single = [w.reshape(shape) for w, shape in zip(weights, [(4, 1, 4), (1, 4)] * 3, strict=False)]
    theirs = port([*single, weights[6].reshape(1, 4, 4), weights[7]], L.MultiHeadAttention(1, 4))
    [finding] = found(original(module), theirs, X, "heads")
    found(original(module), port(weights, built(finding)), X, training=False)


@both_orders
def test_batch_first(module, step):
    steps_first = with_weights_of(module, nn.MultiheadAttention(4, 2))
    theirs = port(attention_weights(module))
    [finding] = found(*(original(steps_first), theirs)[::step], X, "batch-first")
    found(original(with_weights_of(module, built(finding))), theirs, X, training=False)


def test_masks_that_only_pytorch_has(module):
    masks = {"attn_mask": torch.tensor(~EARLIER), "key_padding_mask": torch.tensor(~REAL)}
    ours, weights = original(module, need_weights=False, **masks), attention_weights(module)
    causal, padding = found(ours, port(weights), X, "causal-mask", "padding-mask")
    found(ours, port(weights), X, "padding-mask", allow=["causal-mask"])
    found(ours, port(weights), X, allow=["causal-mask", "padding-mask"])
    options = keywords(causal) | keywords(padding, real=keras.ops.array(REAL))
    found(ours, port(weights, **options), X, training=False)


def test_masks_that_only_keras_has(module):
    mask = keras.ops.array(REAL[:, None])
    theirs = port(attention_weights(module), use_causal_mask=True, attention_mask=mask)
    causal, padding = found(theirs, original(module), X, "causal-mask", "padding-mask")
    options = keywords(causal) | keywords(padding, real=torch.tensor(REAL))
    found(theirs, original(module, **options), X, training=False)


@both_orders
def test_what_true_means(module, step):
    ours = original(module, attn_mask=torch.tensor(~EARLIER))
    theirs = port(attention_weights(module), attention_mask=keras.ops.array(~EARLIER[None]))
    [finding] = found(*(ours, theirs)[::step], X, "mask-meaning")
    assert finding.fix.startswith("mask = ~mask")


def fused(**options):
    def run(_, x):
        return F.scaled_dot_product_attention(*[x[:, None]] * 3, **options)[:, 0]

    return Net(run)


def by_hand(*findings):
    def attend(x):
        names = NAMES | {"scores": keras.ops.einsum("bqd,bkd->bqk", x, x)}
        for finding in findings:
            exec(finding.fix, names)
        return keras.ops.softmax(names["scores"]) @ x

    return graph(X, L.Lambda(attend))


def test_the_scale_and_the_mask_of_attention_by_hand():
    ours = fused(is_causal=True)
    found(ours, by_hand(*found(ours, by_hand(), X, "attention-scale", "causal-mask")), X)


def test_the_scale_of_the_fused_function():
    [finding] = found(by_hand(), fused(), X, "attention-scale")
    found(by_hand(), fused(**keywords(finding)), X)


@both_orders
def test_a_norm_before_or_after(module, step):
    def run(m, x):
        normed = m.norm(x)
        return x + m.mix(normed, normed, normed)[0]

    layer = L.MultiHeadAttention(2, 2)
    theirs = graph(X, lambda x: L.LayerNormalization(epsilon=1e-5)(x + layer(x, x)))
    layer.set_weights(attention_weights(module))
    ours = Net(run, norm=nn.LayerNorm(4), mix=module)
    [finding] = found(*(ours, theirs)[::step], X, "norm-position")
    assert finding.fix.startswith("x = x + attention(norm(x))" if step == 1 else "x = norm(x + ")
