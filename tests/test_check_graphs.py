"""`check` on graphs: random ones, real sizes, and a property that needs no part of the engine."""

import copy

import numpy as np
import pytest
import real_sizes
import tensorflow as tf
import torch
from graphs import precision, random_graph
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import checked, is_found, places, plain_results, plant
from torch import nn

from gradparity import CannotCompare, check

DTYPES = ["float32", "float64"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(12))
def test_a_healthy_graph_agrees(seed, dtype):
    with precision(dtype):
        report = checked(random_graph(seed), seed)
    assert report.agrees, report


def test_momentum_on_a_gradient_that_is_only_noise():
    """A key's bias in attention, fused with the others on one side."""
    assert checked(random_graph(1_000_211), 1).agrees


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(12, 20))
def test_a_small_error_is_one_finding_at_its_place(seed, dtype):
    with precision(dtype):
        graph = random_graph(seed)
        [planted] = plant(graph, 1, dtype, seed)
        report = checked(graph, seed)
    assert is_found(planted, report) and len(places(report)) == 1, report


@pytest.mark.parametrize("seed", range(4))
def test_three_errors_are_three_places(seed):
    graph = random_graph(seed, blocks=6)
    plants = plant(graph, 3, "float32", seed)
    report = checked(graph, seed)
    assert all(is_found(planted, report) for planted in plants), report
    assert len(places(report)) == 3, report


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-5), ("float64", 1e-10)])
@pytest.mark.parametrize("place", [0, 1])
def test_long_sums_over_flat_images_hide_nothing(place, dtype, error):
    with precision(dtype):
        graph = real_sizes.images(place)
        assert checked(graph, place).agrees
        real_sizes.plant_in_gradient(graph, place, error)
        assert places(checked(graph, place)) == [(f"block{place}.parts.0.weight", "backward")]


def test_two_hundred_steps_hide_nothing():
    graph = real_sizes.long_sequences(0)
    real_sizes.plant_in_gradient(graph, 1, 1e-5)
    assert places(checked(graph, 1)) == [("block1.parts.0.weight_ih_l0", "backward")]


CHANGES = {
    "flipped batch": lambda y: y.flip(0),
    "flipped features": lambda y: y.flip(-1),
    "rolled": lambda y: y.flatten().roll(1).view_as(y),
    "reshaped for a transpose": lambda y: y.transpose(0, -1).reshape(y.shape),
    "negated": torch.neg,
    "scaled": lambda y: y * 1.05,
    "shifted": lambda y: y + 0.1,
    "one sample": lambda y: torch.cat([y[:-1], y[:1]]),
    "softmax": lambda y: y.softmax(-1),
    "cropped": lambda y: y[1:],
    "capped": lambda y: y.clamp(max=0.1),
}


@settings(max_examples=40)
@given(st.integers(100, 10_000), st.sampled_from(sorted(CHANGES)), st.integers(0, 6))
def test_outputs_that_really_differ_never_agree(seed, change, place):
    graph = random_graph(seed)
    if graph.random:
        return
    parts = [*graph.torch.blocks, graph.torch.head]
    parts[place % len(parts)].register_forward_hook(lambda *call: CHANGES[change](call[-1]))
    try:
        ours, theirs = plain_results(graph)
        pairs = list(zip(ours[:-1], theirs[:-1], strict=True))
    except (RuntimeError, ValueError, tf.errors.InvalidArgumentError):
        pairs = None  # the shapes have parted
    try:
        agrees = check(graph.torch, graph.keras, graph.x, training=False).agrees
    except CannotCompare:
        agrees = False
    if pairs is None or any(np.abs(a - b).max() > 1e-2 * np.abs(a).max() for a, b in pairs):
        assert not agrees


@pytest.mark.parametrize("steps", [None, 1, 2])
def test_a_gradient_must_belong_to_its_own_weight(steps):
    torch.manual_seed(0)
    first = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))
    nn.init.zeros_(first[0].bias)
    second = copy.deepcopy(first)

    class Flip(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, dy: dy.flip(0))

    second[0].forward = lambda x: x @ second[0].weight.T + Flip.apply(second[0].bias)
    x, y = torch.randn(6, 4), torch.randn(6, 3)
    if steps is None:
        assert not check(first, second, x).agrees
    else:
        sides = [(m, nn.MSELoss(), torch.optim.SGD(m.parameters(), 0.1)) for m in (first, second)]
        assert not check(*sides, x, y, steps).agrees
