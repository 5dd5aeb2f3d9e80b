"""`convert`, against the frameworks' own plain calls."""

import keras
import numpy as np
import pytest
import torch
from keras import layers as L
from pairs import data
from torch import nn

from gradparity import CannotCompare, convert, reference

X = data(3, 2, 6, 7).astype("float32")
LAST = X.transpose(0, 2, 3, 1)


def torch_model(units=3):
    torch.manual_seed(0)
    conv = nn.Conv2d(2, 3, (3, 2)), nn.BatchNorm2d(3), nn.ReLU()
    model = nn.Sequential(*conv, nn.Flatten(), nn.BatchNorm1d(72), nn.Linear(72, units))
    model(torch.tensor(X))  # gives it running statistics
    return model.eval()


def keras_model():
    keras.utils.set_random_seed(0)
    conv = L.Conv2D(3, (3, 2)), L.BatchNormalization(epsilon=1e-5), L.ReLU()
    head = L.Flatten(), L.BatchNormalization(epsilon=1e-5), L.Dense(3)
    model = keras.Sequential([keras.Input((6, 7, 2)), *conv, *head])
    model(LAST * 3, training=True)
    return model


def output(model):
    if isinstance(model, reference.Network):
        return model.predict(X)
    return (
        model.eval()(torch.tensor(X)).detach().numpy()
        if isinstance(model, nn.Module)
        else model(LAST).numpy()
    )


@pytest.mark.parametrize("to", ["torch", "Keras", "reference"])
@pytest.mark.parametrize(("make", "x"), [(torch_model, X), (keras_model, LAST[:1])])
def test_a_converted_model_gives_the_same_outputs(make, x, to):
    model = make()
    np.testing.assert_allclose(output(convert(model, to, x)), output(model), atol=1e-5)


def test_a_converted_keras_model_can_be_saved(tmp_path):
    model = convert(torch_model(), "keras", X)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        output(keras.saving.load_model(tmp_path / "model.keras")), output(model)
    )


def test_an_image_made_from_a_row_keeps_its_order():
    model = keras.Sequential(
        [keras.Input((4,)), L.Dense(18), L.Reshape((3, 3, 2)), L.Conv2D(2, 2), L.Flatten()]
    )
    x = data(2, 4).astype("float32")
    np.testing.assert_allclose(
        convert(model, "torch", x)(torch.tensor(x)).detach(), model(x), atol=1e-5
    )


def test_an_unknown_framework():
    with pytest.raises(CannotCompare, match="did you mean 'keras'"):
        convert(torch_model(), "kears", X)


def test_a_cap_that_the_example_never_reaches_is_kept():
    model = nn.Sequential(nn.Linear(4, 3), nn.ReLU6())
    x = data(5, 4).astype("float32")
    ported = convert(model, "keras", x / 100)
    np.testing.assert_allclose(ported(x * 100), model(torch.tensor(x * 100)).detach(), atol=1e-4)
