"""Blocks, sequences, signals and their losses in case files: what is read, drawn and refused."""

import tomllib
import tracemalloc

import keras
import numpy as np
import pytest
from torch import nn

from gradparity.cases.read import check_fits, parse_case
from gradparity.cases.write import case_text
from gradparity.errors import BadInput

IDS = [[3, 1, 4], [2, 0, 0]]
ROWS = np.arange(24.0).reshape(2, 3, 4).tolist()  # two sequences of 3 steps, or signals of length 4
IMAGES = np.arange(72.0).reshape(2, 4, 3, 3).tolist()


def layer(kind, **options):
    return {"kind": kind, **options}


def block(*branch, **options):
    return layer("residual", branch=list(branch), **options)


EMBEDDING, RELU = layer("embedding", vocabulary=5, units=4), layer("relu")
DENSE = {n: layer("dense", units=n) for n in range(1, 5)}


def read(layers, x=ROWS, y=(0, 1), loss=None, **tables):
    """Without a loss, the layers get a head that suits any shape."""
    head = [] if loss else [layer("flatten"), DENSE[2]]
    document = {
        "layers": [*layers, *head],
        "loss": loss or layer("cross_entropy"),
        "optimizer": layer("sgd"),
        "data": {"x": x, "y": list(y)},
    }
    return parse_case(document | tables, "case")


def refusal(*arguments, **options):
    with pytest.raises(BadInput) as caught:
        read(*arguments, **options)
    return str(caught.value)


def test_nested_blocks_are_laid_out_and_written_back():
    inner = block(RELU, DENSE[3])
    case = read([block(DENSE[3], inner, shortcut=[DENSE[3]]), block(block(RELU))])
    assert case.sources[:9] == [(0,), (1,), (2,), (3, 1), (0,), (4, 5), (6,), (7, 6), (8, 6)]
    assert case.keys[2] == "layers[0].branch[1].branch[1]"
    assert case.layers[4].weight.shape == (3, 4)
    again = parse_case(tomllib.loads(case_text(case)), "again")
    assert again.keys == case.keys
    np.testing.assert_equal(again.spec("float64"), case.spec("float64"))


def test_a_stack_is_its_layers_one_by_one():
    gru = layer("gru", units=2, bidirectional=True)
    stacked = read([gru | {"stack": 3, "returns": "last"}])
    assert stacked.shapes[:4] == [(3, 4), (3, 4), (3, 4), (4,)]
    assert case_text(stacked) == case_text(read([gru, gru, gru | {"returns": "last"}]))


@pytest.mark.parametrize(
    ("options", "biases"),
    [
        ({}, ["bias", "recurrent_bias"]),
        ({"recurrent_bias": False}, ["bias"]),
        ({"bias": False}, []),
    ],
)
def test_one_or_two_biases(options, biases):
    lstm = read([layer("lstm", units=2, **options)]).layers[0]
    assert list(lstm.arrays()) == ["weight", "recurrent_weight", *biases]


def assert_drawn_alike(ours, theirs):
    assert ours.size == theirs.size
    levels = np.linspace(0.1, 0.9, 9)
    within = 15 * theirs.std() / np.sqrt(theirs.size)  # six standard errors of a gap in quantiles
    np.testing.assert_allclose(np.quantile(ours, levels), np.quantile(theirs, levels), atol=within)


WIDE = np.zeros((2, 64, 128)).tolist()
FRAMEWORKS = {
    "lstm": (
        layer("lstm", units=256),
        lambda: nn.LSTM(128, 256),
        lambda x: keras.layers.LSTM(256)(x),
    ),
    "self_attention": (
        layer("self_attention", heads=4),
        lambda: nn.MultiheadAttention(128, 4),
        lambda x: keras.layers.MultiHeadAttention(4, 32)(x, x),
    ),
    "conv_transpose1d": (
        layer("conv_transpose1d", filters=1000, kernel=2),
        lambda: nn.ConvTranspose1d(64, 1000, 2),
        lambda x: keras.layers.Conv1DTranspose(1000, 2, data_format="channels_first")(x),
    ),
    "position_table": (
        layer("position_table"),
        lambda: nn.Embedding(64, 128),
        lambda x: keras.layers.Embedding(64, 128)(x),
    ),
}


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_uniform_draws_as_pytorch(name):
    table, module, _ = FRAMEWORKS[name]
    ours = read([table], WIDE).layers[0].arrays().values()
    for array, parameter in zip(ours, module().parameters(), strict=True):
        assert array.shape == parameter.shape
        assert_drawn_alike(array, parameter.detach().numpy())


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_glorot_draws_as_keras(name):
    table, _, call = FRAMEWORKS[name]
    ours = read([table | {"init": "glorot"}], WIDE).layers[0].arrays()
    x = keras.Input((64, 128))
    theirs = keras.Model(x, call(x)).get_weights()
    if name == "self_attention":
        theirs = [np.stack(theirs[0:6:2]), np.stack(theirs[1:6:2]), *theirs[6:]]
    if name == "lstm":
        assert not ours.pop("recurrent_bias").any()
        np.testing.assert_array_equal(ours["bias"], theirs[2])
        products = ours["recurrent_weight"].T @ ours["recurrent_weight"]
        np.testing.assert_allclose(products, np.eye(256), atol=1e-12)
    for array, weight in zip(ours.values(), theirs, strict=True):
        assert_drawn_alike(array, weight)


def test_a_mask_follows_the_steps_through_a_convolution():
    convolution = layer("conv1d", filters=2, kernel=3, padding="same")
    turn, mean = layer("transpose"), layer("sequence_mean", masked=True)
    assert read([EMBEDDING, turn, convolution, turn, mean], IDS).shapes[5] == (2,)


def test_a_class_for_each_step():
    labels = [[0, 2, 1], [1, -100, -100]]
    case = read([DENSE[3]], y=labels, loss=layer("cross_entropy", ignore_index=-100))
    assert (case.data.y.tolist(), case.data.y.dtype, case.data.labels) == (labels, np.int64, None)
    case = read([DENSE[3]], y=[[0, 2, 1]] * 2, loss=layer("focal"))
    np.testing.assert_array_equal(case.data.y[0], np.eye(3)[[0, 2, 1]])
    assert read([DENSE[1]], y=IDS, loss=layer("huber")).data.y.shape == (2, 3, 1)


LSTM, ATTENTION = layer("lstm", units=2), layer("self_attention")
TRANSPOSED = layer("conv_transpose2d", filters=2, kernel=2, stride=2)
ONES = {shape: np.ones(shape).tolist() for shape in [(4,), (7, 4), (8, 4), (8, 3), (9, 4)]}


@pytest.mark.parametrize(
    ("layers", "x", "start", "cause"),
    [
        ([block(DENSE[2])], ROWS, "layers[0].branch", "give a shortcut that makes [3, 2]"),
        ([block(DENSE[2], shortcut=[DENSE[3]])], ROWS, "layers[0].shortcut", "gives [3, 2]"),
        ([block()], ROWS, "layers[0].branch", "one or more tables"),
        ([layer("residual")], ROWS, "layers[0].branch", "missing"),
        ([block(RELU, downsample=[])], ROWS, "layers[0].downsample", "'shortcut'?"),
        ([block(RELU, block("relu"))], ROWS, "layers[0].branch[1].branch[0]", "expected a table"),
        ([EMBEDDING], [[1, 2], [0, 5]], "data.x", "step 1 of sample 1 has the id 5"),
        ([EMBEDDING], [[1, 2], [-1, 0]], "data.x", "from 0 to 4"),
        ([EMBEDDING], [[1, 2.5], [1, 0]], "data.x", "the id 2.5"),
        ([EMBEDDING], [[1, 2], [1]], "data.x", "pad shorter sequences"),
        ([EMBEDDING], ROWS, "layers[0]", "with an id at each"),
        ([RELU, EMBEDDING], IDS, "layers[1]", "no layer may come before it"),
        ([layer("embedding", units=2)], IDS, "layers[0]", "either weight or vocabulary"),
        ([layer("embedding", weight=ONES[4,])], IDS, "layers[0].weight", "too few axes"),
        ([EMBEDDING | {"mask_zero": True}], IDS, "layers[0].mask_zero", "masked = true"),
        ([LSTM], IDS, "layers[0]", "ids need an embedding"),
        ([LSTM], IMAGES, "layers[0]", "shape = [12, 3]"),
        ([layer("LSTM", hidden_size=2)], ROWS, "layers[0].hidden_size", "'units'?"),
        ([LSTM | {"num_layers": 2}], ROWS, "layers[0].num_layers", "'stack'?"),
        ([LSTM | {"return_sequences": True}], ROWS, "layers[0].return_sequences", "'returns'?"),
        ([layer("SimpleRNN")], ROWS, "layers[0].kind", "'rnn'?"),
        ([layer("nn.MultiheadAttention")], ROWS, "layers[0].kind", "'self_attention'?"),
        ([layer("Bidirectional")], ROWS, "layers[0].kind", "bidirectional = true"),
        ([LSTM | {"init": "article"}], ROWS, "layers[0].init", "uniform, glorot"),
        ([LSTM | {"stack": 2, "bias": [0] * 8}], ROWS, "layers[0].stack", "a table of its own"),
        ([LSTM | {"frozen": "kernel"}], ROWS, "layers[0].frozen", "'recurrent_weight'"),
        ([layer("lstm", weight=ONES[7, 4])], ROWS, "layers[0].weight", "4 equal blocks"),
        ([layer("lstm", weight=ONES[8, 4])], ROWS, "layers[0].recurrent_weight", "both"),
        (
            [layer("lstm", weight=ONES[8, 4], recurrent_weight=ONES[8, 3])],
            ROWS,
            "layers[0].recurrent_weight",
            "needs [8, 2]",
        ),
        ([LSTM | {"batch_first": False, "returns": "last"}], ROWS, "layers[0].batch_first", "axis"),
        ([LSTM | {"batch_first": False, "masked": True}], ROWS, "layers[0].batch_first", "masked"),
        (
            [layer("reshape", shape=[4, 9]), LSTM | {"masked": True}],
            IMAGES,
            "layers[1].masked",
            "[4, 3, 3]",
        ),
        (
            [layer("transpose"), LSTM | {"masked": True}],
            np.ones((2, 3, 3)).tolist(),
            "layers[1].masked",
            "not those of that input",
        ),
        ([ATTENTION | {"heads": 3}], ROWS, "layers[0].heads", "do not divide the 4 features"),
        ([ATTENTION | {"heads": 0}], ROWS, "layers[0].heads", "more than 0"),
        ([ATTENTION | {"num_heads": 2}], ROWS, "layers[0].num_heads", "'heads'?"),
        ([ATTENTION | {"heads": 2, "weight": ONES[9, 4]}], ROWS, "layers[0].weight", "2 equal"),
        ([layer("max_pool1d")], IMAGES, "layers[0]", "takes [channels, length]"),
        ([layer("conv1d", filters=1, kernel=5)], ROWS, "layers[0]", "does not fit in [4]"),
        ([layer("conv1d", filters=1, kernel=[2, 2])], ROWS, "layers[0].kernel", "one number"),
        ([TRANSPOSED | {"groups": 4}], IMAGES, "layers[0].groups", "must divide"),
        ([TRANSPOSED | {"output_padding": 2}], IMAGES, "layers[0].output_padding", "the stride"),
        (
            [TRANSPOSED | {"output_padding": 1, "padding": "same"}],
            IMAGES,
            "layers[0].output_padding",
            "does nothing",
        ),
        ([TRANSPOSED | {"padding": 3}], IMAGES, "layers[0].padding", "leaves nothing"),
        ([layer("upsample2d", scale=0)], IMAGES, "layers[0].scale", "from 1"),
        ([layer("pixel_shuffle", factor=3)], IMAGES, "layers[0].factor", "the 4 channels"),
        ([layer("group_norm", groups=3)], IMAGES, "layers[0].groups", "the 4 channels"),
        ([layer("group_norm", groups=3)], IDS, "layers[0].groups", "no variance"),
        ([layer("instance_norm")], IDS, "layers[0]", "takes [channels, length] or"),
        ([layer("transpose")], IMAGES, "layers[0]", "takes [steps, features] or"),
    ],
)
def test_a_fault_in_a_layer_names_its_key_and_cause(layers, x, start, cause):
    line = refusal(layers, x)
    assert line.startswith(f"{start}: ") and cause in line


@pytest.mark.parametrize(
    ("ending", "loss", "y", "start", "cause"),
    [
        ([], layer("cross_entropy"), [0, 1], "data.y", "use sequence_mean"),
        ([], layer("cross_entropy"), IDS, "data.y", "step 0 of sample 0 has the label 3"),
        ([], layer("kl_divergence"), [[0] * 3] * 2, "loss.inputs", "from a log_softmax"),
        ([layer("softmax")], layer("focal"), [[0] * 3] * 2, "loss.kind", "remove the softmax"),
        ([DENSE[1]], layer("focal"), IDS, "loss", "use binary_focal"),
        ([DENSE[1]], layer("binary_focal"), IDS, "data.y", "from 0 to 1"),
        ([DENSE[1]], layer("binary_focal", alpha=2), [[0] * 3] * 2, "loss.alpha", "at most 1"),
        (
            [layer("log_softmax")],
            layer("kl_divergence", swapped=True),
            [[0] * 3] * 2,
            "data.y",
            "none may be 0",
        ),
    ],
)
def test_a_fault_in_a_loss_names_its_key_and_cause(ending, loss, y, start, cause):
    line = refusal([DENSE[3], *ending], y=y, loss=loss)
    assert line.startswith(f"{start}: ") and cause in line


def test_held_out_ids_are_checked_too():
    line = refusal([EMBEDDING], IDS, held_out={"x": [[1, 2, 9]], "y": [0]})
    assert line.startswith("held_out.x: step 2 of sample 0 has the id 9")


def test_a_number_too_large_is_named_by_its_place_in_a_block():
    case = read([block(RELU, layer("layer_norm", weight=[1e39] * 4))])
    with pytest.raises(BadInput, match=r"layers\[0\].branch\[1\].weight: 1e\+39 is too large"):
        check_fits(case, "float32")


def nested(depth):
    table = RELU
    for _ in range(depth):
        table = block(table)
    return table


@pytest.mark.parametrize(
    ("layers", "x"),
    [
        ([EMBEDDING | {"vocabulary": 10**9}], IDS),
        ([LSTM | {"units": 10**5}], ROWS),
        ([LSTM | {"stack": 10**12}], ROWS),
        ([LSTM | {"stack": 150}] * 2, ROWS),
        ([ATTENTION | {"head_size": 10**9}], ROWS),
        ([EMBEDDING, ATTENTION], [[1] * 12_000] * 2),
        ([TRANSPOSED | {"stride": 1000}] * 2, IMAGES),
        ([layer("upsample2d", scale=1000)] * 2, IMAGES),
        ([nested(2000)], ROWS),
    ],
    ids=["ids", "units", "stack", "stacks", "heads", "scores", "stride", "scale", "nesting"],
)
def test_too_large_is_refused_before_it_is_allocated(layers, x):
    tracemalloc.start()
    try:
        line, peak = refusal(layers, x), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "over the limit" in line and peak < 20e6
