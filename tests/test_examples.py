"""The worked examples, against values computed apart from this project, on all three sides."""

from functools import partial

import numpy as np
import pytest
from running import ROOT, SIDES, compared, example

from gradparity.cases import example_names
from gradparity.cases.read import read_case
from gradparity.cases.write import layer_tables
from gradparity.run.play import SLIPPED
from gradparity.run.results import as_report

MAZUR = str(ROOT / "tests" / "cases" / "mazur.toml")
each_side = pytest.mark.parametrize("side", SIDES)


def close(got, expected, within=1e-15):
    __tracebackhide__ = True
    np.testing.assert_allclose(np.squeeze(got), expected, rtol=0, atol=within)


def at(name, side, step=None):
    """The network in inference mode, by default at the end."""
    run = example(name)
    return run.sides[side].evaluations[run.plan.steps if step is None else step]


@pytest.mark.parametrize("name", [*example_names(), pytest.param(MAZUR, id="mazur")])
def test_all_sides_agree(name):
    run = example(name)
    assert run.findings == []
    assert run.finished
    assert {1, run.plan.steps} <= run.judged


@pytest.mark.parametrize("name", ["or", "digits", "cnn", "resnet", "lstm", "transformer"])
def test_all_sides_agree_in_float32(name):
    run = compared(read_case(name), "float32")
    assert run.findings == []
    assert {run.sides[side].last.record["loss"].dtype.name for side in SIDES} == {"float32"}


@each_side
def test_or(side):
    record, after = example("or").sides[side].first.record, at("or", side)
    close(record["values"][2], [0.574442516811659, 0.6224593312018546])
    close(record["values"][4], [0.7339908254341614, 0.6847278790385614])
    close(record["loss"], 0.5396131492858455)
    close(record["deltas"][3], [-0.10387567483857363, 0.29563209810963015])
    close(record["deltas"][1], [0.027734861622734044, 0.02215584894541698])
    close(after.values[2], [0.5676489083985418, 0.6172386733724463])
    close(after.output, [0.7462017913227571, 0.6359233499954247])
    close(after.loss, 0.4688120377971807)


@each_side
def test_or_all(side):
    close(at("or-all", side, 6).loss, 0.5339090311189879)
    close(at("or-all", side, 600).loss, 0.01388944189009613, 1e-14)
    assert at("or-all", side).output.argmax(axis=1).tolist() == [0, 1, 1, 1, 0, 0]


@each_side
def test_digits(side):
    """The article's weights were not seeded. These are the ranges over 300 seeds."""
    assert 0.82 <= at("digits", side, 3).loss <= 0.99
    assert 0.086 <= at("digits", side, 60).loss <= 0.176
    assert at("digits", side).output.argmax(axis=1).tolist() == [5, 0, 4]


def test_digits_is_the_articles_network():
    run = example("digits")
    case = run.plan.case
    assert [w.shape for w in (case.layers[0].weight, case.layers[2].weight)] == [
        (100, 784),
        (10, 100),
    ]
    assert (run.plan.steps, case.optimizer.lr) == (60, 0.1)
    assert case.data.inputs(..., "float64").max() == 1
    assert "cannot be reproduced exactly" in " ".join(str(as_report(run)).split())


@pytest.mark.parametrize(
    ("side", "gradient", "last_sum", "prediction"),
    [
        *((s, [0.09039775, -0.10793934, 0.12943281], 0.0025703963603, 0.9876881238) for s in SIDES),
        (SLIPPED, [0.09927966, -0.13537476, 0.12195162], 0.0016808933781, 0.9983763058),
    ],
)
def test_diabetes(side, gradient, last_sum, prediction):
    history = example("diabetes").sides[side]
    first, last = history.first.record, history.last.record
    assert history.last.step == history.last.after["steps"] == 20_000
    close(first["gradients"][0, "weight"], gradient, 5e-9)
    close(first["values"][-1].sum() - 3, 0.836015804015142, 2e-15)
    close(last["values"][-1].sum() - 3, last_sum, 1e-13)
    close(at("diabetes", side).output[0], prediction, 5e-11)


def test_diabetes_starts_from_numpys_legacy_seed():
    neuron = read_case("diabetes").layers[0]
    close([*neuron.weight[0], *neuron.bias], np.random.RandomState(123).rand(4), 0)


def test_the_articles_slip_is_placed_at_the_sigmoids_backward_pass():
    [found] = example("diabetes").sides[SLIPPED].verdict.findings
    assert (found.where, found.stage, found.step) == ("sigmoid", "backward", 1)
    assert found.code == "derivative-of-activated-value"
    assert as_report(example("diabetes")).agrees


@each_side
def test_mazur(side):
    near = partial(close, within=5e-9)  # some weights are printed to eight decimals
    first, _, second, _ = at(MAZUR, side).state["arrays"]
    close(at(MAZUR, side, 0).loss, 0.298371109, 5e-10)
    near(first["weight"], [[0.149780716, 0.19956143], [0.24975114, 0.29950229]])
    near(second["weight"], [[0.35891648, 0.408666186], [0.511301270, 0.561370121]])
    close([first["bias"], second["bias"]], [[0.35, 0.35], [0.6, 0.6]], 0)
    close(at(MAZUR, side).loss, 0.291027774, 5e-10)


LEARNERS = {
    "cnn": {"conv2d", "batch_norm", "adam"},
    "resnet": {"conv2d", "batch_norm", "residual"},
    "lstm": {"lstm"},
    "transformer": {"position_table", "self_attention", "layer_norm", "residual"},
}


@each_side
@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns_the_digits(name, side):
    case, final = example(name).plan.case, at(name, side)
    assert LEARNERS[name] <= {p.kind for p in [*case.layers, case.optimizer]}
    assert final.loss < at(name, side, 0).loss / 2
    assert np.mean(final.output.argmax(axis=1) == case.data.labels) >= 0.9
    close(final.output, at(name, "reference").output, 1e-9)


def test_the_resnet_has_a_block_with_a_projection_and_one_without():
    blocks = [table for table in layer_tables(read_case("resnet")) if table["kind"] == "residual"]
    assert [len(block.get("shortcut", [])) for block in blocks] == [0, 1]
