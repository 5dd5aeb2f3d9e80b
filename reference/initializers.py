"""Ways to draw a layer's starting arrays. "uniform" follows PyTorch, and "glorot" Keras."""

import math

import numpy as np

from .cells import LSTM
from .layer import Array
from .recurrence import Recurrent

Shape = tuple[int, ...]  # of the weight: [out, in, ...]
Rng = np.random.Generator

# For dense and convolutional layers: a weight and a bias. `outputs` is the length of the bias
# where that is not the weight's first axis, as in a transposed convolution.


def uniform(shape: Shape, rng: Rng, outputs: int | None = None) -> tuple[Array, Array]:
    """Weights and biases within 1 / sqrt(inputs) of zero, as PyTorch draws them."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    return rng.uniform(-bound, bound, shape), rng.uniform(-bound, bound, outputs or shape[0])


def glorot(shape: Shape, rng: Rng, outputs: int | None = None) -> tuple[Array, Array]:
    """Weights within sqrt(6 / (inputs + outputs)) of zero and no bias, as Keras draws them."""
    bound = math.sqrt(6 / ((shape[0] + shape[1]) * math.prod(shape[2:])))
    return rng.uniform(-bound, bound, shape), np.zeros(outputs or shape[0])


def article(shape: Shape, rng: Rng, outputs: int | None = None) -> tuple[Array, Array]:
    """(k / 100 - 1) / m, for whole k from 0 to 200 and m from 1 to 100, as the article's code."""

    def draw(size: Shape) -> Array:
        return (rng.integers(0, 201, size) / 100 - 1) / rng.integers(1, 101, size)

    return draw(shape), draw((outputs or shape[0],))


INITIALIZERS = {"uniform": uniform, "glorot": glorot, "article": article}


def table(init: str, shape: Shape, rng: Rng) -> Array:
    """An embedding or a position table: standard normal in PyTorch, and within 0.05 in Keras."""
    return rng.normal(size=shape) if init == "uniform" else rng.uniform(-0.05, 0.05, shape)


def orthogonal(shape: Shape, rng: Rng) -> Array:
    """Columns of length 1 at right angles, so that a state neither grows nor fades at first."""
    q, r = np.linalg.qr(rng.normal(size=shape))
    return q * np.sign(np.diag(r))


def recurrent(
    init: str, kind: type[Recurrent], inputs: int, units: int, bidirectional: bool, rng: Rng
) -> dict[str, Array]:
    """PyTorch draws everything within 1 / sqrt(units) of zero. Keras takes a glorot weight, an
    orthogonal recurrent one and biases of 0, but opens an LSTM's forget gate with a bias of 1."""
    if bidirectional:
        one, other = (recurrent(init, kind, inputs, units, False, rng) for _ in range(2))
        return {name: np.stack([one[name], other[name]]) for name in one}
    rows = kind.gates * units
    if init == "uniform":
        bound = 1 / math.sqrt(units)
        shapes = (rows, inputs), (rows, units), (rows,), (rows,)
        arrays = [rng.uniform(-bound, bound, shape) for shape in shapes]
    else:
        weight, bias = glorot((rows, inputs), rng)
        if kind is LSTM:
            bias[units : 2 * units] = 1
        arrays = [weight, orthogonal((rows, units), rng), bias, np.zeros(rows)]
    return dict(zip(kind.parameters, arrays, strict=True))


def attention(init: str, features: int, width: int, rng: Rng) -> dict[str, Array]:
    """Both start the biases at 0. PyTorch draws the queries, keys and values as one glorot
    weight, and the output as a dense layer's. Keras draws four glorot weights."""
    if init == "uniform":
        weight = glorot((3 * width, features), rng)[0]
    else:
        weight = np.concatenate([glorot((width, features), rng)[0] for _ in range(3)])
    return {
        "weight": weight,
        "bias": np.zeros(3 * width),
        "output_weight": INITIALIZERS[init]((features, width), rng)[0],
        "output_bias": np.zeros(features),
    }
