"""Finds where a side attends, in a layer, a fused function or the user's own code, and with what
probabilities."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...recording.recording import Array, Operation
from ...twins.replay import Replay
from ..readers.sequences import ATTENTION
from .whole import Changes, Whole, wholes

SOFTMAXES = ("_softmax", "_safe_softmax", "Softmax")
FUSED = "_scaled_dot_product"  # how the names of PyTorch's fused kernels start
PRODUCTS = ("bmm", "baddbmm", "Einsum", "BatchMatMulV2", "BatchMatMulV3")
MOST_BETWEEN = 12  # operations from the product of queries and keys to the softmax


@dataclass(eq=False)
class Attending:
    replay: Replay
    operations: list[Operation]
    softmax: Operation | None  # or the fused kernel. The reference's layer has neither
    whole: Whole | None = None

    @property
    def is_fused(self) -> bool:
        return self.softmax is not None and self.softmax.name.startswith(FUSED)

    @property
    def name(self) -> str:
        return (self.whole.call if self.whole else self.operations[-1].place.call).name

    @cached_property
    def values(self) -> Changes:
        return self.whole.values if self.whole else self.replay.rerun(self.operations)

    @cached_property
    def p(self) -> Array:
        """[batch * head, query, key]"""
        if self.softmax is None:
            assert self.whole
            layer: Any = self.whole.segment.layer
            p = layer.probabilities(*layer.projections(layer.ordered(self.whole.segment.x))[:2])
        elif self.is_fused:
            p = self.measured(self.softmax)
        else:
            p = self.values[self.softmax.outputs[0]]
        return np.nan_to_num(p).reshape(-1, *p.shape[-2:])

    def measured(self, kernel: Operation) -> Array:
        """Given one-hot values, attention returns its probabilities."""
        q, k, v, *rest = (self.values[value] for value in kernel.inputs)
        keys, size = v.shape[-2:]
        columns = []
        for start in range(0, keys, size):
            one_hot = np.zeros_like(v) + np.eye(keys, size, -start, v.dtype)
            columns.append(self.replay.compute(kernel, [q, k, one_hot, *rest])[kernel.outputs[0]])
        return np.concatenate(columns, axis=-1)[..., :keys]

    @cached_property
    def visible(self) -> Array:
        """Which keys each query sees. One that sees none gets zeros, or the same share of each."""
        is_even = (self.p == self.p[..., :1]).all(axis=-1, keepdims=True) & (self.p.shape[-1] > 1)
        return (self.p > 0) & ~is_even

    def changes(self, p: Array) -> Changes:
        """What it would compute with other probabilities."""
        if self.softmax is None:
            return {}
        end = self.softmax.outputs[0]
        if not self.is_fused:
            return {end: p.reshape(self.values[end].shape)}
        v = self.values[self.softmax.inputs[2]]
        return {end: p.reshape(*v.shape[:-2], *p.shape[-2:]) @ v}

    def own_scale(self) -> float | None:
        """The factor on the fused function's scores."""
        if self.softmax is None or not self.is_fused:
            return None
        q, k = (self.values[value] for value in self.softmax.inputs[:2])
        scores = (q @ k.mT).reshape(self.p.shape)
        return slope(centred(scores, self.visible), centred(logarithm(self.p), self.visible))


def logarithm(p: Array) -> Array:
    return np.log(np.where(p > 0, p, 1))


def centred(scores: Array, visible: Array) -> Array:
    """A softmax keeps only this of its scores."""
    counts = np.maximum(visible.sum(axis=-1, keepdims=True), 1)
    mean = np.where(visible, scores, 0).sum(axis=-1, keepdims=True) / counts
    return np.where(visible, scores - mean, 0)


def slope(x: Array, y: Array) -> float | None:
    size = float(np.vdot(x, x))
    return float(np.vdot(x, y)) / size if 0 < size < math.inf else None


def attendings(replay: Replay) -> list[Attending]:
    layers = [whole for whole in wholes(replay) if whole.call.options["kind"] == ATTENTION]
    found = [Attending(replay, w.operations, None, w) for w in layers if w.call.spec]
    for operation in replay.recording.operations:
        is_fused = operation.name.startswith(FUSED)
        if operation.stage != "forward" or not (is_fused or operation.name in SOFTMAXES):
            continue
        if whole := next((w for w in layers if operation in w.operations), None):
            found.append(Attending(replay, whole.operations, operation, whole))
        elif operations := [operation] if is_fused else from_the_product(replay, operation):
            found.append(Attending(replay, operations, operation))
    return sorted(found, key=lambda each: each.operations[-1].position)


def from_the_product(replay: Replay, softmax: Operation) -> list[Operation]:
    """The operations from a product of two of the model's own tensors to this softmax, if any."""
    recording, path = replay.recording, [softmax]
    for operation in path:
        read = [v for v in operation.inputs if v in replay.from_inputs and recording.is_float(v)]
        if operation.name in PRODUCTS and len(read) > 1:
            start = operation.outputs[0]
            return recording.stretch(softmax.outputs, lambda value, start=start: value < start)  # type: ignore[misc]
        if len(path) < MOST_BETWEEN:
            path += (recording.maker[value] for value in read if value in recording.maker)
    return []
