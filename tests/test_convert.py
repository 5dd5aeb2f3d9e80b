"""`convert` and `to_source`, against the frameworks' own plain calls."""

import ast
import copy
import pickle
import subprocess
import sys

import keras
import numpy as np
import pytest
import torch
from convertible import IDS, MODELS, ResNet, UNet, keras_unet, normal
from keras import layers as L
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from gradparity import CannotCompare, check, convert, reference, to_source

ROWS, IMAGES = normal(5, 4), normal(3, 2, 6, 7)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    keras.utils.set_random_seed(0)


def output(model, x):
    """At inference, with images channels first."""
    if isinstance(model, reference.Network):
        return model.predict(x)
    if isinstance(model, nn.Module):
        return model.eval()(torch.tensor(x)).detach().numpy()
    y = model(np.moveaxis(x, 1, -1) if x.ndim == 4 else x).numpy()
    return np.moveaxis(y, -1, 1) if y.ndim == 4 else y


def assert_same(one, other, x):
    np.testing.assert_allclose(output(one, x), output(other, x), rtol=1e-4, atol=1e-4)


def run(source):
    exec(source, names := {"__name__": "model"})
    return names["build_model"]()


class Forward(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def torch_chain():
    conv = nn.Conv2d(2, 3, (3, 2)), nn.BatchNorm2d(3), nn.ReLU()
    model = nn.Sequential(*conv, nn.Flatten(), nn.BatchNorm1d(72), nn.Linear(72, 3))
    model(torch.tensor(IMAGES))  # gives it running statistics
    return model.eval()


def keras_chain():
    conv = L.Conv2D(3, (3, 2)), L.BatchNormalization(), L.ReLU()
    head = L.Flatten(), L.BatchNormalization(), L.Dense(3)
    model = keras.Sequential([keras.Input((6, 7, 2)), *conv, *head])
    model(np.moveaxis(IMAGES, 1, -1) * 3, training=True)
    return model


@pytest.mark.parametrize("to", ["torch", "Keras", "reference"])
@pytest.mark.parametrize("make", [torch_chain, keras_chain])
def test_a_chain_from_one_sample(make, to):
    model = make()
    x = IMAGES[:1] if make is torch_chain else np.moveaxis(IMAGES[:1], 1, -1)
    assert_same(convert(model, to, x), model, IMAGES)


OTHER_SIZES = {
    "resnet": normal(1, 3, 14, 7),
    "unet": normal(3, 1, 4, 16),
    "bilstm": np.array([[1, 2, 3, 4, 5, 6, 7, 8, 0]]),
    "encoder": IDS[:1],
    "steps_first_encoder": normal(2, 7, 8),
    "keras_unet": normal(1, 1, 4, 10),
    "keras_bilstm": np.array([[0, 0, 0], [0, 4, 0]]),
    "keras_encoder": normal(1, 9, 8),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_graph_takes_other_sizes_and_pickles(name):
    make, x, to = MODELS[name]
    model = make()
    ported = pickle.loads(pickle.dumps(convert(model, to, x, training=name != "keras_bilstm")))
    assert_same(ported, model, OTHER_SIZES[name])


def test_keras_source_has_blocks_names_and_no_transposes():
    model, x = UNet(), normal(2, 1, 8, 8)
    source = to_source(model, "keras", x, training=False)
    assert source.count("def double_conv(x, filters, name)") == 1
    assert source.count("double_conv(") == 6
    assert not [
        word for word in ("gradparity", "Permute", "transpose(", "class ") if word in source
    ]
    assert run(source).get_layer("down1.3").activation is keras.activations.relu


def test_the_weights_get_in_as_the_source_says(tmp_path):
    model, x = keras_unet(), normal(2, 4, 4, 1)
    rebuilt = run(to_source(model, "torch", x, training=False))
    rebuilt.load_state_dict(convert(model, "torch", x, training=False).state_dict())
    assert isinstance(rebuilt.first, nn.Conv2d)
    assert_same(rebuilt, model, normal(1, 1, 6, 6))

    model = torch_chain()
    convert(model, "keras", IMAGES).save_weights(tmp_path / "model.weights.h5")
    rebuilt = run(to_source(model, "keras", IMAGES))
    rebuilt.load_weights(tmp_path / "model.weights.h5")
    assert_same(rebuilt, model, IMAGES)


LOAD = """
import sys, keras, numpy as np, torch
x, y = np.load("x.npy"), np.load("y.npy")
module = torch.load("model.pt", weights_only=False)
torch.save(module, "again.pt")
assert np.allclose(module(torch.tensor(x)).detach(), y, atol=1e-5)
assert np.allclose(keras.saving.load_model("plain.keras")(np.moveaxis(x, 1, -1)), y, atol=1e-5)
assert "gradparity" not in sys.modules
import gradparity.porting.keras.saved
assert np.allclose(keras.saving.load_model("exact.keras")(np.moveaxis(x, 1, -1)), y, atol=1e-5)
"""


def test_saved_models_load_in_another_process(tmp_path):
    model, x = ResNet().eval(), normal(2, 3, 8, 8)
    convert(model, "keras", x, training=False).save(tmp_path / "plain.keras")
    convert(model, "keras", x).save(tmp_path / "exact.keras")
    torch.save(copy.deepcopy(convert(model, "torch", x)), tmp_path / "model.pt")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", output(model, x))
    done = subprocess.run(
        [sys.executable, "-c", LOAD], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("to", ["torch", "keras"])
def test_names_stay_text(to):
    names = ['"); import os #', "two\nlines", "class", "forward_", "add", "{x}"]
    layers = nn.ModuleDict({name: nn.Linear(4, 4) for name in names})

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x) + 1
        return dict.fromkeys(names[:2], x)

    source = to_source(Forward(forward, layers=layers), to, ROWS, training=False)
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import)]
    assert "os" not in {alias.name for node in imports for alias in node.names}
    x = torch.tensor(ROWS) if to == "torch" else ROWS
    assert set(run(source)(x)) == set(names[:2])


def test_packed_sequences_become_masks():
    def forward(self, ids):
        lengths = (ids != 0).sum(1).cpu()
        packed = pack_padded_sequence(self.embedding(ids), lengths, True, enforce_sorted=False)
        y, last = self.gru(packed)
        y, _ = pad_packed_sequence(y, batch_first=True, total_length=ids.shape[1])
        return torch.cat([y.sum(1), last[0], last[1]], 1)

    gru = nn.GRU(4, 3, batch_first=True, bidirectional=True)
    model = Forward(forward, embedding=nn.Embedding(10, 4), gru=gru)
    ported = convert(model, "keras", np.array([[1, 2, 0], [3, 4, 5]]), training=False)
    assert_same(ported, model, np.array([[1, 0, 0, 0, 0], [3, 4, 5, 6, 0], [7, 8, 0, 0, 0]]))


@pytest.mark.parametrize("to", ["keras", "reference"])
def test_a_dense_layer_written_by_hand_on_whole_numbers(to):
    weights = {"w": nn.Parameter(torch.randn(4, 3)), "b": nn.Parameter(torch.randn(3))}
    model = Forward(lambda self, x: x @ self.w + self.b, **weights)
    ported = convert(model, to, np.arange(8).reshape(2, 4))
    assert type(ported.layers[-1]).__name__ == "Dense"
    assert_same(ported, model, ROWS)


def test_a_cell_of_its_own_keeps_its_settings_in_both_directions():
    rnn = nn.RNN(3, 2, nonlinearity="relu", batch_first=True, bidirectional=True)
    parts = {"conv": nn.Conv1d(4, 3, 1), "rnn": rnn}
    model = Forward(lambda self, x: self.rnn(self.conv(x.mT).mT)[0], **parts)
    assert_same(convert(model, "keras", normal(2, 4, 4)), model, normal(1, 6, 4))


def test_an_image_made_from_a_row_keeps_its_order():
    layers = L.Dense(18), L.Reshape((3, 3, 2)), L.Conv2D(2, 2), L.Flatten()
    model = keras.Sequential([keras.Input((4,)), *layers])
    assert_same(convert(model, "torch", ROWS), model, ROWS)


def test_caps_that_the_example_never_reaches_are_kept():
    model = nn.Sequential(nn.Linear(4, 3), nn.ReLU6(), nn.Linear(3, 3), nn.Hardtanh(-2, 1))
    assert_same(convert(model, "keras", ROWS / 100), model, ROWS * 100)
    x = keras.Input((4,))
    model = keras.Model(x, keras.ops.clip(L.Dense(3)(keras.ops.relu6(L.Dense(8)(x))), -4, 5))
    assert_same(convert(model, "torch", ROWS / 100), model, ROWS * 100)


def test_modes_and_frozen_weights_are_kept():
    model = torch_chain()
    assert not convert(model, "torch", IMAGES).training
    assert convert(model.train(), "torch", IMAGES).training
    model[0].bias.requires_grad_(False)
    ported = convert(nn.Sequential(model.eval()), "keras", IMAGES[:1])
    assert [weight.name for weight in ported.get_layer("0.0").trainable_weights] == ["kernel"]
    last = np.moveaxis(IMAGES, 1, -1)
    np.testing.assert_allclose(ported(last, training=True), output(model, IMAGES), atol=1e-5)


def test_a_cumulative_average_goes_on():
    model = nn.Sequential(nn.BatchNorm1d(4, momentum=None))
    model(torch.tensor(ROWS))
    ported = pickle.loads(pickle.dumps(convert(model, "keras", ROWS)))
    for batch in normal(3, 8, 4):
        model(torch.tensor(batch))
        ported(batch, training=True)
    assert_same(ported, model, ROWS)


def test_regularizers_and_constraints_are_kept_or_named():
    extras = {
        "kernel_regularizer": "l2",
        "bias_constraint": "non_neg",
        "activity_regularizer": "l1",
    }
    model = keras.Sequential([keras.Input((4,)), L.Dense(3, "tanh", name="first", **extras)])
    assert convert(model, "keras", ROWS).layers[1].get_config() == model.layers[0].get_config()
    with pytest.raises(CannotCompare) as refusal:
        convert(model, "torch", ROWS)
    assert all(f"first (Dense): its {name}" in str(refusal.value) for name in extras)
    assert_same(convert(model, "torch", ROWS, training=False), model, ROWS)


def test_tied_weights_stay_tied():
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10, bias=False))
    model[1].weight = model[0].weight
    assert len(convert(model, "keras", IDS).weights) == 1
    assert len(list(convert(model, "torch", IDS).parameters())) == 1


def test_a_hook_is_carried_or_named():
    model = nn.Sequential(nn.Linear(4, 3))
    model[0].register_forward_hook(lambda layer, x, y: 2 * y)
    assert_same(convert(model, "keras", ROWS), model, ROWS)

    def watch(layer, x, y):
        pass

    model[0].register_forward_hook(watch)
    model[0].weight.register_hook(lambda gradient: gradient.clamp(-9, 9))
    with pytest.raises(CannotCompare, match=r"(?s)2 things.*the hook watch.*the hook <lambda>"):
        convert(model, "keras", ROWS)


def test_all_refusals_come_at_once_with_their_lines():
    def forward(self, x):
        x = torch.sort(self.linear(x)).values
        if x.sum() > 0:
            x = -x
        return F.softshrink(x)

    with pytest.raises(CannotCompare, match="3 things") as refusal:
        convert(Forward(forward, linear=nn.Linear(4, 3)), "keras", ROWS)
    first, text = forward.__code__.co_firstlineno, str(refusal.value)
    for what, line in {"sort": 1, "a branch on the data": 2, "softshrink": 4}.items():
        assert f"{what} ({__file__}:{first + line})" in text


def test_what_follows_the_batch_size_or_the_mode_is_refused():
    with pytest.raises(CannotCompare, match="depends on the batch size"):
        convert(Forward(lambda self, x: x / len(x)), "keras", ROWS)
    model = Forward(lambda self, x: x * 2 if self.training else x.tanh())
    with pytest.raises(CannotCompare, match="something else in training"):
        convert(model, "keras", ROWS)
    assert_same(convert(model, "keras", ROWS, training=False), model, ROWS)


def test_a_size_that_enters_the_arithmetic_is_fixed():
    model, x = Forward(lambda self, x: x.sum(1) / x.shape[1] ** 0.5), normal(2, 5, 4)
    assert convert(model, "keras", x).input_shape[:2] == (None, 5)
    with pytest.raises(ValueError, match="sizes of the example"):
        convert(model, "torch", x)(torch.zeros(2, 6, 4))


@pytest.mark.parametrize("to", ["torch", "keras"])
def test_a_reference_network_with_a_residual_block_and_a_mask(to):
    block = reference.Residual([reference.Dense(normal(4, 4)), reference.Tanh()])
    attention = reference.SelfAttention(normal(12, 4), normal(4, 4), heads=2, masked=True)
    layers = (
        reference.Embedding(normal(10, 4)),
        block,
        attention,
        reference.SequenceMean(masked=True),
    )
    network = reference.Network(layers)
    assert_same(convert(network, to, IDS), network, np.array([[1, 2, 0, 0]]))


def test_a_residual_network_becomes_a_reference_network():
    model, x = ResNet(), normal(2, 3, 8, 8)
    assert check(model, convert(model, "reference", x), x).agrees


def test_bad_targets():
    with pytest.raises(CannotCompare, match="did you mean 'keras'"):
        convert(torch_chain(), "kears", IMAGES)
    with pytest.raises(CannotCompare, match="to_source writes"):
        to_source(torch_chain(), "reference", IMAGES)


@pytest.mark.parametrize(
    "crop", [lambda x: x[:, : min(x.size(1), 64)], lambda x: x if x.size(1) <= 512 else x[:, -512:]]
)
def test_a_limit_on_the_length_is_not_dropped(crop):
    model = Forward(lambda self, x: crop(x).mean(1))
    assert convert(model, "keras", normal(2, 8, 3)).input_shape[:2] == (None, 8)


def test_another_way_for_a_batch_of_one_is_refused():
    with pytest.raises(CannotCompare, match="on a batch of one"):
        convert(Forward(lambda self, x: x.tanh() if len(x) > 1 else x * 2), "keras", ROWS[:1])
