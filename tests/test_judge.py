"""The allowance admits honest rounding, and nothing that is not a matter of rounding."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from test_reference import input_for, layers

from gradparity import reference as ref
from gradparity.judge.bounded import Bounded
from gradparity.judge.measure import measure
from gradparity.judge.operations import SLICE, Backward, Forward
from gradparity.judge.verdict import Verdict

F32, F64 = np.dtype("float32"), np.dtype("float64")
ACTIVATIONS = [kind for kind in ref.LAYERS.values() if issubclass(kind, ref.Activation)]
each_dtype = pytest.mark.parametrize("dtype", [F64, F32], ids=str)
matrices = arrays(F32, (4, 4), elements=st.floats(-256, 256, width=32))


def exact(array):
    return Bounded.exact(array, array.dtype)


def judge(got, formula, *inputs):
    with np.errstate(all="ignore"):
        return measure("result", got, formula(*map(exact, inputs)))


def doubled(x):
    return x * 2


@each_dtype
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@given(place=st.integers(0, 19))
def test_a_number_that_is_not_finite_never_passes(bad, dtype, place):
    x = np.arange(20, dtype=dtype)
    got = 2 * x
    got[place] = bad
    result = judge(got, doubled, x)
    assert (result.passed, result.overflowed, result.index) == (False, False, (place,))
    assert "from finite inputs" in result.problem


@each_dtype
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_it_does_not_pass_by_being_on_both_sides(bad, dtype):
    x = np.array([1, bad], dtype)
    assert not judge(x, doubled, x / 2).passed
    assert not judge(x, lambda same: same, x).passed
    assert not judge(np.ones_like(x), doubled, x / 2).passed


@pytest.mark.parametrize("shape", [(), (1,), (3,), (3, 1), (1, 1, 3), (2, 3), (0, 3)])
def test_a_wrong_shape_never_passes_even_if_it_broadcasts(shape):
    result = judge(np.full(shape, 2.0), doubled, np.ones((1, 3)))
    assert not result.passed
    assert result.problem == f"its shape is {shape}, not (1, 3)"


@pytest.mark.parametrize(("got", "wanted"), [(F32, F64), (F64, F32), ("f2", F32), ("i8", F64)])
def test_a_wrong_dtype_never_passes_even_with_the_right_values(got, wanted):
    result = judge(np.full(3, 2, got), doubled, np.ones(3, wanted))
    assert not result.passed
    assert result.problem == f"it is {np.dtype(got)}, not {wanted}"


def test_a_missing_result_never_passes():
    assert not judge(None, doubled, np.ones(3)).passed


@pytest.mark.parametrize("got", [np.inf, 0, 3e38])
def test_an_answer_too_large_for_the_dtype_is_neither_right_nor_wrong(got):
    result = judge(np.array([got], F32), doubled, np.array([3e38], F32))
    assert result.overflowed
    assert not result.passed


def test_an_unbounded_allowance_admits_nothing():
    assert not measure("result", np.ones(1), Bounded(np.ones(1), np.full(1, np.inf), F64)).passed


@each_dtype
def test_a_copy_must_be_exact(dtype):
    x = np.array([0.1], dtype)
    assert judge(x, lambda same: same.T, x).passed
    assert not judge(np.nextafter(x, 1), lambda same: same.T, x).passed


def test_the_worst_element_is_the_furthest_beyond_its_own_allowance():
    x = np.array([[1e6, 1], [1, 1e-6]])
    result = judge(2 * x + [[1e-6, 0], [0, 1e-12]], doubled, x)
    assert (result.index, result.expected, result.got) == ((1, 1), 2e-6, 2e-6 + 1e-12)


FORMULAS = {
    "cancellation": lambda a, b: (a + b) - a,
    "squares": lambda a, b: a * a - np.square(b),
    "quotient": lambda a, b: a / (np.abs(b) + 0.1),
    "root": lambda a, b: np.sqrt(np.square(a) + np.square(b)),
    "product": lambda a, b: (a - b) @ b.T,
    "mean": lambda a, b: (a * b).mean(axis=0),
    "logarithm": lambda a, b: np.log(1 + np.exp(-np.abs(a - b))),
    "close call": lambda a, b: np.where(a * 0.1 * 10 > a, a, b),
    "power": lambda a, b: np.abs(a / 3 - b) ** 0.5 + np.abs(a / 3 - b) ** 2.5,
    "largest": lambda a, b: np.maximum(a / 3, b / 7),
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=list(FORMULAS))
@given(a=matrices, b=matrices)
def test_honest_float32_arithmetic_passes(formula, a, b):
    assert judge(formula(a, b), formula, a, b).passed


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=list(FORMULAS))
@given(a=matrices, b=matrices)
def test_a_bounded_value_is_the_float64_one_and_spares_its_inputs(formula, a, b):
    a, b = a.astype(F64), b.astype(F64)
    plain, copies = formula(a, b), (a.copy(), b.copy())
    bounded = formula(exact(a), exact(b))
    assert np.array_equal(bounded.value, plain)
    assert (bounded.error >= 0).all()
    assert np.array_equal((a, b), copies)


def test_working_in_place_leaves_a_recorded_array_alone():
    w = exact(recorded := np.ones(2))
    w -= 1
    assert (w.value.tolist(), recorded.tolist()) == ([0, 0], [1, 1])


WITHOUT_A_RULE = {
    "a ufunc": np.arctanh,
    "a function": np.cumsum,
    "outer": lambda a: np.multiply.outer(a, a),
    "reduce": np.add.reduce,
    "accumulate": np.add.accumulate,
    "at": lambda a: np.add.at(a, [0], 1),
    "where": lambda a: np.add(a, 1, where=False),
    "dtype": lambda a: np.add(a, 1, dtype="float32"),
    "out": lambda a: np.add(a, 1, out=a * 1),
    "into a plain array": lambda a: np.ones(a.shape).__iadd__(a),
    "asarray": np.asarray,
    "a list of them": lambda a: np.array([a, a]),
    "stored in a plain array": lambda a: np.ones(a.shape).__setitem__(..., a),
    "concatenate": lambda a: np.concatenate([a, a]),
    "a cast": lambda a: a.astype(int),
    "another padding": lambda a: np.pad(a, 1, mode="edge"),
    "a dot that is no matrix product": lambda a: np.dot(a[None], a[None]),
    "a clip with out": lambda a: np.clip(a, 0, 1, out=a),
    "a rounded exponent": lambda a: a ** (a * 1),
}


@pytest.mark.parametrize("function", WITHOUT_A_RULE.values(), ids=list(WITHOUT_A_RULE))
def test_a_function_without_a_rule_is_refused(function):
    with pytest.raises(NotImplementedError, match="no rounding rule"):
        function(exact(np.ones((2, 2))))


@each_dtype
@pytest.mark.parametrize("kind", ref.LAYERS.values(), ids=list(ref.LAYERS))
def test_every_kind_passes_when_honest_and_fails_when_slightly_off(kind, dtype):
    rng, off = np.random.default_rng(0), 1 + (1e-3 if dtype == F32 else 1e-11)
    for layer in itertools.islice(layers(kind, dtype), 0, None, 7):
        x = input_for(kind, rng).astype(dtype)
        y = layer.forward(x)
        dy = rng.normal(size=y.shape).astype(dtype)
        dx, gradients = layer.differentiate(x, y, dy)
        found = {"input": dx} | {name: gradients[name] for name in layer.trainable()}
        for factor in (1, off):
            results = {f"{name} gradient": g * factor for name, g in found.items()}
            forward = Forward("", layer, {"output": y * factor}, dtype, x)
            assert forward.reproduced_by(layer) == (factor == 1), layer
            assert Backward("", layer, results, dtype, x, dy).reproduced_by(layer) == (factor == 1)


@pytest.mark.parametrize("kind", [*ACTIVATIONS, ref.Softmax, ref.LogSoftmax, ref.LayerNorm])
@given(x=matrices, dy=matrices)
def test_an_honest_float32_layer_passes(kind, x, dy):
    layer = kind()
    y = layer.forward(x)
    assert Forward("", layer, {"output": y}, F32, x).reproduced_by(layer)
    dx = {"input gradient": layer.backward(x, y, dy)}
    assert Backward("", layer, dx, F32, x, dy).reproduced_by(layer)


TERMS = {
    "mixed signs": lambda rng, n: rng.normal(size=n),
    "one sign": lambda rng, n: rng.random(n),
    "equal": lambda rng, n: np.full(n, rng.random()),
    "two values": lambda rng, n: rng.choice(rng.random(2), n),
    "a background": lambda rng, n: np.where(rng.random(n) < 0.8, rng.random(), rng.random(n)),
    "all sizes": lambda rng, n: 10 ** rng.uniform(-6, 3, n),
}
ORDERS = {
    "one by one": lambda x: np.cumsum(x)[-1],
    "pairwise": np.sum,
    "as PyTorch does": lambda x: torch.from_numpy(x).sum().numpy(),
}


@pytest.mark.parametrize("length", [2, 63, 64, 1000, 100_000])
@pytest.mark.parametrize("terms", TERMS)
def test_an_honest_float32_sum_passes_in_any_order(terms, length):
    for seed in range(10):
        x = TERMS[terms](np.random.default_rng(seed), length).astype(F32)
        weights = np.full((length, 1), 0.25, F32)  # so that the products are exact
        for order, add in ORDERS.items():
            total = np.asarray(add(x))
            assert judge(total, lambda a: a.sum(), x).passed, (seed, order)
            assert judge(total.reshape(1, 1) / 4, np.matmul, x[None], weights).passed, (seed, order)


@pytest.mark.parametrize(("dtype", "error"), [(F64, 1e-12), (F32, 1e-4)])
@pytest.mark.parametrize("length", [2, 100, 5000])
def test_a_small_error_in_a_product_does_not_pass(length, dtype, error):
    a, b = np.random.default_rng(0).random((2, 4, length)).astype(dtype)
    assert judge(a @ b.T, np.matmul, a, b.T).passed
    assert not judge(a @ b.T * (1 + error), np.matmul, a, b.T).passed


def test_one_wrong_element_of_a_large_array_is_named():
    x = np.ones((3 * SLICE // 100, 100))
    y = np.tanh(x)
    y[-1, 7] += 1e-13
    verdict = Verdict("torch")
    verdict.judge([Forward("tanh", ref.Tanh(), {"output": y}, F64, x)], step=1)
    assert [finding.element for finding in verdict.findings] == [(len(x) - 1, 7)]
