"""Random graphs, each built in PyTorch and in Keras from one seed, without gradparity."""

from dataclasses import dataclass, field

import keras
import numpy as np
import tensorflow as tf
import torch
from graph_blocks import BLOCKS, array, built, linear, pick
from keras import layers as L
from torch import nn
from torch.nn import functional as F


class Off(torch.autograd.Function):
    """Multiplies a result by one factor, and its gradient by another."""

    @staticmethod
    def forward(context, x, forward, backward):
        context.factor = backward
        return x * forward

    @staticmethod
    def backward(context, dy):
        return dy * context.factor, None, None


def off(x, forward, backward):
    @tf.custom_gradient
    def scaled(x):
        return x * forward, lambda dy: dy * backward

    return scaled(x)


class TorchBlock(nn.Module):
    def __init__(self, made):
        super().__init__()
        self.parts, self.function, self.plant = nn.ModuleList(made.modules), [made.torch], None

    def forward(self, x):
        y = self.function[0](x)
        return Off.apply(y, *self.plant) if self.plant else y


class KerasBlock(L.Layer):
    def __init__(self, made, name):
        super().__init__(name=name)
        self.parts, self.function, self.plant = made.layers, lambda *given: made.keras(*given), None
        self.built = True

    def call(self, x, training=False):
        y = self.function(x, training)
        return off(y, *self.plant) if self.plant else y


class TorchGraph(nn.Module):
    def __init__(self, blocks, start, head):
        super().__init__()
        self.start, self.head = start, head
        for n, made in enumerate(blocks):
            self.add_module(f"block{n}", TorchBlock(made))
        self.blocks = [getattr(self, f"block{n}") for n in range(len(blocks))]
        self.two_outputs = False

    def forward(self, x, mask=None):
        x = x if self.start is None else self.start(x) * mask[..., None]
        for each in self.blocks:
            x = each(x)
        pooled = x.mean((2, 3)) if x.ndim == 4 else x.mean(1) if x.ndim == 3 else x
        return (self.head(pooled), x) if self.two_outputs else self.head(pooled)


class KerasGraph(keras.Model):
    def __init__(self, blocks, start, head):
        super().__init__()
        self.start, self.head = start, head
        self.blocks = [KerasBlock(made, f"block{n}") for n, made in enumerate(blocks)]
        self.two_outputs, self.built = False, True

    def call(self, x, kept=None, training=False):
        if self.start is not None:
            x = self.start(x)
            x = x * tf.cast(kept, x.dtype)[..., None]
        for each in self.blocks:
            x = each(x, training=training)
        pooled = tf.reduce_mean(x, tuple(range(1, len(x.shape) - 1)))
        return (self.head(pooled), x) if self.two_outputs else self.head(pooled)


@dataclass
class Graph:
    torch: TorchGraph
    keras: KerasGraph
    x: object
    y: object = None
    losses: tuple = ()
    optimizers: tuple = ()
    random: bool = False
    kinds: list = field(default_factory=list)

    def sides(self):
        ours, theirs = [self.torch], [self.keras]
        for a, b in filter(None, (self.losses, self.optimizers)):
            ours.append(a)
            theirs.append(b)
        return tuple(ours), tuple(theirs)

    def keras_x(self):
        return (
            self.x if isinstance(self.x, tuple) or self.x.ndim < 4 else np.moveaxis(self.x, 1, -1)
        )

    def plant(self, place, framework, stage, error):
        factors = (1 + error, 1.0) if stage == "forward" else (1.0, 1 + error)
        getattr(self, framework).blocks[place].plant = factors


LOSSES = [
    (nn.MSELoss, keras.losses.MeanSquaredError, False),
    (nn.HuberLoss, keras.losses.Huber, False),
    (nn.CrossEntropyLoss, lambda: keras.losses.SparseCategoricalCrossentropy(True), True),
    (
        lambda: lambda p, t: 1 - F.cosine_similarity(p, t).mean(),
        lambda: (
            lambda t, p: (
                1
                - tf.reduce_mean(tf.reduce_sum(p * t, 1) / tf.norm(p, axis=1) / tf.norm(t, axis=1))
            )
        ),
        False,
    ),
]


def random_graph(seed, blocks=None):
    """Call it inside `precision(dtype)`, which gives both frameworks that dtype."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    kind, batch, width = pick(rng, list(BLOCKS)), int(rng.integers(2, 6)), pick(rng, [4, 6, 8, 16])
    inner = {"rows": (), "sequence": (int(rng.integers(2, 9)),), "image": (pick(rng, [4, 6]),) * 2}
    shape = (batch, *inner[kind], width)
    makers = [pick(rng, BLOCKS[kind]) for _ in range(blocks or rng.integers(2, 6))]
    made = [make(rng, shape) for make in makers]
    x, start = np.moveaxis(rng.normal(size=shape), -1, 1 if kind == "image" else -1), (None, None)
    if kind == "sequence" and rng.random() < 0.5:
        table = nn.Embedding(20, width)
        start = table, built(L.Embedding(20, width), None, [array(table.weight)])
        x = rng.integers(0, 20, shape[:2]), np.arange(shape[1]) < rng.integers(1, 9, (batch, 1))
    head = linear(rng, width, 3)
    graph = Graph(TorchGraph(made, start[0], head[0]), KerasGraph(made, start[1], head[1]), x)
    graph.random, graph.kinds = any(m.random for m in made), [make.__name__ for make in makers]
    if rng.random() < 0.4:
        graph.torch.two_outputs = graph.keras.two_outputs = bool(rng.random() < 0.6)
        return graph
    ours, theirs, takes_labels = pick(rng, LOSSES)
    graph.losses = ours(), theirs()
    graph.y = rng.integers(0, 3, batch) if takes_labels else rng.normal(size=(batch, 3))
    if rng.random() < 0.5 and not any(getattr(m, "sums_biases", False) for m in made):
        graph.optimizers = (
            torch.optim.SGD(graph.torch.parameters(), 0.0625, 0.5),
            keras.optimizers.SGD(0.0625, 0.5),
        )
    return graph


class precision:
    """Both frameworks' default dtype, for as long as a `with` block lasts."""

    def __init__(self, dtype):
        self.dtype = dtype

    def __enter__(self):
        self.set(self.dtype)

    def __exit__(self, *_):
        self.set("float32")

    def set(self, dtype):
        torch.set_default_dtype(getattr(torch, dtype))
        keras.config.set_floatx(dtype)
        keras.config.set_dtype_policy(dtype)
