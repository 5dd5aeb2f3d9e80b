"""Layers and residual blocks, trained by backpropagation."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .activations import Sigmoid
from .dense import Dense
from .initializers import article
from .layer import Array, Layer, Mode
from .losses import Loss, SquaredError
from .optimizers import SGD, Optimizer, State
from .residual import Residual, Sources, laid_out

Key = tuple[int, str]  # a parameter: its layer's place in `layers`, and its name


class Network:
    """Made from layers, or from a list of sizes for the article's sigmoid network.

    >>> network = Network([2, 3, 1])
    >>> before = network.train([0, 1], [1], lr=0.5)
    >>> network.train([0, 1], [1], lr=0.5) < before
    True
    """

    def __init__(
        self,
        layers: Sequence[Layer | Residual] | Sequence[int],
        loss: Loss | None = None,
        optimizer: Optimizer | None = None,
        seed: int | None = 0,
        sources: Sequence[Sources] | None = None,  # for layers that are laid out already
    ) -> None:
        self.rng = np.random.default_rng(seed)
        parts = [part for part in layers if isinstance(part, Layer | Residual)]
        if not parts or len(parts) < len(layers):
            parts = [*sigmoid_layers(layers, self.rng)]
        self.layers, self.sources = laid_out(parts)
        if sources is not None:
            self.sources = [tuple(each) for each in sources]
        self.loss = loss or SquaredError(reduction="sum")
        self.optimizer = optimizer or SGD(lr=0.5)
        self.states: dict[Key, State] = {
            key: self.optimizer.start(w) for key, w in self.parameters().items()
        }
        self.steps = 0

    def parameters(self) -> dict[Key, Array]:
        """The arrays that training moves."""
        return {
            (i, name): getattr(layer, name)
            for i, layer in enumerate(self.layers)
            for name in layer.trainable()
        }

    def forward(
        self, x: Array, training: bool = False, masks: Mapping[int, Array] | None = None
    ) -> list[Array]:
        """The batch x, then each layer's output. Dropout draws its own masks unless given them."""
        values, mode = [x], Mode(training, x, self.rng)
        for i, layer in enumerate(self.layers):
            x = self.input_of(i, values)
            layer.prepare(x, mode._replace(mask=masks[i]) if masks and i in masks else mode)
            values.append(layer.forward(x))
        return values

    def input_of(self, i: int, values: Sequence[Array]) -> Array:
        """Usually the output of the layer before. A residual block's last layer reads a sum."""
        sources = self.sources[i]
        if len(sources) == 1:
            return values[sources[0]]
        return reduce(np.add, (values[source] for source in sources))

    def backward(self, values: list[Array], dy: Array) -> tuple[list[Array], dict[Key, Array]]:
        """The chain rule, last layer first: the gradient at each output, and at each parameter."""
        deltas: list[Any] = [None] * len(self.layers) + [dy]  # at each value
        gradients = {}
        for i in reversed(range(len(self.layers))):
            layer, x, dy = self.layers[i], self.input_of(i, values), deltas[i + 1]
            if self.sources[i] == (0,):  # nothing comes before it, so dx is of no use
                computed = layer.gradients(x, dy) if layer.trainable() else {}
            else:
                dx, computed = layer.differentiate(x, values[i + 1], dy)
                for source in self.sources[i]:  # a value that is read twice gets both gradients
                    deltas[source] = dx if deltas[source] is None else deltas[source] + dx
            for name in layer.trainable():
                gradients[i, name] = computed[name]
        return deltas[1:], gradients

    def update(self, values: list[Array], gradients: dict[Key, Array]) -> None:
        """Moves the weights and running statistics. The gradients are overwritten."""
        self.steps += 1
        optimizer = self.optimizer
        weights = [getattr(self.layers[i], name) for i, name in gradients]
        penalized = list(map(optimizer.penalized, weights, gradients.values()))
        for key, w, g in zip(gradients, weights, optimizer.clipped(penalized), strict=True):
            optimizer.step(w, g, self.states[key], self.steps)
        for i, layer in enumerate(self.layers):
            if layer.statistics:
                vars(layer).update(layer.next_statistics(self.input_of(i, values)))

    def step(self, x: Array, t: Array, masks: Mapping[int, Array] | None = None) -> Array:
        """One training step on a batch. Returns the output from before the weights moved."""
        values = self.forward(x, True, masks)
        t = self.loss.targets(values[-1], t)
        _, gradients = self.backward(values, self.loss.backward(values[-1], t))
        self.update(values, gradients)
        return values[-1]

    def train(self, x: ArrayLike, t: ArrayLike, lr: float | None = None) -> float:
        """One step on a sample or a batch. Returns the loss from before the step.

        `lr`, if given, becomes the optimizer's rate from now on.
        """
        x, t = floats(x), np.asarray(t)
        if x.ndim == 1:
            x, t = x[None], t[None]
        if lr is not None:
            self.optimizer.lr = lr
        y = self.step(x, t)
        return float(self.loss.forward(y, self.loss.targets(y, t)))

    def predict(self, x: ArrayLike) -> Array:
        """The output for a sample or a batch."""
        x = floats(x)
        return self.forward(x[None])[-1][0] if x.ndim == 1 else self.forward(x)[-1]


def sigmoid_layers(sizes: Sequence[Any], rng: np.random.Generator) -> list[Layer]:
    if len(sizes) < 2 or not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
        raise ValueError(f"expected layers, or two or more positive sizes, not {sizes!r}")
    layers: list[Layer] = []
    for inputs, outputs in pairwise(sizes):
        layers += [Dense(*article((outputs, inputs), rng)), Sigmoid()]
    return layers


def floats(values: ArrayLike) -> Array:
    array = np.asarray(values)
    return array if array.dtype.kind == "f" else array.astype(float)
