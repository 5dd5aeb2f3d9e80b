"""`check` on models as people write them: what agrees, and what is left alone."""

import copy
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers as L
from pairs import Pair, data
from small_models import (
    DENSE,
    IMAGE,
    LABELS,
    LINEAR,
    MSE,
    ROWS,
    TARGET,
    sequential,
    trained,
)
from torch import nn
from torch.nn import functional as F

import gradparity
from gradparity import CannotCompare, check, convert, copy_weights, reference
from gradparity.sweep.draw import draw_case

pytestmark = pytest.mark.usefixtures("seeded")

BITS = (TARGET > 0).astype(int)
L2 = "keras.regularizers.L2(0.05)"


def images(torch, keras):
    return Pair((torch,), (keras,), x=IMAGE)


SAME = {
    "permuted head": lambda: images("nn.Conv2d(2, 3, 3) | nn.Flatten() | nn.Linear(108, 2)", "L.Conv2D(3, 3) | L.Flatten() | L.Dense(2)"),
    "permuted by hand": lambda: images("nn.Conv2d(2, 3, 3) | Apply(lambda x: x.permute(0, 2, 3, 1).reshape(len(x), -1))", "L.Conv2D(3, 3) | L.Flatten()"),
    "explicit padding": lambda: images("nn.Conv2d(2, 3, 3, 2, 1)", "L.ZeroPadding2D(1) | L.Conv2D(3, 3, 2)"),
    "padded twice": lambda: images("nn.ZeroPad2d(1) | nn.Conv2d(2, 3, 3, 2, 1)", "L.ZeroPadding2D(1) | L.ZeroPadding2D(1) | L.Conv2D(3, 3, 2)"),
    "a pool that does nothing": lambda: images("nn.AvgPool2d(1) | nn.Flatten() | nn.Linear(128, 2)", "L.Flatten() | L.Dense(2)"),
    "same by hand": lambda: images("Apply(lambda x: F.pad(x, (0, 1, 0, 1))) | nn.Conv2d(2, 3, 3, 2)", "L.Conv2D(3, 3, 2, 'same')"),
    "pool padded with -inf": lambda: images("nn.ConstantPad2d((0, 1, 0, 1), -np.inf) | nn.MaxPool2d(3, 2)", "L.MaxPooling2D(3, 2, 'same')"),
    "ceil mode": lambda: images("nn.MaxPool2d(3, 2, ceil_mode=True)", "L.MaxPooling2D(3, 2, 'same')"),
    "a ResNet's stem": lambda: images("nn.Conv2d(2, 3, 1) | nn.ReLU() | nn.MaxPool2d(3, 2, 1)", "L.Conv2D(3, 1, activation='relu') | L.ZeroPadding2D(1) | L.MaxPooling2D(3, 2)"),
    "pool before ReLU": lambda: images("nn.Conv2d(2, 3, 3) | nn.MaxPool2d(2) | nn.ReLU(True)", "L.Conv2D(3, 3, activation='relu') | L.MaxPooling2D()"),
    "mean over pixels": lambda: images("Apply(lambda x: x.mean((2, 3))) | nn.Linear(2, 2)", "L.AveragePooling2D(8) | L.Flatten() | L.Dense(2)"),
    "depthwise": lambda: images("nn.Conv2d(2, 4, 3, groups=2)", "L.DepthwiseConv2D(3, depth_multiplier=2)"),
    "layer norm on an image": lambda: images("nn.LayerNorm((2, 8, 8), 1e-3)", "L.LayerNormalization(axis=(1, 2, 3))"),
    "softmax over channels": lambda: images("nn.Softmax(1)", "L.Softmax()"),
    "dropout after a flatten": lambda: images("nn.Flatten() | nn.Dropout(0.3) | nn.Linear(128, 2)", "L.Flatten() | L.Dropout(0.3) | L.Dense(2)"),
    "dropout of channels": lambda: images("nn.Dropout2d(0.3)", "L.SpatialDropout2D(0.3)"),
    "in place, on a view alone": lambda: Pair((f"{LINEAR} | Apply(lambda x: x.view(len(x), -1).relu_().view(x.size(0), -1))",), ("L.Dense(3, 'relu')",)),
    "swish by hand": lambda: Pair((f"{LINEAR} | Apply(lambda x: x * torch.sigmoid(x))",), ("L.Dense(3, 'swish')",)),
    "normalising by hand": lambda: Pair((f"Apply(lambda x: (x - 0.5) / 0.25) | {LINEAR}",), (f"L.Rescaling(4, -2) | {DENSE}",)),
    "a layer as the activation": lambda: Pair((f"{LINEAR} | nn.LeakyReLU(0.3) | nn.Identity()",), ("L.Dense(3, L.LeakyReLU()) | L.Dropout(0.0)",)),
    "logits against softmax": lambda: Pair((LINEAR, "nn.CrossEntropyLoss()"), ("L.Dense(3, 'softmax')", "'sparse_categorical_crossentropy'"), y=LABELS),
    "the same, saturated": lambda: Pair((LINEAR, "F.cross_entropy"), ("L.Dense(3, 'softmax')", "losses.CategoricalCrossentropy()"), x=ROWS * 50, y=np.eye(3)[LABELS]),
    "log-softmax and NLL": lambda: Pair((f"{LINEAR} | nn.LogSoftmax(1)", "nn.NLLLoss()"), (DENSE, "losses.SparseCategoricalCrossentropy(True)"), y=LABELS),
    "sigmoid and BCE": lambda: Pair((f"{LINEAR} | nn.Sigmoid()", "nn.BCELoss()"), ("L.Dense(3, 'sigmoid')", "'binary_crossentropy'"), x=ROWS * 4, y=BITS),
    "losses by hand": lambda: Pair((LINEAR, "lambda p, t: 0.5 * ((p - t) ** 2).sum()"), (DENSE, "lambda t, p: tf.nn.l2_loss(p - t)"), y=TARGET),
    "squeezed output": lambda: Pair(("nn.Linear(4, 1) | Apply(torch.squeeze)", MSE[0]), ("L.Dense(1)", "'mse'"), y=data(6)),
    "momentum at a steady rate": lambda: trained("optim.SGD(params, 0.1, 0.9, nesterov=True)", "K.SGD(0.1, 0.9, True)"),
    "decay without momentum": lambda: trained("optim.SGD(params, 0.1, weight_decay=0.1)", "K.SGD(0.1, weight_decay=0.1)"),
    "L2 of half the decay": lambda: trained("optim.SGD(params, 0.1, 0.9, weight_decay=0.1)", "K.SGD(0.1, 0.9)", dense=f"L.Dense(3, kernel_regularizer={L2}, bias_regularizer={L2})"),
    "a penalty in the loss": lambda: Pair((LINEAR, "lambda p, t: F.mse_loss(p, t) + 0.05 * model[0].weight.square().sum()", "optim.SGD(params, 0.1)"), (f"L.Dense(3, kernel_regularizer={L2})", MSE[1], "K.SGD(0.1)"), y=TARGET),
    "Adam with no epsilon": lambda: trained("optim.Adam(params, eps=1e-30)", "K.Adam(beta_1=np.float64(0.9), beta_2=np.float64(0.999), epsilon=1e-30)", dtype="float64"),
    "Adagrad's epsilon as a start": lambda: trained("optim.Adagrad(params, 0.01, initial_accumulator_value=0.1 + 1e-7, eps=0)", "K.Adagrad(0.01, np.float64(0.1))", dtype="float64"),
    "clipping in a hook": lambda: trained("optim.SGD(params, 0.1)", "K.SGD(0.1, clipvalue=0.1)", "optimizer.register_step_pre_hook(lambda *_: nn.utils.clip_grad_value_(model.parameters(), 0.1))"),
}  # fmt: skip


@pytest.mark.parametrize("name", SAME)
def test_pairs_that_mean_the_same_agree(name):
    report = SAME[name]().check()
    assert report.agrees, report


class Custom(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(27, 3)  # declared first, used last
        self.features = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        x = self.features(x)
        x.relu_()
        x = F.dropout(F.max_pool2d(x, 2), 0.25, self.training)
        return self.head(x.view(x.size(0), -1))


def batch_norm():
    unbiased = gradparity.ports.tensorflow.normalization.UnbiasedBatchNorm
    return unbiased(momentum=0.9, epsilon=1e-5)


class Subclassed(keras.Model):
    def __init__(self, training=None):
        super().__init__()
        self.head, self.conv, self.norm = L.Dense(3), L.Conv2D(3, 3), batch_norm()
        self.pool, self.drop, self.forced = L.MaxPooling2D(), L.Dropout(0.25), training

    def call(self, x, training=False):
        x = self.pool(tf.nn.relu(self.norm(self.conv(x), training=training)))
        x = self.drop(x, training=training if self.forced is None else self.forced)
        return self.head(tf.reshape(x, (len(x), -1)))


def subclassed(**options):
    model = Subclassed(**options)
    model(np.zeros((1, 8, 8, 2)))
    return model


def functional():
    x = start = keras.Input((8, 8, 2))
    x = keras.ops.relu(batch_norm()(L.Conv2D(3, 3)(x)))
    x = keras.Sequential([L.MaxPooling2D(), L.Dropout(0.25), L.Flatten()])(x)
    return keras.Model(start, L.Dense(3)(x))


def twins(make=functional):
    ours, theirs = Custom(), make()
    copy_weights(ours, theirs)
    theirs.compile(keras.optimizers.SGD(0.1, 0.9), keras.losses.SparseCategoricalCrossentropy(True))
    return (ours, nn.CrossEntropyLoss(), torch.optim.SGD(ours.parameters(), 0.1, 0.9)), theirs


@pytest.mark.parametrize("make", [functional, subclassed])
def test_custom_models_agree_either_way_round_on_either_frameworks_tensors(make):
    ours, theirs = twins(make)
    report = check(ours, theirs, torch.tensor(IMAGE), torch.tensor(LABELS[:5]))
    assert report.agrees, report
    [loss] = (row for row in report.tables[0].rows if row[0] == "loss")
    assert float(loss[1]) == pytest.approx(float(loss[2]), rel=1e-5)  # the mask was shared
    assert max(map(len, str(report).splitlines())) <= 100
    assert check(theirs, ours, tf.constant(IMAGE.transpose(0, 2, 3, 1)), LABELS[:5].tolist()).agrees


@pytest.mark.parametrize("used_before", [False, True])
def test_nothing_of_the_users_is_changed(used_before):
    (model, loss, optimizer), theirs = twins()
    model.features[1].eval()
    if used_before:
        loss(model(torch.tensor(IMAGE).float()), torch.tensor(LABELS[:5])).backward()
        optimizer.step()
        theirs.train_on_batch(IMAGE.transpose(0, 2, 3, 1), LABELS[:5])

    def everything():
        tensors = [*model.state_dict().values(), torch.get_rng_state()]
        tensors += [p.grad for p in model.parameters() if p.grad is not None]
        tensors += [t for state in optimizer.state.values() for t in state.values()]
        variables = [*theirs.variables, *theirs.optimizer.variables, *theirs.metrics_variables]
        return (
            [array.numpy().tobytes() for array in (*tensors, *variables)],
            [
                (m.training, len(m._forward_hooks), len(m._forward_pre_hooks))
                for m in model.modules()
            ],
            (model.calls, theirs.optimizer.built, len(optimizer._optimizer_step_pre_hooks)),
            ["call" in vars(layer) for layer in theirs.layers],
            (random.getstate(), np.random.get_state()[1].tobytes()),
            (keras.config.floatx(), keras.config.dtype_policy().name, torch.is_grad_enabled()),
        )

    before = copy.deepcopy(everything())
    with torch.no_grad():
        check((model, loss, optimizer), theirs, IMAGE, LABELS[:5])
    with pytest.raises(CannotCompare):
        check((model, loss, optimizer), theirs, IMAGE, LABELS[:5] + 7)
    convert(model, "keras", IMAGE)
    assert everything() == before


def test_a_model_agrees_with_itself():
    ours, theirs = twins()
    assert check(ours, ours, IMAGE, LABELS[:5]).agrees
    assert check(theirs, theirs, IMAGE.transpose(0, 2, 3, 1), LABELS[:5]).agrees


@pytest.mark.parametrize("training", [True, False])
def test_dropout_stuck_in_one_mode(training):
    ours, theirs = twins(lambda: subclassed(training=training))
    [finding] = check(ours[0], theirs, IMAGE).findings
    assert (finding.code, finding.side) == ("wrong-mode", "Keras")
    assert "training=training" in finding.fix
    theirs.forced = None  # as the fix says
    assert check(ours[0], theirs, IMAGE).agrees


def test_what_was_not_checked_is_said():
    model = sequential()
    report = check((model, nn.MSELoss()), (model, nn.MSELoss()), ROWS, TARGET)
    assert "updates" not in report.verdict
    assert "Updates were not checked" in report.notes[0]


def has_dense_gradients(case):
    """Keras' optimizers take an embedding's gradient row by row, which `check` reports."""
    return not isinstance(case.layers[0], reference.Embedding)


@pytest.mark.parametrize("start", range(0, 160, 10))
def test_a_random_network_agrees_with_its_conversions(start):
    cases = map(draw_case, range(start, start + 100))
    case, dtype = next(filter(has_dense_gradients, cases)), "float64"
    x, y = (
        case.data.inputs(slice(max(case.batch_size, 2)), dtype),
        case.data.y[: max(case.batch_size, 2)],
    )
    case.optimizer.l2 = 0.0
    network = reference.Network(case.layers, case.loss, case.optimizer, sources=case.sources)
    for to in ("torch", "keras"):
        model = convert(network, to, x)
        weights = [w for w in model.parameters() if w.requires_grad] if to == "torch" else None
        side = (
            model,
            gradparity.build(case.loss, to, y, dtype),
            gradparity.build(case.optimizer, to, weights, dtype),
        )
        report = check(network, side, x, y)
        assert report.agrees, report
