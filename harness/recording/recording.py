"""One pass through a model, as a list of pure operations on numbered values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Spec = dict[str, Any]
Value = int  # a tensor's number in its recording
Kernel = Callable[[Sequence[Array], bool], Sequence[Array]]  # (inputs, in float64?) to outputs
HALF_PRECISION = ("float16", "bfloat16")


def total(arrays: Sequence[Array]) -> Array:
    return np.asarray(sum(arrays[1:], arrays[0]))


class Held(NamedTuple):
    """How a layer holds a weight: reshaped and transposed so, it is in the reference's layout."""

    name: str
    shape: tuple[int, ...]
    order: tuple[int, ...]

    def to_reference(self, array: Array) -> Array:
        return array.reshape(self.shape).transpose(self.order)

    def from_reference(self, array: Array) -> Array:
        return array.transpose(np.argsort(self.order))


@dataclass(eq=False)
class Call:
    """One run of a layer or function. It names operations, and takes no part in the verdict."""

    name: str
    spec: Spec | None = None  # a guess at the reference layer that it is
    axes: tuple[int, ...] | None = None  # the transposition of x and y to the reference's layout
    x: Value | None = None
    y: Value | None = None
    weights: dict[str, Held] = field(default_factory=dict)  # by the reference's name for each
    settings: dict[str, float] = field(default_factory=dict)  # the layer's own numbers
    cuts_gradient: bool = False
    layer: Any = None  # the user's own object, if the call is all that it does


class Place(NamedTuple):
    """Where an operation comes from. A backward one has the place of what it differentiates."""

    call: Call
    source: str = ""  # the user's file and line


@dataclass(eq=False)
class Operation:
    name: str
    kernel: Kernel
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    stage: str  # forward, loss, backward or update
    place: Place
    position: int
    moves: bool = False  # it only rearranges or picks the numbers of its first input
    draws: str = ""  # "uniform" or "normal", if its output is random


@dataclass(eq=False)
class Weight:
    """A parameter or a running statistic, at each point of the pass."""

    name: str
    before: Value
    trainable: bool
    after_forward: Value | None = None  # None: unchanged
    gradient: Value | None = None
    comes_as_rows: bool = False  # the optimizer gets the gradient's terms, not their sum
    hooked_gradient: Value | None = None  # as the step left it, which a hook may have clipped
    after_update: Value | None = None  # None: no optimizer stepped it
    optimizer: Spec | None = None  # a guess at the reference optimizer that stepped it
    state: dict[str, Array] = field(default_factory=dict)  # the optimizer's, before the first step
    earlier_steps: int = 0


@dataclass(frozen=True)
class Task:
    """What a pass does. Without `y` or `upstream` there is no backward pass."""

    x: Any
    step: int | None = None  # None: at inference
    y: Any = None
    upstream: Callable[[str, tuple[int, ...]], Array] | None = None  # for an output, by its name
    update: bool = False
    sample_weight: Any = None
    boost: float = 1.0  # multiplies the real gradients, so that branches on their size are taken
    resumes: bool = False  # it starts from the state that the pass before left

    @property
    def training(self) -> bool:
        return self.step is not None

    @property
    def differentiates(self) -> bool:
        return self.training and (self.y is not None or self.upstream is not None)


class Recording:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.operations: list[Operation] = []
        self.shapes: list[tuple[int, ...]] = []
        self.dtypes: list[str] = []  # as the model computed each value
        self.leaves: dict[Value, Array] = {}  # the values that no operation makes
        self.carried: dict[Value, Value] = {}  # leaves that were values of the step before
        self.maker: dict[Value, Operation] = {}
        self.data: set[Value] = set()  # the values that depend on the batch
        self.inputs: dict[str, Value] = {}
        self.targets: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.other_outputs: list[str] = []  # those that are no tensors
        self.loss: Value | None = None
        self.loss_scale = 1.0  # the gradients are those of the loss times this
        self.loss_terms = 1  # how many numbers the loss returned, which were then summed
        self.loss_spec: Spec | None = None  # a guess at the reference loss that it is
        self.weights: dict[str, Weight] = {}
        self.calls: list[Call] = []
        self.gradients: dict[Value, list[Value]] = {}  # at a value, in the order computed
        self.real: dict[Value, Array] = {}  # the outputs and the loss, in the model's own dtype
        self.not_finite: list[str] = []  # gradients and weights that really came out so
        self.changes_state = False  # whether running the model for real would assign to it
        self.branches: list[Place] = []  # where the data chose what to run next
        self.read_outs: list[Value] = []  # floats that left for Python, which may branch on them
        self.obstacles: list[str] = []  # what cannot be judged, and what to do about it
        self.stage, self.place = "forward", Place(Call("the input"))
        self.draw_count = 0

    def new_value(self, shape: Iterable[int], dtype: str) -> Value:
        self.shapes.append(tuple(shape))
        self.dtypes.append(dtype)
        return len(self.shapes) - 1

    def leaf(self, array: Array, data: bool = False) -> Value:
        value = self.new_value(array.shape, array.dtype.name)
        self.leaves[value] = array
        if data:
            self.data.add(value)
        return value

    def add(
        self,
        name: str,
        kernel: Kernel,
        inputs: Sequence[Value],
        results: Iterable[tuple[Iterable[int], str]],
        moves: bool = False,
    ) -> tuple[Value, ...]:
        """Appends an operation whose results have these shapes and dtypes."""
        outputs = tuple(self.new_value(shape, dtype) for shape, dtype in results)
        position = len(self.operations)
        operation = Operation(
            name, kernel, tuple(inputs), outputs, self.stage, self.place, position, moves
        )
        self.operations.append(operation)
        self.maker.update(dict.fromkeys(outputs, operation))
        if not self.data.isdisjoint(inputs):
            self.data.update(outputs)
        for value in outputs:
            if self.dtypes[value] in HALF_PRECISION and self.stage == "forward":
                self.refuse_half_precision(self.dtypes[value])
        return outputs

    def draw(self, kind: str, shape: tuple[int, ...], dtype: str) -> tuple[Value, Array]:
        """Random numbers in place of the framework's, which the other side can then be given."""
        self.draw_count += 1
        rng = np.random.default_rng([self.task.step or 0, self.draw_count])
        if kind == "uniform":  # on a grid, so that no rounding of a rate can change a mask
            numbers = np.asarray((rng.integers(0, 1 << 16, shape) + 0.5) / (1 << 16))
        else:
            numbers = np.asarray(rng.standard_normal(shape, np.float32), np.float64)
        own = numbers.astype("float64" if dtype == "float64" else "float32")
        [value] = self.add(
            f"random {kind}", lambda _, wide: [numbers if wide else own], [], [(shape, dtype)]
        )
        self.maker[value].draws = kind
        self.data.add(value)
        return value, own

    def note_read_out(self, values: Sequence[Value], is_truth: bool) -> None:
        """Python has taken a number. One that follows from masks and ids alone is no matter."""
        operations = self.stretch(values, self.is_float)
        sources = {*values, *(value for operation in operations for value in operation.inputs)}
        if any(self.is_float(value) for value in sources & self.data):
            self.read_outs += values
            if is_truth:
                self.branches.append(self.place)

    def refuse(self, obstacle: str) -> None:
        if obstacle not in self.obstacles:
            self.obstacles.append(obstacle)

    def refuse_half_precision(self, dtype: str) -> None:
        if not any(f"computes in {dtype}" in obstacle for obstacle in self.obstacles):
            name = self.place.call.name
            self.refuse(f"{name} computes in {dtype}: check the model in float32, without autocast")

    def refuse_draw(self, name: str) -> None:
        self.refuse(
            f"{self.place.call.name} draws random numbers with {name}, which the two sides cannot "
            "share: use uniform or normal draws, or pass the numbers in as an input"
        )

    def size(self, value: Value) -> int:
        size = 1
        for length in self.shapes[value]:
            size *= length
        return size

    def is_float(self, value: Value) -> bool:
        return self.dtypes[value].startswith("float")

    def stretch(self, ends: Iterable[Value], stops: Callable[[Value], bool]) -> list[Operation]:
        """The operations that lead to `ends` from leaves and from values that it `stops` at."""
        found: set[Operation] = set()
        waiting = [value for value in ends if value in self.maker]
        while waiting:
            if (operation := self.maker[waiting.pop()]) not in found:
                found.add(operation)
                waiting += (v for v in operation.inputs if v in self.maker and not stops(v))
        return sorted(found, key=lambda operation: operation.position)

    def unmoved(self, value: Value) -> Value:
        """The value that this one was rearranged or picked from."""
        while value in self.maker and self.maker[value].moves:
            value = self.maker[value].inputs[0]
        return value

    def used_weights(self, operations: Iterable[Operation] | None = None) -> list[Weight]:
        """The weights that these operations read, in order. By default, the model and its loss."""
        if operations is None:
            ends = [*self.outputs.values(), *([] if self.loss is None else [self.loss])]
            operations = self.stretch(ends, lambda _: False)
        by_value = {weight.before: weight for weight in self.weights.values()}
        read = (self.unmoved(value) for operation in operations for value in operation.inputs)
        return [by_value[value] for value in dict.fromkeys(read) if value in by_value]
