"""What `check` cannot judge, and bad arguments: an error that names the cause."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers as L
from pairs import Apply
from small_models import ROWS, TARGET, relayered, sequential, trained
from torch import nn

from gradparity import CannotCompare, check

pytestmark = pytest.mark.usefixtures("seeded")


class Shuffle(L.Layer):
    def call(self, x, training=False):
        return tf.random.shuffle(x) if training else x


@pytest.mark.parametrize(
    ("side", "named"),
    [
        (lambda: sequential(Apply(lambda x: x if torch.rand(()) < 2 else -x)), "1 .* draws random numbers and branches"),
        (lambda: sequential(Apply(lambda x: x if np.random.rand() < 2 else -x)), "draws random numbers from Python or NumPy"),
        (lambda: sequential(Apply(lambda x: x[torch.randperm(len(x))])), "1 .* draws random numbers with randperm"),
        (lambda: sequential(Apply(lambda x: x.bfloat16().float())), "1 .* computes in bfloat16"),
        (lambda: keras.Sequential([keras.Input((4,)), L.ReLU(dtype="mixed_bfloat16"), L.Dense(3)]), "computes in bfloat16"),
        (lambda: keras.Sequential([keras.Input((4,)), Shuffle(name="mine")]), "mine .* with RandomShuffle"),
        (lambda: sequential().half(), "weights are float16: check a float32 copy"),
        (lambda: keras.Sequential([L.Dense(3)]), "no weights yet"),
    ],
)  # fmt: skip
def test_what_cannot_be_judged_is_an_error_that_names_it(side, named):
    model = side()
    with pytest.raises(CannotCompare, match=named):
        check(model, model, ROWS)


def test_every_obstacle_is_named_at_once():
    ours = sequential(Apply(lambda x: x.half().float()), Apply(lambda x: x[torch.randperm(len(x))]))
    theirs = keras.Sequential([keras.Input((4,)), Shuffle(), L.Dense(3)])
    theirs.compile(keras.optimizers.SGD(use_ema=True), "mse")
    with pytest.raises(CannotCompare) as refusal:
        check((ours, nn.MSELoss(), torch.optim.SGD(ours.parameters())), theirs, ROWS, TARGET)
    lines = str(refusal.value).splitlines()[1:]
    assert [
        word in line
        for word, line in zip(
            ("float16", "randperm", "use_ema", "RandomShuffle"), lines, strict=True
        )
    ] == [True] * 4


def test_a_run_that_is_not_finite_is_no_agreement():
    model = sequential(Apply(lambda x: (x * 1e30) * 1e30 - (x * 1e30) * 1e30))
    with pytest.raises(CannotCompare, match="not finite"):
        check(model, model, ROWS)


def test_a_run_that_is_mostly_rounding_is_no_agreement():
    exact = sequential()
    lossy = relayered(exact, Apply(lambda x: (x + 1e6) - 1e6))
    with pytest.raises(CannotCompare, match="too much rounding"):
        check(lossy, exact, ROWS)


def test_a_change_that_bypasses_the_framework_is_no_agreement():
    def halve(x):
        y = x + 0
        y.detach().numpy()[:] *= 0.999
        return y

    with pytest.raises(CannotCompare, match="rounding does not explain"):
        check(nn.Identity(), Apply(halve), ROWS)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (lambda m: ((m, nn.MSELoss(), torch.optim.SGD(sequential().parameters())), ROWS, TARGET), "another model"),
        (lambda m: ((m, nn.MSELoss), ROWS, TARGET), "as a loss"),
        (lambda m: (m, ROWS, TARGET), "no loss"),
        (lambda m: ((m, nn.MSELoss()), ROWS, TARGET[:2]), "6 samples and y has 2"),
        (lambda m: (m, ROWS * np.nan), r"x\[0, 0\] is nan"),
        (lambda m: (m, ROWS[:0]), "batch of numbers"),
        (lambda m: (m, ROWS[:, :2]), r"shape \(6, 2\)"),
        (lambda m: (m, ROWS, None, 0), "steps"),
        (lambda m: ("model.pt", ROWS), "not str"),
        (lambda m: (m, None), "not None"),
        (lambda m: (m, {}), "holds no arrays"),
        (lambda m: (m, {"ids": ["a"]}), r"x\[ids\] must be a batch of numbers"),
    ],
)  # fmt: skip
def test_bad_arguments(arguments, named):
    side, *rest = arguments(sequential())
    with pytest.raises(CannotCompare, match=named):
        check(side, side, *rest)


def test_an_average_of_the_weights_is_refused_by_name():
    with pytest.raises(CannotCompare, match="use_ema"):
        trained("optim.SGD(params, 0.1)", "K.SGD(0.1, use_ema=True)").check()


def test_a_second_y_needs_a_y():
    with pytest.raises(CannotCompare, match="second_y was given without y"):
        check(sequential(), sequential(), ROWS, second_y=TARGET)
