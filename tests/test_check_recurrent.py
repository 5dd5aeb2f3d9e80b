"""`check` names what sets two recurrent layers apart, and its fixes work as printed."""

import pytest
import torch
from keras import layers as L
from pairs import NAMES, data
from sequence_pairs import (
    IDS,
    Net,
    array,
    built,
    carry_out,
    cell_weights,
    chain,
    found,
    graph,
    seed,
    with_weights_of,
)
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from gradparity import check
from gradparity import reference as ref

X = data(2, 3, 4)
both_orders = pytest.mark.parametrize("step", [1, -1], ids=["to Keras", "to PyTorch"])


@pytest.fixture(autouse=True)
def seeded():
    seed()


def every_step(module):
    return Net(lambda m, x: m.rnn(x)[0], rnn=module)


def holding(model, weights):
    model.set_weights(weights)
    return model


def mended_by_its_fixes(first, second, *codes):
    carry_out(found(first, second, X, *codes), first, second)
    found(first, second, X, training=False)


@both_orders
def test_the_gate_order_of_a_stack_is_one_finding(step):
    module = nn.GRU(4, 3, 2, batch_first=True)
    weights = [w for suffix in ("l0", "l1") for w in cell_weights(module, suffix, (0, 1, 2))]
    theirs = holding(chain(X, *(L.GRU(3, return_sequences=True) for _ in "ab")), weights)
    mended_by_its_fixes(*(every_step(module), theirs)[::step], "gru-gate-order")


@both_orders
def test_a_dropped_second_bias(step):
    module = nn.LSTM(4, 3, batch_first=True, bidirectional=True)
    ours = Net(lambda m, x: torch.cat(list(m.rnn(x)[1][0]), 1), rnn=module)
    weights = [*cell_weights(module), *cell_weights(module, "l0_reverse")]
    weights[5] = array(module.bias_ih_l0_reverse)
    theirs = holding(chain(X, L.Bidirectional(L.LSTM(3))), weights)
    mended_by_its_fixes(*(ours, theirs)[::step], "recurrent-bias")


def test_a_forget_bias_that_was_left_as_it_started():
    module, theirs = nn.LSTM(4, 3, batch_first=True), chain(X, L.LSTM(3))
    theirs.set_weights([*cell_weights(module)[:2], theirs.get_weights()[2]])
    mended_by_its_fixes(Net(lambda m, x: m.rnn(x)[0][:, -1], rnn=module), theirs, "forget-bias")


@both_orders
def test_reset_after(step):
    module = nn.GRU(4, 3, batch_first=True)
    w, u, b = cell_weights(module)
    layer = L.GRU(3, reset_after=False, return_sequences=True, kernel_initializer="he_normal")
    theirs = holding(chain(X, layer), [w, u, b.sum(axis=0)])
    [finding] = found(*(every_step(module), theirs)[::step], X, "gru-reset-after")
    new = built(finding)
    assert finding.side == "Keras" and type(new.kernel_initializer).__name__ == "HeNormal"
    found(every_step(module), holding(chain(X, new), [w, u, b]), X, training=False)


def test_an_allowed_cause_hides_no_other():
    module, allow = nn.GRU(4, 3, batch_first=True), ["gru-reset-after"]

    def port(gates=(1, 0, 2), *after):
        w, u, b = cell_weights(module, gates=gates)
        layer = L.GRU(3, reset_after=False, return_sequences=True)
        return holding(chain(X, layer, *after), [w, u, b.sum(axis=0)])

    ours = every_step(module)
    found(ours, port(), X, allow=allow)
    found(ours, port((0, 1, 2)), X, "gru-gate-order", allow=allow)
    assert not check(ours, port((1, 0, 2), L.ReLU()), X, allow=allow).agrees


@both_orders
def test_batch_first(step):
    module = nn.RNN(4, 3, nonlinearity="relu")
    layer = L.SimpleRNN(3, "relu", return_sequences=True)
    theirs = holding(chain(X, layer), cell_weights(module))
    [finding] = found(*(every_step(module), theirs)[::step], X, "batch-first")
    found(every_step(with_weights_of(module, built(finding))), theirs, X, training=False)


def test_the_reference_is_mended_in_its_own_terms():
    module = nn.GRU(4, 3, batch_first=True)
    names = "weight", "recurrent_weight", "bias", "recurrent_bias"
    arrays = dict(zip(names, map(array, module.parameters()), strict=True))
    network = ref.Network([ref.GRU(**arrays, reset_after=False)])
    [finding] = found(every_step(module), network, X, "gru-reset-after")
    found(every_step(module), ref.Network([eval(finding.fix, NAMES | arrays)]), X)


def tagger(run, **options):
    module = nn.LSTM(2, 3, batch_first=True)
    ours = Net(run, table=nn.Embedding(6, 2, **options), rnn=module)
    return ours, [array(ours.table.weight), *cell_weights(module)]


def packed(m, ids):
    return m.rnn(pack_padded_sequence(m.table(ids), (ids > 0).sum(1), True, False))


def test_padding_that_only_pytorch_passes_over():
    ours, weights = tagger(lambda m, ids: packed(m, ids)[1][0][0])
    theirs = holding(chain(IDS, L.Embedding(6, 2), L.LSTM(3)), weights)
    [finding] = found(ours, theirs, IDS, "padding-mask")
    found(ours, holding(chain(IDS, built(finding), L.LSTM(3)), weights), IDS, training=False)


def test_padding_that_only_keras_passes_over():
    fixes = []

    def run(m, ids):
        names = NAMES | {"x": m.table(ids), "lengths": (ids > 0).sum(1)}
        for finding in fixes:
            exec(finding.fix, names)
        return m.rnn(names["x"])[1][0][0]

    ours, weights = tagger(run)
    theirs = holding(chain(IDS, L.Embedding(6, 2, mask_zero=True), L.LSTM(3)), weights)
    fixes += found(theirs, ours, IDS, "padding-mask")
    found(theirs, ours, IDS, training=False)


def test_the_output_at_the_padding():
    ours, weights = tagger(lambda m, ids: pad_packed_sequence(packed(m, ids)[0], True)[0])

    def port(layer):
        return holding(chain(IDS, L.Embedding(6, 2, mask_zero=True), layer), weights)

    [finding] = found(ours, port(L.LSTM(3, return_sequences=True)), IDS, "padded-output")
    found(ours, port(built(finding)), IDS, training=False)


def test_a_padding_row_that_trains_on_one_side():
    table, layer = nn.Embedding(6, 2, padding_idx=0), L.Embedding(6, 2)
    ours, theirs = nn.Sequential(table), holding(chain(IDS, layer), [array(table.weight)])
    [finding] = found(theirs, ours, IDS, "padding-row")
    found(theirs, nn.Sequential(with_weights_of(table, built(finding))), IDS)
    [finding] = found(ours, theirs, IDS, "padding-row")

    def mended(ids):
        exec(finding.fix, names := NAMES | {"ids": ids, "y": layer(ids)})
        return names["y"]

    found(ours, graph(IDS, mended), IDS)


def test_other_ids_for_the_same_table():
    table = nn.Embedding(7, 2)
    theirs = holding(graph(IDS, lambda ids: L.Embedding(7, 2)(ids + 1)), [array(table.weight)])
    [finding] = found(nn.Sequential(table), theirs, IDS, "different-ids")
    assert "off by 1" in finding.cause
