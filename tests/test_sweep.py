"""The sweep: what it draws, that healthy ports pass it, and what it leaves when they do not."""

import json
import math
import shlex
import tomllib
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from benchmarks.planting import in_loss
from running import ROOT, as_json, command, compared, program

from gradparity import reference as ref
from gradparity.cases.read import parse_case, read_case
from gradparity.cases.write import case_text, layer_tables
from gradparity.errors import TooWide
from gradparity.judge.slips import is_square
from gradparity.names import PORTS
from gradparity.pieces import KINDS, choices
from gradparity.reference.sequences import real_steps
from gradparity.run.plan import Plan
from gradparity.run.play import play
from gradparity.siblings import load_port
from gradparity.sweep import sweep
from gradparity.sweep.draw import draw_case

pytestmark = pytest.mark.filterwarnings("ignore:You are using a softmax over axis")  # on purpose
each_dtype = pytest.mark.parametrize("dtype", ["float64", "float32"])


@cache
def drawn():
    return [draw_case(seed) for seed in range(400)]


def pieces(case):
    return [*case.layers, case.loss, case.optimizer]


def inputs_to(kind, case):
    """Each layer of this kind, with what reaches it at the start."""
    network = ref.Network(case.layers, sources=case.sources)
    values = network.forward(case.data.inputs(..., "float64"))
    found = [i for i, layer in enumerate(case.layers) if type(layer) is kind]
    return [(case.layers[i], network.input_of(i, values)) for i in found]


def hides_padding(kind, case):
    masked = any(isinstance(layer, kind) and layer.masked for layer in case.layers)
    return masked and not real_steps(case.data.raw).all()


def blocks(case):
    """The table of each residual block that is not inside another."""
    return [table for table in layer_tables(case) if table["kind"] == "residual"]


def has_ties(layer, x):
    windows = layer.windows(x, -math.inf)
    return ((windows == windows.max(axis=(4, 5), keepdims=True)).sum(axis=(4, 5)) > 1).any()


@pytest.mark.parametrize(("dtype", "seed"), [("float64", 0), ("float32", 40)])
def test_a_short_sweep_agrees(dtype, seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, result = as_json("sweep", "--cases", 40, "--seed", seed, "--dtype", dtype)
    assert result["findings"] == []
    assert (status, result["agrees"], result["cases"]) == (0, True, 40)
    assert {"numpy", "torch", "tensorflow", "keras"} <= result["versions"].keys()
    assert all(0 < result["operations"]["dense forward"][p]["worst_share"] <= 1 for p in PORTS)
    assert list(tmp_path.iterdir()) == []


def test_a_product_flushed_to_zero_and_then_divided_by_eps_is_no_fault():
    """TensorFlow flushes Adam's rate * mean, 1e-39 here, before it divides by 5e-9."""
    document = {
        "layers": [{"kind": "dense", "weight": [[0.0]], "bias": False}],
        "loss": {"kind": "absolute_error"},
        "optimizer": {
            "kind": "adam",
            "lr": 0.001,
            "eps": 5e-9,
            "eps_position": "before_correction",
        },
        "data": {"x": [[3e-35]], "y": [[1]]},
    }
    run = compared(parse_case(document, "tiny"), "float32", ["tensorflow"])
    moved = {side: h.last.after["arrays"][0]["weight"].any() for side, h in run.sides.items()}
    assert moved == {"reference": True, "tensorflow": False}
    assert run.findings == []


@each_dtype
@pytest.mark.parametrize("seed", [80, 81, 82, 83, "layer-norm.toml"])
def test_the_compiled_tensorflow_loop_agrees(seed, dtype, monkeypatch):
    monkeypatch.setattr("gradparity.run.plan.COMPILE_FROM", 1)
    is_file = isinstance(seed, str)
    case = read_case(str(ROOT / "tests" / "cases" / seed)) if is_file else draw_case(seed)
    run = compared(case, dtype, ["tensorflow"])
    assert run.plan.loop_length
    assert run.findings == []


def test_real_workers_judge_what_this_process_does(tmp_path):
    words = "sweep", "--cases", "3", "--seed", "7", "--ports", "torch"
    done = program(*words, "--json", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    theirs, ours = json.loads(done.stdout)["operations"], as_json(*words)[1]["operations"]
    assert {name: used["torch"]["judged"] for name, used in theirs.items()} == {
        name: used["torch"]["judged"] for name, used in ours.items()
    }


def test_the_report_carries_the_versions_and_fits_the_screen():
    text = command("sweep", "--cases", 2).stdout
    assert f"numpy {np.__version__}, torch " in text
    assert "dense backward" in text
    assert max(map(len, text.splitlines())) <= 100


def test_the_draws_cover_every_kind_and_every_named_option():
    seen = {piece.kind for case in drawn() for piece in pieces(case)}
    assert KINDS.keys() - seen == set()
    wanted = {(n, v) for kind in KINDS.values() for n, vs in choices(kind).items() for v in vs}
    met = {(n, getattr(p, n)) for case in drawn() for p in pieces(case) for n in choices(type(p))}
    assert wanted - met == set()


@pytest.mark.parametrize("kind", ref.LAYERS.values(), ids=ref.LAYERS)
def test_each_layer_is_drawn_with_each_of_its_named_options(kind):
    layers = [layer for case in drawn() for layer in case.layers if type(layer) is kind]
    assert layers
    for name, values in choices(kind).items():
        assert {getattr(layer, name) for layer in layers} == set(values), name


AWKWARD = {
    "a batch of one": lambda c: c.batch_size == 1,
    "a short last batch": lambda c: len(c.data) % c.batch_size,
    "an odd by even image": lambda c: [n % 2 for n in c.shapes[0][1:]] == [1, 0],
    "a square matrix": lambda c: any(
        is_square(layer) and layer.weight.size > 1 for layer in c.layers
    ),
    "a saturated unit": lambda c: any(x.max() > 40 for _, x in inputs_to(ref.Sigmoid, c)),
    "an exact zero at a kink": lambda c: any((x == 0).any() for _, x in inputs_to(ref.ReLU, c)),
    "a pooling tie": lambda c: any(has_ties(*pair) for pair in inputs_to(ref.MaxPool2d, c)),
    "tiny inputs": lambda c: 0 < np.abs(c.data.raw).max() <= 0.001,
    "large inputs": lambda c: np.abs(c.data.raw).max() >= 255,
    "a sum of thousands": lambda c: any(x.shape[1] > 2000 for _, x in inputs_to(ref.Dense, c)),
    "groups": lambda c: any(getattr(layer, "groups", 1) > 1 for layer in c.layers),
    "dilation": lambda c: any(2 in getattr(layer, "dilation", ()) for layer in c.layers),
    "same padding": lambda c: any(getattr(layer, "padding", 0) == "same" for layer in c.layers),
    "an output padding": lambda c: any(any(getattr(x, "output_padding", ())) for x in c.layers),
    "a plain block": lambda c: any("shortcut" not in block for block in blocks(c)),
    "a projection": lambda c: any("shortcut" in block for block in blocks(c)),
    "a block in a block": lambda c: any(
        table["kind"] == "residual" for block in blocks(c) for table in block["branch"]
    ),
    "an LSTM over 100 steps": lambda c: any(x.shape[1] == 100 for _, x in inputs_to(ref.LSTM, c)),
    "a stack": lambda c: any(
        all(isinstance(layer, ref.Recurrent) for layer in two) for two in pairwise(c.layers)
    ),
    "one bias of two": lambda c: any(
        isinstance(x, ref.Recurrent) and x.bias is not None and x.recurrent_bias is None
        for x in c.layers
    ),
    "padding in a recurrence": lambda c: hides_padding(ref.Recurrent, c),
    "padding in attention": lambda c: hides_padding(ref.SelfAttention, c),
    "padding in a mean": lambda c: hides_padding(ref.SequenceMean, c),
    "several heads": lambda c: any(getattr(layer, "heads", 1) > 1 for layer in c.layers),
    "a class for each step": lambda c: c.data.y.ndim == 2 and c.data.y.dtype.kind == "i",
    "class indices": lambda c: c.data.y.ndim == 1,
    "class weights": lambda c: getattr(c.loss, "class_weights", None),
    "a changing rate": lambda c: len({Plan(c, "float64").batch(t)["lr"][0] for t in (1, 2)}) > 1,
}


@pytest.mark.parametrize("name", AWKWARD)
def test_the_draws_include(name):
    assert any(map(AWKWARD[name], drawn()))


def test_a_seed_always_draws_the_same_case():
    assert case_text(draw_case(5)) == case_text(drawn()[5]) != case_text(drawn()[6])


def test_a_drawn_case_trains_to_the_same_bits_once_written_and_read():
    for case in drawn()[:40]:
        again = parse_case(tomllib.loads(case_text(case)), case.name)
        (*_, ours), (*_, theirs) = (play("reference", c, "float64") for c in (case, again))
        np.testing.assert_array_equal(theirs.output, ours.output, case.name)


@pytest.fixture
def failure(tmp_path, monkeypatch):
    """Sweeps a PyTorch port whose loss is a little off, and gives the one finding."""
    right = load_port("torch").Network

    def faulty(spec):
        in_loss(port := right(spec), forward=lambda loss: loss * 1.001)
        return port

    def sweep():
        status, result = as_json("sweep", "--cases", 1, "--seed", 3, "--dtype", "float32")
        assert (status, result["agrees"], result["failed_cases"]) == (1, False, 1)
        [finding] = result["findings"]
        return finding

    monkeypatch.setattr(load_port("torch"), "Network", faulty)
    monkeypatch.chdir(tmp_path)
    return sweep


def test_a_failure_is_a_case_file_whose_command_repeats_it(failure, tmp_path):
    finding = failure()
    assert [path.name for path in tmp_path.iterdir()] == [finding["file"]]
    _, *words = shlex.split(finding["command"])
    status, result = as_json(*words)
    [again] = result["findings"]
    assert (status, words[:2]) == (1, ["run", finding["file"]])
    assert again == {key: finding[key] for key in again}


def test_a_failure_never_overwrites_another_file(failure, tmp_path):
    (mine := tmp_path / "sweep-3.toml").write_text("# mine")
    assert failure()["file"] == failure()["file"] == "sweep-3-2.toml"
    assert mine.read_text() == "# mine"


def test_a_case_that_could_not_be_judged_is_left_out_of_the_verdict(monkeypatch):
    compare = sweep.compare

    def blind_to_the_second(case, *rest):
        if case.seed == 1:
            raise TooWide("seed 1: could not judge the output")
        return compare(case, *rest)

    monkeypatch.setattr(sweep, "compare", blind_to_the_second)
    report = sweep.run_sweep(range(2), "float32", ["torch"], "gradparity").as_report("")
    assert report.notes == ["No verdict on seed 1: could not judge the output."]
    assert "on the 1 of 2 random networks that could be judged" in report.verdict
    with pytest.raises(TooWide):
        sweep.run_sweep(range(1, 2), "float32", ["torch"], "gradparity")
