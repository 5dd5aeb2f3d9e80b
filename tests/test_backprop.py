"""A learner's backpropagation, with each classic slip typed into it in turn."""

import itertools

import numpy as np
import pytest
import torch
from pairs import data
from torch import nn

from gradparity import CannotCompare, check, check_backprop, reference

X, Y = data(5, 3), data(5, 2, seed=1)
RIGHT = """
def gradients(parameters, x, y):
    W1, b1, W2, b2, W3, b3 = parameters
    z1 = x @ W1.T + b1
    a1 = np.maximum(z1, 0)
    z2 = a1 @ W2.T + b2
    a2 = sigmoid(z2)
    out = a2 @ W3.T + b3
    dz3 = 2 * (out - y) / len(x)
    dW3 = dz3.T @ a2
    dz2 = dz3 @ W3 * a2 * (1 - a2)
    dW2 = dz2.T @ a1
    dz1 = dz2 @ W2 * (z1 > 0)
    return [dz1.T @ x, dz1.sum(axis=0), dW2, dz2.sum(axis=0), dW3, dz3.sum(axis=0, keepdims=True)]
"""
TWICE = "* a2 * (1 - a2)", "* sigmoid(a2) * (1 - sigmoid(a2))"


def network():
    dense = [
        reference.Dense(data(*shape, seed=n), data(shape[0], seed=n))
        for n, shape in enumerate([(4, 3), (4, 4), (2, 4)])
    ]
    layers = [dense[0], reference.ReLU(), dense[1], reference.Sigmoid(), dense[2]]
    return reference.Network(layers, reference.SquaredError(reduction="batch_mean"))


def written(*edits):
    source, names = RIGHT, {"np": np, "sigmoid": lambda z: 1 / (1 + np.exp(-z))}
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    exec(source, names)
    return names["gradients"]


def found(*edits):
    return [(f.code, f.where) for f in check_backprop(written(*edits), network(), X, Y).findings]


def test_right_code_agrees():
    assert found() == []
    assert check(written(), network(), X, Y).agrees


@pytest.mark.parametrize(
    ("old", "new", "code", "where"),
    [
        (*TWICE, "derivative-of-activated-value", "sigmoid"),
        ("* a2 * (1 - a2)", "* z2 * (1 - z2)", "derivative-of-raw-value", "sigmoid"),
        ("* a2 * (1 - a2)", "", "missing-derivative", "sigmoid"),
        ("* (z1 > 0)", "", "missing-relu-mask", "relu"),
        ("dz2 @ W2 * (z1 > 0)", "np.maximum(dz2 @ W2, 0)", "mask-from-gradient", "relu"),
        ("2 * (out", "(out", "missing-two", "squared_error"),
        (" / len(x)", "", "missing-mean", "squared_error"),
        ("(out - y)", "(y - out)", "wrong-sign", "squared_error"),
        ("dz2 @ W2", "dz2 @ W2.T", "transposed-backward", "dense 2"),
        ("a1 @ W2.T", "a1 @ W2", "transposed-forward", "dense 2"),
        ("dz2.T @ a1", "a1.T @ dz2", "transposed-gradient", "dense 2"),
        ("dz3.T @ a2", "a2.T @ dz3", "transposed-gradient", "dense 3"),
        ("    dz2 =", "    W3 -= 0.1 * dW3\n    dz2 =", "updated-too-early", "dense 3"),
        ("dz2.sum(axis=0)", "dz2", "bias-not-summed", "dense 2"),
        ("dz1.sum(axis=0)", "dz1.mean(axis=0)", "bias-not-summed", "dense 1"),
        ("dz2.T @ a1", "dz2.T @ a1 / len(x)", "extra-mean", "dense 2 weight"),
        ("* a2 * (1 - a2)", "* a2 * (1 + a2)", "unknown", "dense 2"),
        ("dz1.T @ x", "dz1.T @ x + 1e-9", "unknown", "dense 1"),
    ],
)
def test_each_slip_is_named_at_its_layer(old, new, code, where):
    assert found((old, new))[0] == (code, where)
    assert len(found((old, new))) == 1 or code == "transposed-forward"


def test_two_slips_are_two_findings():
    assert found(TWICE, ("2 * (out", "(out")) == [
        ("missing-two", "squared_error"),
        ("derivative-of-activated-value", "sigmoid"),
    ]


def test_the_network_may_be_a_frameworks_and_the_matrices_in_out():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    labels = np.array([0, 1, 1, 0, 1])

    def gradients(parameters, x, y):
        W1, b1, W2, b2 = parameters
        h = np.tanh(x @ W1 + b1)
        p = np.exp(h @ W2 + b2)
        dz2 = (p / p.sum(1, keepdims=True) - np.eye(2)[y]) / len(x)
        dz1 = dz2 @ W2.T * (1 - h**2)
        loss = -np.log(p / p.sum(1, keepdims=True))[np.arange(len(y)), y].mean()
        return loss, [x.T @ dz1, dz1.sum(0), h.T @ dz2, dz2.sum(0)]

    assert check_backprop(gradients, (model, nn.CrossEntropyLoss()), X, labels, "in_out").agrees


@pytest.mark.parametrize(
    ("function", "named"),
    [(lambda p, x, y: p[:2], "list of 6 gradients"), (lambda p, x, y: x @ p[0], "failed on")],
)
def test_a_function_that_does_not_fit(function, named):
    with pytest.raises(CannotCompare, match=named):
        check_backprop(function, network(), X, Y)


def with_loss(change):
    def function(parameters, x, y):
        loss = network().loss.forward(network().predict(x), y)
        return change(loss), written()(parameters, x, y)

    return check_backprop(function, network(), X, Y)


def test_the_loss_that_it_returns_is_judged():
    assert with_loss(lambda loss: loss).agrees
    for change in (lambda loss: loss / 2, lambda loss: np.nan, lambda loss: loss + 1e-9):
        assert [(f.code, f.stage) for f in with_loss(change).findings] == [("wrong-loss", "loss")]


def test_a_penalty_is_part_of_the_gradient():
    penalized = reference.Network(network().layers, network().loss, reference.SGD(l2=0.1))

    def with_penalty(parameters, x, y):
        gradients = written()(parameters, x, y)
        return [
            g + 0.2 * w if w.ndim > 1 else g for g, w in zip(gradients, parameters, strict=True)
        ]

    assert check_backprop(with_penalty, penalized, X, Y).agrees
    assert [f.code for f in check_backprop(written(), penalized, X, Y).findings] == ["l2-penalty"]


@pytest.mark.parametrize(("factor", "agrees"), [(1, True), (-1, False), (1.001, False)])
def test_a_deep_float32_function_has_a_narrow_allowance(factor, agrees):
    rng, sizes = np.random.default_rng(0), [300, 128, 128, 128, 128, 10]
    weights = [rng.normal(size=(b, a)) / a**0.5 for a, b in itertools.pairwise(sizes)]
    layers = [layer for w in weights for layer in (reference.Dense(w), reference.Tanh())]

    def gradients(parameters, x, y):
        values, found = [x.astype("f4")], []
        for w in parameters:
            values.append(np.tanh(values[-1] @ w.T.astype("f4")))
        d = np.float32(2 * factor) * (values[-1] - y.astype("f4"))
        for n in reversed(range(len(parameters))):
            d = d * (1 - values[n + 1] ** 2)
            found.insert(0, d.T @ values[n])
            d = d @ parameters[n].astype("f4")
        return found

    x, y = rng.random((32, 300)), rng.random((32, 10))
    assert check_backprop(gradients, reference.Network(layers), x, y).agrees == agrees
