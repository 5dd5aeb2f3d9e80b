"""Case files: what is read, what is refused and in which words, and the format's documentation."""

import contextlib
import re
import subprocess
import sys
import tomllib
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradparity.cases import EXAMPLES, data, example_names, limits
from gradparity.cases.case import Article, Schedule, Training
from gradparity.cases.hints import SYNONYMS
from gradparity.cases.layers.reader import RULES
from gradparity.cases.read import KEYS, check_fits, parse_case, read_case
from gradparity.cases.write import case_text
from gradparity.errors import BadInput
from gradparity.pieces import KINDS, array_names, choices, option_fields
from gradparity.run.play import play
from gradparity.siblings import reference as ref
from gradparity.sweep.draw import draw_case

OR = (EXAMPLES / "or.toml").read_text()
CNN = (EXAMPLES / "cnn.toml").read_text().replace("digits = 100", "digits = 4")
LSTM, TRANSFORMER = (
    (EXAMPLES / f"{name}.toml").read_text().replace("digits = 100", "digits = 4")
    for name in ("lstm", "transformer")
)
DOC = (Path(__file__).parents[1] / "docs" / "case-format.md").read_text(encoding="utf-8")
W1, X, Y = "weight = [[0.2, 0.3], [0.4, 0.5]]", "x = [[0, 1]]", "y = [[1, 0]]"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, encoding="utf-8", dtype="float64"):
        Path("case.toml").write_bytes(text.encode(encoding))
        check_fits(case := read_case("case.toml"), dtype)
        return case

    return read


def refusal(read, *arguments, **options):
    with pytest.raises(BadInput) as caught:
        read(*arguments, **options)
    (line,) = str(caught.value).splitlines()
    assert line.startswith("case.toml: ")
    return line.removeprefix("case.toml: ")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + OR,
        OR.replace("\n", "\r\n"),
        OR.replace('"sigmoid"', '"Sigmoid"').replace("squared_error", "Squared Error"),
        OR.replace("lr = 1.0", "lr = 1").replace("epochs = 1", "epochs = 1.0"),
        OR.replace(Y, "y = [0]"),
    ],
    ids=["bom", "crlf", "letter case", "whole numbers", "a label"],
)
def test_other_spellings_are_the_same_case(read, text):
    assert case_text(read(text)) == case_text(read_case("or"))


@pytest.mark.parametrize(
    ("old", "new", "start", "cause"),
    [
        ('"dense"', "dense", "not valid TOML", "kind = dense; put text in quotes"),
        ('"dense"', "\u201cdense\u201d", "not valid TOML", "use straight quotes"),
        ("lr = 1.0", "lr = 0,5", "not valid TOML", "decimals with a point"),
        ("lr = 1.0", "lr = .5", "not valid TOML", "a digit on each side"),
        ("false", "False", "not valid TOML", "in lower case"),
        (X, 'npz = "C:\\Users\\d.npz"', "not valid TOML", "write paths with /"),
        ("lr = 1.0", "lr = " + "9" * 5000, "not valid TOML", ""),
        ('"sigmoid"', '"sigmod"', "layers[1].kind", "did you mean 'sigmoid'?"),
        ('"dense"', '"linear"', "layers[0].kind", "did you mean 'dense'?"),
        ('"squared_error"', '"mse"', "loss.kind", "did you mean 'squared_error'?"),
        ('"squared_error"', '"nn.L1Loss"', "loss.kind", "did you mean 'absolute_error'?"),
        ('"sgd"', '"lion"', "optimizer.kind", "expected one of sgd, adam"),
        ("kind", "type", "layers[0].type", "did you mean 'kind'?"),
        ('kind = "sgd"', "", "optimizer.kind", "missing; expected one of sgd"),
        ("lr =", "learning_rate =", "optimizer.learning_rate", "did you mean 'lr'?"),
        ("bias = false", 'activation = "relu"', "layers[0].activation", "table of its own"),
        ("bias = false", "in_features = 2", "layers[0].in_features", "follows from the data"),
        ("epochs = 1", "seed = 1", "training.seed", "top of the file"),
        ("lr = 1.0", "epochs = 2", "optimizer.epochs", "under [training]"),
        ("[training]", "[train]", "train", "did you mean 'training'?"),
        ("[loss]", "[[loss]]", "loss", "write [loss]"),
        (W1, "weight = [[1, 2], [3]]", "layers[0].weight", "[0] is 2 long, but [1] is 1 long"),
        (W1, "weight = [[1, 2, 3]]", "layers[0].weight", "needs [1, 2]"),
        (W1, "", "layers[0]", "either weight or units"),
        (W1, f'{W1}\ninit = "glorot"', "layers[0].init", "does nothing"),
        ("bias = false", "bias = [1]", "layers[0].bias", "[1], not [2]"),
        (X, "x = [[0, nan]]", "data.x[0][1]", "finite number, not nan"),
        (X, "x = [[0, true]]", "data.x[0][1]", "not true"),
        (X, "x = []", "data.x", "it is empty"),
        (X, "x = [0, 1]", "data.x", "a list for each sample"),
        (X, f"x = {'[' * 70}1{']' * 70}", "data.x", "nested"),
        (Y, "y = [[1, 0, 0]]", "data.y", "each target is [3], but the output is [2]"),
        (Y, "y = [[1]]", "data.y", "each target is [1], but the output is [2]"),
        (Y, "y = [1, 0]", "data.y", "2 targets for 1 input"),
        (Y, "y = [2]", "data.y", "label 2"),
        ("lr = 1.0", "lr = -1", "optimizer.lr", "at least 0"),
        ("lr = 1.0", "lr = inf", "optimizer.lr", "finite"),
        ("lr = 1.0", 'lr = "1"', "optimizer.lr", "expected a number"),
        ("lr = 1.0", "nesterov = true", "optimizer.nesterov", "momentum"),
        ("lr = 1.0", "clip_limit = 5", "optimizer.clip_limit", "unless clip is set"),
        ("[training]", "[schedule]\nfactor = 0.5\n[training]", "schedule.factor", "unless kind"),
        ("squared_error", "binary_cross_entropy", "loss.inputs", 'inputs = "probabilities"'),
        ("epochs = 1", "epochs = 0", "training.epochs", "more than 0"),
        ("epochs = 1", "epochs = 1.5", "training.epochs", "whole number"),
        ("epochs = 1", "epochs = 1e12", "training.epochs", "over the limit"),
        ("epochs = 1", "epochs = 1e30", "training.epochs", "ordinary size"),
        ('"sigmoid"', '"max_pool2d"', "layers[1]", "takes [channels, height, width]"),
        ('"sigmoid"', '"softmax"\naxis = 0', "layers[1].axis", "axis 0 is the batch"),
        ('"sigmoid"', '"batch_norm"', "layers[1]", "a batch of one sample"),
    ],
)
def test_a_fault_names_its_key_and_cause(read, old, new, start, cause):
    line = refusal(read, OR.replace(old, new, 1))
    assert line.startswith(start) and cause in line


@pytest.mark.parametrize(
    ("old", "new", "start", "cause"),
    [
        ("kernel =", "kernel_size =", "layers[0].kernel_size", "did you mean 'kernel'?"),
        ('"same"', '"valid"', "layers[0].padding", "'valid' is 0"),
        ("stride = 2", "groups = 3", "layers[0].groups", "must divide"),
        ("stride = 2", "stride = 1e12", "layers[0].stride", "from 1 to 1,024"),
        ('"max_pool2d"', '"max_pool2d"\nsize = 15', "layers[3]", "does not fit"),
        ('"max_pool2d"', '"max_pool2d"\npadding = 2', "layers[3].padding", "smaller than"),
        ('"flatten"', '"relu"', "layers[6]", "put a flatten layer before it"),
        ('"flatten"', '"reshape"\nshape = [5]', "layers[4].shape", "[8, 7, 7]"),
        ("units = 10", "units = 1", "loss", "two or more classes"),
        ("units = 10", "units = 3", "data.digits", "label 5"),
        ("[optimizer]", "class_weights = [1, 2]\n[optimizer]", "loss.class_weights", "10"),
        ("[optimizer]", 'inputs = "probabilities"\n[optimizer]', "loss.inputs", "not dense"),
    ],
)
def test_a_fault_in_an_image_network(read, old, new, start, cause):
    line = refusal(read, CNN.replace(old, new, 1))
    assert line.startswith(start) and cause in line


@pytest.mark.parametrize(
    "text",
    [
        OR.replace(W1, "units = 1_000_000_000_000"),
        OR.replace(W1, "units = 20_000_000").replace(
            "weight = [[0.9, 0.8], [0.7, 0.6]]", "units = 2"
        ),
        CNN.replace('"same"', "1_000_000"),
        CNN.replace("kernel = 3", "kernel = 2000"),
        CNN.replace("units = 10", "units = 100_000").replace("digits = 4", "npz = 'many.npz'"),
        OR + '[[layers]]\nkind = "relu"\n' * 200,
    ],
    ids=["one layer", "two layers", "padding", "kernel", "outputs", "depth"],
)
def test_too_large_is_refused_before_it_is_allocated(read, text):
    np.savez("many.npz", x=np.zeros((3000, 1, 4, 4), np.uint8), y=np.zeros(3000, int))
    tracemalloc.start()
    try:
        line, peak = refusal(read, text), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "over the limit" in line and peak < 20e6


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (X, "x = [[0, -1e39]]", "data.x: 1e+39 is too large"),
        (X, "x = [[0, 1e30]]\ndivide_by = 1e-9", "data.x: 1e+39 is too large"),
        (Y, f"{Y}\n[held_out]\n{X}\ny = [[1e39, 0]]", "held_out.y: 1e+39 is too large"),
        ('"sgd"', '"adam"\neps = 1e-50', "optimizer.eps: 1e-50 is too small"),
    ],
)
def test_numbers_must_fit_the_dtype(read, old, new, message):
    read(text := OR.replace(old, new))
    assert refusal(read, text, dtype="float32") == f"{message} for float32"


def test_files_that_cannot_be_read(read):
    assert "save it as UTF-8" in refusal(read, OR, "utf-16")
    assert refusal(read, "") == "layers: missing"
    for name, cause in [("digts", "'digits'"), ("case", "'case.toml'"), ("a.toml", "no such file")]:
        with pytest.raises(BadInput, match=f"^{name}: .*{cause}"):
            read_case(name)
    with pytest.raises(BadInput, match="directory"):
        read_case(".")


def test_bad_input_is_exit_2_before_any_framework_loads(tmp_path):
    (tmp_path / "bad.toml").write_text(OR.replace("lr =", "rl ="))
    script = """
import sys
from gradparity import cli, workers
del workers.Worker
print(cli.main(["run", "bad.toml"]), {"torch", "tensorflow", "keras"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"2", b"set()"]
    assert re.fullmatch(rb"error: bad.toml: optimizer.rl: unknown key; .*\n", done.stderr)


def test_seeded_weights_follow_the_seed_and_keep_a_written_bias(read):
    text = OR.replace(W1, "units = 2").replace("bias = false", "bias = [7, 8]", 1)
    first, other = (read(f"seed = {seed}\n{text}").layers[0] for seed in (3, 4))
    expected, _ = ref.INITIALIZERS["uniform"]((2, 2), np.random.default_rng(3))
    assert (first.weight == expected).all() and (other.weight != expected).all()
    assert first.bias.tolist() == [7, 8]


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_a_drawn_case_is_read_back_as_it_was_written(seed):
    drawn = draw_case(seed)
    case = parse_case(tomllib.loads(case_text(drawn)), "copy")
    assert case.shapes == drawn.shapes
    np.testing.assert_equal(case.spec("float64"), drawn.spec("float64"))
    np.testing.assert_array_equal(case.data.raw, drawn.data.raw, strict=True)
    np.testing.assert_array_equal(case.data.y, drawn.data.y, strict=True)
    for name in ("seed", "training", "schedule"):
        assert getattr(case, name) == getattr(drawn, name)


SCALARS = (
    st.booleans()
    | st.integers(-2, 4)
    | st.sampled_from([0.5, 1e300, 2**70, float("nan"), float("inf"), "", "same", *KINDS])
)


@settings(max_examples=200)
@given(st.data(), st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3), max_leaves=4))
def test_any_value_at_any_key_is_refused_or_runs(choose, value):
    document = tomllib.loads(choose.draw(st.sampled_from([OR, CNN, LSTM, TRANSFORMER])))
    document["training"]["epochs"] = 1
    sections = [part for part in document.values() if isinstance(part, dict)]
    inner = [table for layer in document["layers"] for table in layer.get("branch", [])]
    table = choose.draw(st.sampled_from([document, *sections, *document["layers"], *inner]))
    options = option_fields(KINDS[table["kind"]]) if table.get("kind") in KINDS else data.KEYS
    table[choose.draw(st.sampled_from([*table, *options]))] = value
    with contextlib.suppress(BadInput):
        check_fits(case := parse_case(document, "case"), "float64")
        events = list(play("reference", case, "float64"))
        assert events[1].output.shape == (len(case.data), *case.shapes[-1])


def test_every_suggestion_is_a_word_of_the_format():
    assert [word for word in SYNONYMS if not re.search(rf"`\W*{word}\W", DOC)] == []


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_docs_name_every_kind_with_its_options(kind):
    assert f"`{kind.kind}`" in DOC
    for name in array_names(kind):
        assert f"`{name}`" in DOC
    for name, field in option_fields(kind).items():
        assert re.search(f"`{name}[` ]", DOC)
        if isinstance(field.default, float):
            stated = re.findall(f"`{name} = (.*?)`", DOC)
            assert field.default in map(float, stated), name
    for value in (v for values in choices(kind).values() for v in values if isinstance(v, str)):
        assert f'"{value}"' in DOC


def test_the_docs_name_every_other_key_and_limit():
    keys = [key for table in (Training, Schedule, Article) for key in option_fields(table)]
    keys += [key for rules in RULES.values() for key in rules.keys]
    for word in [*KEYS, *data.KEYS, *keys, *ref.INITIALIZERS, *example_names()]:
        assert re.search(rf"`\W*{word}\W", DOC), word
    for name, limit in vars(limits).items():
        assert not name.startswith("MAX_") or f"{limit:,}" in DOC


def test_the_samples_in_the_docs_parse():
    samples = [tomllib.loads(text) for text in re.findall(r"(?s)```toml\n(.*?)```", DOC)]
    whole = [sample for sample in samples if "layers" in sample]
    assert len(whole) >= 3
    for sample in whole:
        if "images" in sample["data"]:  # the built-in digits stand in for all of MNIST
            sample["data"] = {"digits": 5, "shape": sample["data"]["shape"]}
            sample["held_out"] = {"digits": 5}
        assert parse_case(sample, "sample").layers
