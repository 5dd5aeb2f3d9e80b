"""Ways to draw the starting weight and bias of a dense or convolutional layer."""

import math

import numpy as np

from .layer import Array

Shape = tuple[int, ...]  # of the weight: [out, in, ...]


def uniform(shape: Shape, rng: np.random.Generator) -> tuple[Array, Array]:
    """Weights and biases within 1 / sqrt(inputs) of zero, as PyTorch draws them."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    return rng.uniform(-bound, bound, shape), rng.uniform(-bound, bound, shape[0])


def glorot(shape: Shape, rng: np.random.Generator) -> tuple[Array, Array]:
    """Weights within sqrt(6 / (inputs + outputs)) of zero and no bias, as Keras draws them."""
    bound = math.sqrt(6 / ((shape[0] + shape[1]) * math.prod(shape[2:])))
    return rng.uniform(-bound, bound, shape), np.zeros(shape[0])


def article(shape: Shape, rng: np.random.Generator) -> tuple[Array, Array]:
    """(k / 100 - 1) / m, for whole k from 0 to 200 and m from 1 to 100, as the article's code."""

    def draw(size: Shape) -> Array:
        return (rng.integers(0, 201, size) / 100 - 1) / rng.integers(1, 101, size)

    return draw(shape), draw(shape[:1])


INITIALIZERS = {"uniform": uniform, "glorot": glorot, "article": article}
