"""A user's own training function, and the stages of what it was seen to do.

Such a function may call the model and differentiate any number of times, in any order. So the
stage of an operation follows from what it leads to, and not from when it ran.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import BadInput
from ..names import name_of
from .recording import Recording, Value, total

SUMS = ("add", "add_", "AddV2", "AddN", "AssignAddVariableOp")
SCALINGS = ("div", "div_", "mul", "mul_", "RealDiv", "Mul")


class Step:
    """A side that trains by `function(x, y)`.

    `state` is whatever else the function changes, such as its optimizer and scheduler.
    """

    def __init__(self, function: Callable[..., Any], model: Any, *state: Any) -> None:
        if not callable(function) or isinstance(function, type):
            raise BadInput(f"Step takes a function of x and y first, not {name_of(function)}")
        self.function, self.model, self.state = function, model, state

    @property
    def name(self) -> str:
        return name_of(self.function)


@dataclass
class Seen:
    """What a recorder saw of one run of the function, in order.

    `recording.real` holds the numbers of each of these outputs and losses.
    """

    outputs: list[dict[str, Value]] = field(default_factory=list)  # of each call of the model
    losses: list[Value] = field(default_factory=list)  # what each backward pass started from
    gradients: dict[str, list[Value]] = field(default_factory=dict)  # each pass's, by the weight
    ends: dict[str, Value] = field(default_factory=dict)  # what every weight holds afterwards
    unstepped: set[str] = field(default_factory=set)  # the weights that its optimizers lack


def finish(recording: Recording, seen: Seen, accumulates: bool) -> bool:
    """Fills in the recording's results and stages. Returns whether the function accumulates
    gradients over several runs, which is known after the first and then passed back in."""
    weights = recording.weights
    changed = {name: end for name, end in seen.ends.items() if end != weights[name].before}
    stepped = {end for name, end in changed.items() if weights[name].trainable}
    accumulates = accumulates or not stepped
    late = following(recording, stepped)  # a second round, as a GAN's, counts as part of the update
    losses = [loss for loss in seen.losses if loss not in late]
    if not losses:
        recording.refuse("its function computes no gradient: call backward() or tape.gradient")
        return accumulates
    scored = {v for op in recording.stretch(losses, lambda _: False) for v in op.outputs}
    calls = [
        outputs
        for outputs in seen.outputs
        if len(seen.outputs) == 1 or not scored.isdisjoint(map(recording.unmoved, outputs.values()))
    ]
    recording.outputs = joined(recording, calls)
    recording.place = recording.maker[losses[-1]].place
    recording.loss = summed(recording, losses)
    if (terms := recording.size(recording.loss)) > 1:  # a tape differentiates their sum
        result = (), recording.dtypes[recording.loss]
        [recording.loss] = recording.add(
            "sum", lambda x, _: [np.asarray(x[0].sum())], [recording.loss], [result]
        )
        recording.loss_terms = terms
    recording.real[recording.loss] = total([recording.real[loss].sum() for loss in losses])
    if accumulates and len(losses) == 1:
        unscale(recording)
    for name, weight in weights.items():
        if parts := [value for value in seen.gradients.get(name, ()) if value not in late]:
            weight.gradient = summed(recording, parts)
        if weight.trainable and name in changed and weight.gradient is None:
            weight.gradient = recording.leaf(np.zeros_like(recording.leaves[weight.before]))
        if weight.trainable and (name in changed or name not in seen.unstepped):
            weight.after_update = seen.ends[name]
        elif name in changed and changed[name] not in late:
            weight.after_forward = changed[name]
        elif name in changed:
            recording.refuse(
                f"its function changes {name} after the weights have moved: check each of its "
                "updates as a Step of its own"
            )
    for value in recording.inputs.values():  # the function may use x in other ways, as a target
        recording.gradients.pop(value, None)
    set_stages(recording, late)
    return accumulates


def following(recording: Recording, values: set[Value]) -> set[Value]:
    """These values, and all that depend on them."""
    reached = set(values)
    for operation in recording.operations:
        if not reached.isdisjoint(operation.inputs):
            reached.update(operation.outputs)
    return reached


def summed(recording: Recording, parts: list[Value]) -> Value:
    """The function's own sum if it has one, since that is what its optimizer reads."""
    value = parts[0]
    for part in parts[1:]:
        terms = {recording.unmoved(value), recording.unmoved(part)}
        own = (
            operation.outputs[0]
            for operation in recording.operations[recording.maker[part].position :]
            if operation.name in SUMS and set(map(recording.unmoved, operation.inputs)) == terms
        )
        found = next(own, None)
        if found is None:
            recording.place = recording.maker[part].place
            result = recording.shapes[value], recording.dtypes[value]
            [found] = recording.add("sum", lambda x, _: [total(x)], [value, part], [result])
        value = found
    return value


def joined(recording: Recording, calls: list[dict[str, Value]]) -> dict[str, Value]:
    """The outputs of several calls as one batch, as they are where a batch is taken in parts."""
    if len(calls) == 1:
        return calls[0]
    outputs = {}
    for name in calls[0] if calls else ():
        parts = [call[name] for call in calls if name in call]
        if (
            len({recording.shapes[part][1:] for part in parts}) > 1
            or not recording.shapes[parts[0]]
        ):
            continue
        real = np.concatenate([recording.real[part] for part in parts])
        recording.place = recording.maker[parts[-1]].place
        [outputs[name]] = recording.add(
            "join", lambda x, _: [np.concatenate(x)], parts, [(real.shape, real.dtype.name)]
        )
        recording.real[outputs[name]] = real
    return outputs


def unscale(recording: Recording) -> None:
    """A loop that accumulates divides its loss by the count. Keras leaves that to the optimizer."""
    assert recording.loss is not None
    last = recording.maker[recording.loss]
    data = [value for value in last.inputs if value in recording.data]
    constants = [value for value in last.inputs if value not in recording.data]
    if last.name not in SCALINGS or len(data) != 1 or set(constants) - set(recording.leaves):
        return
    one = np.ones(recording.shapes[data[0]], recording.dtypes[data[0]])
    inputs = [recording.leaves.get(value, one) for value in last.inputs]
    count = 1 / last.kernel(inputs, False)[0].flat[0]
    if one.size == 1 and count > 1.5 and abs(count - round(count)) < 1e-4:
        recording.loss_scale = 1 / round(count)
        recording.real[data[0]] = recording.real[recording.loss] * round(count)
        recording.loss = data[0]


def set_stages(recording: Recording, late: set[Value]) -> None:
    weights = recording.weights.values()
    deltas = [value for values in recording.gradients.values() for value in values]
    ends: dict[str, list[Value | None]] = {
        "backward": [*(weight.gradient for weight in weights), *deltas],
        "loss": [recording.loss],
        "forward": [*recording.outputs.values(), *(weight.after_forward for weight in weights)],
    }
    for operation in recording.operations:
        operation.stage = "update"
    for stage, values in ends.items():  # the earliest stage that needs an operation has it
        early = [value for value in values if value is not None and value not in late]
        for operation in recording.stretch(early, lambda _: False):
            operation.stage = stage
