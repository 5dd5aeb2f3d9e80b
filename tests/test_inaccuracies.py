"""Inaccuracies in the frameworks' untouched built-ins, which the ports steer around.

If one of these fails after an upgrade, the framework has been mended, and its port can be simpler.
"""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from running import compared

from gradparity import build, reference
from gradparity.cases.read import parse_case
from gradparity.ports.tensorflow.build import precision


def torch_slope(function, values, dtype=torch.float64):
    x = torch.tensor(values, dtype=dtype, requires_grad=True)
    function(x).sum().backward()
    return x.grad.numpy()


@pytest.mark.parametrize(
    ("builtin", "layer", "right"),
    [
        (lambda x: tf.nn.leaky_relu(x, np.float64(0.2)), reference.LeakyReLU(0.2), -0.2),
        (tf.nn.gelu, reference.GELU(), -math.erfc(math.sqrt(0.5)) / 2),
    ],
)
def test_tensorflow_rounds_a_constant_to_float32(builtin, layer, right):
    x = tf.constant([[-1.0]], "float64")
    assert 1e-10 < abs(builtin(x)[0, 0] - right) < 1e-7
    assert abs(build(layer, "keras", (1, 1), "float64")(x)[0, 0] - right) < 1e-15


def test_keras_rounds_a_python_momentum_to_float32():
    def after_two_steps(optimizer):
        w = keras.Variable([0.0], dtype="float64")
        for _ in range(2):
            optimizer.apply([tf.ones(1, "float64")], [w])
        return float(w.numpy()[0])

    with precision("float64"):
        assert 1e-10 < abs(after_two_steps(keras.optimizers.SGD(1.0, 0.9)) + 2.9) < 1e-7
    ours = reference.SGD(lr=1.0, momentum=0.9, lr_position="inside")
    assert abs(after_two_steps(build(ours, "keras", dtype="float64")) + 2.9) < 1e-15


def test_pytorchs_hard_sigmoid_has_a_float32_slope():
    assert torch_slope(torch.nn.Hardsigmoid(), [0.0]) == float(np.float32(1 / 6))
    assert torch_slope(build(reference.HardSigmoid(), "torch", (1,), "float64"), [0.0]) == 1 / 6


def test_pytorchs_logsumexp_has_a_gradient_that_rounds_at_the_size_of_the_logits():
    logits, t = [[9000.0, 9001.0]], torch.zeros(1, 2)
    right = reference.Softmax().forward(np.array(logits))
    assert (
        np.abs(torch_slope(lambda z: z.logsumexp(-1), logits, torch.float32) - right).max() > 1e-5
    )
    loss = build(reference.CrossEntropy(assume_normalized=True), "torch", t.numpy())
    assert np.abs(torch_slope(lambda z: loss(z, t), logits, torch.float32) - right).max() < 1e-6


def test_xla_breaks_ties_in_a_padded_max_pool_its_own_way():
    x = np.random.default_rng(0).integers(0, 2, (8, 3, 5, 5)).astype("float32")
    pool = reference.MaxPool2d(padding="same")
    right = pool.backward(x, y := pool.forward(x), np.ones_like(y)).transpose(0, 2, 3, 1)

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.max_pool2d(x, 2, 2, "SAME")
        return tape.gradient(y, x)

    images = tf.constant(x.transpose(0, 2, 3, 1))
    assert np.array_equal(gradient(images), right)
    assert not np.array_equal(tf.function(gradient, jit_compile=True)(images), right)


def test_pytorchs_centered_rmsprop_gives_nan_on_a_steady_gradient():
    document = {
        "layers": [{"kind": "dense", "units": 8}],
        "loss": {"kind": "absolute_error"},
        "optimizer": {"kind": "rmsprop", "lr": 1e-9, "rho": 0.9, "centered": True},
        "data": {"x": [np.linspace(0.1, 1, 30).tolist()], "y": [[50.0] * 8]},
        "training": {"epochs": 400},
    }
    [finding] = compared(parse_case(document, "steady"), "float32", ["torch"]).findings
    assert (finding.code, finding.stage) == ("negative-variance", "update")
