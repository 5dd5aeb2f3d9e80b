"""Faults that need models built by hand, and how `assert_agree` reports one."""

import copy

import keras
import pytest
import torch
from keras import layers as L
from pairs import Apply, Pair, data
from small_models import IMAGE, ROWS, relayered, sequential
from torch import nn

from gradparity import assert_agree, check, convert, copy_weights
from gradparity.ports.tensorflow.build import precision

pytestmark = pytest.mark.usefixtures("seeded")


class Wrong(torch.autograd.Function):
    @staticmethod
    def forward(context, x, rule):
        context.save_for_backward(y := torch.sigmoid(x))
        context.rule = rule
        return y

    @staticmethod
    def backward(context, dy):
        return context.rule(dy, *context.saved_tensors), None


@pytest.mark.parametrize(
    ("layers", "code", "stage"),
    [
        (
            [Apply(lambda x: Wrong.apply(x, lambda dy, y: dy * y * (1.01 - y)))],
            "constant",
            "backward",
        ),
        ([Apply(lambda x: Wrong.apply(x, lambda dy, y: dy * y.sin()))], "unknown", "backward"),
        ([Apply(lambda x: Wrong.apply(x, lambda dy, y: dy))], "missing-derivative", "backward"),
        ([nn.Sigmoid(), Apply(torch.detach)], "gradient-cut", "backward"),
    ],
)
def test_faults_that_no_setting_shows(layers, code, stage):
    model = sequential(nn.Sigmoid())
    [finding] = check(model, relayered(model, *layers), ROWS).findings
    assert (finding.code, finding.stage) == (code, stage)
    assert ("unknown" in finding.cause) == (code == "unknown")


def test_a_reshape_where_a_transpose_was_needed():
    conv = nn.Conv2d(2, 3, 3)
    right = nn.Sequential(Apply(lambda x: x.permute(0, 3, 1, 2)), conv)
    wrong = nn.Sequential(Apply(lambda x: x.reshape(-1, 2, 8, 8)), conv)
    [finding] = check(right, wrong, IMAGE.transpose(0, 2, 3, 1)).findings
    assert finding.code == "axis-order"
    assert finding.fix.startswith("x = x.permute(0, 3, 1, 2)")
    assert check(right, copy.deepcopy(right), IMAGE.transpose(0, 2, 3, 1)).agrees


def test_float32_against_float64_is_one_finding():
    model = sequential(nn.Tanh())
    theirs = convert(model, "keras", ROWS)
    [finding] = check(model.double(), theirs, ROWS).findings
    assert (finding.code, finding.side, finding.stage) == ("float32", "Keras", "dtype")
    with precision("float64"):  # as the fix says
        theirs = keras.Sequential([keras.Input((4,)), L.Dense(4, "tanh"), L.Dense(3)])
    copy_weights(model, theirs)
    assert check(model, theirs, ROWS).agrees


def test_assert_agree_fails_with_the_findings_and_none_of_our_frames():
    model = sequential(nn.LeakyReLU())
    assert assert_agree(model, model, ROWS).agrees
    with pytest.raises(AssertionError, match="leaky ReLU's slope") as failure:
        assert_agree(model, relayered(model, nn.LeakyReLU(0.2)), ROWS)
    shown = failure.getrepr(style="short")
    assert [
        entry.reprfileloc.path.endswith("test_check_faults.py")
        for entry in shown.reprtraceback.reprentries
    ] == [True]


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, dy: -dy)


def test_a_layer_that_changes_only_the_gradient():
    plain = sequential()
    reversing = relayered(plain, Apply(Reversal.apply))
    [finding] = check(plain, reversing, ROWS).findings
    assert (finding.code, finding.stage, finding.where) == (
        "constant-factor",
        "backward",
        "1 (Apply)",
    )
    assert check(reversing, reversing, ROWS).agrees


def test_inference_runs_without_gradients_as_it_does_for_real():
    plain = sequential()
    shortcut = relayered(plain, Apply(lambda x: x if x.requires_grad else x.relu()))
    [finding] = check(plain, shortcut, ROWS).findings
    assert (finding.code, finding.step) == ("layer-on-one-side", None)


def test_fresh_batch_norms_that_nearly_do_nothing_are_one_finding():
    ours = (
        "nn.Conv2d(2, 3, 3) | nn.BatchNorm2d(3) | nn.LeakyReLU() | nn.Flatten() | nn.Linear(48, 3)"
    )
    theirs = "L.Conv2D(3, 3) | L.BatchNormalization() | L.LeakyReLU() | L.Flatten() | L.Dense(3)"
    pair = Pair((ours,), (theirs,), data(8, 2, 6, 6))
    first, second = pair.torch_model(), pair.keras_model()
    copy_weights(first, second)
    report = check(first, second, pair.x, training=False)
    assert [finding.code for finding in report.findings] == ["batch-norm-epsilon", "leaky-slope"]


def test_another_dropout_rate_after_a_flatten_is_one_finding():
    ours = "nn.Conv2d(2, 3, 3) | nn.Flatten() | nn.Dropout(0.25) | nn.Linear(48, 3)"
    theirs = "L.Conv2D(3, 3) | L.Flatten() | L.Dropout(0.5) | L.Dense(3)"
    report = Pair((ours,), (theirs,), data(8, 2, 6, 6)).check()
    assert [finding.code for finding in report.findings] == ["rate"]


def test_a_bias_on_one_side_whose_gradient_is_only_noise():
    first = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3, track_running_stats=False))
    nn.init.zeros_(first[0].bias)
    second = copy.deepcopy(first)
    second[0].bias = None
    assert_agree(first, second, ROWS)
