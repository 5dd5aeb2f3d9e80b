"""One network in both frameworks, in float64, compared by `check` and by hand."""

from itertools import pairwise

import keras
import numpy as np
import tensorflow as tf
import torch
from keras import layers
from torch import nn

import gradparity

keras.config.set_floatx("float64")
torch.set_default_dtype(torch.float64)


def twins(kind, sizes, batch):
    """Both models with the same weights, and a batch. Their layers correspond one to one."""
    rng, ours, theirs = np.random.default_rng(0), [], []
    torch.manual_seed(0)
    if kind == "conv":
        x, channels, side = rng.normal(size=(batch, 3, 32, 32)), 3, 32
        for size in sizes:
            if size == "pool":
                ours, theirs, side = (
                    [*ours, nn.MaxPool2d(2)],
                    [*theirs, layers.MaxPooling2D()],
                    side // 2,
                )
            else:
                ours += [nn.Conv2d(channels, size, 3, padding=1), nn.ReLU()]
                theirs += [layers.Conv2D(size, 3, padding="same"), layers.ReLU()]
                channels = size
        ours += [nn.Flatten(), nn.Linear(channels * side * side, 10)]
        theirs += [layers.Permute((3, 1, 2)), layers.Flatten(), layers.Dense(10)]
        theirs[-3:-1] = [keras.Sequential(theirs[-3:-1])]
    else:
        x = rng.normal(size=(batch, sizes[0]))
        for inputs, outputs in pairwise(sizes):
            ours += [nn.Linear(inputs, outputs), nn.Sigmoid()]
            theirs += [layers.Dense(outputs), layers.Activation("sigmoid")]
    first = nn.Sequential(*ours)
    second = keras.Sequential([keras.Input(last(x).shape[1:]), *theirs])
    gradparity.copy_weights(first, second, x[:1])
    y = rng.random((batch, second.output_shape[-1]))
    return (
        (first, nn.MSELoss(), torch.optim.SGD(first.parameters(), 0.01)),
        (second, keras.losses.MeanSquaredError(), keras.optimizers.SGD(0.01)),
        x,
        y,
    )


def last(images):
    return images.transpose(0, 2, 3, 1) if images.ndim == 4 else images


def checked(kind, sizes, batch, steps=3):
    arguments = twins(kind, sizes, batch)
    return lambda: gradparity.assert_agree(*arguments, steps=steps)


def converted(*network):
    (model, *_), _, x, _ = twins(*network)
    return lambda: gradparity.convert(model, "keras", x)


def by_hand(*network):
    (first, loss, optimizer), (second, keras_loss, keras_optimizer), x, y = twins(*network)

    def close(ours, theirs, axes):
        theirs = torch.from_dlpack(theirs)
        torch.testing.assert_close(ours, theirs.permute(axes.get(theirs.ndim, (0,))))

    def step():
        ours, theirs = [torch.tensor(x, requires_grad=True)], [tf.constant(last(x))]
        for layer in first:
            ours.append(layer(ours[-1]))
            ours[-1].retain_grad()
        optimizer.zero_grad()
        loss(ours[-1], torch.tensor(y)).backward()
        with tf.GradientTape() as tape:
            tape.watch(theirs[0])
            for layer in second.layers:
                theirs.append(layer(theirs[-1], training=True))
            value = keras_loss(y, theirs[-1])
        deltas, gradients = tape.gradient(value, [theirs, second.trainable_weights])
        for a, b, delta in zip(ours, theirs, deltas, strict=True):
            close(a.detach(), b, {2: (0, 1), 4: (0, 3, 1, 2)})
            close(a.grad, delta, {2: (0, 1), 4: (0, 3, 1, 2)})
        for weight, gradient in zip(first.parameters(), gradients, strict=True):
            close(weight.grad, gradient, {2: (1, 0), 4: (3, 2, 0, 1)})
        optimizer.step()
        keras_optimizer.apply(gradients, second.trainable_weights)

    return lambda: [step() for _ in range(3)]
