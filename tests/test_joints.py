"""Faults that lie between the judged operations, where a per-operation judge could miss them."""

import numpy as np
import pytest
import torch
from running import compared

from gradparity import CannotCompare, reference
from gradparity.cases.read import parse_case, read_case
from gradparity.run.comparison import Comparison
from gradparity.run.plan import Plan
from gradparity.run.play import Stepped, play
from gradparity.run.step_table import step_table
from gradparity.siblings import load_port


def with_held_out(x):
    data = {"x": [[0, 1], [1, 0]], "y": [[1], [0]]}
    document = {"layers": [{"kind": "dense", "weight": [[3, 3]]}], "data": data}
    document |= {"loss": {"kind": "squared_error"}, "optimizer": {"kind": "sgd"}}
    return parse_case(document | {"held_out": {"x": x, "y": [[1]]}}, "held")


def test_a_reference_that_does_not_train(monkeypatch):
    monkeypatch.setattr(reference.Network, "update", lambda *_: None)
    finding = compared(read_case("or"), "float64", ["torch"]).findings[0]
    assert (finding.side, finding.stage) == ("reference", "update")


@pytest.mark.parametrize("port", ["torch", "tensorflow"])
def test_a_loop_that_reuses_its_first_target(port, monkeypatch):
    network = load_port(port).Network
    train = network.train

    def faulty(self, batches):
        train(self, batches | {"y": np.repeat(batches["y"][:1], len(batches["y"]), axis=0)})

    monkeypatch.setattr(network, "train", faulty)
    [finding] = compared(read_case("or-all"), "float64", [port]).findings
    assert (finding.side, finding.where) == (port, "the ordinary step")


def test_a_wrong_output_on_held_out_data(monkeypatch):
    network = load_port("torch").Network
    infer = network.infer
    monkeypatch.setattr(
        network, "infer", lambda self, x: [x, infer(self, x)[1] + 100 * (len(x) == 1)]
    )
    [finding] = compared(with_held_out([[2, 2]]), "float64", ["torch"]).findings
    assert (finding.stage, finding.where) == ("forward", "dense")


def test_held_out_data_that_overflows_is_no_agreement():
    with pytest.raises(CannotCompare, match="overflowed"):
        compared(with_held_out([[3e38, 3e38]]), "float32", ["torch"])


def residual_run(change=lambda record: None):
    """A dense layer, then a block with a projection. The port is the reference, with its record
    changed. The values are the input, dense 1, the branch, the shortcut, and their sum."""
    dense = {"kind": "dense", "units": 3}
    document = {
        "layers": [dense, {"kind": "residual", "branch": [dense], "shortcut": [dense]}],
        "loss": {"kind": "squared_error"},
        "optimizer": {"kind": "sgd"},
        "data": {"x": [[1, 2]], "y": [[0, 1, 0]]},
    }
    case = parse_case(document, "block")
    ours, theirs = (list(play("reference", case, "float64")) for _ in range(2))
    change(next(event.record for event in theirs if isinstance(event, Stepped)))
    return Comparison(Plan(case, "float64"), {"reference": iter(ours), "torch": iter(theirs)})


def test_a_residual_block_agrees_and_its_rows_are_named():
    run = residual_run()
    labels = {row[0].partition("[")[0] for row in step_table(run).rows}
    assert not run.findings
    assert labels >= {"hidden 2", "hidden 3 (shortcut)", "output", "delta hidden 1", "dE/dW3"}


@pytest.mark.parametrize(
    ("part", "place", "wrong", "found"),
    [
        ("values", 4, lambda r: r["values"][2], ("residual", "forward")),
        ("deltas", 1, lambda r: r["input_gradients"][1], ("the output of dense 1", "joint")),
        ("deltas", 1, lambda r: None, ("the output of dense 1", "joint")),
        ("deltas", 2, lambda r: 2 * r["deltas"][2], ("the output of dense 2", "joint")),
        ("input_gradients", 2, lambda r: None, ("dense 3", "backward")),
    ],
    ids=["no shortcut", "one gradient of two", "no total", "changed on the way", "none sent back"],
)
def test_a_fault_in_the_wiring_of_a_residual_block(part, place, wrong, found):
    def change(record):
        record[part][place] = wrong(record)

    first = residual_run(change).findings[0]
    assert (first.where, first.stage) == found


def ill_conditioned(offset):
    document = {"layers": [{"kind": "layer_norm"}], "optimizer": {"kind": "sgd", "lr": 1e-9}}
    rows = offset + np.random.default_rng(0).normal(size=(4, 300))
    document |= {
        "loss": {"kind": "squared_error"},
        "data": {"x": rows.tolist(), "y": (rows % 1).tolist()},
    }
    return parse_case(document, "offset")


def test_an_allowance_that_would_pass_a_wrong_sign_gives_no_verdict(monkeypatch):
    forward = torch.nn.LayerNorm.forward
    monkeypatch.setattr(
        torch.nn.LayerNorm, "forward", lambda self, x: (y := forward(self, x)) - 2 * y.detach()
    )
    assert compared(ill_conditioned(0), "float32", ["torch"]).findings
    with pytest.raises(CannotCompare, match="could not judge the output of layer_norm"):
        compared(ill_conditioned(1e6), "float32", ["torch"])
