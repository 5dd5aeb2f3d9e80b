"""Distinct numbers for the weights, since real ones may look alike, as fresh biases do."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...recording.recording import Array, Operation, Recording, Value
from ...twins.pool import norm
from ...twins.rounding import relative_gap
from .flow import Flow, Run
from .trials import FELT, ROUNDING

# The size of a layer's results. At 1, residual blocks would soon drown what sets the samples apart.
EFFECT = 0.3


def stand_in(flow: Flow, name: str, rng: np.random.Generator) -> Array:
    """Random numbers that keep the model's tensors of one size, however deep it is."""
    shape, result = flow.shape(name), flow.uses[name][0].outputs[0]
    numbers = np.asarray(rng.random(shape, np.float32), flow.dtype(name))
    numbers -= 0.5

    def effect(first: Array, second: Array) -> Array:
        a, b = (Run(flow, name, array).until(result) for array in (first, second))
        return np.subtract(a, b, dtype=float)

    if not flow.is_matrix(name):
        shift = effect(np.full_like(numbers, 2), np.ones_like(numbers))
        is_bias = shift.any() and np.ptp(shift) < FELT * np.abs(shift).max()
        return np.asarray(numbers * EFFECT if is_bias else numbers + 0.75)  # as a variance may be
    numbers *= math.sqrt(12 / max(shape))
    made = effect(numbers, np.zeros_like(numbers))
    if 0 < (size := norm(made) / math.sqrt(made.size)) < math.inf and not flow.hidden_depth:
        numbers *= EFFECT / size
    return numbers


def summed(flow: Flow, other: Flow) -> dict[str, str]:
    """The vectors that only count as their sum with an earlier one, as an LSTM's second bias does,
    where the other side has fewer. Each is given with that earlier one."""
    spare = vectors(flow, flow.uses) - vectors(other, other.uses)
    if sum(map(flow.size, flow.uses)) <= sum(map(other.size, other.uses)):
        spare.clear()
    spare |= vectors(flow, recurrent(flow)) - vectors(other, recurrent(other))
    widths = {name: (flow.size(name), *flow.shape(name)[-1:]) for name in flow.uses}
    meeting: dict[Operation, list[str]] = {}
    for name in flow.uses:
        if name not in flow.factors and any(spare[width] > 0 for width in widths[name]):
            for operation in flow.after(flow.uses[name][0]):
                meeting.setdefault(operation, []).append(name)
    pairs: dict[tuple[str, str], Operation] = {}  # with where they first meet
    for operation in sorted(meeting, key=lambda operation: operation.position):
        for a, b in itertools.combinations(sorted(meeting[operation], key=flow.size)[::-1], 2):
            if flow.shape(a) == flow.shape(b):
                pairs.setdefault((b, a), operation)
            elif flow.size(b) == widths[a][-1]:  # a table, and a row that is added to all of it
                pairs.setdefault((a, b), operation)
    found: dict[str, str] = {}
    taken: set[str] = set()
    generic = filled(flow.recording) if pairs else flow
    for a, b in sorted(pairs, key=lambda pair: flow.size(pair[0])):
        if spare[flow.size(b)] > 0 and taken.isdisjoint((a, b)):
            calls = [flow.uses[name][0].place.call for name in (a, b)]
            ends = list(flow.recording.outputs.values())
            if calls[0] is calls[1] and calls[0].y is not None:
                ends = [calls[0].y]
            if all(count_as_sum(generic, a, b, at) for at in (pairs[a, b].outputs[:1], ends)):
                found[b] = a
                taken |= {a, b}
                spare[flow.size(b)] -= 1
    return found


def vectors(flow: Flow, names: Iterable[str]) -> Counter[int]:
    """How many there are of each size."""
    return Counter(flow.size(name) for name in names if name not in flow.factors)


def recurrent(flow: Flow) -> Iterator[str]:
    """The weights of the layers that use a matrix again and again, or may do so unseen."""
    for names in flow.by_call.values():
        matrices = flow.factors.intersection(names)
        is_unseen = flow.hidden_depth and len(matrices) > 1
        if is_unseen or any(len(flow.uses[name]) > 1 for name in matrices):
            yield from names


def filled(recording: Recording) -> Flow:
    flow, rng = Flow(recording), np.random.default_rng(0)
    for name in flow.uses:
        flow.put(name, stand_in(flow, name, rng))
    return flow


def added(a: Array, b: Array) -> Array:
    return a + (b if a.shape == b.shape else b.ravel())


def count_as_sum(flow: Flow, a: str, b: str, ends: Sequence[Value]) -> bool:
    """Whether emptying b has an effect on these values, which adding it to a undoes."""
    first, second, results = flow.held(a), flow.held(b), []
    for ours, theirs in ((first, 0 * second), (added(first, second), 0 * second), (first, second)):
        flow.put(a, np.asarray(ours))
        flow.put(b, np.asarray(theirs))
        results.append([flow[end] for end in ends])
    effect, left = (max(map(relative_gap, result, results[2])) for result in results[:2])
    return effect > FELT and left < ROUNDING
