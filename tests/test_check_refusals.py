"""What `check` cannot judge, and bad arguments: an error that names the cause."""

import keras
import numpy as np
import pytest
import torch
from keras import layers as L
from small_models import ROWS, TARGET, sequential, trained
from torch import nn

from gradparity import CannotCompare, check

pytestmark = pytest.mark.usefixtures("seeded")


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.inner(x)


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
        (lambda: nn.LSTM(4, 3), "tuple"),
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
