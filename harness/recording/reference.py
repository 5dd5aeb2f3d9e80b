"""Records a reference `Network`: each rule of each layer is one operation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..causes.readers.reference import read_sequence_layer
from ..causes.readers.sequences import SequenceCall
from ..names import layer_names
from ..pieces import changed, options, to_spec
from ..siblings import reference as ref
from .own_step import Step
from .recording import Array, Call, Held, Place, Recording, Task, Value, Weight
from .side import IMAGE_SIDES, Side

Key = tuple[int, str]  # an array: its layer's place in the network, and its name
MOVING = ref.Flatten, ref.Reshape, ref.Transpose, ref.Add


class ReferenceSide(Side):
    framework = "reference"

    def __init__(
        self,
        network: ref.Network,
        argument: str,
        loss: Any = None,
        optimizer: Any = None,
        scheduler: Any = None,
        step: Step | None = None,
    ) -> None:
        super().__init__(network, argument)
        if scheduler is not None or step:
            raise self.refusal("a scheduler or Step for a reference network: pass its optimizer")
        for given, kind in ((loss, ref.Loss), (optimizer, ref.Optimizer)):
            if not (given is None or isinstance(given, kind)):
                raise self.refusal(f"{given!r} where a reference {kind.__name__} belongs")
        self.loss, self.optimizer = loss or network.loss, optimizer or network.optimizer
        self.names = layer_names([getattr(x, "kind", type(x).__name__) for x in network.layers])
        self.versions = {"numpy": np.__version__}
        self.takes_floats = not isinstance(network.layers[0], ref.Embedding)
        self.loss_name, self.optimizer_name = self.loss.kind, self.optimizer.kind
        self.last: Pass | None = None

    def guessed_shapes(self) -> list[tuple[int, ...]]:
        first = next((x for x in self.model.layers if isinstance(x, ref.Dense | ref.Conv2d)), None)
        if isinstance(first, ref.Conv2d):
            return [(first.weight.shape[1] * first.groups, n, n) for n in IMAGE_SIDES]
        return [(first.weight.shape[1],)] if first else []

    def obstacles(self, task: Task) -> list[str]:
        return [] if task.sample_weight is None else ["it takes no sample weights: leave them out"]

    def assign(self, name: str, array: Array) -> None:
        layer, _, role = name.rpartition(" ")
        target = getattr(self.model.layers[self.names.index(layer)], role)
        target[...] = array.reshape(target.shape)

    def predict(self, x: Any) -> dict[str, Array]:
        recording = self.run(Task(x))
        return {"": recording.real[recording.outputs[""]]}

    def run(self, task: Task) -> Recording:
        self.last = Pass(self, task, self.last if task.resumes else None)
        self.last.run()
        return self.last.recording


class Pass:
    def __init__(self, side: ReferenceSide, task: Task, earlier: "Pass | None") -> None:
        self.side, self.task, self.earlier = side, task, earlier
        self.recording, self.arrays = Recording(task), dict[Value, Array]()
        self.state: dict[Any, Value] = {}  # the weights and what the optimizer remembers
        self.weights: dict[Key, Weight] = {}
        self.layers: list[tuple[Callable[..., Any], list[Value], Place]] = []

    def leaf(self, array: Array, data: bool = False) -> Value:
        array = array.astype(self.side.dtype) if array.dtype.kind == "f" else array
        self.arrays[value := self.recording.leaf(array, data)] = array
        return value

    def kept(self, key: Any, start: Array) -> Value:
        """Something that lasts from step to step."""
        before = self.earlier.state[key] if self.earlier else None
        self.state[key] = self.leaf(self.earlier.arrays[before] if self.earlier else start)  # type: ignore[index]
        if before is not None:
            self.recording.carried[self.state[key]] = before
        return self.state[key]

    def apply(
        self, name: str, rule: Callable[..., Sequence[Any]], *inputs: Value, moves: bool = False
    ) -> tuple[Value, ...]:
        def kernel(arrays: Sequence[Array], _wide: bool) -> list[Array]:
            return [np.asarray(result) for result in rule(*arrays)]

        results = kernel([self.arrays[value] for value in inputs], False)
        kinds = [(r.shape, "bool" if r.dtype == bool else self.side.dtype) for r in results]
        values = self.recording.add(name, kernel, inputs, kinds, moves)
        self.arrays.update(zip(values, results, strict=True))
        return values

    def run(self) -> None:
        recording, task, side = self.recording, self.task, self.side
        if not isinstance(task.x, np.ndarray):
            raise ValueError("a reference network takes one array")
        x, first = side.typed(task.x), side.model.layers[0]
        values = [self.leaf(first.ids(x) if isinstance(first, ref.Embedding) else x, data=True)]
        recording.inputs[""] = values[0]
        for i, sources in enumerate(side.model.sources):
            values.append(self.forward(i, [values[source] for source in sources]))
        recording.outputs[""] = values[-1]
        recording.real[values[-1]] = self.arrays[values[-1]]
        recording.stage, recording.place = "loss", Place(Call(f"the loss ({side.loss_name})"))
        if task.y is not None:
            dy = self.score(values[-1])
        elif task.upstream:
            dy = self.leaf(task.upstream("", recording.shapes[values[-1]]), data=True)
        if task.differentiates:
            recording.stage = "backward"
            self.backpropagate(values, dy)
        if task.update:
            self.update()
        self.earlier = None

    def backpropagate(self, values: list[Value], dy: Value) -> None:
        """A value that is read twice gets both gradients."""
        gradients = self.recording.gradients
        gradients[values[-1]] = [dy]
        for i, sources in reversed(list(enumerate(self.side.model.sources))):
            dx = self.backward(i, gradients[values[i + 1]][-1])
            for value in filter(self.recording.is_float, (values[source] for source in sources)):
                gradients[value] = [self.total([*gradients.get(value, ()), dx])]

    def total(self, values: list[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        return self.apply("add", lambda first, *others: [sum(others, first)], *values)[0]

    def forward(self, i: int, sources: list[Value]) -> Value:
        recording, layer, name = self.recording, self.side.model.layers[i], self.side.names[i]
        layer = changed(layer, training=self.task.training, mask=None)
        spec = {"kind": layer.kind} | options(layer) if hasattr(layer, "kind") else None
        call, roles = Call(name, spec if len(sources) == 1 else None), list(layer.arrays())
        if isinstance(layer, ref.Recurrent | ref.SelfAttention):
            call = SequenceCall(name, spec)
            read_sequence_layer(call, layer)
        recording.place = Place(call)
        call.x, x = sources[0], self.total(sources)
        held = [self.kept((i, role), array) for role, array in layer.arrays().items()]
        for role, value in zip(roles, held, strict=True):
            weight = Weight(f"{name} {role}", value, role in layer.trainable())
            self.weights[i, role] = recording.weights[weight.name] = weight
            shape = recording.shapes[value]
            call.weights[role] = Held(weight.name, shape, tuple(range(len(shape))))
        if spec and isinstance(layer, ref.BatchNorm) and not layer.uses_batch():
            spec["trains_on"] = "running"
        if isinstance(layer, ref.Dropout) and self.task.training and layer.rate:
            shape = layer.mask_shape(recording.shapes[x])
            noise, self.arrays[noise] = recording.draw("uniform", shape, self.side.dtype)
            roles, held = ["mask"], [noise]
        if isinstance(layer, ref.Masked):
            layer.real = None
            if layer.masked:
                real = self.apply(
                    "padding", lambda x: [ref.sequences.real_steps(x)], recording.inputs[""]
                )
                roles, held = [*roles, "real"], [*held, *real]

        def holding(*arrays: Array) -> Any:
            fields = dict(zip(roles, arrays, strict=True))
            if "mask" in fields:
                fields["mask"] = fields["mask"] >= layer.rate
            return changed(layer, **fields)

        moves = isinstance(layer, MOVING)
        [call.y] = self.apply(name, lambda x, *w: [holding(*w).forward(x)], x, *held, moves=moves)
        if isinstance(layer, ref.BatchNorm) and layer.uses_batch():
            new = self.apply(name, lambda x, *w: holding(*w).next_statistics(x).values(), x, *held)
            for role, value in zip(layer.statistics, new, strict=True):
                self.state[i, role] = self.weights[i, role].after_forward = value
        recording.calls.append(call)
        self.layers.append((holding, [x, call.y, *held], recording.place))
        return call.y

    def score(self, output: Value) -> Value:
        """Records the loss, and returns its gradient."""
        recording, loss, y = self.recording, self.side.loss, self.task.y
        shape = recording.shapes[output]
        labels = isinstance(loss, ref.CrossEntropy) and y.size < np.prod(shape)
        y = loss.targets(self.arrays[output], y.reshape(shape[:-1] if labels else shape))
        recording.targets[""] = target = self.leaf(y, data=True)
        [recording.loss] = self.apply(loss.kind, lambda y, t: [loss.forward(y, t)], output, target)
        recording.loss_spec, recording.stage = to_spec(loss), "backward"
        recording.real[recording.loss] = self.arrays[recording.loss]
        return self.apply(loss.kind, lambda y, t: [loss.backward(y, t)], output, target)[0]

    def backward(self, i: int, dy: Value) -> Value:
        holding, (x, y, *held), self.recording.place = self.layers[i]
        name, roles = self.side.names[i], self.side.model.layers[i].trainable()

        def gradients(x: Array, dy: Array, *arrays: Array) -> list[Array]:
            found = holding(*arrays).gradients(x, dy)
            return [found[role] for role in roles]

        found = self.apply(name, gradients, x, dy, *held) if roles else ()
        for role, value in zip(roles, found, strict=True):
            self.weights[i, role].gradient = value
        return self.apply(
            name, lambda x, y, dy, *w: [holding(*w).backward(x, y, dy)], x, y, dy, *held
        )[0]

    def update(self) -> None:
        recording, optimizer, network = self.recording, self.side.optimizer, self.side.model
        recording.stage = "update"
        recording.place = Place(Call(f"the optimizer ({optimizer.kind})"))
        trained = {key: w for key, w in self.weights.items() if w.gradient is not None}
        earlier = network.steps if optimizer is network.optimizer else 0
        t, count = earlier + (self.task.step or 0), len(trained)

        def prepared(*arrays: Array) -> list[Array]:
            return optimizer.clipped(list(map(optimizer.penalized, arrays[:count], arrays[count:])))

        inputs: Any = [w.before for w in trained.values()] + [w.gradient for w in trained.values()]
        gradients = self.apply("clipping", prepared, *inputs)
        for (key, weight), gradient in zip(trained.items(), gradients, strict=True):
            start = network.states[key] if earlier else optimizer.start(self.arrays[weight.before])
            slots = [self.kept((key, name), array) for name, array in start.items()]

            def step(w: Array, g: Array, *arrays: Array, names: Any = tuple(start)) -> list[Array]:
                w, state = w.copy(), dict(zip(names, arrays, strict=True))
                optimizer.step(w, g.copy(), state, t)
                return [w, *state.values()]

            new = self.apply(optimizer.kind, step, weight.before, gradient, *slots)
            self.state.update(zip([key, *((key, name) for name in start)], new, strict=True))
            weight.after_update, weight.optimizer = new[0], to_spec(optimizer)
            if earlier:
                weight.state, weight.earlier_steps = start, earlier


SIDE = ReferenceSide
