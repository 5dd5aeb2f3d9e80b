"""`copy_weights`, against the frameworks' own plain calls."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from graphs import random_graph
from keras import layers as L
from pairs import Apply, data
from torch import nn
from torch.nn import functional as F

from gradparity import CannotCompare, check, convert, copy_weights, reference

pytestmark = pytest.mark.filterwarnings("error:copy_weights")
ROWS, SEQUENCE, IMAGE = data(3, 4), data(2, 5, 4), data(3, 2, 6, 7)
IDS = np.array([[1, 4, 2], [7, 0, 4]])


class Net(nn.Module):
    """`function(self, *inputs)` is its forward pass."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def chain(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers])


def functional(function, shape, dtype=None):
    x = keras.Input(shape, dtype=dtype)
    return keras.Model(x, function(x))


def variables(model):
    if isinstance(model, nn.Module):
        return [t for t in model.state_dict().values() if t.is_floating_point()]
    return [v for v in model.variables if "float" in str(v.dtype)]


def weights(model):
    return [v.numpy().copy() for v in variables(model)]


def scramble(model, seed=1):
    rng = np.random.default_rng(seed)
    for v in variables(model):
        shape = tuple(v.shape)
        numbers = rng.uniform(0.2, 1, shape) if len(shape) < 2 else rng.normal(0, 0.3, shape)
        if isinstance(v, torch.Tensor):
            v.copy_(torch.tensor(numbers))
        else:
            v.assign(numbers.astype("float32"))
    return model


def output(model, x):
    x = x.astype("float32") if x.dtype.kind == "f" else x
    y = model.eval()(torch.tensor(x)) if isinstance(model, nn.Module) else model(x)
    parts = y if isinstance(y, tuple | list) else [y]
    return np.concatenate([np.ravel(p.detach() if hasattr(p, "detach") else p) for p in parts])


def last(x):
    return np.moveaxis(x, 1, -1)


def norm_after_flatten():
    conv = nn.Conv2d(2, 3, (3, 2)), nn.BatchNorm2d(3), nn.ReLU()
    ours = nn.Sequential(*conv, nn.Flatten(), nn.BatchNorm1d(72), nn.Linear(72, 3))
    conv = L.Conv2D(3, (3, 2)), L.BatchNormalization(epsilon=1e-5), L.ReLU()
    head = L.Flatten(), L.BatchNormalization(epsilon=1e-5), L.Dense(3)
    return ours, chain((6, 7, 2), *conv, *head), IMAGE, last(IMAGE)


def equal_sizes():
    ours = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.Flatten(), nn.Linear(27, 27))
    theirs = chain((3, 3, 3), L.Conv2D(3, 3, padding="same"), L.Flatten(), L.Dense(27))
    return ours, theirs, data(3, 3, 3, 3), last(data(3, 3, 3, 3))


def signal():
    ours = nn.Sequential(nn.Conv1d(5, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(9, 2))
    theirs = chain((4, 5), L.Conv1D(3, 2, activation="relu"), L.Flatten(), L.Dense(2))
    return ours, theirs, SEQUENCE, last(SEQUENCE)


def generator():
    up = nn.ConvTranspose2d(2, 2, 2, 2), nn.Conv2d(2, 4, 3, groups=2)
    ours = nn.Sequential(
        nn.Linear(4, 18), nn.Unflatten(1, (2, 3, 3)), *up, Apply(lambda x: x.movedim(1, -1))
    )
    up = L.Conv2DTranspose(2, 2, 2), L.DepthwiseConv2D(3, depth_multiplier=2)
    return ours, chain((4,), L.Dense(18), L.Reshape((3, 3, 2)), *up), ROWS, ROWS


def flattened_and_joined():
    ours = Net(
        lambda m, x: m.fc(torch.cat([x.mean((2, 3)), m.conv(x).relu().flatten(1)], 1)),
        conv=nn.Conv2d(2, 3, 5),
        fc=nn.Linear(20, 2),
    )

    def theirs(x):
        flat = L.Flatten()(L.Conv2D(3, 5, activation="relu")(x))
        return L.Dense(2)(L.Concatenate()([L.GlobalAveragePooling2D()(x), flat]))

    return ours, functional(theirs, (6, 7, 2)), IMAGE, last(IMAGE)


def recurrent(ours, *layers):
    x = SEQUENCE[:, :3]
    return Net(lambda m, x: m.rnn(x)[0], rnn=ours), chain((3, 4), *layers), x, x


def lstm():
    layers = (L.Bidirectional(L.LSTM(2, return_sequences=True)) for _ in range(2))
    return recurrent(nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True), *layers)


def gru():
    return recurrent(nn.GRU(4, 4, batch_first=True), L.GRU(4, return_sequences=True))


def gates_in_another_order():
    def ours(m, x):
        h = c = torch.zeros(len(x), 4)
        for step in x.unbind(1):
            o, g, i, f = (m.entering(step) + m.recurring(h)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h

    model = Net(ours, entering=nn.Linear(4, 16), recurring=nn.Linear(4, 16))
    return model, chain((5, 4), L.LSTM(4)), SEQUENCE, SEQUENCE


def attention():
    ours = Net(lambda m, x: m.a(x, x, x)[0], a=nn.MultiheadAttention(4, 2, batch_first=True))
    return ours, functional(lambda x: L.MultiHeadAttention(2, 2)(x, x), (5, 4)), SEQUENCE, SEQUENCE


def fused_as_in_gpt2():
    def ours(m, x):
        k, v, q = (t.unflatten(2, (2, 2)).transpose(1, 2) for t in (x @ m.w + m.b).split(4, 2))
        return m.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))

    w, b = nn.Parameter(torch.zeros(4, 12)), nn.Parameter(torch.zeros(12))
    return Net(ours, out=nn.Linear(4, 4), w=w, b=b), *attention()[1:]


def look_alike_branches():
    ours = Net(
        lambda m, x: m.c(x).tanh() * m.a(x).sigmoid() - m.b(x).tanh(),
        **{name: nn.Linear(4, 4) for name in "abc"},
    )

    def theirs(x):
        b, a, c = (L.Dense(4, f)(x) for f in ("tanh", "sigmoid", "tanh"))
        return -b + a * c

    return ours, functional(theirs, (4,)), ROWS, ROWS


def look_alike_heads():
    ours = Net(lambda m, x: (m.a(x), m.b(x))[::-1], a=nn.Linear(4, 2), b=nn.Linear(4, 2))
    return ours, functional(lambda x: [L.Dense(2)(x), L.Dense(2)(x)], (4,)), ROWS, ROWS


def tied_embedding():
    ours = Net(
        lambda m, x: (m.words(x) + m.places.weight[:3]).tanh() @ m.words.weight.T,
        places=nn.Embedding(8, 8),
        words=nn.Embedding(8, 8),
    )

    class Theirs(tf.Module):
        def __init__(self):
            self.words, self.places = tf.Variable(tf.zeros((8, 8))), tf.Variable(tf.zeros((8, 8)))

        def __call__(self, x):
            return tf.tanh(tf.gather(self.words, x) + self.places[:3]) @ tf.transpose(self.words)

    return ours, Theirs(), IDS, IDS


PAIRS = [
    *(norm_after_flatten, equal_sizes, signal, generator, flattened_and_joined),
    *(lstm, gru, gates_in_another_order, attention, fused_as_in_gpt2),
    *(look_alike_branches, look_alike_heads, tied_embedding),
]


@pytest.mark.parametrize("make", PAIRS)
def test_weights_are_carried_there_and_back(make):
    first, second, x, second_x = make()
    for source, target, ours, theirs in (first, second, x, second_x), (second, first, second_x, x):
        before = weights(scramble(source))
        copy_weights(source, scramble(target, 2), ours)
        unseen = (lambda x: (x + 2) % 8) if x is IDS else np.cos
        wanted = output(source, unseen(ours))
        np.testing.assert_allclose(output(target, unseen(theirs)), wanted, 1e-4, 1e-5)
        assert all(map(np.array_equal, before, weights(source)))


@pytest.mark.parametrize("seed", range(6))
def test_a_random_graph_gets_its_weights_back(seed):
    graph = random_graph(seed)
    models, x = (graph.torch, graph.keras), graph.x
    if seed % 2:
        models, x = models[::-1], graph.keras_x()
    scramble(models[1])
    copy_weights(*models, x)
    assert check(*models, x, training=False).agrees


@pytest.mark.parametrize("x", [None, np.zeros((1, 2, 6, 7)), np.ones((1, 2, 6, 7), int)])
def test_neither_fresh_weights_nor_a_dull_example_hide_the_order(x):
    ours, theirs, *_ = norm_after_flatten()
    nn.init.normal_(ours[4].bias)
    copy_weights(ours, scramble(theirs), x)
    np.testing.assert_allclose(output(theirs, last(IMAGE)), output(ours, IMAGE), 1e-4, 1e-5)


def test_the_reference_gives_and_takes():
    ours, theirs, *_ = norm_after_flatten()
    network = convert(ours, "reference", IMAGE)
    copy_weights(scramble(theirs), network)
    copy_weights(network, ours, IMAGE)
    np.testing.assert_allclose(output(ours, IMAGE), output(theirs, last(IMAGE)), 1e-4, 1e-5)


def test_the_references_gates_and_heads():
    def weight(*shape):
        return np.zeros(shape)

    cell = reference.GRU(weight(12, 4), weight(12, 4), weight(12), weight(12))
    heads = reference.SelfAttention(weight(12, 4), weight(4, 4), weight(12), weight(4), heads=2)
    network, x = reference.Network([cell, heads]), SEQUENCE[:, :3]

    def attend(x):
        x = L.GRU(4, return_sequences=True)(x)
        return L.MultiHeadAttention(2, 2)(x, x)

    copy_weights(theirs := scramble(functional(attend, (3, 4))), network, x)
    np.testing.assert_allclose(network.predict(x).ravel(), output(theirs, x), 1e-4, 1e-5)


def test_settings_may_differ():
    ours = nn.Sequential(
        *(nn.Conv2d(2, 3, 3, 2, 1), nn.BatchNorm2d(3), nn.LeakyReLU(), nn.Conv2d(3, 3, 1)),
        *(nn.Flatten(), nn.Tanh(), nn.Linear(36, 4), nn.GELU(), nn.Linear(4, 4)),
    )

    def theirs(padding, epsilon, slope, activation, approximate):
        return chain(
            (6, 7, 2),
            *([L.ZeroPadding2D(1)] if padding == "valid" else []),
            *(L.Conv2D(3, 3, 2, padding), L.BatchNormalization(epsilon=epsilon)),
            *(L.LeakyReLU(slope), L.Conv2D(3, 1), L.Flatten(), L.Activation(activation)),
            *(L.Dense(4, lambda x: keras.ops.gelu(x, approximate)), L.Dense(4)),
        )

    same, other = theirs("valid", 1e-5, 0.01, "tanh", False), theirs("same", 0.1, 0.3, "relu", True)
    copy_weights(scramble(ours), other, IMAGE)
    same.set_weights(other.get_weights())
    np.testing.assert_allclose(output(same, last(IMAGE)), output(ours, IMAGE), 1e-4, 1e-5)


def test_named_inputs_and_a_constant_buffer():
    class Ours(nn.Linear):
        def forward(self, left, right):
            return super().forward(left * self.scale) - right

    ours = Ours(4, 4)
    ours.register_buffer("scale", torch.arange(1.0, 5))
    inputs = {name: keras.Input((4,), name=name) for name in "ab"}
    scaled = inputs["b"] * np.arange(1, 5, dtype="float32")
    theirs = keras.Model(inputs, L.Dense(4)(scaled) - inputs["a"])
    x = {"left": ROWS, "right": ROWS**2}
    with pytest.warns(UserWarning, match="the source's scale to be constant"):
        copy_weights(ours, theirs, x, second_x={"b": ROWS, "a": ROWS**2})
    np.testing.assert_array_equal(theirs.get_weights()[0], weights(ours)[0].T)


def test_a_parameter_of_no_known_layer():
    def tempered(heat):
        heat = nn.Parameter(torch.tensor(heat))
        return Net(lambda m, x: m.fc(x) * m.heat.exp(), fc=nn.Linear(4, 3), heat=heat)

    copy_weights(ours := tempered(2.0), theirs := tempered(0.0), np.ones((2, 4)))
    assert all(map(np.array_equal, weights(ours), weights(theirs)))


def test_a_tied_weight_fills_both_of_its_places():
    layer, theirs = nn.Linear(4, 4), chain((4,), L.Dense(4, "tanh"), L.Dense(4))
    ours = nn.Sequential(layer, nn.Tanh(), layer)
    copy_weights(ours, theirs)
    np.testing.assert_allclose(output(theirs, ROWS), output(ours, ROWS), 1e-4, 1e-5)


def test_a_position_table_with_an_offset():
    def model(offset):
        tables = {"words": nn.Embedding(8, 4), "places": nn.Embedding(6 + offset, 4)}
        return Net(
            lambda m, x: m.fc(m.words(x) + m.places(torch.arange(3) + offset)),
            **tables,
            fc=nn.Linear(4, 2),
        )

    copy_weights(ours := model(2), theirs := model(0), IDS)
    assert torch.equal(theirs.places.weight, ours.places.weight[2:])


def test_a_row_that_one_side_has_folded_into_its_table():
    def forward(m, x):
        return m.fc(m.words(x) + (m.kind(0 * x) if hasattr(m, "kind") else 0))

    ours = Net(forward, words=nn.Embedding(8, 4), kind=nn.Embedding(1, 4), fc=nn.Linear(4, 2))
    theirs = Net(forward, words=nn.Embedding(8, 4), fc=nn.Linear(4, 2))
    copy_weights(ours, theirs, IDS)
    assert torch.equal(theirs.words.weight, ours.words.weight + ours.kind.weight)


def with_auxiliary_head(**more):
    def forward(m, x):
        hidden = F.dropout(m.body(x), 0.5, m.training)
        return (m.head(hidden), m.norm(m.extra(hidden))) if m.training else m.head(hidden)

    layers = {name: nn.Linear(4, 4) for name in ("extra", "head", "body")}
    return Net(forward, **layers, norm=nn.BatchNorm1d(4), **more)


def test_training_weights_are_copied_and_unused_ones_named():
    ours, theirs = with_auxiliary_head(old=nn.PReLU()), with_auxiliary_head(new=nn.PReLU())
    with pytest.warns(UserWarning, match=r"source's old.weight.* target's new.weight"):
        copy_weights(scramble(ours), theirs, ROWS)
    assert all(map(np.array_equal, weights(ours)[:-1], weights(theirs)[:-1]))
    assert theirs.new.weight.item() == 0.25


def another_width():
    ours, theirs, *_ = norm_after_flatten()
    ours[5] = nn.Linear(72, 4)
    return ours, theirs, IMAGE, r"5.weight is \(4, 72\), but .*kernel is \(72, 3\)"


def no_bias_to_give():
    return nn.Linear(4, 3, False), chain((4,), L.Dense(3)), ROWS, "only the target has .*bias"


def no_bias_to_take():
    return nn.Linear(4, 3), nn.Linear(4, 3, False), ROWS, "has weight, bias, but .* has weight,"


def no_auxiliary_head():
    ours = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    return ours, with_auxiliary_head(), ROWS, "only the target has extra.weight"


def a_single_step():
    ours = Net(lambda m, x: m.rnn(x)[0][:, -1], rnn=nn.GRU(4, 3, batch_first=True))
    return ours, chain((1, 4), L.GRU(3)), SEQUENCE[:, :1], "recurrent_kernel cannot be confirmed"


def interleaved_halves():
    def model(gate):
        return Net(lambda m, x: gate(m.fc(x)), fc=nn.Linear(4, 12))

    ours = model(lambda y: y[:, :6] * y[:, 6:].tanh())
    return ours, model(lambda y: y[:, ::2] * y[:, 1::2].tanh()), ROWS, "cut up in another way"


def branches_that_both_differ():
    def model(f, g):
        return Net(lambda m, x: f(m.a(x)) - g(m.b(x)), a=nn.Linear(4, 4), b=nn.Linear(4, 4))

    return model(F.relu, F.tanh), model(torch.sin, torch.cos), ROWS, "a.weight or b.weight"


@pytest.mark.parametrize(
    "make",
    [
        *(another_width, no_bias_to_give, no_bias_to_take, no_auxiliary_head),
        *(a_single_step, interleaved_halves, branches_that_both_differ),
    ],
)
def test_a_weight_with_no_sure_source_is_named_and_nothing_changes(make):
    source, target, x, message = make()
    before = weights(target)
    with pytest.raises(CannotCompare, match=f"no weights were copied: .*{message}"):
        copy_weights(source, target, x)
    assert all(map(np.array_equal, before, weights(target)))
