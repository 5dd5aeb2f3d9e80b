"""Finds a source for each of the target's weights, in the order in which the data meets them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from ...recording.recording import Array, Operation, Recording, Value
from ...twins.outputs import is_position
from .differences import Entry, are_alike, entry, input_of, links_by_role, mend_drift, plain_call
from .flow import Flow, Run
from .links import MOST_PARTS, Link, Part, arrangements, cuts, is_gate, parts
from .stand_ins import stand_in
from .trials import CLEARLY, FELT, ROUNDING, Contest, Lookout, Trial, output_gap

Offer = tuple[str, Operation | None]  # a source's weight, and which later use of it is meant


@dataclass
class Choice:
    links: list[Link]
    rivals: list[str] = field(default_factory=list)  # that only the outputs can still rule out


class Search:
    def __init__(self, source: Flow, target: Flow, moves_channels: bool) -> None:
        self.source, self.target, self.moves_channels = source, target, moves_channels
        self.outputs = paired_outputs(source.recording, target.recording)
        self.rng, self.stand_ins = np.random.default_rng(0), dict[str, Array]()
        self.links: list[Link] = []
        self.given: dict[str, list[Part]] = defaultdict(list)  # of each source weight
        self.filled: dict[str, list[Part]] = defaultdict(list)  # of each target weight
        self.doubts: dict[
            str, list[str]
        ] = {}  # a target's weight, and the sources that it may have
        self.rejoined: list[str] = []  # the target's weights at or before which the sides differ
        self.inputs: dict[Value, bool] = {}  # of the target's layers, and whether each has drifted

    def run(self, wanted: Collection[str]) -> None:
        """Goes on until the `wanted` weights have their sources, or no more can be found."""
        while not self.target.blank.isdisjoint(wanted):
            for name in self.target.ready():
                if (value := input_of(self.target, name)) is not None and value not in self.inputs:
                    self.inputs[value] = mend_drift(self.source, self.target, value)
            choice = self.by_twins(matrices_first=True)
            if choice is None or choice.rivals:
                choice = self.past_a_difference(self.with_the_same_input) or choice
            choice = choice or self.by_twins() or self.by_wider_search()
            choice = choice or self.past_a_difference(self.by_role)
            if choice is None:
                return
            for link in choice.links:
                self.accept(link)
                if choice.rivals:
                    self.doubts[link.target.name] = choice.rivals

    def accept(self, link: Link) -> None:
        ours, theirs = link.source.name, link.target.name
        self.links.append(link)
        if link.use is None:
            self.source.put(ours, self.offered(link.source))
            self.given[ours].append(link.source)
        self.target.put(theirs, link.carried(self.source.held(ours), self.target.held(theirs)))
        self.filled[theirs].append(link.target)
        for flow, name, done in (self.source, ours, self.given), (self.target, theirs, self.filled):
            if sum(part.size for part in done[name]) >= flow.size(name):
                flow.settle(name)

    def offered(self, part: Part) -> Array:
        """The source's weight with stand-in numbers in this part."""
        if part.name not in self.stand_ins:
            self.stand_ins[part.name] = stand_in(self.source, part.name, self.rng)
        return part.filled(self.source.held(part.name), part.of(self.stand_ins[part.name]))

    def next_weights(self, looks_ahead: bool = False) -> Iterator[str]:
        """The target's, with each layer's matrices before its vectors."""
        names, target = self.target.ready(looks_ahead), self.target
        calls = dict.fromkeys(target.uses[name][0].place.call for name in names)
        for call in calls:
            own = [name for name in target.by_call[call] if name in names]
            yield from sorted(own, key=lambda name: not target.is_matrix(name))

    def offers(self, looks_ahead: bool = False) -> list[Offer]:
        return [(name, None) for name in self.source.ready(looks_ahead)]

    def by_twins(self, matrices_first: bool = False) -> Choice | None:
        """A choice that leaves a doubt waits, since another may take its rival away. Where a
        layer's matrix has no twins, its input may differ, and a bias could fit by chance."""
        doubtful, offers, failed = None, self.offers(), set()
        for name in self.next_weights():
            if (call := self.target.uses[name][0].place.call) in failed:
                continue
            choice = self.choose(name, offers)
            if choice is None and matrices_first and name in self.target.factors:
                failed.add(call)
            if choice and not choice.rivals:
                return choice
            doubtful = doubtful or choice
        return doubtful

    def by_wider_search(self) -> Choice | None:
        """Rarer orders, sums in another order, tied weights, and tables of another length."""
        for name in self.source.ready():
            if self.given[name]:  # what is left of it may be rows that nothing reads
                self.source.settle(name)
                if choice := self.by_twins():
                    return choice
        offers = self.offers(looks_ahead=True) + list(self.later_uses())
        offers += [(name, None) for name in self.part_given() if (name, None) not in offers]
        for name in self.next_weights(looks_ahead=True):
            if choice := self.choose(name, offers, is_wide=True):
                return choice
        for name in self.next_weights():
            if self.may_be_idle(name) and (choice := self.choose(name, offers, is_idle=True)):
                return choice
        return None

    def may_be_idle(self, name: str) -> bool:
        """A matrix that has no effect has merely not been reached."""
        return name not in self.target.factors

    def part_given(self) -> list[str]:
        recent = dict.fromkeys(link.source.name for link in self.links[-4 * MOST_PARTS :])
        return [n for n in recent if sum(p.size for p in self.given[n]) < self.source.size(n)]

    def later_uses(self) -> Iterator[Offer]:
        """Of the weights that have a partner, and that the data has met again in another layer."""
        source = self.source
        for name, uses in source.uses.items():
            if len(uses) > 1 and name not in source.blank and self.given[name]:
                firsts = {use.place.call: use for use in reversed(uses)}
                for use in firsts.values():
                    if use is not uses[0] and source.known.issuperset(use.outputs):
                        yield name, use

    def links_to(self, name: str, offer: Offer, is_wide: bool) -> Iterator[Link]:
        source, target, (other, use) = self.source, self.target, offer
        sizes = [min(source.size(other), target.size(name))]
        is_far = max(source.size(other), target.size(name)) > MOST_PARTS * sizes[0]
        if (is_far or (other in source.factors) != (name in target.factors)) and not is_wide:
            return
        counts = sorted(cuts(source, other) & cuts(target, name))
        sizes += (sizes[0] // count for count in counts if sizes[0] % count == 0)
        for size in sizes:
            free = parts(name, target.shape(name), size, self.filled[name])
            offered = parts(other, source.shape(other), size, [] if use else self.given[other])
            if size < sizes[0]:
                free = [part for part in free if is_gate(target, part)]
                offered = [part for part in offered if is_gate(source, part)]
            firsts = {part.axis: part for part in reversed(free)}
            for ours in offered:
                for theirs in reversed(firsts.values()):
                    for way in arrangements(source, ours, theirs, is_wide):
                        yield Link(ours, theirs, way, use)

    def source_run(self, link: Link) -> Run:
        source, name = self.source, link.source.name
        if link.use is None:
            return Run(source, name, self.offered(link.source))
        run, call = Run(source, name, source.held(name), link.use), link.use.place.call
        layer = [op for op in source.after(link.use) if op.place.call is call]
        read = {n for op in layer for v in op.inputs for n in source.made_of.get(v, ())}
        linked = {e.source.name for e in self.links if e.use and e.use.place.call is call}
        run.leave_blank(read - linked - {name}, layer)
        return run

    def choose(
        self, name: str, offers: list[Offer], is_wide: bool = False, is_idle: bool = False
    ) -> Choice | None:
        """If the weight `is_idle`, as a key's bias is, it is enough that it keeps the twins."""
        source, target = self.source, self.target
        links = [link for offer in offers for link in self.links_to(name, offer, is_wide)]
        links.sort(key=lambda link: (-link.target.size, -likeness(link.source.name, name)))
        if not links:
            return None
        lookouts, trials = dict[tuple[Part, Operation | None], Lookout](), []
        for link in links:
            ours, key = link.source.name, (link.source, link.use)
            if key not in lookouts:
                lookouts[key] = Lookout(self.source_run(link))
            array = link.carried(lookouts[key].run.values[source.place(ours)], target.held(name))
            trials.append(Trial(link, lookouts[key], Run(target, name, array)))
        is_cut = any(link.target.size < target.size(name) for link in links)
        contest = Contest(trials, Run(target, name, target.held(name)), self.outputs, is_cut)
        best = contest.run(source, is_wide)
        if is_idle:
            best = [trial for trial in best if trial.is_idle()]
            best = [trial for trial in best if trial.twins == max(t.twins for t in best)]
        if not (best and (is_idle or best[0].evidence)):
            return None
        link = best[0].link
        tied = [trial.link.source for trial in best if trial.link.target == link.target]
        rivals = list(dict.fromkeys(part.name for part in tied))
        return Choice([link], rivals if len(rivals) > 1 and not contest.has_joined else [])

    def past_a_difference(self, choose: Callable[[str], Choice | None]) -> Choice | None:
        for name in self.next_weights():
            if choice := choose(name):
                self.rejoined.append(name)
                return choice
        return None

    def entry(self, ours: str, theirs: str) -> Entry | None:
        return entry(self.source, ours, self.target, theirs, self.moves_channels)

    def with_the_same_input(self, name: str) -> Choice | None:
        """Gives the target's layer the input of a source's layer, the nearest first."""
        offers: dict[Value, list[Offer]] = {}
        entries: dict[Value, Entry] = {}
        for offer in self.offers():
            if any(self.links_to(name, offer, False)) and (found := self.entry(offer[0], name)):
                entries[found.source] = found
                offers.setdefault(found.source, []).append(offer)
        ranked = sorted(entries.values(), key=lambda found: found.gap)
        if any(found.is_twin for found in ranked):
            return None
        for found in ranked:
            own = self.target[found.value]
            self.target.overwrite(found.value, found.numbers)
            if choice := self.choose(name, offers[found.source]):
                ours = choice.links[0].source.name
                close = [e for e in ranked if e is not found and not is_nearer(found.gap, e.gap)]
                others = [other for e in close for other, _ in offers[e.source]]
                rivals = [n for n in others if self.source.shape(n) == self.source.shape(ours)]
                return Choice(choice.links, [ours, *rivals] if rivals else choice.rivals)
            self.target.overwrite(found.value, own)
        return None

    def by_role(self, name: str) -> Choice | None:
        """A known layer that itself differs, as in its stride, has no twins to show its layout."""
        if (call := plain_call(self.target, name)) is None or self.filled[name]:
            return None
        ranked = []
        for other, ours in {plain_call(self.source, n): n for n in self.source.ready()}.items():
            if other and are_alike(other, call) and not self.given[ours]:
                found = self.entry(ours, name)
                is_flat = call.x is not None and len(self.target.recording.shapes[call.x]) < 3
                links = list(links_by_role(self.source, other, self.target, call))
                if links and not (found and found.is_reordered and is_flat):
                    ranked.append((found.gap if found else np.inf, links))
        if not ranked:
            return None
        (gap, links), *others = sorted(ranked, key=lambda each: each[0])
        rivals = [each[0].source.name for other, each in others if not is_nearer(gap, other)]
        return Choice(links, [links[0].source.name, *rivals] if rivals else [])

    def agrees(self) -> bool:
        """Whether the two give the same outputs on the stand-in numbers, with no help."""
        source, target = self.source, self.target
        theirs = list(dict.fromkeys(target.recording.outputs.values()))
        ours = list(dict.fromkeys(source.recording.outputs.values()))
        same, values = 0, {value: target[value] for value in theirs}
        if any(self.inputs.values()) and not self.rejoined:
            values |= target.replay.rerun(target.recording.stretch(theirs, lambda _: False))
        for value in () if self.rejoined else theirs:
            others = [self.outputs[value]] if value in self.outputs else ours
            same += any(output_gap(source[other], values[value]) < FELT for other in others)
        return same >= max(min(len(ours), len(theirs)), 1)


def is_nearer(gap: float, other: float) -> bool:
    return min(CLEARLY * gap + ROUNDING, 2 * gap + 0.1) < other


def likeness(a: str, b: str) -> int:
    """How many words two names share. It only settles a tie."""
    words = [set(re.findall(r"[a-z]+\d*", name.lower())) for name in (a, b)]
    return len(words[0] & words[1]) + (a == b)


def paired_outputs(source: Recording, target: Recording) -> dict[Value, Value]:
    """The source's output for each of the target's, where names or positions say."""
    ours, theirs = source.outputs, target.outputs
    is_in_order = len(ours) == 1 or all(map(is_position, [*ours, *theirs]))
    if len(ours) == len(theirs) and is_in_order:
        return dict(zip(theirs.values(), ours.values(), strict=True))
    return {theirs[name]: ours[name] for name in theirs if name in ours and not is_position(name)}
