"""Recurrent and attention layers on 100 steps, with PyTorch's own as the honest side."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from gradparity import reference as ref
from gradparity.judge.jitter import Trial
from gradparity.judge.measure import measure
from gradparity.judge.operations import Backward, Forward
from gradparity.judge.verdict import Verdict

STEPS, WIDTH = 100, 8
SMALL = {"float32": 1e-3, "float64": 1e-11}
CELLS = {"rnn": torch.nn.RNN, "lstm": torch.nn.LSTM, "gru": torch.nn.GRU}
LAYERS = [
    ("rnn", "all", False),
    ("lstm", "all", False),
    ("lstm", "last", True),
    ("gru", "all", False),
    ("self_attention", "all", False),
]


def by_pytorch(kind, returns, bidirectional, x):
    """The reference's layer, PyTorch's output, and PyTorch's tensors for each of its arrays."""
    torch.manual_seed(0)
    if kind == "self_attention":
        module = torch.nn.MultiheadAttention(WIDTH, 2, batch_first=True, dtype=x.dtype)
        y, options = module(x, x, x)[0], {"heads": 2}
    else:
        options = {"bidirectional": bidirectional}
        module = CELLS[kind](WIDTH, WIDTH, batch_first=True, dtype=x.dtype, **options)
        y, state = module(x)
        options["returns"] = returns
        if returns == "last":
            y = torch.cat([*(state[0] if kind == "lstm" else state)], dim=-1)
    tensors = list(module.parameters())
    tensors = {name: tensors[n::4] for n, name in enumerate(ref.LAYERS[kind].parameters)}
    arrays = {name: joined(each) for name, each in tensors.items()}
    return ref.LAYERS[kind](**arrays, **options), y, tensors


def joined(tensors):
    return (torch.stack(tensors) if len(tensors) > 1 else tensors[0]).detach().numpy()


def honest(settings, dtype):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, STEPS, WIDTH)).astype(dtype)
    layer, y, tensors = by_pytorch(*settings, source := torch.tensor(x, requires_grad=True))
    dy = rng.normal(size=y.shape).astype(dtype)
    y.backward(torch.tensor(dy))
    gradients = {"input gradient": source.grad.numpy()} | {
        f"{name} gradient": joined([tensor.grad for tensor in each])
        for name, each in tensors.items()
    }
    return (
        Forward("layer", layer, {"output": y.detach().numpy()}, x.dtype, x),
        Backward("layer", layer, gradients, x.dtype, x, dy),
    )


def verdict_on(*operations):
    verdict = Verdict("torch")
    verdict.judge(operations, step=1)
    return verdict


def widest(operation):
    """The expected results with the allowance that they have after every trial."""
    zeros = {name: 0 * result for name, result in operation.results.items()}
    return replace(operation, results=zeros).recompute(operation.piece)


@pytest.mark.parametrize("dtype", SMALL)
@pytest.mark.parametrize("settings", LAYERS, ids=str)
def test_an_honest_layer_passes_and_an_error_at_its_last_step_does_not(settings, dtype):
    forward, backward = honest(settings, dtype)
    verdict = verdict_on(forward, backward)
    assert (verdict.findings, verdict.unjudged, verdict.too_wide) == ([], "", "")
    expected, results = widest(forward) | widest(backward), forward.results | backward.results
    first, last, small = np.s_[:, 0], np.s_[:, -1], 1 + SMALL[dtype]
    faults = [("input gradient", last), ("weight gradient", ...), ("output", last)]
    if settings[1] == "all":
        faults.append(("input gradient", first))
    for (name, place), factor in itertools.product(faults, (-1, 0, small)):
        wrong = results[name].copy()
        wrong[place] *= factor
        assert measure(name, wrong, expected[name]).share > 1, (name, place, factor)


@pytest.mark.parametrize("factor", [1, -1, 0])
def test_a_chaotic_recurrence_gets_no_verdict(factor):
    rng = np.random.default_rng(0)
    layer = ref.RNN(*rng.normal(size=(2, 32, 32)).astype("float32"), returns="last")
    x = rng.normal(0, 0.1, (2, STEPS, 32)).astype("float32")
    verdict = verdict_on(Forward("rnn", layer, {"output": factor * layer.forward(x)}, x.dtype, x))
    assert "could not judge the output of rnn" in verdict.too_wide


def test_flash_attention_passes_on_large_scores():
    rng = np.random.default_rng(0)
    x, dy = torch.tensor(rng.normal(size=(2, 2, 6, 6)))
    weight, output_weight = torch.tensor(100 * rng.normal(size=(18, 6))), torch.eye(6).double()
    q, k, v = ((x @ weight.requires_grad_().T)[:, None]).chunk(3, dim=-1)
    torch.nn.functional.scaled_dot_product_attention(q, k, v)[:, 0].backward(dy)
    layer = ref.SelfAttention(weight.detach().numpy(), output_weight.numpy())
    results = {"weight gradient": weight.grad.numpy()}
    assert Backward("", layer, results, np.dtype("f8"), x.numpy(), dy.numpy()).reproduced_by(layer)


def gru(**options):
    normal = np.random.default_rng(0).normal
    return ref.GRU(normal(size=(6, 4)), normal(size=(6, 2)), *normal(size=(2, 6)), **options)


def attention(**options):
    normal = np.random.default_rng(0).normal
    return ref.SelfAttention(normal(size=(12, 4)), normal(size=(4, 4)), heads=2, **options)


@pytest.mark.parametrize(
    ("make", "option", "wrong"),
    [
        (gru, "gate_order", "zrn"),
        (gru, "reset_after", False),
        (gru, "batch_first", False),
        (gru, "masked", True),
        (attention, "scaled_by", "all_heads"),
        (attention, "causal", True),
        (attention, "masked", True),
    ],
)
def test_another_option_is_found_as_the_cause(make, option, wrong):
    x = np.random.default_rng(1).normal(size=(3, 5, 4))
    x[0, 3:] = 0
    mode, side = ref.Mode(True, x), make(**{option: wrong})
    side.prepare(x, mode)
    y = side.forward(x)
    gradients = {"input gradient": side.backward(x, y, y + 1)}
    verdict = verdict_on(
        Forward("layer", make(), {"output": y}, x.dtype, x, mode=mode),
        Backward("layer", make(), gradients, x.dtype, x, y + 1, mode=mode),
    )
    assert len(verdict.findings) == 2
    for finding in verdict.findings:
        assert f"{option}={getattr(make(), option)!r}" in finding.fix


def test_a_trial_refuses_a_function_without_a_rule():
    with pytest.raises(NotImplementedError, match="no rounding rule for arctanh"):
        np.arctanh(Trial(0, np.dtype("float32")).enter(np.zeros(2)))
