"""What `check` cannot judge, and bad arguments: an error that names the cause."""

import keras
import numpy as np
import pytest
import torch
from keras import layers as L
from pairs import Apply, data
from small_models import LABELS, ROWS, TARGET, sequential, trained
from torch import nn

from gradparity import CannotCompare, check, copy_weights

pytestmark = pytest.mark.usefixtures("seeded")


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.inner(x)


def through(change):
    """A layer that changes its input in place, and returns that input."""
    return Apply(lambda x: (change(x), x)[1])


class Tempered(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.heat = L.Dense(3), self.add_weight((), "ones", name="heat")
        self(ROWS)

    def call(self, x):
        return self.dense(x) * self.heat


def keras_residual(join):
    start = keras.Input((4,))
    return keras.Model(start, join(start, L.Dense(4)(start)))


@pytest.mark.parametrize(
    ("side", "named"),
    [
        (lambda: sequential(Residual()), "branch that joins at add"),
        (lambda: sequential(nn.PReLU()), "PReLU"),
        (lambda: sequential(nn.Hardshrink()), "Hardshrink"),
        (lambda: sequential(nn.Hardtanh(-50, 50)), "Hardtanh"),  # a cap that the data never reaches
        (lambda: keras.Sequential([keras.Input((4,)), L.ReLU(50, name="capped")]), "capped"),
        (lambda: sequential(shared := nn.Linear(4, 4), shared), "more than once"),
        (lambda: nn.LSTM(4, 3), "the tuple that LSTM returns"),
        (lambda: nn.Sequential(nn.Embedding(9, 4)), r"cannot judge 0 \(Embedding\)"),
        (lambda: sequential(through(lambda x: x[:, :2].relu_())), "relu_ in 1 .* through a view"),
        (lambda: sequential(through(lambda x: x.data.clamp_(0, 1))), "clamp_ in 1"),
        (lambda: sequential(Apply(lambda x: x * (torch.rand(()) < 2))), "1 .* draws random"),
        (lambda: sequential(Apply(lambda x: x if np.random.rand() < 2 else -x)), "draws random"),
        (lambda: sequential(Apply(lambda x: x.bfloat16().float())), "1 .* computes in bfloat16"),
        (lambda: keras.Sequential([keras.Input((4,)), L.Dense(3, lora_rank=2)]), "with its lora"),
        (
            lambda: keras.Sequential(
                [keras.Input((4,)), L.ReLU(dtype="mixed_bfloat16"), L.Dense(3)]
            ),
            "computes in bfloat16",
        ),
        (Tempered, "heat: it is trained, but used outside any layer"),
        (lambda: keras.Sequential([keras.Input((4,)), L.Masking(name="gaps")]), "gaps"),
        (lambda: sequential().half(), "float16"),
        (
            lambda: keras_residual(lambda a, b: L.Add(name="skip")([a, b])),
            "branch that joins at skip",
        ),
        (lambda: keras_residual(lambda a, b: a + b), "branch"),
        (lambda: keras.Sequential([keras.Input((4,)), L.PReLU(name="odd")]), "odd"),
        (lambda: keras.Sequential([L.Dense(3)]), "no weights yet"),
    ],
)
def test_what_cannot_be_judged_is_an_error_that_names_it(side, named):
    model = side()
    with pytest.raises(CannotCompare, match=named):
        check(model, model, ROWS)


def on_sequences(apply):
    start = keras.Input((5, 4))
    return keras.Model(start, apply(start))


@pytest.mark.parametrize(
    "apply",
    [
        lambda x: L.LSTM(3, name="mine")(x),
        lambda x: L.GRU(3, return_state=True, name="mine")(x)[1],
        lambda x: L.Bidirectional(L.SimpleRNN(3), name="mine")(x),
        lambda x: L.MultiHeadAttention(2, 2, name="mine")(x, x),
        lambda x: L.GroupQueryAttention(2, 2, 1, name="mine")(x, x),
        lambda x: L.SpectralNormalization(L.Dense(3), name="mine")(x),
    ],
)
def test_a_layer_made_of_others_is_refused_by_its_own_name(apply):
    model = on_sequences(apply)
    with pytest.raises(CannotCompare, match=r"cannot judge mine \("):
        check(model, model, data(3, 5, 4))


def test_a_wrapper_that_is_a_known_layer_is_judged():
    ours, theirs = nn.Linear(4, 3), on_sequences(L.TimeDistributed(L.Dense(3)))
    assert not check(ours, theirs, data(3, 5, 4)).agrees
    copy_weights(ours, theirs)
    assert check(ours, theirs, data(3, 5, 4)).agrees


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (lambda m: ((m, nn.SoftMarginLoss()), ROWS, TARGET), "SoftMarginLoss"),
        (lambda m: ((m, nn.MSELoss(), torch.optim.Rprop(m.parameters())), ROWS, TARGET), "Rprop"),
        (lambda m: ((m, nn.MSELoss(), torch.optim.SGD(sequential().parameters())), ROWS, TARGET), "another model"),
        (lambda m: ((m, nn.MSELoss), ROWS, TARGET), "as a loss"),
        (lambda m: (m, ROWS, TARGET), "no loss"),
        (lambda m: ((m, nn.MSELoss()), ROWS, TARGET[:2]), "6 samples and y has 2"),
        (lambda m: (m, ROWS * np.nan), r"x\[0, 0\] is nan"),
        (lambda m: (m, ROWS[:0]), "batch of numbers"),
        (lambda m: (m, ROWS[:, :2]), r"shape \(6, 2\)"),
        (lambda m: (m, ROWS, None, 0), "steps"),
        (lambda m: ("model.pt", ROWS), "not str"),
    ],
)  # fmt: skip
def test_bad_arguments(arguments, named):
    side, *rest = arguments(sequential())
    with pytest.raises(CannotCompare, match=named):
        check(side, side, *rest)


@pytest.mark.parametrize("extra", ["use_ema=True", "gradient_accumulation_steps=2"])
def test_optimizer_extras_are_refused_by_name(extra):
    with pytest.raises(CannotCompare, match=extra.partition("=")[0]):
        trained("optim.SGD(params, 0.1)", f"K.SGD(0.1, {extra})").check()


def test_several_keras_optimizers_are_refused_by_name():
    pair = trained("optim.SGD(params, 0.1)", "K.MultiOptimizer(K.OptimizerMap(K.SGD(0.1)))")
    with pytest.raises(CannotCompare, match="cannot judge the optimizer MultiOptimizer"):
        pair.check()


def test_an_ignored_class_is_refused_by_name():
    model = keras.Sequential([keras.Input((4,)), L.Dense(3)])
    side = model, keras.losses.SparseCategoricalCrossentropy(True, ignore_class=0)
    with pytest.raises(CannotCompare, match="with ignore_class"):
        check(side, side, ROWS, LABELS)
