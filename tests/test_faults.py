"""Faults really planted in each port. Each must be blamed on its own operation, and no other."""

import json
import re
import shutil
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import torch
from benchmarks.planting import in_layer, in_loss, in_update, is_torch
from running import ROOT, as_json, command, program

from gradparity.cases.read import read_case
from gradparity.names import PORTS
from gradparity.run.plan import Plan
from gradparity.siblings import load_port


@pytest.fixture(params=PORTS)
def side(request):
    return request.param


@pytest.fixture
def findings(side, monkeypatch):
    """Runs the command line on a port that misreads its spec, or is changed once it is built."""

    def run(*plants, misread=lambda spec: None, words=("or",)):
        right = load_port(side).Network

        def faulty(spec):
            misread(spec)
            port = right(spec)
            for plant in plants:
                plant(port)
            return port

        monkeypatch.setattr(load_port(side), "Network", faulty)
        status, result = as_json("run", *words, "--ports", side)
        assert (status, result["agrees"]) == (1, False)
        assert {finding["side"] for finding in result["findings"]} == {side}
        return result["findings"]

    return run


def places(found):
    return [(finding["where"], finding["stage"]) for finding in found]


def times(factor):
    return lambda tensor: tensor * factor


def cast(tensor, dtype):
    return tf.cast(tensor, dtype) if tf.is_tensor(tensor) else tensor.to(getattr(torch, dtype))


def through_float32(tensor):
    return cast(cast(tensor, "float32"), "float64")


def loading(change):
    return lambda spec: spec["layers"][2].update(weight=change(spec["layers"][2]["weight"]))


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (np.transpose, "weights-transposed"),
        (lambda w: w.astype("float32"), "float32-leak"),
        (lambda w: np.random.default_rng(0).random(w.shape), "weights-not-copied"),
        (lambda w: np.nextafter(w, 1), "weights-not-copied"),
    ],
    ids=["transposed", "through float32", "other weights", "off by one bit"],
)
def test_wrong_starting_weights(findings, change, code):
    [found] = findings(misread=loading(change))
    assert (found["where"], found["stage"], found["code"]) == ("dense 2", "weights", code)


def test_a_mean_for_a_sum(findings):
    [found] = findings(misread=lambda spec: spec["loss"].update(reduction="mean"))
    assert places([found]) == [("squared_error", "loss")]
    assert "reduction='sum'" in found["fix"]


def test_a_missing_factor_of_two(findings):
    [found] = findings(partial(in_loss, backward=times(0.5)))
    assert places([found]) == [("squared_error", "loss")]
    assert found["quantity"] == "output gradient"
    assert "1/2 times" in found["cause"]


def test_half_a_step(findings):
    plant = partial(in_update, key=(2, "weight"), wrong=lambda old, new: (old + new) / 2)
    assert places(findings(plant)) == [("dense 2 weight", "update")]


@pytest.mark.parametrize("stage", ["forward", "backward"])
@pytest.mark.parametrize(("place", "where"), [(0, "dense 1"), (1, "sigmoid 1"), (2, "dense 2")])
@pytest.mark.parametrize(
    "wrong", [times(1 + 1e-9), times(np.nan), through_float32], ids=["1e-9", "NaN", "float32"]
)
def test_a_wrong_result_of_one_layer(findings, wrong, place, where, stage):
    assert places(findings(partial(in_layer, place=place, **{stage: wrong}))) == [(where, stage)]


def test_a_float32_leak_is_named(findings):
    [found] = findings(partial(in_layer, place=3, forward=through_float32))
    assert (found["where"], found["code"]) == ("sigmoid 2", "float32-leak")


def test_a_result_of_the_wrong_dtype(findings):
    narrow, wide = partial(cast, dtype="float32"), partial(cast, dtype="float64")
    found = findings(partial(in_loss, forward=narrow, backward=wide))
    assert places(found) == [("squared_error", "loss")]
    assert found[0]["problem"] == "it is float32, not float64"


def test_an_error_in_float32(findings):
    plant = partial(in_layer, place=1, backward=times(1 + 1e-4))
    assert places(findings(plant, words=["--dtype", "float32"])) == [("sigmoid 1", "backward")]


def test_an_error_deep_in_a_convolutional_network(findings):
    plant = partial(in_layer, place=1, backward=times(1 + 1e-9))
    assert places(findings(plant, words=["cnn", "--epochs", 1])) == [("batch_norm", "backward")]


def test_two_independent_faults_are_two_findings_in_causal_order(findings):
    late = partial(in_layer, place=0, backward=times(1.01))
    early = partial(in_layer, place=3, forward=times(1 + 1e-9))
    assert places(findings(late, early)) == [("sigmoid 2", "forward"), ("dense 1", "backward")]


@pytest.mark.parametrize(("epochs", "step"), [(10, 38), (100, 333)], ids=["short", "compiled"])
def test_a_nan_at_a_step_that_is_not_sampled(findings, epochs, step):
    case = read_case("or-all")
    case.training.epochs = epochs
    assert step not in Plan(case, "float64").stops()

    def plant(port):
        def wrong(dy):
            if is_torch(port):
                return dy * np.nan if port.steps + 1 == step else dy
            return tf.where(port.optimizer.iterations + 1 == step, dy * np.nan, dy)

        in_layer(port, 1, backward=wrong)

    [found] = findings(plant, words=["or-all", "--epochs", epochs])
    assert (found["where"], found["stage"], found["step"]) == ("sigmoid 1", "backward", step)


def test_a_fast_step_that_is_not_the_recorded_one(findings):
    def plant(port):
        right = port.train
        port.train = lambda batches: right(batches | {"lr": batches["lr"] * (1 + 1e-9)})

    assert places(findings(plant)) == [("the ordinary step", "joint")]


def test_a_port_that_is_fed_other_data(findings):
    def plant(port):
        right = port.infer
        port.infer = lambda x: right(1 - x)

    assert places(findings(plant)) == [("the input", "joint")]


def test_an_edited_port_in_a_copy_of_the_clone(tmp_path):
    shutil.copy(ROOT / "compare.py", tmp_path)
    for folder in ("digits", "harness", "ports", "reference"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    with (tmp_path / "ports" / "pytorch" / "losses.py").open("a") as file:
        file.write("\n\ndef squared_error():\n    return nn.MSELoss()\n")
    done = program("--json", root=tmp_path, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    [found] = json.loads(done.stdout)["findings"]
    assert (found["side"], found["where"], found["stage"]) == ("torch", "squared_error", "loss")


def test_a_finding_is_printed_with_its_numbers_cause_and_fix(findings, side):
    [found] = findings(partial(in_loss, backward=times(0.5)))
    done = command("--ports", side)  # the port is still patched
    assert done.returncode == 1
    assert "DISAGREE" in done.stdout
    for text in ["squared_error: loss", *map(repr, found["values"].values()), found["fix"]]:
        assert text in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 100


@pytest.fixture(params=["float64", "float32"])
def overflow(request, side, tmp_path):
    """Trains one weight, and gives the step that the error names and the dtype's exponent limit."""

    def run(x, optimizer):
        (path := tmp_path / "steep.toml").write_text(
            'layers = [{kind = "dense", weight = [[1]], bias = false}]\n'
            'loss = {kind = "squared_error"}\n'
            f'optimizer = {{kind = "sgd", {optimizer}}}\n'
            f"data = {{x = [[{x}]], y = [[0]]}}\n"
            "training = {epochs = 1000}\n"
        )
        done = command("run", path, "--dtype", request.param, "--ports", side)
        assert (done.returncode, done.stdout) == (2, "")
        [step] = re.findall(rf"overflowed {request.param} at step (\d+)", done.stderr)
        return int(step), np.finfo(request.param).maxexp

    return run


def test_a_weight_that_overflows_is_reported_at_that_very_step(overflow):
    step, bits = overflow(0, "lr = 1, weight_decay = 17")  # each step multiplies it by -16
    assert step == bits // 4


def test_a_loss_that_overflows_is_reported_no_later_than_the_weight(overflow):
    step, bits = overflow(1, "lr = 8.5")  # the same, and the loss is its square
    assert bits // 8 < step <= bits // 4
