"""Settings that the batch does not reach are findings. Edge conventions are not."""

import copy

import keras
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from keras import layers, losses, ops
from pairs import Apply
from small_pairs import X, Y, codes, mlp, normal
from torch import nn, optim

from gradparity import assert_agree, check

LABELS = np.arange(8) % 2  # of three classes


def clipped(low, high):
    return layers.Lambda(lambda x: ops.clip(x, low, high))


UNREACHED = {
    "ReLU6": lambda: (nn.ReLU6(), layers.ReLU()),
    "a fused ReLU6": lambda: (nn.ReLU(), layers.Activation("relu6")),
    "a distant cap": lambda: (nn.ReLU(), layers.ReLU(max_value=1000)),
    "two caps": lambda: (Apply(lambda x: x.clamp(-50, 50)), clipped(-50, 60)),
    "a floor": lambda: (Apply(lambda x: x.clamp(min=-100)), layers.Identity()),
    "a cap behind a norm": lambda: (
        [nn.LayerNorm(8), nn.ReLU6()],
        [layers.LayerNormalization(epsilon=1e-5), layers.ReLU()],
    ),
    "a branch": lambda: (Apply(lambda x: x / 2 if x.max() > 100 else x), layers.Identity()),
    "a branch on a number": lambda: (
        Apply(lambda x: x / max(x.max().item() / 99, 1)),
        clipped(-1e9, 1e9),
    ),
}


@pytest.mark.parametrize("name", UNREACHED)
@pytest.mark.parametrize("swapped", [False, True])
def test_what_larger_values_would_show(name, swapped):
    pair = mlp(*UNREACHED[name]())
    [finding] = check(*(pair[::-1] if swapped else pair), X, training=False).findings
    assert finding.stage == "forward" and finding.probe.startswith("larger")
    assert finding.effect == "On this batch it changes nothing."


ALIKE = {
    "the same cap": lambda: (nn.ReLU6(), clipped(0, 6)),
    "a cap that can never be reached": lambda: (
        nn.Sigmoid(),
        [layers.Activation("sigmoid"), clipped(0, 1)],
    ),
    "a second ReLU": lambda: ([nn.ReLU(), nn.ReLU()], layers.ReLU()),
    "softplus' threshold": lambda: (nn.Softplus(), layers.Activation("softplus")),
    "hard swish by hand": lambda: (
        nn.Hardswish(),
        layers.Lambda(lambda x: x * ops.relu6(x + 3) / 6),
    ),
    "a guard against saturation": lambda: (
        nn.LogSoftmax(-1),
        [layers.Softmax(), clipped(1e-7, 1), layers.Lambda(ops.log)],
    ),
}


@pytest.mark.parametrize("name", ALIKE)
def test_probes_raise_no_false_alarm(name):
    assert_agree(*mlp(*ALIKE[name]()), X)


def test_a_probe_names_the_cause():
    assert codes(check(*mlp(nn.ReLU6(), layers.ReLU()), X)) == ["different-layer"]


def test_a_branch_that_nothing_turns_is_named_in_the_verdict():
    first, second = mlp(Apply(lambda x: x * 0 if x.isnan().any() else x), layers.Identity())
    verdict = assert_agree(first, second, X).verdict
    assert "Not compared: the other way of PyTorch's branch at" in verdict and __file__ in verdict


def test_an_epsilon_that_large_values_hide():
    first, second = mlp(nn.LayerNorm(8), layers.LayerNormalization(epsilon=1e-6))
    assert codes(check(first, second, X * 1e4, training=False)) == ["layer-norm-epsilon"]


def weighted(weights):
    def loss(y, logits):
        terms = losses.sparse_categorical_crossentropy(y, logits, from_logits=True)
        each = ops.take(np.float32(weights), y)
        return ops.sum(terms * each) / ops.sum(each)

    return loss


@pytest.mark.parametrize(
    ("options", "theirs", "agrees"),
    [
        ({"weight": torch.tensor([1.0, 1, 5])}, lambda: weighted([1, 1, 5]), True),
        ({"weight": torch.tensor([1.0, 1, 5])}, lambda: weighted([1, 1, 4]), False),
        ({}, lambda: weighted([1, 1, 4]), False),
        ({"ignore_index": 2}, lambda: weighted([1, 1, 0]), True),
        ({"ignore_index": 2}, lambda: losses.SparseCategoricalCrossentropy(True), False),
    ],
)
def test_a_class_that_is_not_in_the_batch(options, theirs, agrees):
    first, second = mlp()
    report = check((first, nn.CrossEntropyLoss(**options)), (second, theirs()), X, LABELS)
    assert {finding.probe for finding in report.findings} == (set() if agrees else {"other labels"})


@pytest.mark.parametrize("label", [255, None])
def test_an_ignored_label_that_is_no_class(label):
    first, second = mlp()
    theirs = losses.SparseCategoricalCrossentropy(True, ignore_class=label)
    report = check((first, nn.CrossEntropyLoss(ignore_index=255)), (second, theirs), X, LABELS)
    assert [finding.fix for finding in report.findings] == (
        [] if label else ["ignore_class=255  # in the loss"]
    )


def test_a_weight_for_positives_in_a_batch_with_none():
    first, second = mlp()
    ours = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(3.0))
    assert not check((first, ours), (second, losses.BinaryCrossentropy(True)), X, 0 * Y).agrees


def test_a_delta_beyond_the_errors():
    first, second = mlp()
    report = check((first, nn.HuberLoss(delta=50.0)), (second, losses.Huber(60.0)), X, Y)
    assert codes(report) == ["delta"]


@pytest.mark.parametrize(("reduction", "agrees"), [("mean", True), ("sum", False)])
def test_a_reduction_over_one_sample(reduction, agrees):
    first, second = mlp()
    ours, theirs = (
        nn.CrossEntropyLoss(reduction=reduction),
        losses.SparseCategoricalCrossentropy(True),
    )
    assert check((first, ours), (second, theirs), X[:1], LABELS[:1]).agrees == agrees


def test_a_constraint_that_the_weights_are_far_from():
    first, second = mlp()
    second.layers[0].kernel.constraint = lambda weight: ops.clip(weight, -10, 10)
    ours = first, nn.MSELoss(), optim.SGD(first.parameters(), 0.1)
    [finding] = check(ours, (second, "mse", keras.optimizers.SGD(0.1)), X, Y).findings
    assert (finding.stage, finding.probe) == ("update", "larger weights")


def test_a_slight_decay_in_an_optimizer_that_cannot_be_read():
    class Decaying(optim.Adadelta):
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.data.mul_(1 - 1e-9)
            super().step()

    first, _ = mlp()
    second = copy.deepcopy(first)
    ours = first, F.mse_loss, optim.Adadelta(first.parameters())
    assert not check(ours, (second, F.mse_loss, Decaying(second.parameters())), X, Y).agrees


@pytest.mark.parametrize("remembers", [True, False])
def test_what_a_stateful_layer_keeps_for_its_next_call(remembers):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.h = nn.RNN(4, 3, batch_first=True, bias=False), None

        def forward(self, x):
            h = self.rnn(x, self.h)[1]
            self.h = h.detach() if remembers else None
            return h[0]

    first, layer = Recurrent(), layers.SimpleRNN(3, use_bias=False, stateful=True)
    second = keras.Sequential([keras.Input(batch_shape=(2, 5, 4)), layer])
    layer.set_weights([weight.detach().numpy().T for weight in first.parameters()])
    assert check(first, second, normal(2, 5, 4), training=False).agrees == remembers
    assert first.h is None and not layer.states[0].numpy().any()


@pytest.mark.parametrize("masks", [False, True])
def test_a_mask_on_a_batch_with_no_padding(masks):
    first = nn.Sequential(nn.Embedding(7, 3), Apply(lambda x: x.mean(1)))
    table = layers.Embedding(7, 3, mask_zero=masks)
    second = keras.Sequential(
        [keras.Input((4,), dtype="int32"), table, layers.GlobalAveragePooling1D()]
    )
    table.set_weights([first[0].weight.detach().numpy()])
    report = check(first, second, np.arange(8).reshape(2, 4) % 6 + 1, training=False)
    assert {finding.probe for finding in report.findings} == (
        {"a padded sequence"} if masks else set()
    )


def test_a_probe_is_not_credited_with_what_the_batch_shows():
    first, second = mlp(Apply(lambda x: x / 2 if x.max() > 100 else x), layers.Activation("tanh"))
    report = check(first, second, X, training=False)
    assert [finding.probe for finding in report.findings][:1] == [""]
    assert report.findings[0].effect.startswith("Alone, it moves the output")
