"""Turns two recordings into the numbers for each of the target's weights, or says why it cannot."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ...errors import BadInput
from ...names import abridged, listed
from ...recording.recording import Array, Recording, Value
from ...twins.replay import Replay
from ...twins.rounding import relative_gap
from .differences import has_twin_result, is_cut_otherwise, plain_call
from .flow import Flow, Run
from .links import Link, cuts
from .search import Search
from .stand_ins import added, recurrent, summed
from .trials import CLEARLY, FELT

Recordings = tuple[Recording, Recording]
Names = tuple[set[str], set[str]]  # of each side's weights


@dataclass
class Plan:
    links: list[Link] = field(default_factory=list)
    # On each side, the weights that count as a part of another, and that other.
    sums: tuple[dict[str, str], dict[str, str]] = field(default_factory=lambda: ({}, {}))
    constants: Names = field(default_factory=lambda: (set(), set()))
    agrees: bool = False
    differences: int = 0

    def covered(self, side: int) -> set[str]:
        parts = (link.target if side else link.source for link in self.links)
        return {*(part.name for part in parts), *self.sums[side]}

    def numbers(self, source: Recording, target: Recording) -> dict[str, Array]:
        """A sum is split as the whole and zero."""
        own, found = Replay(source, "float64"), dict[str, Array]()

        def held(name: str) -> Array:
            value = source.weights[name].before
            return own.run(source.stretch([value], lambda _: False))[value]

        def zeros(name: str) -> Array:
            value = target.weights[name].before
            return np.zeros(target.shapes[value], target.dtypes[value])

        addends = {first: second for second, first in self.sums[0].items()}
        for link in self.links:
            ours, theirs = link.source.name, link.target.name
            array = held(ours)
            if ours in addends:
                array = added(array.astype(float), held(addends[ours]))
            found[theirs] = link.carried(array, found[theirs] if theirs in found else zeros(theirs))
        arrays = found | {name: zeros(name) for name in self.sums[1]}
        return {name: np.array(array) for name, array in arrays.items()}  # the two may share memory


def leading_to(recording: Recording, ends: Iterable[Value]) -> set[str]:
    """The weights that these values depend on."""
    read = {v for op in recording.stretch(ends, lambda _: False) for v in op.inputs}
    return {name for name, weight in recording.weights.items() if weight.before in read}


def used(recording: Recording) -> set[str]:
    return leading_to(recording, recording.outputs.values())


def possible_constants(recordings: Recordings) -> Iterator[Names]:
    """A buffer may be a mask or table that the other side computes, or a weight like any other."""
    sizes = []
    for recording in recordings:
        in_layers = {held.name for call in recording.calls for held in call.weights.values()}
        weights = (recording.weights[name] for name in used(recording) - in_layers)
        sizes.append({w.name: recording.size(w.before) for w in weights if not w.trainable})
    alone = [
        {name for name, size in own.items() if size not in other.values()}
        for own, other in (sizes, sizes[::-1])
    ]
    ways: list[Names] = [(set(), set()), (alone[0], alone[1]), (set(sizes[0]), set(sizes[1]))]
    yield from (way for place, way in enumerate(ways) if way not in ways[:place])


def plan_inference(recordings: Recordings, moves_channels: bool) -> Plan:
    plans, errors = [], []
    for constants in possible_constants(recordings):
        start = Plan(constants=constants)
        try:
            plans.append(extended(start, recordings, used(recordings[1]), moves_channels))
        except BadInput as error:
            errors.append(error)
            continue
        if plans[-1].agrees:
            return plans[-1]
    if not plans:
        raise errors[0]
    return plans[0]


def extended(
    start: Plan, recordings: Recordings, wanted: Collection[str], moves_channels: bool
) -> Plan:
    """The plan with a source for each of the `wanted` weights too."""

    def flows() -> list[Flow]:
        return [Flow(*each) for each in zip(recordings, start.constants, strict=True)]

    source, target = flows()
    sums = start.sums[0] | summed(source, target), start.sums[1] | summed(target, source)
    try:
        return searched(replace(start, sums=sums), Search(source, target, moves_channels), wanted)
    except BadInput:
        if sums != start.sums:  # two may add up on both sides, and the spare one be another
            with contextlib.suppress(BadInput):
                source, target = flows()
                return searched(start, Search(source, target, moves_channels), wanted)
        raise


def searched(start: Plan, search: Search, wanted: Collection[str]) -> Plan:
    flows, sums, weights = (
        (search.source, search.target),
        start.sums,
        search.target.recording.weights,
    )
    for flow, own in zip(flows, sums, strict=True):
        for name in own.keys() & flow.uses.keys():
            flow.put(name, np.zeros(flow.shape(name)))
            flow.settle(name)
    absent = []
    for link in start.links:
        if link.source.name in flows[0].uses and link.target.name in flows[1].uses:
            search.accept(link)
        else:
            absent.append(link)
    search.run(wanted)
    plan = Plan(absent + search.links, sums, start.constants, False, len(search.rejoined))
    done = plan.covered(1) | start.constants[1]
    aliases = {weights[name].before for name in done}
    unmet = {name for name in wanted if weights[name].before not in aliases}
    if missing := unmet | (flows[1].blank & set(wanted)):
        raise BadInput(no_source(search, missing))
    plan.agrees = search.agrees()
    for name, rivals in search.doubts.items():
        if not (plan.agrees and shows_in_outputs(search.target, name)):
            raise BadInput(
                f"the target's {name} may come from {' or '.join(rivals)}, and nothing that "
                "follows confirms one of them"
            )
    if not plan.agrees:
        require_no_doubt(search, start.constants[1])
    if not (plan.agrees or start.links):
        require_nothing_left(search)
    return plan


def no_source(search: Search, missing: set[str]) -> str:
    source, target = search.source, search.target
    theirs = next((name for name in search.next_weights() if name in missing), min(missing))
    others = [name for name in target.recording.weights if name in missing and name != theirs]
    rest = f" Also without a source: {abridged(others, 8)}." if others else ""
    alike = [name for name in source.ready() if source.size(name) == target.size(theirs)]
    calls = [plain_call(source, alike[0]) if alike else None, plain_call(target, theirs)]
    if calls[0] and calls[1] and calls[0].weights.keys() != calls[1].weights.keys():
        a, b = (f"{call.name} has {', '.join(call.weights)}" for call in calls if call)
        return f"{a}, but {b}, so {theirs} has no sure source.{rest}"
    if alike:
        return (
            f"the target's {theirs} cannot be confirmed to come from {abridged(alike)}, or from "
            "any other weight: the two layers compute different things, or x is too small to "
            f"reach it, as a sequence of one step is.{rest}"
        )
    for ours in source.ready():
        if source.is_matrix(ours) == target.is_matrix(theirs):
            return (
                f"{ours} is {source.shape(ours)}, but {theirs} is {target.shape(theirs)}, so it "
                f"has no source.{rest}"
            )
    return f"only the target has {theirs}, so it has no source.{rest}"


def require_no_doubt(search: Search, constants: set[str]) -> None:
    """Only outputs that agree can settle these."""
    source, target = search.source, search.target
    steps = set(recurrent(source)), set(recurrent(target))  # these are cut step by step
    for link in search.links:
        ours, theirs = link.source.name, link.target.name
        is_recurrent = len(target.uses[theirs]) > 2 and theirs in target.factors
        has_gates = is_recurrent and (cuts(source, ours) or cuts(target, theirs))
        can_be_seen = not (source.hidden_depth or target.hidden_depth)
        has_order = has_gates and can_be_seen and is_fed_back(target, theirs)
        if has_order and not has_twin_result(source, target, link):
            raise BadInput(
                f"the order of the gates in the target's {theirs} cannot be confirmed, since "
                f"that layer computes something else than the one with {ours}"
            )
        is_plain = theirs in target.factors and ours not in steps[0] and theirs not in steps[1]
        if is_plain and is_cut_otherwise(source, target, link):
            raise BadInput(
                f"the order of the features in the target's {theirs} cannot be confirmed, since "
                f"its result is cut up in another way than that of {ours}"
            )
    if constants:
        raise BadInput(f"only the target has {listed(sorted(constants))}, so it has no source")


def shows_in_outputs(flow: Flow, name: str) -> bool:
    """Outputs that agree say nothing of a matrix that hardly moves them."""
    run = Run(flow, name, -flow.held(name))
    gaps = (relative_gap(run.until(v), flow[v]) for v in flow.recording.outputs.values())
    return name not in flow.factors or any(gap > CLEARLY * FELT for gap in gaps)


def is_fed_back(flow: Flow, name: str) -> bool:
    """Whether a weight's last use follows from its first."""
    first, last = flow.uses[name][0], flow.uses[name][-1]
    return first in flow.recording.stretch(last.outputs, lambda v: v < first.outputs[0])


def require_nothing_left(search: Search) -> None:
    """A source's weight may be left over only for an output that the target does not return."""
    source, outputs = search.source, search.source.recording.outputs.values()
    left = source.blank | set(search.part_given())
    needs = [leading_to(source.recording, [value]) & left for value in outputs] if left else []
    spare = max(len(outputs) - len(search.target.recording.outputs), 0)
    if sum(map(bool, needs)) > spare:
        names = [name for name in source.uses if any(name in each for each in needs)]
        raise BadInput(f"only the source has {abridged(names, 8)}")
