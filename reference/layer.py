"""What every layer has: a forward rule, a backward rule, and perhaps parameters."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .options import Options

Array = NDArray[Any]

LAYERS: dict[str, type["Layer"]] = {}


class Mode(NamedTuple):
    """What a layer may need to know about the pass that it is in."""

    training: bool
    network_input: Array
    rng: np.random.Generator | None = None
    mask: Array | None = None  # for a dropout layer, in place of a draw of its own


@dataclass(eq=False)
class Layer(Options):
    """A layer's fields are its arrays and its options. Its rules are pure functions of them."""

    kind: ClassVar[str]  # its name in case files
    parameters: ClassVar[tuple[str, ...]] = ()  # the arrays that the optimizer trains
    statistics: ClassVar[tuple[str, ...]] = ()  # the arrays that the forward pass keeps current

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            LAYERS[cls.kind] = cls

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, values in self.arrays().items():
            copy = np.array(values)  # training must not change the caller's array
            setattr(self, name, copy if copy.dtype.kind == "f" else copy.astype(float))

    def arrays(self) -> dict[str, Array]:
        """The parameters and statistics that this layer has, by name."""
        names = self.parameters + self.statistics
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    def trainable(self) -> list[str]:
        """The names of the parameters that training moves."""
        return []

    def prepare(self, x: Array, mode: Mode) -> None:
        """Comes before `forward`. Most layers are the same in every pass."""

    def forward(self, x: Array) -> Array:
        """y from x."""
        raise NotImplementedError

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        """dx from dy."""
        raise NotImplementedError

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        """The derivative of the loss with respect to each parameter."""
        return {}

    def differentiate(self, x: Array, y: Array, dy: Array) -> tuple[Array, dict[str, Array]]:
        """Both of those, for a layer that finds them in one go."""
        return self.backward(x, y, dy), self.gradients(x, dy) if self.trainable() else {}

    def next_statistics(self, x: Array) -> dict[str, Array]:
        """The running statistics once the batch x has been seen."""
        return {}


@dataclass(eq=False)
class Weighted(Layer):
    """A layer with parameters. Each can be absent (None) or named in `frozen`."""

    parameters: ClassVar[tuple[str, ...]] = ("weight", "bias")

    frozen: tuple[str, ...] = field(default=(), kw_only=True)

    def trainable(self) -> list[str]:
        return [
            name
            for name in self.parameters
            if getattr(self, name) is not None and name not in self.frozen
        ]
