"""A port's record of a step, cut into operations in the order in which they were computed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..names import layer_names
from ..pieces import changed
from ..siblings import ports
from ..siblings import reference as ref
from .bounded import Bounded
from .operations import (
    Backward,
    Copy,
    Fork,
    Forward,
    Merge,
    Operation,
    Scoring,
    Start,
    Statistics,
    Update,
)


def readers(sources: Sequence[Sequence[int]]) -> list[list[int]]:
    """For each value, the layers that read it."""
    found: list[list[int]] = [[] for _ in range(len(sources) + 1)]
    for i, own in enumerate(sources):
        for source in own:
            found[source].append(i)
    return found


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
        self,
        layers: Sequence[ref.Layer],
        sources: Sequence[Sequence[int]],
        loss: ref.Loss,
        optimizer: ref.Optimizer,
        dtype: str,
    ) -> None:
        self.layers, self.sources, self.loss, self.optimizer = layers, sources, loss, optimizer
        self.dtype = np.dtype(dtype)
        self.names = layer_names([layer.kind for layer in layers])
        self.keys = [(i, name) for i, layer in enumerate(layers) for name in layer.trainable()]
        self.readers = readers(sources)
        self.needs_gradient = [False]  # for each value: whether a trained weight lies behind it
        for layer, own in zip(layers, sources, strict=True):
            is_behind = any(self.needs_gradient[source] for source in own)
            self.needs_gradient.append(is_behind or bool(layer.trainable()))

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
        self, layers: Sequence[ref.Layer], modes: Sequence[ref.Mode], values: Sequence[ref.Array]
    ) -> Iterator[Operation]:
        dtype, original = self.dtype, {"input": modes[0].network_input}
        yield Copy("the input", None, {"input": values[0]}, dtype, original)
        for i, layer in enumerate(layers):
            output, read = {"output": values[i + 1]}, [values[n] for n in self.sources[i]]
            if isinstance(layer, ref.Add):
                yield Merge(self.names[i], layer, output, dtype, read)
            else:
                yield Forward(self.names[i], layer, output, dtype, *read, mode=modes[i])

    def backward(
        self, layers: Sequence[ref.Layer], modes: Sequence[ref.Mode], record: ports.Record
    ) -> Iterator[Operation]:
        for i, layer in reversed(list(enumerate(layers))):
            dx, dy = record["input_gradients"][i], record["deltas"][i + 1]
            results = {f"{n} gradient": record["gradients"].get((i, n)) for n in layer.trainable()}
            if dx is not None or any(self.needs_gradient[n] for n in self.sources[i]):
                results["input gradient"] = dx
            if dy is not None and results:
                x = record["values"][self.sources[i][0]]  # a sum's gradient does not depend on it
                yield Backward(self.names[i], layer, results, self.dtype, x, dy, mode=modes[i])
            yield from self.total(i, record)

    def total(self, value: int, record: ports.Record) -> Iterator[Operation]:
        """The gradient at a value is the sum of what its readers sent back."""
        total, sent = record["deltas"][value], record["input_gradients"]
        terms = [term for i in self.readers[value] if (term := sent[i]) is not None]
        if len(terms) < len(self.readers[value]):  # if it is needed, that is its reader's fault
            return
        if total is None and not self.needs_gradient[value]:
            return
        where = f"the output of {self.names[value - 1]}" if value else "the input"
        if len(terms) > 1:
            yield Fork(where, ref.Add(), {"gradient": total}, self.dtype, terms)
        elif total is None or not np.array_equal(total, terms[0]):
            yield Copy(where, None, {"gradient": total}, self.dtype, {"gradient": terms[0]})

    def inference(
        self, state: ports.State, x: ref.Array, values: Sequence[ref.Array]
    ) -> Iterator[Operation]:
        return self.forward(self.holding(state), [ref.Mode(False, x)] * len(self.layers), values)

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
        layers = self.holding(before)
        modes = [ref.Mode(True, batch["x"][0], mask=masks.get(i)) for i in range(len(layers))]
        values, deltas, dtype = record["values"], record["deltas"], self.dtype
        yield from self.forward(layers, modes, values)
        for i, layer in enumerate(layers):
            if new := {name: after["arrays"][i].get(name) for name in layer.statistics}:
                x = values[self.sources[i][0]]
                yield Statistics(self.names[i], layer, new, dtype, x, mode=modes[i])

        optimizer = changed(self.optimizer, lr=float(batch["lr"][0]))
        weights = [getattr(layers[i], name) for i, name in self.keys]
        with np.errstate(all="ignore"):
            penalty = sum(optimizer.penalty(Bounded.exact(w, dtype)) for w in weights)
        results = {"loss": record["loss"], "output gradient": deltas[-1]}
        yield Scoring(self.loss.kind, self.loss, results, dtype, values[-1], batch["y"][0], penalty)

        yield from self.backward(layers, modes, record)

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
