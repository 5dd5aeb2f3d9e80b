"""Differences that people live with: `allow`, how much each matters, and what only training shows."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from keras import layers
from small_pairs import X, Y, codes, mlp
from torch import nn, optim

import gradparity
from gradparity import CannotCompare, assert_agree, check
from gradparity.causes.codes import known_codes

STOCK = ["running-variance", "adam-epsilon"]


def stock_pair(activations=(nn.ReLU, layers.ReLU), rate=1e-3, momentum=0.9, epsilon=1e-7):
    norm = layers.BatchNormalization(momentum=momentum, epsilon=1e-5)
    first, second = mlp([nn.BatchNorm1d(8), activations[0]()], [norm, activations[1]()])
    ours = first, nn.MSELoss(), optim.Adam(first.parameters())
    return ours, (second, "mse", keras.optimizers.Adam(rate, epsilon=epsilon))


def test_a_stock_pair_passes_with_its_differences_allowed_and_listed():
    report = assert_agree(*stock_pair(), X, Y, allow=STOCK)
    assert [finding.code for finding in report.allowed] == STOCK
    assert all(code in report.verdict for code in STOCK)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"rate": 2e-3}, "learning-rate"),
        ({"epsilon": 1e-3}, "eps"),
        ({"momentum": 0.99}, "batch-norm-momentum"),
        ({"activations": (nn.ReLU6, layers.ReLU)}, "different-layer"),
        ({"activations": (nn.LeakyReLU, layers.LeakyReLU)}, "leaky-slope"),
    ],
)
def test_all_else_is_still_judged(change, code):
    assert codes(check(*stock_pair(**change), X, Y, allow=STOCK)) == [code]


@pytest.mark.parametrize("factor", [1, 2])
def test_an_allowed_layer_does_not_hide_its_own_wrong_gradient(factor):
    first, second = mlp(nn.LayerNorm(8), layers.LayerNormalization())
    first[1].weight.register_hook(lambda gradient: gradient * factor)
    assert check(first, second, X, allow=["layer-norm-epsilon"]).agrees == (factor == 1)


def test_repeated_ids_under_adam_are_named_and_mended():
    first, ids = nn.Sequential(nn.Embedding(12, 3)), np.arange(8) % 5
    for regularizer, found in [(None, ["repeated-rows"]), (keras.regularizers.L2(0.0), [])]:
        table = layers.Embedding(12, 3, embeddings_regularizer=regularizer)
        second = keras.Sequential([keras.Input((), dtype="int64"), table])
        table.set_weights([first[0].weight.detach().numpy()])
        ours = first, nn.MSELoss(), optim.Adam(first.parameters())
        report = check(ours, (second, "mse", keras.optimizers.Adam()), ids, Y, allow=STOCK)
        assert codes(report) == found


def test_what_follows_another_shape_cannot_be_allowed():
    first, second = mlp()
    first[2] = nn.Linear(8, 2)
    with pytest.raises(CannotCompare, match="what follows the allowed differences"):
        check(first, second, X, allow=["different-size"])


@pytest.mark.parametrize(
    ("allow", "message"),
    [
        (["runing-variance"], "did you mean 'running-variance'"),
        ("adam_epsilon", "did you mean 'adam-epsilon'"),
        (["unknown"], "any fault at all"),
        (True, "a list of codes"),
    ],
)
def test_a_code_that_cannot_be_allowed_is_an_error(allow, message):
    with pytest.raises(CannotCompare, match=message):
        check(*mlp(), X, allow=allow)


def test_every_code_in_the_source_can_be_allowed():
    source = "".join(
        p.read_text() for p in Path(gradparity.__file__).parent.glob("c[ah][ue]*/*.py")
    )
    written = set(re.findall(r'Cause\(\s*"([a-z0-9-]+)"', source))
    assert len(written) > 20
    assert written - set(known_codes()) == {"unknown"}


def test_each_finding_says_what_it_alone_does_to_the_output():
    def pair(slope):
        theirs = [layers.LayerNormalization(), layers.LeakyReLU(slope)]
        return mlp([nn.LayerNorm(8), nn.LeakyReLU()], theirs)

    first, second = pair(0.01)
    ours, theirs = first(torch.tensor(X)).detach().numpy(), second(X).numpy()
    alone = np.abs(ours - theirs).max() / np.abs([ours, theirs]).max()
    slight, large = check(*pair(0.3), X).findings
    assert slight.effect == f"Alone, it moves the output by {alone:.1e} of its size."
    assert float(re.search(r"by (\S+)", large.effect)[1]) > 20 * alone


def test_what_a_loss_and_a_statistic_do():
    ours, (second, _, optimizer) = stock_pair()
    statistic, loss, _ = check(ours, (second, "mae", optimizer), X, Y).findings
    assert "moves the output at inference by" in statistic.effect
    assert re.search("the loss from .* the gradients", loss.effect)


def test_it_says_when_only_training_differs():
    with pytest.raises(AssertionError, match=r"Only training differs.*training=False"):
        assert_agree(*stock_pair(), X, Y)
    assert_agree(*stock_pair(), X, Y, training=False)
    for activations in [(nn.ReLU6, layers.ReLU), (nn.Tanh, layers.ReLU)]:
        assert not check(*stock_pair(activations), X, Y).next_step
