"""One side's recording, run on stand-in weights as far as they are needed."""

import heapq
import itertools
from collections.abc import Collection, Iterator

import numpy as np

from ...recording.recording import Array, Operation, Recording, Value
from ...twins.arrangements import Shape, squeezed
from ...twins.draws import counts_down
from ...twins.replay import Replay
from ...twins.rounding import relative_gap

# Every number that has no partner yet is this, on both sides, so no pairing of them can matter.
BLANK = 1 / 16
PRODUCTS = ("mm", "matmul", "conv", "einsum", "linear", "dense")  # in operations' names
ROWS = ("Split", "Cast")  # which only take a weight apart, or retype it
NEARBY = 12  # operations


class Flow:
    """Its `constants` are weights that keep their own numbers, and need no partner."""

    def __init__(self, recording: Recording, constants: Collection[str] = ()) -> None:
        self.recording = recording
        self.replay = Replay(recording, "float64")  # which retypes nothing
        self.values, self.readers = self.replay.values, self.replay.readers
        names = {w.before: name for name, w in reversed(recording.weights.items())}
        self.made_of: dict[Value, tuple[str, ...]] = {
            value: (name,) for value, name in names.items() if name not in constants
        }
        self.uses: dict[str, list[Operation]] = {}  # where each weight meets the data
        self.first: dict[str, Operation] = {}  # the first to compute with each, maybe on zeros
        self.depth: dict[Operation, int] = {}  # how many matrices lie on the way to each
        self.hidden_depth = 0  # the most matrices that one operation takes, if that is several
        self.factors: set[str] = set()  # the matrices that multiply, unlike a table or a bias
        self.survey()
        self.blank: set[str] = set(self.uses)  # the weights that still wait for a partner
        self.known: set[Value] = set()  # the values that depend on none of those
        self.waiting: dict[
            Operation, None
        ] = {}  # the data has reached these, but a weight is blank
        self.by_call: dict[object, list[str]] = {}
        for name, uses in self.uses.items():
            self.by_call.setdefault(uses[0].place.call, []).append(name)
            self.put(name, np.full(self.shape(name), BLANK, self.dtype(name)))
        self.start()

    def survey(self) -> None:
        recording = self.recording
        for operation in recording.operations:
            made_of = (self.made_of.get(value, ()) for value in operation.inputs)
            names = tuple(dict.fromkeys(itertools.chain(*made_of)))
            makers = (recording.maker.get(value) for value in operation.inputs)
            self.depth[operation] = max((self.depth[m] for m in makers if m), default=0)
            for name in () if operation.moves or operation.name in ROWS else names:
                self.first.setdefault(name, operation)
            matrices = [name for name in names if self.is_matrix(name)]
            if is_product(operation) and not self.factors.issuperset(matrices):
                self.depth[operation] += 1
                self.factors.update(matrices)
            if recording.data.isdisjoint(operation.outputs):
                for value in operation.outputs if names else ():
                    self.made_of.setdefault(value, names)
                continue
            for name in names:
                self.uses.setdefault(name, []).append(operation)
            whole = [name for name in matrices if self.place(name) in operation.inputs]
            if len(whole) > 1:
                self.hidden_depth = max(self.hidden_depth, len(whole))
                self.factors.update(whole)

    def start(self) -> None:
        """Draws are the same everywhere, and such that dropout keeps every number."""
        recording = self.recording
        sources = [op for op in recording.operations if not op.inputs]
        for operation in sources:
            for value in operation.outputs if operation.draws else ():
                keeps_small = operation.draws == "uniform" and counts_down(self.replay, value)
                number = 0.001 if keeps_small else 0.999
                self.values[value] = np.full(
                    recording.shapes[value], number, recording.dtypes[value]
                )
        blank = set(map(self.place, self.blank))
        starts = [*recording.leaves, *(value for op in sources for value in op.outputs)]
        self.spread([value for value in starts if value not in blank])

    def place(self, name: str) -> Value:
        return self.recording.weights[name].before

    def shape(self, name: str) -> Shape:
        return self.recording.shapes[self.place(name)]

    def size(self, name: str) -> int:
        return self.recording.size(self.place(name))

    def dtype(self, name: str) -> str:
        return self.recording.dtypes[self.place(name)]

    def result_shape(self, name: str) -> Shape:
        return self.recording.shapes[self.first.get(name, self.uses[name][0]).outputs[0]]

    def is_matrix(self, name: str) -> bool:
        return len(squeezed(self.shape(name))) > 1

    def is_float_data(self, value: Value) -> bool:
        recording = self.recording
        return value in recording.data and recording.is_float(value) and recording.size(value) > 0

    def __getitem__(self, value: Value) -> Array:
        if value not in self.values:
            for operation in self.recording.stretch([value], self.values.__contains__):
                inputs = [self.values[v] for v in operation.inputs]
                for made, array in self.replay.compute(operation, inputs).items():
                    self.values.setdefault(made, array)
        return self.values[value]

    def held(self, name: str) -> Array:
        return self[self.place(name)]

    def put(self, name: str, array: Array) -> None:
        self.overwrite(self.place(name), array)

    def overwrite(self, value: Value, array: Array) -> None:
        """Also forgets all that followed from the old numbers."""
        self.values[value] = array.astype(self.recording.dtypes[value], copy=False)
        stale = [value]
        while stale:
            for reader in self.readers.get(stale.pop(), ()):
                stale += (v for v in reader.outputs if self.values.pop(v, None) is not None)

    def settle(self, name: str) -> None:
        if name in self.blank:
            self.blank.remove(name)
            self.spread([self.place(name)])

    def spread(self, values: list[Value]) -> None:
        data = self.recording.data
        while values:
            if (value := values.pop()) in self.known:
                continue
            self.known.add(value)
            for reader in self.readers.get(value, ()):
                unknown = [v for v in reader.inputs if v not in self.known]
                if not unknown:
                    self.waiting.pop(reader, None)
                    values += reader.outputs
                elif value in data and data.isdisjoint(unknown):
                    self.waiting[reader] = None

    def ready(self, looks_ahead: bool = False) -> list[str]:
        """The blank weights that the data meets next, in order, and the others of their layers."""
        operations = sorted(self.waiting, key=lambda operation: operation.position)
        if looks_ahead:
            operations += [op for first in operations for op in self.after(first)]
        names = [name for op in operations for v in op.inputs for name in self.made_of.get(v, ())]
        for first in dict.fromkeys(self.uses[name][0] for name in names if name in self.blank):
            others = self.by_call[first.place.call]
            names += (n for n in others if self.depth[self.uses[n][0]] <= self.depth[first])
        return [name for name in dict.fromkeys(names) if name in self.blank]

    def downstream(self, starts: Collection[Operation]) -> Iterator[Operation]:
        """These operations and all that follow from them, the least deep first."""
        seen = set(starts)
        heap = sorted((self.depth[op], op.position) for op in seen)
        while heap:
            yield (operation := self.recording.operations[heapq.heappop(heap)[1]])
            for value in operation.outputs:
                for reader in self.readers.get(value, ()):
                    if reader not in seen:
                        seen.add(reader)
                        heapq.heappush(heap, (self.depth[reader], reader.position))

    def after(self, first: Operation) -> list[Operation]:
        """The few operations from this one on, up to the next matrix."""
        following = itertools.islice(self.downstream([first]), 2 * NEARBY)
        return list(itertools.takewhile(lambda op: self.depth[op] <= self.depth[first], following))

    def before(self, last: Operation) -> list[Value]:
        """The few tensors that lead to this operation, back to the last matrix."""
        found = list(filter(self.is_float_data, last.inputs))
        for value in itertools.islice(found, NEARBY):
            maker = self.recording.maker.get(value)
            if maker and not is_product(maker):
                found += (v for v in maker.inputs if self.is_float_data(v) and v not in found)
        return found


def is_product(operation: Operation) -> bool:
    """It only paces the search, so a name will do."""
    return any(word in operation.name.lower() for word in PRODUCTS)


class Run:
    """What follows from other numbers for one weight. The flow stays as it is."""

    def __init__(self, flow: Flow, name: str, array: Array, start: Operation | None = None) -> None:
        """With `start`, only from that use of the weight on."""
        self.flow, place = flow, flow.place(name)
        self.values = {place: array.astype(flow.dtype(name), copy=False)}
        self.base = flow.depth[start or flow.uses[name][0]]
        self.operations = flow.downstream([start] if start else flow.readers[place])
        self.next = next(self.operations, None)
        self.count = 0

    def leave_blank(self, names: Collection[str], operations: Collection[Operation]) -> None:
        """Has these operations read these weights as if they had no partner yet."""
        flow = self.flow
        blanks = {flow.place(name): np.full_like(flow.held(name), BLANK) for name in names}
        for value in {v for operation in operations for v in operation.inputs}:
            if any(name in names for name in flow.made_of.get(value, ())):
                steps = flow.recording.stretch([value], lambda _: False)
                self.values[value] = flow.replay.rerun(steps, blanks)[value]

    def reaches(self, depth: int) -> bool:
        """Whether there is a next operation, with at most so many more matrices before it."""
        return self.next is not None and self.flow.depth[self.next] - self.base <= depth

    def step(self) -> Operation:
        operation, flow = self.next, self.flow
        assert operation is not None
        inputs = [self.values[v] if v in self.values else flow[v] for v in operation.inputs]
        self.values |= flow.replay.compute(operation, inputs)
        self.next, self.count = next(self.operations, None), self.count + 1
        return operation

    def largest_effect(self) -> float:
        made = filter(self.flow.is_float_data, self.values)
        return max((relative_gap(self.values[v], self.flow[v]) for v in made), default=0)

    def until(self, value: Value) -> Array:
        while value not in self.values and self.next is not None:
            self.step()
        return self.values[value] if value in self.values else self.flow[value]
