"""A port's record of a step, cut into operations in the order in which they were computed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..names import layer_names
from ..pieces import changed
from ..siblings import ports
from ..siblings import reference as ref
from .bounded import Bounded
from .operations import Backward, Copy, Forward, Operation, Scoring, Start, Statistics, Update


def in_mode(layer: ref.Layer, training: bool, mask: ref.Array | None = None) -> ref.Layer:
    if isinstance(layer, ref.BatchNorm):
        return changed(layer, training=training)
    return changed(layer, mask=mask) if isinstance(layer, ref.Dropout) else layer


def flattened(state: ports.State, names: Sequence[str]) -> dict[str, ref.Array]:
    """Every array of a state, under a name that says whose it is."""
    arrays = {
        f"{names[i]} {name}": array
        for i, layer in enumerate(state["arrays"])
        for name, array in layer.items()
    }
    for (i, name), slots in state["slots"].items():
        arrays |= {f"{names[i]} {name}'s {slot}": array for slot, array in slots.items()}
    return arrays


class Steps:
    """Cuts up the records of one network."""

    def __init__(
        self, layers: Sequence[ref.Layer], loss: ref.Loss, optimizer: ref.Optimizer, dtype: str
    ) -> None:
        self.layers, self.loss, self.optimizer = layers, loss, optimizer
        self.dtype = np.dtype(dtype)
        self.names = layer_names([layer.kind for layer in layers])
        self.keys = [(i, name) for i, layer in enumerate(layers) for name in layer.trainable()]

    def holding(self, state: ports.State) -> list[ref.Layer]:
        """The layers, with a side's arrays in place of the starting ones."""
        return [
            changed(layer, **{name: arrays[name] for name in layer.arrays() if name in arrays})
            for layer, arrays in zip(self.layers, state["arrays"], strict=True)
        ]

    def start(self, state: ports.State) -> Iterator[Operation]:
        for name, layer, arrays in zip(self.names, self.layers, state["arrays"], strict=True):
            if originals := {k: a.astype(self.dtype) for k, a in layer.arrays().items()}:
                yield Start(name, layer, arrays, self.dtype, originals)
        for (i, name), slots in state["slots"].items():
            w = Bounded.exact(getattr(self.layers[i], name), self.dtype)
            fresh: dict[str, Any] = self.optimizer.start(w)
            if originals := {k: fresh[k].value.astype(self.dtype) for k in slots.keys() & fresh}:
                where = f"{self.names[i]} {name}"
                yield Copy(where, self.optimizer, slots, self.dtype, originals)

    def forward(
        self, layers: Sequence[ref.Layer], x: ref.Array, values: Sequence[ref.Array]
    ) -> Iterator[Operation]:
        yield Copy("the input", None, {"input": values[0]}, self.dtype, {"input": x})
        for i, layer in enumerate(layers):
            yield Forward(self.names[i], layer, {"output": values[i + 1]}, self.dtype, values[i])

    def inference(
        self, state: ports.State, x: ref.Array, values: Sequence[ref.Array]
    ) -> Iterator[Operation]:
        return self.forward([in_mode(layer, False) for layer in self.holding(state)], x, values)

    def score(self, output: ref.Array, y: ref.Array, loss: ref.Array) -> Operation:
        return Scoring(self.loss.kind, self.loss, {"loss": loss}, self.dtype, output, y)

    def training(
        self,
        t: int,
        batch: ports.Batches,
        before: ports.State,
        record: ports.Record,
        after: ports.State,
    ) -> Iterator[Operation]:
        masks = {i: mask[0] for i, mask in batch["masks"].items()}
        layers = [in_mode(x, True, masks.get(i)) for i, x in enumerate(self.holding(before))]
        values, deltas, dtype = record["values"], record["deltas"], self.dtype
        yield from self.forward(layers, batch["x"][0], values)
        for i, layer in enumerate(layers):
            if new := {name: after["arrays"][i].get(name) for name in layer.statistics}:
                yield Statistics(self.names[i], layer, new, dtype, values[i])

        optimizer = changed(self.optimizer, lr=float(batch["lr"][0]))
        weights = [getattr(layers[i], name) for i, name in self.keys]
        with np.errstate(all="ignore"):
            penalty = sum(optimizer.penalty(Bounded.exact(w, dtype)) for w in weights)
        results = {"loss": record["loss"], "output gradient": deltas[-1]}
        yield Scoring(self.loss.kind, self.loss, results, dtype, values[-1], batch["y"][0], penalty)

        for i, layer in reversed(list(enumerate(layers))):
            results = {f"{n} gradient": record["gradients"].get((i, n)) for n in layer.trainable()}
            if deltas[i] is not None or i > self.keys[0][0]:
                results["input gradient"] = deltas[i]
            if (dy := deltas[i + 1]) is not None and results:
                yield Backward(self.names[i], layer, results, dtype, values[i], dy)

        if record["gradients"].keys() >= set(self.keys):  # if not, that has been found above
            gradients = [record["gradients"][key] for key in self.keys]
            for place, key in enumerate(self.keys):
                slots = after["slots"].get(key, {})
                results = {"new value": after["arrays"][key[0]].get(key[1])} | {
                    f"optimizer's {name}": slots.get(name) for name in optimizer.start(np.zeros(0))
                }
                inputs = weights, gradients, place, before["slots"].get(key, {}), t
                yield Update(f"{self.names[key[0]]} {key[1]}", optimizer, results, dtype, *inputs)
        for i, layer in enumerate(layers):
            frozen = set(layer.parameters) - set(layer.trainable())
            if still := {name: a for name, a in layer.arrays().items() if name in frozen}:
                yield Copy(f"{self.names[i]} (frozen)", layer, after["arrays"][i], dtype, still)

    def ordinary(self, t: int, recorded: ports.State, ordinary: ports.State) -> Operation:
        """The step that training really took must end exactly where the recorded one did."""
        got, expected = (
            flattened(state, self.names) | {"count of steps": np.array(steps, self.dtype)}
            for state, steps in ((ordinary, ordinary["steps"]), (recorded, t))
        )
        return Copy("the ordinary step", None, got, self.dtype, expected)
