"""Pairs at the sizes of real models, where sums are long and rounding is large."""

import numpy as np
import torch
from graph_blocks import Block, batch_norm, built, conv, linear, recurrent_weights
from graphs import Graph, KerasGraph, TorchGraph
from keras import layers as L
from torch import nn
from torch.nn import functional as F

from gradparity.digits import read_folder


def graph_of(rng, blocks, width, x):
    head = linear(rng, width, 3)
    graph = Graph(TorchGraph(blocks, None, head[0]), KerasGraph(blocks, None, head[1]), x)
    graph.torch.two_outputs = graph.keras.two_outputs = True
    graph.kinds = ["layer"] * len(blocks)
    return graph


def alone(module, layer):
    return Block(module, lambda x, training: layer(x, training=training), [module], [layer])


def images(seed):
    """A convolution and a batch norm over 32 x 56 x 56, on digits with a flat background."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    digits = read_folder()[0][rng.choice(100, 32, replace=False)] / 127.5 - 1
    x = F.interpolate(torch.tensor(digits), 56).numpy()
    return graph_of(rng, [alone(*conv(rng, 1, 4)), alone(*batch_norm(rng, 4))], 4, x)


def long_sequences(seed):
    """An LSTM over 200 steps, after a dense layer."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    x, module = rng.normal(size=(4, 200, 8)), nn.LSTM(8, 16, batch_first=True)
    layer = built(L.LSTM(16, return_sequences=True), x.shape, recurrent_weights(module))
    lstm = Block(lambda x: module(x)[0], lambda x, _: layer(x), [module], [layer])
    return graph_of(rng, [alone(*linear(rng, 8, 8)), lstm], 16, x)


def plant_in_gradient(graph, place, error):
    """Makes the gradient of one block's first weight wrong in PyTorch, and nothing else."""
    weight = next(graph.torch.blocks[place].parameters())
    weight.register_hook(lambda gradient: gradient * (1 + error))
