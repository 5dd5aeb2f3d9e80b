"""Runs a recording again in float64, whole or in part."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ..recording.recording import Array, Operation, Recording, Value

WIDER = {"float32": np.float64, "complex64": np.complex128}
Change = Callable[[Value, Array], Array]


class Replay:
    """`precision` is the dtype whose rounding is allowed for. In float64 nothing is retyped."""

    def __init__(
        self, recording: Recording, precision: str, given: Mapping[Value, Array] | None = None
    ) -> None:
        self.recording, self.precision, self.given = recording, precision, dict(given or {})
        self.wide = precision == "float32"
        self.values: dict[Value, Array] = dict(self.given)
        self.diverted: dict[Operation, dict[Value, Array]] = {}  # inputs that one reads otherwise
        self.pinned: dict[Value, Array] = {}  # results that a probe puts in place of their own
        self.inexact: set[Value] = set()  # constants that float32 has rounded beyond recall
        weights = {weight.before for weight in recording.weights.values()}
        for value, array in recording.leaves.items():
            if value in self.given:
                continue
            self.values[value] = self.widened(array)
            is_constant = value not in weights and value not in recording.data
            if self.wide and is_constant and array.dtype == np.float32:
                typed = float(str(array.flat[0])) if array.size == 1 else None
                if typed is not None:
                    self.values[value] = np.full(array.shape, typed)  # 0.999 as it was written
                if typed is None or float(f"{typed:.6g}") != typed:
                    self.inexact.add(value)

    def __getitem__(self, value: Value) -> Array:
        return self.values[value]

    def restarted(self, changes: Mapping[Value, Array] | None = None) -> "Replay":
        """A replay that has computed nothing yet, from the same leaves but for these."""
        leaves = {value: self.values[value] for value in self.recording.leaves}
        other = Replay(self.recording, self.precision, leaves | dict(changes or {}))
        other.inexact = self.inexact
        return other

    def widened(self, array: Array) -> Array:
        if self.wide and array.dtype.name in WIDER:
            return array.astype(WIDER[array.dtype.name])
        return array

    def compute(self, operation: Operation, inputs: Sequence[Array]) -> dict[Value, Array]:
        results = map(self.widened, operation.kernel(inputs, self.wide))
        pairs = zip(operation.outputs, results, strict=True)
        return {value: self.pinned.get(value, result) for value, result in pairs}

    def run(self, operations: Iterable[Operation]) -> "Replay":
        for operation in operations:
            own = self.diverted.get(operation, {})
            self.values |= self.compute(operation, [own.get(v, self[v]) for v in operation.inputs])
        return self

    def rerun(
        self,
        operations: Iterable[Operation],
        given: Mapping[Value, Array] | None = None,
        change: Change | None = None,
    ) -> dict[Value, Array]:
        """What these operations compute from `given` and from this replay's other values, which
        stay as they are. `change` is applied to every float that enters or leaves one."""
        values = dict(given or {})

        def changed(value: Value, array: Array) -> Array:
            return change(value, array) if change and array.dtype == np.float64 else array

        for operation in operations:
            for value in operation.inputs:
                if value not in values:
                    values[value] = changed(value, self.values[value])
            if operation.draws:
                results = {value: self.values[value] for value in operation.outputs}
            else:
                own = {} if given else self.diverted.get(operation, {})
                results = self.compute(operation, [own.get(v, values[v]) for v in operation.inputs])
            for value, array in results.items():
                values.setdefault(value, array if operation.moves else changed(value, array))
        return values

    def function(self, start: Value, end: Value) -> Callable[[Array], Array]:
        """How `end` follows from `start`, all else being as it is."""
        reached, operations = {start}, []
        for operation in self.recording.stretch([end], lambda value: value <= start):
            if not reached.isdisjoint(operation.inputs):
                operations.append(operation)
                reached.update(operation.outputs)
        return lambda array: self.rerun(operations, {start: array}).get(end, self.values[end])

    @cached_property
    def readers(self) -> dict[Value, list[Operation]]:
        readers: dict[Value, list[Operation]] = {}
        for operation in self.recording.operations:
            for value in dict.fromkeys(operation.inputs):
                readers.setdefault(value, []).append(operation)
        return readers

    @cached_property
    def from_inputs(self) -> set[Value]:
        """The values of the forward pass that depend on the model's inputs."""
        reached = set(self.recording.inputs.values())
        for operation in self.recording.operations:
            if operation.stage == "forward" and not reached.isdisjoint(operation.inputs):
                reached.update(operation.outputs)
        return reached
