"""Residual blocks, and how a network lays them out as one list of layers."""

from collections.abc import Sequence
from dataclasses import dataclass

from .layer import Array, Layer

# What a layer reads, added up: 0 is the input, and i + 1 is layer i's output.
Sources = tuple[int, ...]


@dataclass(eq=False)
class Residual:
    """Adds what some layers make of x to x itself, or to a projection of it.

    y = branch(x) + shortcut(x)
    dx = dy sent back through the branch, plus dy sent back through the shortcut
    """

    branch: Sequence["Layer | Residual"]
    shortcut: Sequence["Layer | Residual"] = ()


@dataclass(eq=False)
class Add(Layer):
    """Where a residual block's branch and shortcut meet.

    y = branch(x) + shortcut(x)
    dx = dy sent back through the branch, plus dy sent back through the shortcut
    """

    kind = "residual"

    def forward(self, x: Array) -> Array:
        return x  # the network has added up its two sources

    def backward(self, x: Array, y: Array, dy: Array) -> Array:
        return dy


def laid_out(parts: Sequence[Layer | Residual]) -> tuple[list[Layer], list[Sources]]:
    """Every layer in the order in which they run, and the sources of each."""
    layers: list[Layer] = []
    sources: list[Sources] = []

    def follow(parts: Sequence[Layer | Residual], value: int) -> int:
        for part in parts:
            if isinstance(part, Residual):
                ends = follow(part.branch, value), follow(part.shortcut, value)
                layers.append(Add())
                sources.append(ends)
            else:
                layers.append(part)
                sources.append((value,))
            value = len(layers)
        return value

    follow(parts, 0)
    return layers, sources
