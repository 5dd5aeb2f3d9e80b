"""Reads a recurrent call as a stack of the reference's layers, and verifies that by its results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...pieces import changed, from_spec
from ...recording.recording import Array
from ...siblings import reference as ref
from ..readers.sequences import Parts
from .whole import Changes, Whole


class Run(NamedTuple):
    layer: ref.Recurrent  # it returns every step, and has its mask
    x: Array  # [batch, step, feature], as the layer takes those axes

    @property
    def real(self) -> Array:
        return np.ones(self.x.shape[:2], bool) if self.layer.real is None else self.layer.real

    def last_states(self) -> list[tuple[Array, ...]]:
        layer, x = self
        ways = layer.directions(x)
        return [layer.states(x @ w.weight.T + w.bias, w, steps)[-1] for w, steps in ways]


def with_steps(array: Array, count: int) -> Array:
    """Cut, or filled up with zeros. A packed batch is only as long as its longest sequence."""
    result = np.zeros_like(array, shape=(len(array), count, *array.shape[2:]))
    result[:, : array.shape[1]] = array[:, :count]
    return result


@dataclass(eq=False)
class Stack:
    whole: Whole

    def layer(self, depth: int) -> ref.Recurrent:
        call = self.whole.call
        ways, arrays = call.parts[depth], {}
        for role in ways[0]:
            each = [self.whole.array(parts[role]) for parts in ways]
            arrays[role] = np.stack(each) if len(ways) == 2 else each[0]
        options = {"bidirectional": len(ways) == 2, "returns": "all", "batch_first": True}
        layer: ref.Recurrent = from_spec(call.options | arrays | options)
        return layer

    def unpacked(self, array: Array, batch_first: bool) -> Array:
        if (packing := self.whole.call.packing) is None:
            return array if batch_first else array.swapaxes(0, 1)
        shape = (*(int(places.max()) + 1 for places in packing), *array.shape[1:])
        padded = np.zeros_like(array, shape=shape)
        padded[packing] = array
        return padded

    def masks(self, x: Array) -> Iterator[Array | None]:
        """Those that it may be using: any truth values that it reads, one for each step."""
        whole = self.whole
        if whole.call.packing:
            yield self.unpacked(np.ones(len(whole.call.packing[0]), bool), True)
            return
        for value in sorted({value for op in whole.operations for value in op.inputs}):
            mask = whole.values[value]
            if mask.dtype == bool and mask.shape == x.shape[:2]:
                yield mask
        yield None

    def dropouts(self) -> list[Array]:
        """The factors that PyTorch puts between one layer and the next."""
        whole, replay = self.whole, self.whole.replay
        factors = (op.inputs[-1] for op in whole.operations if op.name == "mul")
        drawn = (v for v in factors if v in replay.recording.data and v not in replay.from_inputs)
        return [self.unpacked(whole.values[value], False) for value in drawn]

    @cached_property
    def runs(self) -> list[Run] | None:
        """None unless they give all that leaves the call."""
        whole = self.whole
        given = whole.values[whole.sources[0]]
        if given.ndim != (2 if whole.call.packing else 3) or not whole.leaving:
            return None
        x = self.unpacked(given, whole.call.options.get("batch_first", True))
        factors = self.dropouts() if whole.call.parts[1:] else []
        for real in self.masks(x):
            runs = [Run(changed(self.layer(0), real=real), x)]
            for depth in range(1, len(whole.call.parts)):
                y = runs[-1].layer.forward(runs[-1].x) * (factors[depth - 1] if factors else 1)
                runs.append(Run(changed(self.layer(depth), real=real), y))
            if len(whole.layouts(self.results(runs, x.shape[1]))) == len(whole.leaving):
                return runs
        return None

    def results(self, runs: Sequence[Run], steps: int, is_swapped: bool = False) -> list[Array]:
        """All that a framework may return: the last states, together and singly, and each step's
        output."""
        states = [state for run in runs for state in run.last_states()]
        together = [np.stack(part) for part in zip(*states, strict=True)]
        y = runs[-1].layer.forward(runs[-1].x)
        y = with_steps(y.swapaxes(0, 1) if is_swapped else y, steps)
        packing = self.whole.call.packing
        return [*together, *(a for state in states for a in state), y[packing] if packing else y]

    def changes(self, others: Sequence[Run], is_swapped: bool = False) -> Changes:
        """What would leave the call, had it made these runs."""
        assert self.runs
        steps = self.runs[0].x.shape[1]
        own = self.results(self.runs, steps)
        return self.whole.changes(own, self.results(others, steps, is_swapped))


class Level(NamedTuple):
    """One layer of a stack."""

    stack: Stack
    depth: int

    @property
    def whole(self) -> Whole:
        return self.stack.whole

    @property
    def name(self) -> str:
        call = self.whole.call
        return f"{call.name} at depth {self.depth}" if call.parts[1:] else call.name

    @property
    def ways(self) -> list[Parts]:
        return self.whole.call.parts[self.depth]

    @property
    def run(self) -> Run:
        assert self.stack.runs
        return self.stack.runs[self.depth]
