"""The baselines: what a competent user would write without this project, in float64.

    python by_hand.py or | diabetes | mnist IMAGES LABELS

Each loop takes the layers' (weight, bias) pairs, and descends `scale` times the summed squared
error of a sigmoid network. It returns a function that trains on batches, and one that predicts.
"""

import gzip
import sys
from pathlib import Path

import numpy as np


def numpy_loop(layers, lr, scale=1.0):
    layers = [(w.copy(), b.copy()) for w, b in layers]

    def forward(x):
        values = [x]
        for w, b in layers:
            values.append(1 / (1 + np.exp(-(values[-1] @ w.T + b))))
        return values

    def train(xs, ys):
        for x, y in zip(xs, ys, strict=True):
            values = forward(x)
            da = 2 * scale * (values[-1] - y)
            for i, (w, b) in reversed(list(enumerate(layers))):
                dz = da * values[i + 1] * (1 - values[i + 1])
                if i:
                    da = dz @ w
                w -= np.dot(lr * dz.T, values[i])
                b -= lr * dz.sum(axis=0)

    return train, lambda x: forward(x)[-1]


def torch_loop(layers, lr, scale=1.0):
    import torch
    from torch import nn

    model = nn.Sequential()
    for w, b in layers:
        linear = nn.Linear(*w.shape[::-1], bias=b is not None, dtype=torch.float64)
        linear.weight.data = torch.tensor(w)
        if b is not None:
            linear.bias.data = torch.tensor(b)
        model.extend([linear, nn.Sigmoid()])
    optimizer = torch.optim.SGD(model.parameters(), lr * scale)
    error = nn.MSELoss(reduction="sum")

    def train(xs, ys):
        for x, y in zip(torch.from_numpy(xs), torch.from_numpy(ys), strict=True):
            optimizer.zero_grad()
            error(model(x), y).backward()
            optimizer.step()

    return train, torch.no_grad()(lambda x: model(torch.from_numpy(x)).numpy())


def keras_model(layers):
    import keras

    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    dense = [keras.layers.Dense(len(w), "sigmoid", use_bias=b is not None) for w, b in layers]
    model = keras.Sequential([keras.Input(layers[0][0].shape[1:]), *dense])
    model.set_weights([array.T for pair in layers for array in pair if array is not None])
    return keras, model


def tensorflow_loop(layers, lr, scale=1.0):
    import tensorflow as tf

    keras, model = keras_model(layers)
    optimizer = keras.optimizers.SGD(lr * scale)

    def step(x, y):
        with tf.GradientTape() as tape:
            error = tf.reduce_sum(tf.square(model(x) - y))
        optimizer.apply(tape.gradient(error, model.trainable_weights), model.trainable_weights)

    traced = tf.function(step)

    def train(xs, ys):
        take = traced if len(xs) > 1 else step  # one step is quicker than its tracing
        for x, y in zip(xs, ys, strict=True):
            take(tf.constant(x), tf.constant(y))

    return train, lambda x: model(x).numpy()


def keras_fit(layers, lr):
    keras, model = keras_model(layers)
    model.compile(keras.optimizers.SGD(lr), lambda y, output: keras.ops.sum((output - y) ** 2))

    def train(xs, ys):
        model.fit(np.concatenate(xs), np.concatenate(ys), len(xs[0]), shuffle=False, verbose=0)

    return train, lambda x: model(x).numpy()


def digits_layers():
    rng = np.random.default_rng(0)
    shapes = (100, 784), (10, 100)
    return [(rng.uniform(-0.05, 0.05, s), rng.uniform(-0.05, 0.05, s[0])) for s in shapes]


def or_step():
    weights = np.array([[[0.2, 0.3], [0.4, 0.5]], [[0.9, 0.8], [0.7, 0.6]]])
    x, y = np.array([[0.0, 1]]), np.array([[1.0, 0]])
    for loop in (torch_loop, tensorflow_loop):
        train, predict = loop([(w, None) for w in weights], lr=1.0)
        train(x[None], y[None])
        assert abs(np.square(predict(x) - y).sum() - 0.4688120377971807) < 1e-14


def diabetes():
    start = np.random.RandomState(123).rand(4)
    x = np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0], [1, 1, 0], [1, 1, 1]])
    y = np.array([[1.0], [0], [0], [1], [1]])
    for loop in (torch_loop, tensorflow_loop):
        train, predict = loop([(start[None, :3], start[3:])], lr=0.05, scale=0.5)
        train(np.tile(x, (20_000, 1, 1)), np.tile(y, (20_000, 1, 1)))
        assert abs(predict(x)[0, 0] - 0.9876881238) < 1e-9


def mnist(images, labels):
    def read(path, header):
        content = Path(path).read_bytes()
        content = gzip.decompress(content) if path.endswith(".gz") else content
        return np.frombuffer(content, np.uint8, offset=header)

    x, digits = read(images, 16).reshape(-1, 784) / 255, read(labels, 8)
    for loop in (numpy_loop, torch_loop, tensorflow_loop):
        train, predict = loop(digits_layers(), lr=0.1)
        train(x[:, None], np.eye(10)[digits][:, None])
        assert np.mean(predict(x).argmax(axis=1) == digits) > 0.9


if __name__ == "__main__":
    {"or": or_step, "diabetes": diabetes, "mnist": mnist}[sys.argv[1]](*sys.argv[2:])
