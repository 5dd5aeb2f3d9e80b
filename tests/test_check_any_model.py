"""`check` on what no list of layers would cover, and what its findings say there."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from graph_blocks import array, built, conv, linear, recurrent_weights
from keras import layers as L
from pairs import Apply, data
from small_models import IMAGE, LABELS, ROWS, TARGET, relayered, sequential
from threadpoolctl import threadpool_info
from torch import nn
from torch.nn import functional as F

from gradparity import assert_agree, check, copy_weights, reference

pytestmark = pytest.mark.usefixtures("seeded")

RNG = np.random.default_rng(0)


class Net(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *inputs, **named):
        return self.run(self, *inputs, **named)


def chain(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers])


def codes(report):
    return [finding.code for finding in report.findings]


def through(change):
    """A layer that changes its input in place, and returns that input."""
    return Apply(lambda x: (change(x), x)[1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.PReLU(),
        lambda: nn.Hardshrink(),
        lambda: nn.Hardtanh(-0.1, 0.1),
        lambda: through(lambda x: x[:, :2].relu_()),
        lambda: through(lambda x: x.data.clamp_(0, 1)),
        lambda: Apply(lambda x: x.sort(1).values),
        lambda: Apply(lambda x: torch.fft.irfft(torch.fft.rfft(x) * 1j)),
        lambda: Apply(lambda x: x * (torch.rand(len(x), 1) < 0.5)),
        lambda: Apply(lambda x: x.masked_scatter(x > 0, x[x > 0] ** 2)),
    ],
)
def test_a_layer_that_we_have_never_heard_of_gets_a_verdict_and_a_place(make):
    plain = sequential()
    model = relayered(plain, make())
    assert check(model, copy.deepcopy(model), ROWS).agrees
    [finding] = check(plain, model, ROWS).findings
    assert finding.stage == "forward" and "1 (" in finding.where


@pytest.mark.parametrize(
    "apply",
    [
        lambda x: L.GRU(3, return_state=True)(x),
        lambda x: L.Bidirectional(L.SimpleRNN(3))(L.Masking()(x)),
        lambda x: L.GroupQueryAttention(2, 2, 1)(x, x),
        lambda x: L.SpectralNormalization(L.Dense(3))(x),
        lambda x: L.TimeDistributed(L.Dense(3, lora_rank=2))(x),
        lambda x: L.Conv1D(4, 2, groups=2, data_format="channels_last")(L.PReLU()(x)),
        lambda x: L.Dense(2)(
            L.Lambda(lambda t: tf.cond(t[0, 0, 0] > 0, lambda: t * t, lambda: -t))(x)
        ),
    ],
)
def test_keras_layers_made_of_others(apply):
    start = keras.Input((5, 4))
    model = keras.Model(start, apply(start))
    other = keras.models.clone_model(model, clone_function=lambda layer: layer if isinstance(layer, L.Lambda) else type(layer).from_config(layer.get_config()))  # fmt: skip
    assert not check(model, other, data(3, 5, 4)).agrees
    other.set_weights(model.get_weights())
    assert check(model, other, data(3, 5, 4)).agrees


def two_by_two(order=(0, 1)):
    (left, k_left), (right, k_right) = linear(RNG, 4, 3), linear(RNG, 4, 3)
    ours = Net(lambda m, a, b: (m.left(a) * m.right(b), m.right(a)), left=left, right=right)
    a, b = keras.Input((4,), name="one"), keras.Input((4,), name="two")
    outputs = [k_left(a) * k_right(b), k_right(a)]
    return ours, keras.Model([a, b], [outputs[n] for n in order])


def test_several_inputs_and_outputs():
    x = ROWS, data(6, 4, seed=2)
    assert check(*two_by_two(), x).agrees
    assert check(*two_by_two()[::-1], x).agrees
    assert not check(*two_by_two((1, 0)), x).agrees
    named = {"a": x[0], "b": x[1]}
    assert check(*two_by_two(), named, second_x={"one": x[0], "two": x[1]}).agrees
    assert not check(*two_by_two(), named, second_x={"one": x[1], "two": x[0]}).agrees


def test_several_targets():
    ours, theirs = two_by_two()
    theirs.compile(keras.optimizers.SGD(0.1), ["mse", "mae"])
    side = ours, lambda p, t: F.mse_loss(p[0], t[0]) + F.l1_loss(p[1], t[1]), torch.optim.SGD(ours.parameters(), 0.1)  # fmt: skip
    assert_agree(side, theirs, (ROWS, ROWS * 2), (TARGET, -TARGET))


def test_an_output_of_one_side_is_named_as_not_compared():
    module, layer = linear(RNG, 4, 3)
    ours = Net(lambda m, x: {"cache": x * 2, "logits": m.head(x)}, head=module)
    report = check(ours, chain((4,), layer), ROWS)
    assert report.agrees and "Not compared: PyTorch's output cache" in report.verdict


def test_a_target_in_another_encoding():
    module, layer = linear(RNG, 4, 3)
    sides = (module, nn.CrossEntropyLoss()), (chain((4,), layer), keras.losses.CategoricalCrossentropy(True))  # fmt: skip
    assert check(*sides, ROWS, LABELS, second_y=np.eye(3)[LABELS]).agrees
    assert not check(*sides, ROWS, LABELS, second_y=np.eye(3)[::-1][LABELS]).agrees


def test_whole_numbers_are_indices_or_data_as_the_model_takes_them():
    table = nn.Embedding(9, 4)
    tied = Net(lambda m, ids: m.table(ids) @ m.table.weight.T, table=table)
    ids, embed = keras.Input((3,), dtype="int64"), built(L.ReversibleEmbedding(9, 4), None, [array(table.weight)])  # fmt: skip
    assert check(
        tied, keras.Model(ids, embed(embed(ids), reverse=True)), [[1, 2, 8], [0, 0, 3]]
    ).agrees
    module, layer = linear(RNG, 2, 1)
    assert check(module, chain((2,), layer), [[0, 1], [1, 1]]).agrees


def test_inference_alone():
    module, layer = linear(RNG, 4, 3)
    ours, theirs = nn.Sequential(module, nn.Dropout(0.5)), chain((4,), layer)
    assert codes(check(ours, theirs, ROWS)) == ["layer-on-one-side"]
    report = assert_agree(ours, theirs, ROWS, training=False)
    assert "at inference only" in report.verdict
    assert codes(check((ours, nn.L1Loss()), (theirs, "mse"), ROWS, TARGET, training=False)) == [
        "different-loss"
    ]


def test_a_folded_batch_norm_agrees_at_inference_only():
    first = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3))
    first(torch.tensor(IMAGE).float())
    folded = torch.nn.utils.fuse_conv_bn_eval(*first.eval())
    assert check(first, folded, IMAGE, training=False).agrees
    assert not check(first, folded, IMAGE).agrees


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_layout_comes_from_the_model_when_all_sizes_are_equal(rank):
    module = getattr(nn, f"Conv{rank}d")(3, 3, 1)
    kernel = np.moveaxis(array(module.weight), (0, 1), (-1, -2))
    layer = built(getattr(L, f"Conv{rank}D")(3, 1), (None,) + (3,) * (rank + 1), [kernel, array(module.bias)])  # fmt: skip
    x, theirs = data(*(3,) * (rank + 2)), chain((3,) * (rank + 1), layer)
    assert check(module, theirs, x).agrees and check(theirs, module, x).agrees
    dense, k_dense = linear(RNG, 3, 3)
    assert check(dense, chain((3,) * (rank + 1), k_dense), x).agrees


def test_operations_with_no_float64_kernel_in_tensorflow():
    module, last = conv(RNG, 2, 8)
    first = built(L.Conv2D(8, 3, padding="same", data_format="channels_first"), IMAGE.shape, last.get_weights())  # fmt: skip
    assert check(module, chain((2, 8, 8), first), IMAGE).agrees
    ours = nn.Sequential(module, nn.LocalResponseNorm(5, 0.05, 0.5, 2), nn.Upsample(scale_factor=2, mode="bilinear"))  # fmt: skip
    for alpha, agrees in ((0.01, True), (0.0101, False)):
        norm = L.Lambda(
            lambda x, alpha=alpha: tf.nn.local_response_normalization(x, 2, 2.0, alpha, 0.5)
        )
        theirs = chain((8, 8, 2), last, norm, L.UpSampling2D(interpolation="bilinear"))
        assert check(ours, theirs, IMAGE).agrees == agrees


def test_outputs_of_another_shape_or_order_never_agree():
    module, layer = linear(RNG, 4, 4)
    for tail in (L.Reshape((2, 2)), L.Lambda(lambda x: x[:, ::-1]), L.Lambda(lambda x: x[::-1])):
        assert not check(module, chain((4,), layer, tail), ROWS).agrees
    norms = nn.BatchNorm1d(5), chain((5, 3), L.BatchNormalization(epsilon=1e-5))
    assert "axis-order" in codes(check(*norms, data(4, 5, 3)))


def test_fit_leaves_off_a_dropout_whose_model_takes_no_training():
    class Silent(keras.Model):
        def __init__(self, dense):
            super().__init__()
            self.drop, self.dense = L.Dropout(0.5), dense

        def call(self, x):
            return self.dense(self.drop(x))

    module, layer = linear(RNG, 4, 3)
    ours, theirs = nn.Sequential(nn.Dropout(0.5), module), Silent(layer)
    theirs(ROWS)
    assert check((ours, nn.MSELoss()), (theirs, "mse"), ROWS, TARGET).agrees  # as a loop calls it
    theirs.compile(loss="mse")
    assert codes(check((ours, nn.MSELoss()), theirs, ROWS, TARGET)) == ["wrong-mode"]


def residual_stack(count, **options):
    modules, layers = zip(*(conv(RNG, 2, 2) for _ in range(count)), strict=True)
    blocks = [Net(lambda m, x: x + m.norm(m.conv(x)).relu(), conv=c, norm=nn.BatchNorm2d(2)) for c in modules]  # fmt: skip
    x = start = keras.Input((8, 8, 2))
    for layer in layers:
        x = x + L.ReLU()(L.BatchNormalization(**options)(layer(x)))
    return nn.Sequential(*blocks), keras.Model(start, x)


def test_one_cause_in_many_places_is_one_finding():
    report = check(*residual_stack(10), IMAGE)
    assert codes(report) == ["batch-norm-epsilon", "batch-norm-momentum", "running-variance"]
    assert [len(finding.places) for finding in report.findings] == [10] * 3
    assert report.findings[2].quantity == "new 0.norm.running_var"
    assert report.findings[0].places[3].startswith("3.norm (BatchNorm2d) / ")
    classes = ["BatchNormalization", "BatchNormalization", "UnbiasedBatchNorm"]
    for finding, kind in zip(report.findings, classes, strict=True):
        assert f"{kind}(momentum=0.9, epsilon=1e-05)" in finding.fix
    assert sum(len(str(finding).splitlines()) for finding in report.findings) < 60
    assert check(*residual_stack(2, epsilon=1e-5), IMAGE, training=False).agrees


class TorchFormula(nn.Module):
    def forward(self, x):
        return x * torch.erf(1.5 * x).abs()


class KerasFormula(L.Layer):
    def __init__(self, function, factor):
        super().__init__(name="mine")
        self.function, self.factor = function, factor

    def call(self, x):
        return x * tf.abs(self.function(self.factor * x))


def test_an_unknown_cause_shows_both_stretches_and_their_lines():
    report = check(TorchFormula(), chain((4,), KerasFormula(tf.tanh, 2.5)), ROWS)
    [finding] = report.findings
    assert finding.code == "unknown" and "mine (KerasFormula)" in finding.where
    lines = TorchFormula.forward.__code__.co_firstlineno, KerasFormula.call.__code__.co_firstlineno
    assert list(finding.sources.values()) == [f"{__file__}:{line + 1}" for line in lines]
    assert "erf" in finding.operations["PyTorch"] and "Tanh" in finding.operations["Keras"]
    assert "Only PyTorch has the constant 1.5. Only Keras has the constant 2.5" in finding.cause
    assert finding.where.startswith("mul, erf and abs after the input / ")
    assert "erf" in str(finding) and "Tanh → Abs" in report._repr_html_()


def test_a_constant_that_differs_is_named():
    [finding] = check(TorchFormula(), chain((4,), KerasFormula(tf.math.erf, 1.6)), ROWS).findings
    assert (finding.code, finding.fix) == ("factor", "factor=1.5  # in mine (KerasFormula)")
    theirs = chain((8, 8, 2), L.GroupNormalization(2, name="groups"))
    [finding] = check(nn.GroupNorm(2, 2), theirs, IMAGE).findings
    assert (finding.code, finding.fix) == (
        "instance-norm-epsilon",
        "keras.layers.GroupNormalization(groups=2, epsilon=1e-05, name='groups')"
        "  # in place of groups (GroupNormalization)",
    )


def test_gates_in_another_order():
    module = nn.GRU(4, 3, batch_first=True)
    right = recurrent_weights(module)
    wrong = [np.concatenate([np.split(w, 3, -1)[n] for n in (1, 0, 2)], -1) for w in right]
    theirs = chain((5, 4), L.GRU(3, return_sequences=True))
    theirs.set_weights(wrong)
    ours = Net(lambda m, x: m.rnn(x)[0], rnn=module)
    [finding] = check(ours, theirs, data(2, 5, 4)).findings
    exec(finding.fix, {"np": np, "first": ours, "second": theirs})
    assert finding.code == "gru-gate-order" and check(ours, theirs, data(2, 5, 4)).agrees


def test_an_lstms_two_biases_each_take_a_step():
    module = nn.LSTM(4, 3, batch_first=True)
    ours = Net(lambda m, x: m.rnn(x)[0][:, -1], rnn=module)
    theirs = chain((5, 4), built(L.LSTM(3), (None, 5, 4), recurrent_weights(module)))
    theirs.compile(keras.optimizers.SGD(0.1), "mse")
    arguments = (ours, nn.MSELoss(), torch.optim.SGD(ours.parameters(), 0.1)), theirs, data(6, 5, 4), TARGET  # fmt: skip
    [finding] = check(*arguments).findings
    exec(finding.fix, {"model": ours})
    assert finding.code == "summed-weights" and check(*arguments).agrees


def test_any_optimizer_gets_a_verdict():
    module, layer = linear(RNG, 4, 3)
    side = module, nn.MSELoss(), torch.optim.Adadelta(module.parameters())
    for rho, agrees in ((0.9, True), (0.95, False)):
        theirs = chain((4,), layer), "mse", keras.optimizers.Adadelta(1.0, rho, 1e-6)
        assert check(side, theirs, ROWS, TARGET).agrees == agrees


def test_the_reference_against_a_graph():
    network = reference.Network([4, 3])
    ours = Net(lambda m, x: 0.5 + torch.tanh(m.dense(x) / 2) / 2, dense=nn.Linear(4, 3).double())
    copy_weights(network, nn.Sequential(ours.dense, nn.Sigmoid()))
    assert check(network, ours, ROWS).agrees and check(ours, network, ROWS).agrees


def test_the_report_starts_with_the_gap_the_rounding_and_the_real_difference():
    model = sequential(nn.LeakyReLU())
    assert check(model, model, ROWS).subtitle.endswith("Real difference: none.")
    other = relayered(model, nn.LeakyReLU(0.2))
    a, b = (m(torch.tensor(ROWS).float()).detach() for m in (model, other))
    gap = f"{(a - b).abs().max() / max(a.abs().max(), b.abs().max()):.1e}"
    start = " ".join(str(check(model, other, ROWS)).splitlines()[1:4])
    assert f"outputs are {gap} apart" in start and f"Real difference: {gap}" in start


def test_a_fused_optimizer_on_channels_last_memory():
    first = nn.Sequential(nn.Conv2d(2, 3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    second = copy.deepcopy(first).to(memory_format=torch.channels_last)
    sides = [(m, nn.MSELoss(), torch.optim.SGD(m.parameters(), 0.1, fused=m is second)) for m in (first, second)]  # fmt: skip
    assert check(*sides, IMAGE, TARGET[:5]).agrees


def test_a_pending_backward_pass_survives():
    model = sequential(nn.Tanh())
    other = copy.deepcopy(model)
    losses = [m(torch.tensor(ROWS).float()).sum() for m in (model, other)]
    side = model, nn.MSELoss(), torch.optim.SGD(model.parameters(), 0.1)
    check(side, side, ROWS, TARGET)
    sum(losses).backward()
    for ours, untouched in zip(model.parameters(), other.parameters(), strict=True):
        assert torch.equal(ours.grad, untouched.grad)


def test_checks_in_several_threads_leave_the_process_as_it_was():
    pairs = [(m, chain((4,), layer)) for m, layer in (linear(RNG, 4, 3) for _ in range(8))]

    def settings():
        threads = [pool["num_threads"] for pool in threadpool_info()], torch.get_num_threads()
        return list(warnings.filters), threads, torch.get_rng_state().tolist(), np.geterr()

    before = settings()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda pair: check(*pair, ROWS), pairs * 2))
    assert settings() == before


def test_only_a_loss_can_make_up_for_a_last_activation():
    (main, k_main), (extra, k_extra) = linear(RNG, 4, 3), linear(RNG, 4, 3)
    ours = Net(lambda m, x: (m.main(x), m.extra(x).sigmoid()), main=main, extra=extra)
    theirs = keras.Model(x := keras.Input((4,)), [k_main(x), k_extra(x)])
    sides = (ours, lambda p, t: F.mse_loss(p[0], t)), (theirs, lambda t, p: tf.reduce_mean((p[0] - t) ** 2))  # fmt: skip
    assert codes(check(*sides, ROWS, TARGET)) == ["layer-on-one-side"]


def test_without_channels_an_output_may_not_be_transposed():
    module, layer = linear(RNG, 4, 24)
    ours = nn.Sequential(module, nn.Unflatten(1, (2, 3, 4)))
    assert check(ours, chain((4,), layer, L.Reshape((2, 3, 4))), ROWS).agrees
    assert not check(
        ours, chain((4,), layer, L.Reshape((2, 3, 4)), L.Permute((2, 3, 1))), ROWS
    ).agrees


def test_as_many_outputs_are_all_compared():
    module, layer = linear(RNG, 4, 3)
    ours = Net(lambda m, x: (m.head(x), x[:, :2]), head=module)
    x = keras.Input((4,))
    assert check(ours, keras.Model(x, {"logits": layer(x), "part": x[:, :2]}), ROWS).agrees
    assert not check(ours, keras.Model(x, {"logits": layer(x), "part": x[:, :3]}), ROWS).agrees


def test_a_distribution_is_compared_by_its_parameters():
    one, two = (Apply(lambda x, s=s: torch.distributions.Normal(x, s)) for s in (1.0, 2.0))
    assert check(one, one, ROWS).agrees and not check(one, two, ROWS).agrees


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees"),
    [
        (lambda: Apply(lambda x: x * (torch.rand(4, 1, 1) < 0.7) / 0.7), lambda: [L.Dropout(0.3, (None, 1, 1))], None),
        (lambda: nn.Dropout1d(0.3), lambda: [L.Dropout(0.3, (None, None, 1))], True),
        (lambda: nn.Dropout1d(0.01), lambda: [L.Dropout(0.01, (None, 1, None))], False),
        (lambda: nn.Sequential(Apply(lambda x: x.transpose(0, 1)), nn.Dropout(0.3), Apply(lambda x: x.transpose(0, 1))), lambda: [L.Dropout(0.3)], True),
        (lambda: nn.Sequential(nn.Dropout(0.3), nn.Dropout(0.3)), lambda: [L.Dropout(0.3, seed=1), L.Dropout(0.3, seed=2)], True),
        (lambda: nn.Sequential(nn.Dropout(0.3), nn.Dropout(0.3)), lambda: [L.Dropout(0.3, seed=1), L.Dropout(0.3, seed=1)], False),
        (lambda: Apply(lambda x: x + torch.randn_like(x)), lambda: [L.Lambda(lambda x: x + keras.random.normal((4, 4, 4), seed=1))], False),
    ],
)  # fmt: skip
def test_draws_are_shared_only_where_they_are_alike(ours, theirs, agrees):
    first, x = ours(), data(4, 4, 4)
    if agrees is None:  # written by hand, so it has to be switched off by hand
        first, agrees = Net(lambda m, x: m.drop(x) if m.training else x, drop=first), True
    assert check(first, chain((4, 4), *theirs()), x).agrees == agrees


@pytest.mark.parametrize("is_buffer", [True, False])
def test_a_statistic_of_the_users_own(is_buffer):
    def centring(share):
        def run(m, x):
            if m.training:
                m.centre = torch.lerp(m.centre, x.detach().mean(0), share)
                return x
            return x - m.centre

        model = Net(run)
        (model.register_buffer if is_buffer else model.__setattr__)(
            "centre", torch.zeros(4).double()
        )
        return model

    assert check(centring(0.1), centring(0.1), ROWS).agrees
    assert [f.stage for f in check(centring(0.1), centring(0.9), ROWS).findings] == ["statistics"]


def test_a_model_that_keeps_its_batch_norm_resting():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)[0].eval()
            return self

    theirs = chain((4,), L.BatchNormalization(epsilon=1e-5, trainable=False))
    assert check(Frozen(nn.BatchNorm1d(4)).requires_grad_(False), theirs, ROWS).agrees


def test_a_weight_left_out_of_the_optimizer_is_as_good_as_frozen():
    (body, k_body), (head, k_head) = linear(RNG, 4, 4), linear(RNG, 4, 3)
    k_body.trainable = False
    ours = nn.Sequential(body, head), nn.MSELoss(), torch.optim.SGD(head.parameters(), 0.1)
    assert check(
        ours, (chain((4,), k_body, k_head), "mse", keras.optimizers.SGD(0.1)), ROWS, TARGET
    ).agrees


def test_a_gradient_that_is_recomputed_on_a_tape():
    assert check(
        nn.Tanh(), chain((4,), L.Lambda(lambda x: tf.recompute_grad(tf.tanh)(x))), ROWS
    ).agrees


def test_a_list_of_inputs_of_different_shapes():
    model = Net(lambda m, a, b: a @ b)
    assert check(model, model, [ROWS, data(4, 2)]).agrees
