"""The reference by itself, with finite differences as the witness. No framework is involved."""

import doctest
import itertools
from copy import deepcopy

import numpy as np
import pytest

from gradparity import reference as ref
from gradparity.pieces import array_names, choices, from_spec, option_fields

IMAGES = (3, 4, 6, 5)
normal = np.random.default_rng(0).normal
AFFINE = {"weight": normal(size=4), "bias": normal(size=4)}
RUNNING = {"running_mean": normal(size=4), "running_var": 1 + normal(size=4) ** 2}
KERNELS = {"weight": normal(size=(2, 4, 3, 2)), "bias": normal(size=2)}
SIGNALS, SEQUENCES = (3, 4, 7), (3, 4, 6)
REAL = np.arange(4) < [[4], [2], [1]]  # the steps of each sequence that are not padding


def recurrent(gates, *directions):
    shapes = {"weight": (6,), "recurrent_weight": (2,), "bias": (), "recurrent_bias": ()}
    arrays = {name: normal(size=(*directions, 2 * gates, *more)) for name, more in shapes.items()}
    return arrays | {"bidirectional": bool(directions)}


SETTINGS = {  # tried with each named convention. A kind that is not here runs on its defaults.
    "dense": [{"weight": normal(size=(2, 5)), "bias": b} for b in (normal(size=2), None)],
    "conv2d": [
        KERNELS,
        KERNELS | {"stride": (2, 3), "padding": "same"},
        KERNELS | {"dilation": (2, 3), "padding": (0, 1, 2, 0)},
        {"weight": normal(size=(6, 2, 2, 2)), "groups": 2, "stride": (2, 1), "dilation": (1, 2)},
    ],
    "conv1d": [{"weight": normal(size=(6, 2, 3)), "groups": 2, "stride": 2, "padding": "same"}],
    "conv_transpose1d": [
        {"weight": normal(size=(4, 2, 3)), "stride": 3, "padding": (2, 0), "output_padding": 2}
    ],
    "conv_transpose2d": [
        {"weight": normal(size=(4, 1, 3, 2)), "groups": 2, "stride": (2, 3), "padding": "same"},
        {"weight": normal(size=(4, 2, 2, 2)), "bias": normal(size=2), "dilation": 2, "padding": 1},
    ],
    "max_pool1d": [{"size": 3, "stride": 2, "padding": "same"}],
    "avg_pool1d": [{"size": 3, "stride": 2, "padding": (1, 0)}],
    "upsample2d": [{"scale": (2, 3)}],
    "group_norm": [AFFINE | {"groups": 2}],
    "instance_norm": [AFFINE],
    "rms_norm": [{}, {"weight": normal(size=5)}],
    "embedding": [{"weight": normal(size=(5, 2)), "trains_padding": True}],
    "position_table": [{"weight": normal(size=(4, 6))}],
    "rnn": [recurrent(1) | {"recurrent_bias": None}, recurrent(1, 2)],
    "lstm": [recurrent(4, 2) | {"batch_first": True}],
    "gru": [recurrent(3) | {"batch_first": True, "padded_output": "zeros"}],
    "self_attention": [
        {"weight": normal(size=(12, 6)) / 3, "output_weight": normal(size=(6, 4)), "heads": 2}
        | {"bias": normal(size=12), "output_bias": normal(size=6)}
    ],
    "binary_focal": [{"gamma": 0.0}, {"gamma": 1.5, "alpha": 0.25}],
    "focal": [{"gamma": 0.0}, {"gamma": 1.5, "alpha": 0.25}],
    "batch_norm": [RUNNING, RUNNING | AFFINE],
    "layer_norm": [{}, {"axes": (1, 2, 3)}, AFFINE | {"axes": (1,)}],
    "max_pool2d": [{}, {"size": (3, 2), "stride": (1, 2), "padding": "same", "pad_value": 0.0}],
    "avg_pool2d": [{}, {"size": (3, 2), "stride": (2, 1), "padding": (1, 2, 0, 1)}],
    "reshape": [{"shape": (10, 12)}],
    "zero_pad2d": [{"padding": (0, 1, 2, 3)}],
    "softmax": [{}, {"axis": 1}],
    "log_softmax": [{}, {"axis": 1}],
    "softplus": [{}, {"threshold": 1.0}],
    "elu": [{}, {"alpha": 0.3}],
    "rescale": [{"scale": 0.5, "offset": 2.0}],
    "huber": [{"delta": 0.7}],
    "binary_cross_entropy": [{}, {"label_smoothing": 0.1, "class_weights": (0.5, 2.0)}],
    "cross_entropy": [{}, {"label_smoothing": 0.1, "class_weights": (0.5, 2.0, 1.5)}],
    "sgd": [{}, {"momentum": 0.9}],
    "rmsprop": [{}, {"momentum": 0.9}],
}


def variants(kind, **shared):
    """The kind with every combination of its named options."""
    for settings in SETTINGS.get(kind.kind, [{}]):
        named = {k: values for k, values in choices(kind).items() if k not in shared | settings}
        for values in itertools.product(*named.values()):
            options = dict(zip(named, values, strict=True)) | shared | settings
            yield from_spec({"kind": kind.kind} | deepcopy(options))


def each(registry):
    return pytest.mark.parametrize("kind", registry.values(), ids=list(registry))


def input_for(kind, rng):
    if kind is ref.Embedding:
        return rng.integers(0, 5, (3, 4))
    if issubclass(kind, ref.Masked | ref.PositionTable):
        return rng.normal(size=SEQUENCES)
    return rng.normal(0, 2, SIGNALS if kind.kind.endswith("1d") else IMAGES)


def layers(kind, dtype="float64"):
    """Every variant, at inference and in training."""
    for layer in variants(kind):
        vars(layer).update({name: a.astype(dtype) for name, a in layer.arrays().items()})
        if getattr(layer, "masked", False) and getattr(layer, "batch_first", True):
            layer.real = REAL
        yield layer
        if isinstance(layer, ref.BatchNorm):
            layer.training = True
            yield layer
        if isinstance(layer, ref.Dropout):
            layer.mask = layer.draw(IMAGES, np.random.default_rng(1))
            yield layer


def losses(kind, dtype="float64"):
    """Every variant, with an output and each form of target that suits it."""
    rng = np.random.default_rng(2)
    for loss in variants(kind, scale=0.7):
        y, soft = rng.normal(size=(4, 3)), rng.uniform(0.1, 0.9, (4, 3))
        if getattr(loss, "inputs", "") == "probabilities":
            y = rng.uniform(0.1, 0.9, y.shape)
        targets = [soft.astype(dtype)]
        if kind is ref.CrossEntropy:
            targets += [soft.argmax(1), (soft / soft.sum(1, keepdims=True)).astype(dtype)]
        yield from ((loss, y.astype(dtype), t) for t in targets)


def assert_gradient(gradient, function, array, about=""):
    """`gradient` is the slope of `function()` at each element of `array`."""
    __tracebackhide__ = True
    slopes, h = np.empty_like(array), 1e-6
    for index in np.ndindex(array.shape):
        middle, ends = array[index], []
        for array[index] in (middle + h, middle - h):
            ends.append(function())
        array[index], slopes[index] = middle, (ends[0] - ends[1]) / (2 * h)
    np.testing.assert_allclose(gradient, slopes, 1e-6, 1e-7, err_msg=str(about), strict=True)


@each(ref.LAYERS)
def test_a_layers_gradients_are_its_slopes(kind):
    rng = np.random.default_rng(3)
    for layer in layers(kind):
        x = input_for(kind, rng)
        y = layer.forward(x)
        dy = rng.normal(size=y.shape)  # a plain sum would give softmax a gradient of zero

        def weighted(layer=layer, x=x, dy=dy):
            return (layer.forward(x) * dy).sum()

        if kind is not ref.Embedding:
            assert_gradient(layer.backward(x, y, dy), weighted, x, layer)
        for name in layer.trainable():
            assert_gradient(layer.gradients(x, dy)[name], weighted, getattr(layer, name), layer)


@each(ref.LOSSES)
def test_a_losss_gradient_is_its_slope(kind):
    for loss, y, t in losses(kind):
        gradient = loss.backward(y, t)
        assumes = getattr(loss, "assume_normalized", False) and loss.inputs == "logits"
        if assumes and not np.allclose(loss.shares(y, t)[0].sum(axis=1), 1):
            continue  # by design, it is the slope only where the shares sum to 1
        assert_gradient(gradient, lambda loss=loss, y=y, t=t: loss.forward(y, t), y, loss)


def test_a_networks_gradients_are_its_slopes():
    network = ref.Network([3, 4, 4, 2])
    x, t = np.random.default_rng(4).normal(size=(5, 3)), np.eye(5, 2)
    values = network.forward(x)
    _, gradients = network.backward(values, network.loss.backward(values[-1], t))
    assert len(gradients) == 6
    for key, w in network.parameters().items():
        assert_gradient(gradients[key], lambda: network.loss.forward(network.predict(x), t), w, key)


def test_the_penalty_adds_its_slope():
    optimizer, w = ref.SGD(l2=0.3), np.array([[1.0, -2.0]])
    assert_gradient(optimizer.penalized(w, 0 * w), lambda: optimizer.penalty(w), w)


@pytest.mark.parametrize(
    ("layer", "x", "dx"),
    [
        (ref.ReLU(), [0.0], [0]),
        (ref.ReLU(slope_at_zero=0.5), [0.0], [0.5]),
        (ref.LeakyReLU(slope=0.2), [0.0], [0.2]),
        (ref.MaxPool2d(), [[[[0.0, 1], [1, 1]]]], [0, 1, 0, 0]),
        (ref.GlobalMaxPool2d(), [[[[0.0, 1], [1, 0]]]], [0, 1, 0, 0]),
        (ref.GlobalMaxPool2d(ties="shared"), [[[[0.0, 1], [1, 0]]]], [0, 0.5, 0.5, 0]),
    ],
)
def test_kinks_and_ties_follow_the_convention(layer, x, dx):
    y = layer.forward(x := np.array(x))
    assert layer.backward(x, y, np.ones_like(y)).ravel().tolist() == dx


KERAS_WAY = {"inputs": "probabilities", "safeguard": "rescale_then_clip"}
STRICT = {"over": "raise", "invalid": "raise", "divide": "raise"}
SQUASHING = {
    name: kind
    for name, kind in ref.LAYERS.items()
    if issubclass(kind, ref.Activation | ref.Softmax | ref.LogSoftmax)
}
each_dtype = pytest.mark.parametrize("dtype", ["float64", "float32"])


@each_dtype
@each(SQUASHING)
def test_no_activation_overflows(kind, dtype):
    sizes = np.array([0, 1e-30, 20, 100, 800, 1e4, np.finfo(dtype).max / 4], dtype)
    x = np.concatenate([sizes, -sizes])[None]
    for layer in variants(kind):
        with np.errstate(**STRICT):
            y = layer.forward(x)
            assert np.isfinite([y, layer.backward(x, y, np.ones_like(y))]).all()


@each_dtype
@pytest.mark.parametrize(
    ("loss", "y", "t", "expected"),
    [
        (ref.BinaryCrossEntropy(), [1e4, -1e4], [0, 1], 1e4),
        (ref.BinaryCrossEntropy(), [1e4, -1e4], [1, 0], 0),
        (ref.BinaryCrossEntropy(inputs="probabilities"), [0, 1], [1, 0], 100),
        (ref.BinaryCrossEntropy(inputs="probabilities", saturation="clip"), [0], [1], 16.118096),
        (ref.CrossEntropy(), [1e4, -1e4], [0, 1], 2e4),
        (ref.CrossEntropy(**KERAS_WAY), [1, 0], [0, 1], 16.118096),
    ],
)
def test_a_confident_answer_has_a_finite_loss(loss, y, t, expected, dtype):
    y, t = np.array([y], dtype), np.array([t], dtype)
    with np.errstate(**STRICT):
        assert loss.forward(y, t) == pytest.approx(expected)
        assert np.isfinite(loss.backward(y, t)).all()


def test_a_tiny_sigmoid_keeps_its_digits():
    assert ref.Sigmoid().forward(np.array(-700.0)) == pytest.approx(np.exp(-700), 1e-15, 0)


def assert_float32(about, *arrays):
    __tracebackhide__ = True
    assert {array.dtype.name for array in arrays} == {"float32"}, about


@each(ref.LAYERS)
def test_a_layer_keeps_float32(kind):
    x = input_for(kind, np.random.default_rng(5)).astype("float32")
    for layer in layers(kind, "float32"):
        y = layer.forward(x)
        others = layer.gradients(x, y) | layer.next_statistics(x)
        assert_float32(layer, y, layer.backward(x, y, y), *others.values())


@each(ref.LOSSES)
def test_a_loss_keeps_float32(kind):
    for loss, y, t in losses(kind, "float32"):
        assert_float32(loss, loss.forward(y, t), loss.backward(y, t))


@each(ref.OPTIMIZERS)
def test_an_optimizer_goes_downhill_and_keeps_float32(kind):
    x, t = np.eye(2, dtype="float32"), np.zeros((2, 2))
    for optimizer in variants(kind, l2=0.01, weight_decay=0.01):
        network = ref.Network([ref.Dense(x + 1)], optimizer=optimizer)
        assert network.train(x, t) > network.train(x, t), optimizer
        [state] = network.states.values()
        assert_float32(optimizer, network.predict(x), *state.values())


def test_the_settings_above_name_real_options():
    for name, settings in SETTINGS.items():
        kind = (ref.LAYERS | ref.LOSSES | ref.OPTIMIZERS)[name]
        assert set().union(*settings) <= {*option_fields(kind), *array_names(kind)}


def test_the_network_takes_the_articles_step():
    first, second = ref.Dense([[0.2, 0.3], [0.4, 0.5]]), ref.Dense([[0.9, 0.8], [0.7, 0.6]])
    network = ref.Network([first, ref.Sigmoid(), second, ref.Sigmoid()])
    assert network.train([0, 1], [1, 0], lr=1) == pytest.approx(0.5396131492858455, 1e-14)
    assert network.predict([0, 1]) == pytest.approx([0.7462017913227571, 0.6359233499954247], 1e-14)


def test_a_network_from_sizes_learns_or():
    network, table = ref.Network([2, 3, 1]), {(0, 0): 0, (0, 1): 1, (1, 0): 1, (1, 1): 1}
    for x, t in [*table.items()] * 500:
        network.train(x, [t], lr=1)
    assert network.predict(list(table)).round().tolist() == [[0], [1], [1], [1]]
    assert network.predict([0, 1]).shape == (1,)


def test_the_seed_decides_the_starting_weights():
    a, b, c = (ref.Network([2, 1], seed=seed).predict([1, 1]) for seed in (1, 1, 2))
    assert a == b != c


def test_training_moves_neither_a_frozen_bias_nor_the_callers_arrays():
    layer = ref.Dense(weight := np.ones((1, 2)), np.ones(1), frozen=("bias",))
    ref.Network([layer]).train([1, 1], [0], lr=0.25)
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[-0.5, -0.5]], [1])
    assert weight.tolist() == [[1, 1]]


@pytest.mark.parametrize("sizes", [[], [3], [2, 0], [2, -1], [2, 1.5], [2, ref.Sigmoid()]])
def test_sizes_that_make_no_network_are_refused(sizes):
    with pytest.raises(ValueError, match="two or more positive sizes"):
        ref.Network(sizes)


def test_targets_are_never_broadcast():
    with pytest.raises(ValueError, match="do not fit"):
        ref.Network([2, 2]).train([0, 1], [1])


def test_the_networks_docstring_runs():
    results = doctest.testmod(ref.network)
    assert results.attempted > results.failed == 0


@pytest.mark.parametrize("label", [2, -1, 0.7])
def test_a_label_that_is_no_class_is_refused(label):
    network = ref.Network([ref.Dense(np.eye(2))], ref.CrossEntropy())
    with pytest.raises(ValueError, match="from 0 to 1"):
        network.train([1, 0], label)


def test_options_are_checked_and_sizes_may_be_short():
    with pytest.raises(ValueError, match="inputs must be one of"):
        ref.CrossEntropy(inputs="logit")
    pool = ref.MaxPool2d(3, 2, padding=(1, 0))
    assert (pool.size, pool.stride, pool.padding) == ((3, 3), (2, 2), (1, 1, 0, 0))


def test_a_residual_networks_gradients_are_its_slopes():
    def dense(outputs, inputs):
        return ref.Dense(normal(size=(outputs, inputs)), normal(size=outputs))

    inner = ref.Residual([dense(3, 3), ref.Tanh()])
    projected = ref.Residual([dense(3, 4), inner], shortcut=[dense(3, 4)])
    network = ref.Network([ref.Residual([dense(4, 4)]), projected, ref.Tanh()])
    x, dy = normal(size=(5, 4)), normal(size=(5, 3))
    first, branch, within, _, _, shortcut = (network.layers[i].forward for i in (0, 2, 3, 4, 5, 6))
    h = x + first(x)
    by_hand = np.tanh(branch(h) + np.tanh(within(branch(h))) + shortcut(h))
    np.testing.assert_allclose(network.predict(x), by_hand, rtol=1e-12)
    _, gradients = network.backward(network.forward(x), dy)
    for key, weight in network.parameters().items():
        assert_gradient(gradients[key], lambda: (network.predict(x) * dy).sum(), weight, key)


def test_padding_changes_nothing_that_masked_layers_compute():
    attention = ref.SelfAttention(normal(size=(18, 6)), normal(size=(6, 6)), heads=2, masked=True)
    lstm = ref.LSTM(**recurrent(4, 2), masked=True)
    network = ref.Network(
        [ref.Embedding(normal(size=(5, 6))), attention, lstm, ref.SequenceMean(masked=True)]
    )
    short, padded = network.predict([[3, 0, 1]]), network.predict([[3, 0, 1, 0, 0]])
    np.testing.assert_allclose(padded, short, rtol=1e-12)
