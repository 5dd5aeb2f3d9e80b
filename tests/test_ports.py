"""Each port against the reference, directly: every kind of layer and loss, with its options."""

import keras
import numpy as np
import pytest

from gradparity import reference as ref
from gradparity.explain.trial import Trial
from gradparity.names import PORTS
from gradparity.pieces import layer_spec, loss_spec, to_spec
from gradparity.siblings import load_port
from gradparity.spelling import build

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")

RNG = np.random.default_rng(0)
TOLERANCE = {"float32": 2e-5, "float64": 1e-12}


def normal(*shape):
    """Numbers that both dtypes hold."""
    return RNG.normal(size=shape).astype("float32").astype(float)


def recurrent(kind, biases=("bias", "recurrent_bias"), inputs=4, **options):
    stack, rows = (2,) if options.get("bidirectional") else (), kind.gates * 2
    weights = normal(*stack, rows, inputs), normal(*stack, rows, 2)
    return kind(*weights, **{name: normal(*stack, rows) for name in biases}, **options)


def attention(width=4, biases=("bias", "output_bias"), **options):
    arrays = {"bias": normal(3 * width), "output_bias": normal(4)}
    weights = normal(3 * width, 4) / 2, normal(4, width)
    return ref.SelfAttention(*weights, **{name: arrays[name] for name in biases}, **options)


ONE = ("bias",)
PADDED = normal(3, 3, 4) * np.array([[1, 0, 1], [1, 1, 0], [0, 0, 0]])[..., None]
SIGNAL, IMAGE, IDS = normal(2, 4, 7), normal(2, 4, 3, 5), np.array([[1.0, 2, 0], [2, 0, 0]])
LAYERS = [
    *((IDS, ref.Embedding(normal(3, 2), trains)) for trains in (True, False)),
    *(
        (PADDED, layer)
        for layer in [
            ref.PositionTable(normal(3, 4)),
            ref.Transpose(),
            ref.SequenceMean(),
            ref.SequenceMean(masked=True),
            recurrent(ref.RNN, activation="relu"),
            recurrent(ref.RNN, ONE, masked=True, padded_output="previous"),
            recurrent(ref.RNN, ("recurrent_bias",), batch_first=False, returns="last"),
            recurrent(ref.LSTM, bidirectional=True, masked=True),
            recurrent(ref.LSTM, ONE, bidirectional=True, masked=True, returns="last"),
            recurrent(ref.LSTM, (), masked=True),
            recurrent(ref.LSTM, ONE, bidirectional=True, masked=True, padded_output="previous"),
            recurrent(ref.GRU, batch_first=False, masked=True, padded_output="previous"),
            recurrent(ref.GRU, gate_order="zrn", bidirectional=True, masked=True),
            recurrent(ref.GRU, ONE, gate_order="zrn", reset_after=False, returns="last"),
            recurrent(ref.GRU, reset_after=False, batch_first=False),
            recurrent(ref.GRU, (), gate_order="zrn"),
            attention(),
            attention(heads=2, causal=True, masked=True),
            attention(biases=(), heads=4, batch_first=False),
            attention(6, heads=2, masked=True, scaled_by="all_heads"),
            attention(biases=ONE, causal=True, scaled_by="nothing", batch_first=False),
        ]
    ),
    *(
        (SIGNAL, layer)
        for layer in [
            ref.Conv1d(normal(3, 4, 2), normal(3), stride=2, padding="same"),
            ref.Conv1d(normal(2, 2, 2), stride=2, dilation=2, groups=2, padding=(2, 2)),
            ref.ConvTranspose1d(normal(4, 2, 3), normal(2), stride=2, padding="same"),
            ref.ConvTranspose1d(normal(4, 2, 3), normal(2), stride=2, padding=1, output_padding=1),
            ref.ConvTranspose1d(normal(4, 2, 2), normal(2), stride=3),
            ref.ConvTranspose1d(normal(4, 2, 2), normal(2), stride=3, padding="same"),
            ref.ConvTranspose1d(normal(4, 1, 2), normal(2), stride=2, dilation=2, groups=2),
            ref.MaxPool1d(),
            ref.MaxPool1d(3, 2, padding=(2, 2)),
            ref.MaxPool1d(2, padding="same"),
            ref.AvgPool1d(3, 1, padding=1),
            ref.AvgPool1d(3, count_padding=False, padding=(2, 2)),
            ref.GlobalAvgPool1d(),
            ref.GlobalMaxPool1d(),
            ref.GlobalMaxPool1d("shared"),
            ref.GroupNorm(normal(4), normal(4), groups=2),
            ref.InstanceNorm(normal(4)),
            ref.RMSNorm(normal(7)),
            ref.RMSNorm(),
            ref.RMSNorm(normal(4), axes=(1,)),
        ]
    ),
    *(
        (IMAGE, layer)
        for layer in [
            ref.ConvTranspose2d(normal(4, 2, 3, 2), normal(2), stride=(2, 3), padding="same"),
            ref.ConvTranspose2d(
                normal(4, 2, 3, 3), normal(2), stride=2, padding=(1, 2, 0, 0), output_padding=1
            ),
            ref.ConvTranspose2d(normal(4, 3, 2, 3), dilation=(2, 1), groups=2, padding="same"),
            ref.Upsample((2, 3)),
            *(ref.Upsample((3, 2), "bilinear", align) for align in ("edges", "corners", "origin")),
            ref.GroupNorm(groups=2),
            ref.GroupNorm(bias=normal(4)),
            ref.InstanceNorm(normal(4), normal(4)),
            ref.RMSNorm(normal(4), axes=(1,)),
            ref.RMSNorm(normal(4, 3, 5), axes=(1, 2, 3)),
        ]
    ),
    *(
        (normal(2, 8, 2, 3), ref.PixelShuffle(2, order))
        for order in ("channels_first", "channels_last")
    ),
]
LOSSES = [
    ref.KLDivergence(),
    ref.KLDivergence(reduction="mean"),
    ref.KLDivergence(swapped=True, scale=0.3),
    ref.KLDivergence(inputs="probabilities"),
    ref.KLDivergence(inputs="probabilities", clipped=True),
    ref.BinaryFocal(),
    ref.BinaryFocal(gamma=1.7, alpha=0.3, reduction="sum"),
    ref.Focal(reduction="batch_mean"),
    ref.Focal(gamma=1.7, alpha=0.3, clipped=True),
]
NAMES = [layer.kind for _, layer in LAYERS]


def assert_close(got, expected, dtype, name=""):
    assert np.shape(got) == np.shape(expected), name
    limit = TOLERANCE[dtype] * max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(got, expected, rtol=0, atol=limit, equal_nan=False, err_msg=name)


def assert_code_computes_it(trial, side):
    """The line of code is read off the port's object, so this tests both."""
    got = trial.run(side, trial.code(side).text)
    for name, expected in trial.run("reference", trial.code("reference").text).items():
        assert got[name].dtype == trial.dtype
        assert_close(got[name], expected, trial.dtype, name)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("side", PORTS)
@pytest.mark.parametrize(("x", "layer"), LAYERS, ids=NAMES)
def test_a_layer(x, layer, side, dtype):
    dy = normal(*layer.forward(x).shape)
    assert_code_computes_it(Trial(layer, x, dy=dy, dtype=dtype), side)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("side", PORTS)
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.kind)
def test_a_loss(loss, side, dtype):
    y, t = RNG.dirichlet(np.ones(3), size=(2, 4))
    assert_code_computes_it(Trial(loss, y, target=t, dtype=dtype), side)


def test_our_keras_layers_can_be_saved():
    for x, layer in LAYERS:
        built = build(layer, "keras", x.shape)
        config = keras.saving.serialize_keras_object(built)
        if "gradparity" in str(config):
            again = keras.saving.deserialize_keras_object(config)
            assert [w.shape for w in again.weights] == [w.shape for w in built.weights]
            spell = load_port("tensorflow", "spelling").spell
            assert spell(again) == spell(built)


def text_model():
    return np.array([[1.0, 2, 0], [2, 0, 0], [1, 0, 2]]), [
        ref.Embedding(normal(3, 4), trains_padding=False),
        ref.Residual([ref.RMSNorm(normal(4)), attention(heads=2, masked=True)]),
        recurrent(ref.GRU, gate_order="zrn", bidirectional=True, masked=True),
        ref.SequenceMean(),
    ]


def signal_model():
    branch = [ref.Conv1d(normal(2, 4, 3), padding=1), ref.Residual([ref.Tanh()])]
    block = ref.Residual(branch, [ref.Conv1d(normal(2, 4, 1), frozen=("weight",))])
    return SIGNAL, [ref.InstanceNorm(normal(4), normal(4)), block, ref.GlobalAvgPool1d()]


@pytest.mark.parametrize(
    ("side", "loop_length"), [("torch", 0), ("tensorflow", 0), ("tensorflow", 2)]
)
@pytest.mark.parametrize("model", [text_model, signal_model])
def test_a_training_step(model, side, loop_length):
    x, layers = model()
    optimizer = ref.SGD(lr=0.5, momentum=0.5, clip="norm", clip_limit=0.01, l2=0.01, l2_on="all")
    network = ref.Network(layers, ref.SquaredError(), optimizer)
    values = network.forward(x, training=True)
    y = normal(*values[-1].shape)
    inputs = [network.input_of(i, values) for i in range(len(network.layers))]
    port = load_port(side).Network(
        {
            "layers": [
                layer_spec(a, b.shape, True) for a, b in zip(network.layers, inputs, strict=True)
            ],
            "sources": network.sources,
            "loss": loss_spec(network.loss, y),
            "optimizer": to_spec(optimizer),
            "dtype": "float64",
            "loop_length": loop_length,
        }
    )
    for got, expected in zip(port.infer(x), values, strict=True):
        assert_close(got, expected, "float64")
    record = port.record({"x": x[None], "y": y[None], "lr": np.array([0.5]), "masks": {}})
    deltas, gradients = network.backward(values, network.loss.backward(values[-1], y))
    for i, layer in enumerate(network.layers):
        assert_close(record["values"][i + 1], values[i + 1], "float64")
        assert_close(record["deltas"][i + 1], deltas[i], "float64")
        if i:
            dx = layer.backward(inputs[i], values[i + 1], deltas[i])
            assert_close(record["input_gradients"][i], dx, "float64")
    assert record["gradients"].keys() == gradients.keys()
    for key, gradient in gradients.items():
        assert_close(record["gradients"][key], gradient, "float64", str(key))
    network.update(values, gradients)
    state = port.state()
    for (i, name), weight in network.parameters().items():
        assert_close(state["arrays"][i][name], weight, "float64", name)
        assert_close(
            state["slots"][i, name]["velocity"], network.states[i, name]["velocity"], "float64"
        )
