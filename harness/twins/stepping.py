"""Carries a comparison from one step to the next."""

from ..recording.recording import Array, Recording, Value, total
from .locate import Locator
from .lockstep import Lockstep
from .pool import Pool
from .results import Outcome, Rules, final, judge_outputs, operations_of, start_of_update
from .rounding import largest

SMALL_STEP = 1e-3  # the most that a weight moves


def carried_over(earlier: Outcome, recordings: list[Recording]) -> list[dict[Value, Array]]:
    """The leaves of a step that the replay of the step before has computed."""
    given, replays = [], (earlier.sweep.first, earlier.sweep.second)
    for new, old, weights in zip(recordings, replays, next_weights(earlier), strict=True):
        given.append({leaf: old[value] for leaf, value in new.carried.items()})
        given[-1] |= {new.weights[name].before: array for name, array in weights.items()}
    return given


def next_weights(outcome: Outcome) -> tuple[dict[str, Array], dict[str, Array]]:
    """What each side goes on from, if not from its own step. The second side takes the first
    side's weights, and a weight with no counterpart is held still."""
    first, second = outcome.sweep.first, outcome.sweep.second
    weights: tuple[dict[str, Array], dict[str, Array]] = {}, {}
    for fault in outcome.faults:
        for own, replay, names in zip(weights, (first, second), fault.weights, strict=True):
            if fault.is_unpaired:
                own |= {name: replay[replay.recording.weights[name].before] for name in names}
    for pair in (*outcome.statistics, *outcome.parameters):
        sums = [total([first[final(w)] for w in term.weights]) for term in pair.first]
        weight, *others = pair.second.weights
        weights[1][weight.name] = total([pair.arrange(sums), *(-second[final(w)] for w in others)])
    return weights


def moves_weights(outcome: Outcome) -> bool:
    """Whether either side's update changed anything. True if there is nothing to change."""
    steps = (
        (replay[final(weight)] != replay[start_of_update(weight)]).any()
        for replay in (outcome.sweep.first, outcome.sweep.second)
        for weight in replay.recording.weights.values()
        if weight.after_update is not None
    )
    return not outcome.parameters or any(steps)


def after_a_small_step(outcome: Outcome, rules: Rules) -> Outcome | None:
    """Weights that look alike were paired by their gradients. If each gradient is in its right
    place, the outputs still agree after a step along them. None if no weights look alike."""
    pairs, sweep = outcome.parameters, outcome.sweep
    steepest = max((largest(pair.second.signal) for pair in pairs), default=0)
    if not steepest or not any(pair.second.looks_alike for pair in pairs):
        return None
    rate, moved = SMALL_STEP / steepest, [dict[Value, Array](), dict[Value, Array]()]
    for pair in pairs:
        for term in pair.first:
            before = term.weights[0].before
            moved[0][before] = sweep.first[before] - rate * term.signal
        before, gradient = pair.second.weights[0].before, pair.second.signal
        gradient = gradient - 2 * outcome.penalties.get(pair, 0) * pair.second.value
        moved[1][before] = sweep.second[before] - rate * gradient
    first = sweep.first.restarted(moved[0])
    pool = Pool(first.run(operations_of(first, "forward")))
    for kind in (Lockstep, Locator):
        stepped = Outcome(kind(pool, sweep.second.restarted(moved[1]), sweep.moves_channels))
        judge_outputs(stepped, rules)
        if not stepped.faults:
            break
    return stepped
