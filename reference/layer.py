"""What every layer has: a forward rule, a backward rule, and perhaps parameters."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .options import Options

Array = NDArray[Any]

LAYERS: dict[str, type["Layer"]] = {}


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

    def forward(self, x: Array) -> Array:
        """y from x."""
        raise NotImplementedError

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        """dx from dy."""
        raise NotImplementedError

    def gradients(self, x: Array, dy: Array) -> dict[str, Array]:
        """The derivative of the loss with respect to each parameter."""
        return {}

    def next_statistics(self, x: Array) -> dict[str, Array]:
        """The running statistics once the batch x has been seen."""
        return {}


@dataclass(eq=False)
class Weighted(Layer):
    """A layer with a weight and a bias. Either can be absent (None) or named in `frozen`."""

    parameters = ("weight", "bias")

    frozen: tuple[str, ...] = field(default=(), kw_only=True)

    def trainable(self) -> list[str]:
        return [
            name
            for name in self.parameters
            if getattr(self, name) is not None and name not in self.frozen
        ]
