"""Fixes work as printed: on the port, in one round, and with the layer's other settings kept."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import torch
from keras import layers as L
from pairs import NAMES, Pair, data
from test_check_causes import BITS, DENSE, IMAGE, LABELS, SPARSE, after_dense, layers, loss
from torch import nn

import gradparity
from gradparity import check, copy_weights
from gradparity import reference as ref

WEIGHTED = "nn.CrossEntropyLoss(torch.tensor([1.0, 3, 2]){})".format
SOFTMAX = "nn.Softmax(-1)", "L.Softmax()"
NORM_CODES = ["batch-norm-epsilon", "batch-norm-momentum", "running-variance"]

ROUNDS = {
    "padding and a fused activation": (lambda: layers("nn.Conv2d(2, 2, 3, 2, 1) | nn.LeakyReLU()", "L.Conv2D(2, 3, 2, 'same', activation='leaky_relu')", x=IMAGE), ["conv-padding", "leaky-slope"]),
    "an extra fused activation": (lambda: layers(DENSE[0], "L.Dense(3, 'tanh', use_bias=False)"), ["bias-on-one-side", "layer-on-one-side"]),
    "a fused activation out of order": (lambda: layers(f"{DENSE[0]} | nn.LayerNorm(3, 1e-3) | nn.Tanh()", "L.Dense(3, 'tanh') | L.LayerNormalization()"), ["layer-order"]),
    "whole channels and a rate": (lambda: layers("nn.Dropout2d(0.25)", "L.Dropout(0.5)", x=IMAGE), ["channel-dropout", "rate"]),
    "another pool and stride": (lambda: layers("nn.MaxPool2d(2, 1)", "L.AveragePooling2D(2)", x=IMAGE), ["different-layer", "stride"]),
    "a frozen stock batch norm": (lambda: layers("nn.BatchNorm1d(4)", "L.BatchNormalization(epsilon=1e-5, trainable=False)"), [*NORM_CODES[1:], "frozen"]),
    "a cumulative average": (lambda: layers("nn.BatchNorm1d(4, momentum=None)", "L.BatchNormalization(epsilon=1e-5)"), ["cumulative-average", "running-variance"]),
    "a capped ReLU": (lambda: after_dense("nn.ReLU()", "L.ReLU(max_value=0.25)"), ["different-layer"]),
    "a cap that the batch does not reach": (lambda: after_dense("nn.ReLU6()", "L.ReLU()"), ["different-layer"]),
    "a cap that it does": (lambda: layers(f"{DENSE[0]} | nn.ReLU6()", "L.Dense(3, 'relu')", x=data(6, 4) * 30), ["different-layer"]),
    "a clamp": (lambda: after_dense("Apply(lambda x: x.clamp(-0.5, 0.25))", ""), ["layer-on-one-side"]),
    "a cap inside a Lambda": (lambda: after_dense("nn.ReLU()", "L.Lambda(lambda x: tf.minimum(tf.nn.relu(x), 0.25))"), ["different-layer"]),
    "class weights": (lambda: loss(WEIGHTED(""), f"{SPARSE}()", LABELS, ("", SOFTMAX[1])), ["class-weights"]),
    "class weights and smoothing": (lambda: loss(WEIGHTED(", label_smoothing=0.1"), f"{SPARSE}()", LABELS), ["logits-as-probabilities", "label-smoothing", "class-weights"]),
    "smoothing with integer labels": (lambda: loss("nn.CrossEntropyLoss(label_smoothing=0.1)", f"{SPARSE}()", LABELS, ("", SOFTMAX[1])), ["label-smoothing"]),
    "an ignored label": (lambda: loss("nn.CrossEntropyLoss(ignore_index=2)", f"{SPARSE}(True)", LABELS), ["ignore-index"]),
    "an ignored class": (lambda: loss("nn.CrossEntropyLoss()", f"{SPARSE}(True, 0)", LABELS), ["ignore-index"]),
    "a softmax under binary cross-entropy": (lambda: loss("nn.BCELoss()", "losses.BinaryCrossentropy()", BITS, SOFTMAX), ["wrong-activation"]),
    "another loss and reduction": (lambda: loss("nn.L1Loss(reduction='sum')", "losses.MeanSquaredError()"), ["different-loss", "loss-reduction"]),
    "frozen in the original": (lambda: Pair((DENSE[0], "None", "None", "model[0].bias.requires_grad_(False)"), (DENSE[1],)), ["frozen"]),
}  # fmt: skip


@pytest.mark.parametrize("name", ROUNDS)
def test_the_fixes_of_one_report_mend_the_port(name):
    make, codes = ROUNDS[name]
    pair = make()
    report = pair.check()
    assert [(f.code, f.side) for f in report.findings] == [(c, "Keras") for c in codes], report
    for finding in report.findings:
        pair.paste(finding)
    mended = pair.check()
    assert mended.agrees, f"after {[f.fix for f in report.findings]}\n{mended}"


def chain(shape, *parts):
    return keras.Sequential([keras.Input(shape), *parts])


def changes(old, new):
    before = old.get_config()
    return {name: value for name, value in new.get_config().items() if before.get(name) != value}


def test_a_keras_layer_keeps_its_other_settings():
    first = nn.Sequential(nn.Conv2d(2, 3, 3, 1, 2, 2), nn.ReLU()).requires_grad_(False)
    layer = L.Conv2D(
        3,
        3,
        padding="same",
        activation="relu",
        kernel_initializer="he_normal",
        kernel_regularizer=keras.regularizers.L2(0.5),
        bias_constraint=keras.constraints.MaxNorm(3),
        trainable=False,
        name="stem",
    )
    weights = [first[0].weight.numpy().transpose(2, 3, 1, 0), first[0].bias.numpy()]
    chain((6, 6, 2), layer).set_weights(weights)
    new = eval(check(first, chain((6, 6, 2), layer), IMAGE, training=False).findings[-1].fix, NAMES)
    assert changes(layer, new) == {"dilation_rate": (2, 2)}
    (second := chain((6, 6, 2), new)).set_weights(weights)
    assert check(first, second, IMAGE, training=False).agrees


def test_a_pytorch_layer_keeps_its_other_settings():
    first = chain((4,), L.LayerNormalization(center=False), L.LeakyReLU())
    norm = nn.LayerNorm(4, bias=False).requires_grad_(False)
    second = nn.Sequential(norm, nn.LeakyReLU(inplace=True))
    findings = check(first, second, data(6, 4), training=False).findings
    norm, leaky = (eval(finding.fix, NAMES) for finding in findings)
    assert norm.bias is None and not norm.weight.requires_grad and leaky.inplace
    assert check(first, nn.Sequential(norm, leaky), data(6, 4), training=False).agrees


def test_a_convolution_keeps_its_padding_mode_and_dtype():
    first, second = (
        nn.Sequential(nn.Conv2d(2, 2, 3, stride, 1, padding_mode="reflect")).double()
        for stride in (2, 1)
    )
    second.load_state_dict(first.state_dict())
    [finding] = check(first, second, IMAGE).findings
    mended = nn.Sequential(eval(finding.fix, NAMES))
    mended.load_state_dict(first.state_dict())
    assert check(first, mended, IMAGE).agrees


def test_a_global_pool_keeps_its_layout_and_its_axes():
    first = nn.Sequential(nn.AdaptiveAvgPool2d(1))
    pool = L.GlobalMaxPooling2D("channels_first", keepdims=True)
    [finding] = check(first, chain((2, 6, 6), pool), IMAGE).findings
    new = eval(finding.fix, NAMES)
    assert (new.data_format, new.keepdims) == ("channels_first", True)
    assert check(first, chain((2, 6, 6), new), IMAGE).agrees


def test_stock_settings_come_first_and_each_place_keeps_its_own():
    first, x = nn.Sequential(nn.BatchNorm1d(5), nn.Tanh(), nn.BatchNorm1d(5)), data(4, 5, 3)
    one, two = (L.BatchNormalization(1, name=name) for name in ("one", "two"))
    findings = check(first, chain((5, 3), one, L.Activation("tanh"), two), x).findings
    assert [finding.code for finding in findings] == NORM_CODES
    for finding, stock in zip(findings, [True, True, False], strict=True):
        new = eval(finding.fix, NAMES)
        assert (type(new) is L.BatchNormalization) == stock
        assert (new.name, new.axis, new.momentum, new.epsilon) == ("one", 1, 0.9, 1e-5)
        assert "(..., momentum=0.9, epsilon=1e-05)" in finding.fix and "the same" not in finding.fix
    assert findings[2].stock_fix == findings[1].fix
    variance = x.var(axis=(0, 2))
    error = (0.1 * variance / 11).max() / (0.9 + 0.1 * variance * 12 / 11).max()
    assert findings[2].stock_error == f"{error:.1e} of the running variance"


class Diagonal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(y := x.softmax(1))
        return y

    @staticmethod
    def backward(context, dy):
        [y] = context.saved_tensors
        return dy * y * (1 - y)


def test_the_fix_of_a_slip_has_the_users_axis():
    first = nn.Sequential(nn.Linear(4, 4), nn.Softmax(1))
    second = nn.Sequential(first[0], NAMES["Apply"](Diagonal.apply))
    [finding] = check(first, second, data(2, 3, 4)).findings
    assert finding.code == "softmax-diagonal" and "axis=1," in finding.fix


def test_a_cumulative_average_agrees_over_several_steps():
    first = nn.Sequential(nn.BatchNorm1d(4, momentum=None))
    first(torch.tensor(data(6, 4, seed=3), dtype=torch.float32))
    second = gradparity.convert(first, "keras", data(6, 4))
    ours = first, nn.MSELoss(), torch.optim.SGD(first.parameters(), 0.1)
    assert check(ours, (second, "mse", keras.optimizers.SGD(0.1)), data(6, 4), data(6, 4)).agrees


LOAD = """
import sys, keras, numpy as np, torch
import gradparity.ports.tensorflow
from gradparity.ports import label_of

folder = sys.argv[1]
x, y = np.load(f"{folder}/x.npy"), np.load(f"{folder}/y.npy")
second = keras.saving.load_model(f"{folder}/model.keras")
first, loss = torch.load(f"{folder}/model.pt", weights_only=False)
assert np.array_equal(second(x.transpose(0, 2, 3, 1)), y)
assert np.allclose(first.eval()(torch.tensor(x)).detach(), y, atol=1e-5)
assert label_of(second.layers[0])["slope_at_zero"] == label_of(first[0])["slope_at_zero"] == 0.5
assert label_of(second.loss)["class_weights"] == label_of(loss)["class_weights"] == (1, 3)
labels = np.array([0, 1, 1, 0])
assert np.isclose(second.loss(labels, y), loss(torch.tensor(y), torch.tensor(labels)))
"""


def test_models_with_our_classes_load_in_a_new_process(tmp_path):
    x, labels = IMAGE.astype("float32"), np.array([0, 1])
    pieces = [
        ref.ReLU(slope_at_zero=0.5),
        ref.BatchNorm(np.ones(2), np.zeros(2), running_mean=np.zeros(2), running_var=np.ones(2)),
        ref.GELU(approximate=True),
        ref.AvgPool2d((3, 3), stride=(1, 1), padding=(2, 0, 0, 2), count_padding=False),
        ref.MaxPool2d((3, 3), stride=(1, 1), padding=(2, 0, 0, 2)),
        ref.GlobalMaxPool2d(ties="shared"),
    ]
    scored = ref.CrossEntropy(class_weights=(1.0, 3.0), label_smoothing=0.1)
    first = nn.Sequential(*(gradparity.build(piece, "torch", x.shape) for piece in pieces))
    second = chain((6, 6, 2), *(gradparity.build(piece, "keras", x.shape) for piece in pieces))
    copy_weights(first, second, x)
    second.compile("sgd", gradparity.build(scored, "keras", labels))
    second.save(tmp_path / "model.keras")
    torch.save((first, gradparity.build(scored, "torch", labels)), tmp_path / "model.pt")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", second(x.transpose(0, 2, 3, 1)))
    done = subprocess.run([sys.executable, "-c", LOAD, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
