"""What rules out agreement whatever the twins say: weights that are not finite, float32 among
float64, and a real run that its replay does not account for."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..causes.context import Context
from ..causes.findings import COPY, WIDEN, Findings, Where
from ..causes.losses import loss_place, read_endings
from ..causes.wiring import miswired
from ..judge.findings import Cause
from ..judge.measure import Measure
from ..names import element
from ..recording.recording import Array, Recording, Value
from ..twins.lockstep import Match
from ..twins.replay import Replay
from ..twins.results import Outcome, operations_of
from ..twins.rounding import PLAIN, relative_gap

USUAL_ROUNDING = 128  # times what is plainly equal. Beyond this, a run's rounding is measured
MOST_ROUNDING = 4e-3  # of a result's size. A run that rounds more than this never agrees


class Gaps(NamedTuple):
    """Of one result, each as a share of its size."""

    seen: float  # between the real runs
    rounding: tuple[float, float]  # between each real run and its replay
    real: float  # between the replays


def find_non_finite(findings: Findings, side: int, recording: Recording) -> None:
    for weight in recording.used_weights():
        array = recording.leaves[weight.before]
        if math.isfinite(array.sum(dtype=float)):
            continue
        # A buffer may well hold a mask of -inf.
        sound = np.isfinite(array) if weight.trainable else ~np.isnan(array)
        if not sound.all():
            index = np.unravel_index(sound.argmin(), array.shape)
            problem = f"{element(index)} is {array[index]}"
            text = f"{findings.titles[side]} holds weights that are not finite"
            fix = COPY if side else "gradparity.copy_weights(second, first)  # if those are sound"
            worst = Measure(weight.name, math.inf, problem=problem.strip())
            where = Where((weight.name, weight.name))
            findings.add(
                "weights", where, Cause("non-finite-weights", text, fix), worst, side, None
            )


def find_narrowing(findings: Findings, recordings: list[Recording]) -> None:
    """Finds the first place that computes in float32, if float64 is used anywhere."""
    sides = findings.sides
    if findings.has_code("float32") or all(side.dtype == "float32" for side in sides):
        return
    for n, recording in enumerate(recordings):
        ends = [*recording.outputs.values(), *([] if recording.loss is None else [recording.loss])]
        for operation in recording.stretch(ends, lambda _: False):
            narrow = [v for v in operation.outputs if recording.dtypes[v] == "float32"]
            wide = [
                v
                for v in operation.inputs
                if recording.dtypes[v] == "float64" and v in recording.data
            ]
            if recording.data.isdisjoint(narrow) or not (wide or sides[n].dtype == "float32"):
                continue
            text = f"{sides[n].title} computes this in float32, where float64 is used elsewhere"
            fix = WIDEN.get(sides[n].framework, "keep every array in float64")
            if sides[n].dtype == "float64" and sides[n].framework == "torch":
                fix = "x = x.double()  # in place of the cast to float32"
            where = Where.of([[], [operation]] if n else [[operation], []])
            worst = Measure("result", math.inf, problem="it is float32")
            findings.add("dtype", where, Cause("float32", text, fix), worst, n, recording.task.step)
            return


def not_finite(recording: Recording) -> Iterator[str]:
    """What really came out so. An output may be infinite, as a masked logit is."""
    for name, value in recording.outputs.items():
        if np.isnan(recording.real[value]).any():
            yield f"the output {name}".strip()
    if recording.loss is not None and not np.isfinite(recording.real[recording.loss]).all():
        yield "the loss"
    yield from recording.not_finite


def gaps_of(match: Match, replays: list[Replay], real: list[Array]) -> Gaps:
    """`real` is what each side really computed for the match's one value."""
    real = [np.asarray(array, float) for array in real]
    a, b = replays[0][match.first[0]], replays[1][match.second[0]]
    return Gaps(
        relative_gap(match.expected(real[:1]), match.got(real[1:])),
        (relative_gap(real[0], a), relative_gap(real[1], b)),
        relative_gap(match.expected([a]), match.got([b])),
    )


def is_rounding(gap: float, replay: Replay, value: Value) -> bool:
    """Whether the recorded operations, run freely in their own dtype, stray about this far."""
    if gap <= USUAL_ROUNDING * PLAIN[replay.precision]:
        return True
    operations = replay.recording.stretch([value], lambda _: False)
    as_recorded = Replay(replay.recording, "float64").run(operations)[value]
    return gap <= 8 * relative_gap(np.asarray(as_recorded, float), replay[value])


def account_for_real_runs(findings: Findings, outcome: Outcome) -> list[Gaps]:
    """Holds each side's real outputs and loss to its replay, and returns their gaps."""
    replays = [outcome.sweep.first, outcome.sweep.second]
    a, b = (replay.recording for replay in replays)
    if b.draw_count:  # its real run had draws of its own
        replays[1] = replays[1].restarted().run(operations_of(replays[1], "forward", "loss"))
    results = {f"output {names[0]}".strip(): match for names, match in outcome.outputs.items()}
    if a.loss is not None and b.loss is not None:
        results["loss"] = Match((a.loss,), (b.loss,), lambda x: x[0].sum(), lambda x: x[0].sum())
    found = []
    for quantity, match in results.items():
        values = match.first[0], match.second[0]
        gaps = gaps_of(match, replays, [a.real[values[0]], b.real[values[1]]])
        found.append(gaps)
        is_decided = outcome.faults and not findings.allow
        if is_decided or gaps.seen <= USUAL_ROUNDING * PLAIN[replays[0].precision]:
            continue
        for side, gap in enumerate(gaps.rounding):
            if not is_rounding(gap, replays[side], values[side]):
                advice = "rounding does not explain that: look for a fused kernel or NumPy code"
            elif gap > MOST_ROUNDING:
                advice = "that is too much rounding to see past: check it in float64"
            else:
                continue
            if not (quantity == "loss" and saturates(Context(findings, outcome), side)):
                findings.undecided = findings.undecided or (
                    f"{findings.titles[side]}'s {quantity}: its real run is {gap:.1e} of its size "
                    f"away from the same operations in float64, and {advice}"
                )
    return found


def saturates(context: Context, side: int) -> bool:
    """Reports a loss that takes probabilities which its dtype has rounded to 0 or 1."""
    endings = read_endings(context)
    if not (endings and getattr(endings[side].head.loss, "inputs", "") == "probabilities"):
        return False
    a, b = (float(r.recording.real[r.recording.loss or 0].sum()) for r in context.replays)
    cause, side = miswired(context, endings)
    context.add("loss", loss_place(context), cause, Measure("loss", math.inf, (), b, a), side)
    return True
