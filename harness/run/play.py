"""One side's run through a plan, as a stream of what it recorded. This runs in the workers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..cases.case import Case, Data
from ..siblings import load_port, ports
from ..siblings import reference as ref
from .plan import CHUNK_VALUES, CURVE_SAMPLES, Plan
from .scratch import Scratch

LOOPED = 8  # steps
SLIPPED = "slip"  # the side that is the reference with the article's mistake


@dataclass
class Started:
    versions: dict[str, str]
    state: ports.State


@dataclass
class Stepped:
    step: int
    before: ports.State
    record: ports.Record
    after: ports.State
    ordinary: ports.State  # after the same step, taken again without recording
    halted: bool  # the step left a number that is not finite, so this side has stopped


@dataclass
class Looped:
    """A few steps taken in one go, as free training takes them, and again one at a time."""

    step: int
    together: ports.State
    singly: ports.State


@dataclass
class Evaluated:
    """The network in inference mode. Between the start and the end, on the first samples only."""

    step: int
    output: ref.Array
    loss: ref.Array
    curve_loss: float  # on the first samples
    state: ports.State | None = None  # at the start and the end, with the values to be judged
    values: list[ref.Array] | None = None
    held_out: ref.Array | None = None  # the output for the held-out data, at the end
    held_out_loss: ref.Array | None = None
    held_out_values: list[ref.Array] | None = None


Event = Started | Stepped | Looped | Evaluated


def build(side: str, plan: Plan) -> ports.Port:
    spec = plan.case.spec(plan.dtype, plan.loop_length)
    if side in ("reference", SLIPPED):
        return Scratch(spec, plan.case.article.slip if side == SLIPPED else "")
    return load_port(side).Network(spec)


def play(side: str, case: Case, dtype: str) -> Iterator[Event]:
    plan = Plan(case, dtype)
    return follow(plan, build(side, plan))


def follow(plan: Plan, port: ports.Port) -> Iterator[Event]:
    yield Started(port.versions, port.state())
    if plan.steps > len(plan.judged):
        yield looped(plan, port)
    done = 0
    for stop in plan.stops():
        free = stop - 1 if stop in plan.judged else stop
        if free > done and (fatal := train(plan, port, done, free)):
            yield recorded(plan, port, fatal)
            return
        done = stop
        if stop in plan.judged:
            yield (stepped := recorded(plan, port, stop))
            if stepped.halted:
                return
        if stop in plan.checkpoints:
            yield evaluated(plan, port, stop)


def train(plan: Plan, port: ports.Port, done: int, until: int) -> int | None:
    """Trains freely. If a step overflows, goes back to just before it, and returns its number."""
    restore = port.save()
    for batches in plan.batches(done, until):
        port.train(batches)
    if is_finite(port.state()):
        return None
    restore()
    if until - done == 1:
        return until
    middle = (done + until) // 2
    return train(plan, port, done, middle) or train(plan, port, middle, until)


def arrays_of(state: ports.State) -> list[ref.Array]:
    groups = [*state["arrays"], *state["slots"].values()]
    return [array for group in groups for array in group.values()]


def is_finite(state: ports.State) -> bool:
    return all(np.isfinite(array).all() for array in arrays_of(state))


def recorded(plan: Plan, port: ports.Port, step: int) -> Stepped:
    batch, before, restore = plan.batch(step), port.state(), port.save()
    record, after = port.record(batch), port.state()
    restore()
    port.train(batch)
    ordinary = port.state()
    one, other = arrays_of(ordinary), arrays_of(after)
    if len(one) == len(other) and all(map(np.array_equal, one, other)):
        ordinary["arrays"], ordinary["slots"] = (
            after["arrays"],
            after["slots"],
        )  # held and sent once
    return Stepped(step, before, record, after, ordinary, not is_finite(ordinary))


def looped(plan: Plan, port: ports.Port) -> Looped:
    count, restore = min(plan.steps, LOOPED), port.save()
    for batches in plan.batches(0, count):
        port.train(batches)
    together = port.state()
    restore()
    for step in range(1, count + 1):
        port.train(plan.batch(step))
    singly = port.state()
    restore()
    return Looped(count, together, singly)


def evaluated(plan: Plan, port: ports.Port, step: int) -> Evaluated:
    case, dtype, whole = plan.case, plan.dtype, step in (0, plan.steps)
    first, at_once = slice(CURVE_SAMPLES), inference_rows(case)

    def outputs(data: Data, count: int) -> tuple[ref.Array, list[ref.Array]]:
        """The output for this many samples, and every layer's for the first few."""
        chunks = (slice(start, min(start + at_once, count)) for start in range(0, count, at_once))
        passes = (port.infer(data.inputs(rows, dtype)) for rows in chunks)
        values = next(passes)
        return np.concatenate([values[-1], *(later[-1] for later in passes)]), values

    samples = len(case.data) if whole else min(len(case.data), CURVE_SAMPLES)
    output, values = outputs(case.data, samples)
    y = case.data.targets(slice(samples), dtype)
    loss = port.score(output, y)
    curve_loss = loss if samples <= CURVE_SAMPLES else port.score(output[first], y[first])
    event = Evaluated(step, output, loss, float(curve_loss))
    if whole:
        event.state, event.values = port.state(), values
    if step == plan.steps and (held_out := case.held_out):
        event.held_out, event.held_out_values = outputs(held_out, len(held_out))
        event.held_out_loss = port.score(event.held_out, held_out.targets(..., dtype))
    return event


def inference_rows(case: Case) -> int:
    """How many samples go through a network at once when it is evaluated."""
    return max(1, 4 * CHUNK_VALUES // sum(map(math.prod, case.shapes)))
