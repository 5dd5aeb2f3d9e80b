"""The rules of the normalizations."""

import math

import numpy as np

from ...pieces import array_names
from ..case import Shape
from .rules import WITH_CHANNELS, Arrays, Rules


class Norm(Rules):
    """With a weight and a bias for each channel, as batch norm has."""

    def features(self) -> Shape:
        return self.shape[:1]

    def parameter_count(self) -> int:
        return len(self.kind.parameters) * math.prod(self.features())

    def arrays(self) -> Arrays:
        ones = ("weight", "running_var")
        arrays = {
            name: self.optional(name, np.full(self.features(), float(name in ones)))
            for name in array_names(self.kind)
        }
        for name in self.kind.statistics:
            if (array := arrays[name]) is None or (name == "running_var" and array.min() < 0):
                cause = "expected a number for each channel, and no negative variance"
                self.table.fail(name, cause)
        return arrays


class LayerNorm(Norm):
    def features(self) -> Shape:
        axes = self.distinct_axes("axes", self.options.get("axes", (-1,)))
        return tuple(self.shape[axis] for axis in axes)


class InstanceNorm(Norm):
    takes = WITH_CHANNELS

    def check(self) -> None:
        super().check()
        if math.prod(self.shape[1:]) == 1:
            cause = f"each channel of {list(self.shape)} holds one value, which has no variance"
            self.table.fail("", cause)


class GroupNorm(Norm):
    def check(self) -> None:
        super().check()
        groups = self.options.get("groups", 1)
        if self.shape[0] % groups:
            self.table.fail("groups", f"must divide the {self.shape[0]} channels")
        if math.prod(self.shape) == groups:
            cause = f"each group of {list(self.shape)} holds one value, which has no variance"
            self.table.fail("groups", cause)
