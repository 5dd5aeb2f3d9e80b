"""Decides a pass on its results alone: outputs, statistics, the loss, gradients and updates."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..judge.measure import Measure
from ..recording.recording import Array, Operation, Recording, Value, Weight, total
from .allowance import Formula, step_slack
from .arrangements import likeliest
from .lockstep import Fault, Lockstep, Match, Result
from .outputs import Layouts, output_result, pair_outputs
from .replay import Replay
from .rounding import largest, plainly_equal, relative_gap
from .weights import Pair, Pairing, Term

NOISE = 1e-13  # of the largest gradient, or step, of any weight
PENALTY = "A loss that has an L2 penalty is shown with it, and one with weight decay without."


@dataclass
class Rules:
    """What holds for every pass of a check."""

    layouts: Layouts
    titles: tuple[str, str]
    has_losses: bool
    statistics: tuple[Collection[str], Collection[str]]  # the weights that inference reads


@dataclass
class Outcome:
    sweep: Lockstep
    outputs: dict[tuple[str, str], Match] = field(default_factory=dict)
    statistics: list[Pair] = field(default_factory=list)
    parameters: list[Pair] = field(default_factory=list)
    penalties: dict[Pair, float] = field(default_factory=dict)  # the second side's excess l2
    ended_early: bool = True

    @property
    def faults(self) -> list[Fault]:
        return self.sweep.faults


def judge_pass(sweep: Lockstep, rules: Rules, to_the_end: bool) -> Outcome:
    """Without `to_the_end`, it stops after the first stage that has a miss."""
    outcome, recording = Outcome(sweep), sweep.second.recording
    judge_outputs(outcome, rules)
    shapes_part = any(fault.arrays is None for fault in outcome.faults)
    if shapes_part or (outcome.faults and not to_the_end):
        return outcome
    if recording.task.training:
        judge_statistics(outcome, rules)
    sweep.run(operations_of(sweep.second, "loss", "backward"))
    if recording.task.differentiates:
        judge_gradients(outcome, to_the_end)
    if outcome.faults and not to_the_end:
        return outcome
    if recording.loss is not None:
        judge_loss(outcome)
    if recording.task.update:
        sweep.run(operations_of(sweep.second, "update"))
        judge_updates(outcome)
    outcome.ended_early = False
    return outcome


def operations_of(replay: Replay, *stages: str) -> list[Operation]:
    return [operation for operation in replay.recording.operations if operation.stage in stages]


def judge_outputs(outcome: Outcome, rules: Rules) -> None:
    sweep = outcome.sweep
    sweep.run(operations_of(sweep.second, "forward"))
    for names in pair_outputs(sweep, rules.layouts):
        titles = rules.titles if rules.has_losses else None
        outcome.outputs[names] = sweep.require(output_result(sweep, names, rules.layouts, titles))
    if not outcome.faults:
        judge_draws(outcome)


def judge_draws(outcome: Outcome) -> None:
    """A draw with no counterpart may have changed nothing this time, as a mask that keeps all."""
    sweep, matches = outcome.sweep, outcome.outputs.values()
    shared = {*sweep.draws.taken, *sweep.draws.taken.values()}
    for side, replay in enumerate((sweep.first, sweep.second) if sweep.draws.keeps_guesses else ()):
        ends = [(match.first, match.second)[side][0] for match in matches]
        for draw in (
            replay.recording.stretch(ends, lambda _: False) if replay.recording.draw_count else ()
        ):
            if draw.draws and draw not in shared:
                problem = "no draw on the other side is laid out like it"
                fault = Fault("forward", Measure(draw.name, math.inf, problem=problem), ends=(0, 0))
                fault.stretches[side].append(draw)
                sweep.faults.append(fault)
                return


def pair_up(
    sweep: Lockstep, stage: str, signal: Callable[[int, Weight], Array | None]
) -> list[Pair]:
    """Pairs the weights that have a signal. One that is left over is a fault."""
    terms: list[list[Term]] = [[], []]
    fixed: list[list[Term]] = [[], []]
    for side, replay in enumerate((sweep.first, sweep.second)):
        for weight in replay.recording.weights.values():
            if (found := signal(side, weight)) is not None and found.size:
                terms[side].append(Term((weight,), replay[weight.before], found))
            elif stage == "backward" and replay[weight.before].ndim == 1:
                fixed[side].append(Term((weight,), replay[weight.before], np.zeros(0)))
    pairing = Pairing(terms, fixed, sweep.precision)
    is_stepped = stage == "backward" and sweep.second.recording.task.update  # decay would move it
    signals = (term.signal for side in terms for term in side) if any(pairing.left) else ()
    noise = NOISE * max(map(largest, signals), default=0)
    for side, left in enumerate(pairing.left):
        for term in left:
            if is_stepped or not np.abs(term.signal).max() <= noise:
                what = "its gradient" if stage == "backward" else "its change"
                problem = f"it has no counterpart, and {what} reaches {largest(term.signal):.6g}"
                names = ((), term.names) if side else (term.names, ())
                worst = Measure(term.names[0], math.inf, problem=problem)
                sweep.faults.append(Fault(stage, worst, weights=names))
    return pairing.pairs


def match_of(
    pair: Pair, values: Callable[[Term], Sequence[Value | None]], formula: Formula
) -> Match:
    """The claim that `formula` of each term's `values` is the same on both sides."""
    counts = np.cumsum([0, *(len(values(term)) for term in pair.first)])

    def expected(arrays: Sequence[Array]) -> Array:
        parts = itertools.pairwise(counts)
        return pair.arrange([formula(arrays[start:end]) for start, end in parts])

    first = [value for term in pair.first for value in values(term)]
    return Match(tuple(first), tuple(values(pair.second)), expected, formula)  # type: ignore[arg-type]


def judge_statistics(outcome: Outcome, rules: Rules) -> None:
    sweep = outcome.sweep

    read = [
        {*names, *(weight.name for weight in replay.recording.used_weights())}
        for names, replay in zip(rules.statistics, (sweep.first, sweep.second), strict=True)
    ]

    def change(side: int, weight: Weight) -> Array | None:
        replay = (sweep.first, sweep.second)[side]
        if weight.after_forward is None or weight.name not in read[side]:
            return None
        if replay[weight.after_forward].shape != replay[weight.before].shape:
            return None
        moved = replay[weight.after_forward] - replay[weight.before]
        return moved if moved.any() else None

    outcome.statistics = pair_up(sweep, "statistics", change)
    for pair in outcome.statistics:
        match = match_of(pair, lambda term: [w.after_forward for w in term.weights], total)
        sweep.require(Result("statistics", f"new {pair.names[0][0]}", [match], pair.names))


def trains(weight: Weight, recording: Recording) -> bool:
    """One that the optimizer was not given is as good as frozen."""
    is_stepped = weight.after_update is not None or not recording.task.update
    return weight.gradient is not None and is_stepped


def judge_gradients(outcome: Outcome, to_the_end: bool) -> None:
    sweep, first, second = outcome.sweep, outcome.sweep.first, outcome.sweep.second
    scale = second.recording.loss_scale / first.recording.loss_scale

    def gradient(side: int, weight: Weight) -> Array | None:
        replay = (first, second)[side]
        if not trains(weight, replay.recording):
            return None
        return (
            replay[weight.gradient or 0]
            if side or scale == 1
            else first[weight.gradient or 0] * scale
        )

    for result in input_gradients(sweep):
        sweep.require(result)
    outcome.parameters = pair_up(sweep, "backward", gradient)
    may_penalize = False
    if second.recording.task.update:
        a, b = (replay[replay.recording.loss or 0] for replay in (first, second))
        may_penalize = not plainly_equal(a, b, sweep.precision)
    for pair in reversed(outcome.parameters):
        match = match_of(pair, lambda term: [term.weights[0].gradient], total)
        match = match if scale == 1 else scaled(match, scale)
        matches = [match, penalized(match, pair, sweep)] if may_penalize else [match]
        quantity = f"gradient of {pair.names[0][0]}"
        match = sweep.require(Result("backward", quantity, matches, pair.names))
        if outcome.faults and not to_the_end:
            return
        if match.remark:
            outcome.penalties[pair] = excess_penalty(*sweep.arrays(matches[0]), pair.second.value)
        expected = sweep.arrays(match)[0]
        for weight in pair.second.weights:  # so that the optimizers get the very same gradients
            if weight.gradient is not None:
                sweep.overwrite(weight.gradient, list(match.first), expected)


def scaled(match: Match, factor: float) -> Match:
    return match._replace(expected=lambda arrays: factor * match.expected(arrays))


def excess_penalty(expected: Array, got: Array, weight: Array) -> float:
    size = float(np.vdot(weight, weight))
    return size and float(np.vdot(got - expected, weight)) / size / 2


def penalized(match: Match, pair: Pair, sweep: Lockstep) -> Match:
    """One side's L2 penalty may be the other's weight decay, so it is judged in the update."""

    def expected(arrays: Sequence[Array]) -> Array:
        excess = excess_penalty(*sweep.arrays(match), pair.second.value)
        return match.expected(arrays) + 2 * excess * pair.second.value

    return match._replace(expected=expected, remark=PENALTY)


def input_gradients(sweep: Lockstep) -> list[Result]:
    first, second, results = sweep.first, sweep.second, []
    for b in second.recording.inputs.values():
        twins = sweep.twins[b].first if b in sweep.twins else first.recording.inputs.values()
        sources = [
            (name, a)
            for name, a in first.recording.inputs.items()
            if a in twins and a in first.recording.gradients and first[a].size == second[b].size
        ]
        matches = [
            Match(
                (first.recording.gradients[a][-1],),
                (second.recording.gradients[b][-1],),
                lambda arrays, way=way: way(arrays[0]),  # type: ignore[misc]
            )
            for _, a in (sources if b in second.recording.gradients else ())
            for _, way in likeliest(first[a], second[b], 1e-6)
            if relative_gap(way(first[a]), second[b]) < 1e-6
        ]
        if matches:
            results.append(
                Result("backward", f"gradient of input {sources[0][0]}".strip(), matches)
            )
    return results


def judge_loss(outcome: Outcome) -> None:
    sweep, penalties = outcome.sweep, outcome.penalties.items()
    penalty = sum(l2 * float(np.vdot(p.second.value, p.second.value)) for p, l2 in penalties)
    a, b = sweep.first.recording.loss, sweep.second.recording.loss
    assert a is not None and b is not None
    match = Match((a,), (b,), lambda x: x[0].reshape(()) + penalty, lambda x: x[0].reshape(()))
    slack = 4 * float(np.finfo(sweep.precision).eps) * abs(penalty)
    sweep.require(Result("loss", "loss", [match], slack=slack))


def judge_updates(outcome: Outcome) -> None:
    sweep = outcome.sweep

    def ends(term: Term) -> list[Value]:
        return [value for w in term.weights for value in (final(w), start_of_update(w))]

    def step(arrays: Sequence[Array]) -> Array:
        return total([new - old for new, old in zip(arrays[::2], arrays[1::2], strict=True)])

    pairs = outcome.parameters
    if outcome.faults:  # an optimizer that gets rows could not be given the other side's gradient
        pairs = [
            p for p in pairs if not any(t.weights[0].comes_as_rows for t in (*p.first, p.second))
        ]
    matches = [match_of(pair, ends, step) for pair in pairs]
    steps = [step([sweep.second[value] for value in match.second]) for match in matches]
    # A gradient that is zero but for noise gives a step of noise, whose numbers pair up at random.
    noise = NOISE * max(map(largest, steps), default=0)
    for pair, match, taken in zip(pairs, matches, steps, strict=True):
        slack = noise + step_slack(taken, sweep.second[match.second[0]], sweep.precision)
        sweep.require(Result("update", f"step of {pair.names[0][0]}", [match], pair.names, slack))


def start_of_update(weight: Weight) -> Value:
    return weight.before if weight.after_forward is None else weight.after_forward


def final(weight: Weight) -> Value:
    return start_of_update(weight) if weight.after_update is None else weight.after_update
