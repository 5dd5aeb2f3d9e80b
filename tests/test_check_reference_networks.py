"""A reference network with residual blocks, recurrence and attention is a side like any other."""

import numpy as np
import pytest
import torch
from torch import nn

from gradparity import check, check_backprop
from gradparity import reference as ref

IDS = np.array([[3, 1, 4, 2], [2, 5, 0, 0], [1, 2, 3, 0]])
TARGET = np.random.default_rng(1).normal(size=(3, 3))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Embedding(6, 4), nn.MultiheadAttention(4, 2, batch_first=True)
        self.rnn = nn.LSTM(4, 3, batch_first=True)

    def forward(self, ids):
        x = self.table(ids)
        x = x + self.mix(x, x, x, key_padding_mask=ids == 0)[0]
        packed = nn.utils.rnn.pack_padded_sequence(x, (ids > 0).sum(1), True, False)
        return self.rnn(packed)[1][0][0]


def pair():
    torch.manual_seed(0)
    model = Tagger().double()
    table, weight, bias, output, output_bias, *cell = (
        p.detach().numpy() for p in model.parameters()
    )
    layers = [
        ref.Embedding(table),
        ref.Residual([ref.SelfAttention(weight, output, bias, output_bias, heads=2, masked=True)]),
        ref.LSTM(*cell, returns="last", masked=True),
    ]
    return ref.Network(layers, ref.SquaredError(reduction="mean"), ref.SGD(lr=0.1)), model


def test_it_agrees_with_pytorch_through_training():
    network, model = pair()
    side = model, nn.MSELoss(), torch.optim.SGD(model.parameters(), 0.1)
    assert check(network, side, IDS, TARGET).agrees
    network.layers[3].masked = False
    assert not check(network, side, IDS, TARGET).agrees


@pytest.mark.parametrize("is_right", [True, False])
def test_hand_written_gradients_are_checked_against_it(is_right):
    network, _ = pair()

    def gradients(parameters, x, y):
        values = network.forward(x)
        found = network.backward(values, network.loss.backward(values[-1], y))[1]
        found[3, "recurrent_weight"] *= 1 if is_right else 2
        return [found[key] for key in network.parameters()]

    report = check_backprop(gradients, network, IDS, TARGET)
    assert [f.where for f in report.findings] == ([] if is_right else ["lstm recurrent_weight"])
