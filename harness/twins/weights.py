"""Pairs the two sides' weights, number by number.

Two numbers are a pair if they are equal and play the same part. That part shows in their signal:
a parameter's gradient, or the change in a running statistic. It tells fresh biases apart, and
follows a weight that is transposed, reordered, cut up, or held as the sum of two.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..recording.recording import Array, Weight
from .arrangements import Arrangement, sample_gaps, transpositions
from .pool import NEAR, norm
from .rounding import plainly_equal, relative_gap, sample_places

SAME_PART = 1e-3  # signals nearer than this are taken to play the same part, and then judged


@dataclass(eq=False)
class Term:
    """A weight, or several that only ever count as their sum, as an LSTM's two biases do."""

    weights: tuple[Weight, ...]
    value: Array
    signal: Array

    @cached_property
    def norms(self) -> tuple[float, float]:
        return norm(self.value), norm(self.signal)

    @cached_property
    def looks_alike(self) -> bool:
        """Whether its values are too few to tell it from others, as a fresh bias's are."""
        sample = self.value.flat[sample_places(self.value.size)]
        return len(set(sample.tolist())) <= len(sample) / 2 or len(sample) == 1

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(weight.name for weight in self.weights)


@dataclass(eq=False)
class Pair:
    first: list[Term]
    second: Term
    arrange: Callable[[Sequence[Array]], Array]  # from an array for each of `first` to `second`'s

    @property
    def names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return tuple(name for term in self.first for name in term.names), self.second.names


class Pairing:
    def __init__(self, terms: list[list[Term]], fixed: list[list[Term]], precision: str) -> None:
        """Each side's `fixed` weights have no signal, but may be part of a sum."""
        self.precision, self.pairs = precision, list[Pair]()
        self.left = [list(side) for side in terms]  # the terms with no pair
        self.pair_whole(self.plays_the_same_part)
        if any(self.left) and self.join_sums():
            self.pair_whole(self.plays_the_same_part)
        if all(self.left) and self.join_fixed(fixed):
            self.pair_whole(self.plays_the_same_part)
        if all(self.left) and not self.pair_pieces(SAME_PART):
            self.pair_whole(lambda a, b, way: True)  # a faulty signal is for the caller to find
            self.pair_pieces(np.inf)
        order = {weight: place for place, term in enumerate(terms[1]) for weight in term.weights}
        self.pairs.sort(key=lambda pair: order[pair.second.weights[0]])

    def plays_the_same_part(self, a: Term, b: Term, way: Arrangement) -> bool:
        return not b.looks_alike or relative_gap(way(a.signal), b.signal) < SAME_PART

    def pair_whole(self, accepts: Callable[[Term, Term, Arrangement], bool]) -> None:
        by_size: dict[int, list[Term]] = {}
        for a in self.left[0]:
            by_size.setdefault(a.value.size, []).append(a)
        near = NEAR[self.precision]
        for b in list(self.left[1]):
            others = by_size.get(b.value.size, [])
            equal = [a for a in others if abs(a.norms[0] - b.norms[0]) <= near * b.norms[0]]
            equal.sort(key=lambda a: abs(a.norms[1] - b.norms[1]))
            for a, way in self.ways(equal[:16], b):
                if plainly_equal(way(a.value), b.value, self.precision) and accepts(a, b, way):
                    self.pairs.append(Pair([a], b, lambda arrays, way=way: way(arrays[0])))  # type: ignore[misc]
                    for terms, term in ((others, a), (self.left[0], a), (self.left[1], b)):
                        terms.remove(term)
                    break

    def ways(self, others: list[Term], b: Term) -> list[tuple[Term, Arrangement]]:
        """The few transpositions that fit b's values, with the likest signal first."""
        found = []
        for a in others:
            ways = transpositions(a.value.shape, b.value.shape)[0]
            fits = sample_gaps(a.value, b.value) <= NEAR[self.precision]
            gaps = sample_gaps(a.signal, b.signal)
            if gaps[fits].min(initial=np.inf) > SAME_PART and a.norms[1] and b.norms[1]:
                gaps = SAME_PART + sample_gaps(a.signal / a.norms[1], b.signal / b.norms[1])
            found += [(gaps[place], a, ways[place]) for place in np.flatnonzero(fits)]
        return [(a, way) for _, a, way in sorted(found, key=lambda entry: entry[0])[:3]]

    def join_sums(self) -> bool:
        """Joins each term that is left over with any on its side that has the very same signal."""
        joined = False
        for side, left in enumerate(self.left):
            for term in list(left):
                pairs = {(p.second if side else p.first[0]): p for p in self.pairs}
                others = (other for other in (*left, *pairs) if other is not term)
                other = next((o for o in others if self.has_same_signal(term, o)), None)
                if term not in left or other is None:
                    continue
                if other in pairs:
                    self.pairs.remove(pairs[other])
                    self.left[0] += pairs[other].first
                    self.left[1].append(pairs[other].second)
                left[left.index(other)] = Term(
                    other.weights + term.weights, other.value + term.value, term.signal
                )
                left.remove(term)
                joined = True
        return joined

    def join_fixed(self, fixed: list[list[Term]]) -> bool:
        """Joins a term with a frozen weight, where their sum is a term of the other side's."""
        joined = False
        for left, others, frozen in zip(self.left, self.left[::-1], fixed, strict=True):
            for (place, term), other in itertools.product(enumerate(left), others):
                for rest in frozen if self.has_same_signal(term, other) else ():
                    fits = rest.value.shape == term.value.shape and rest.value.any()
                    if fits and plainly_equal(term.value + rest.value, other.value, self.precision):
                        left[place] = Term(
                            term.weights + rest.weights, term.value + rest.value, term.signal
                        )
                        joined = True
        return joined

    def has_same_signal(self, a: Term, b: Term) -> bool:
        is_alike = a.signal.shape == b.signal.shape and np.isclose(a.norms[1], b.norms[1], 1e-9, 0)
        return bool(is_alike and a.norms[1]) and relative_gap(a.signal, b.signal) < 1e-9

    def pair_pieces(self, within: float) -> bool:
        """Sorts all the numbers that are left, by value and then by signal, and pairs them off."""
        terms = [held_by(self.left[0], self.left[1]), held_by(self.left[1], self.left[0])]
        for is_kept in (lambda term: term.signal.any(), lambda term: not term.looks_alike):
            if len({sum(term.value.size for term in side) for side in terms}) > 1:
                terms = [list(filter(is_kept, side)) for side in terms]
        if not all(terms):
            return False
        values = [np.concatenate([term.value.ravel() for term in side]) for side in terms]
        signals = [np.concatenate([term.signal.ravel() for term in side]) for side in terms]
        if values[0].size != values[1].size:
            return False
        sources = np.empty(values[1].size, int)
        sources[np.lexsort((signals[1], values[1]))] = np.lexsort((signals[0], values[0]))
        if not np.array_equal(values[0][sources], values[1]):
            return False
        if relative_gap(signals[0][sources], signals[1]) > within:
            return False
        ends = itertools.accumulate(term.value.size for term in terms[1])
        for term, end in zip(terms[1], ends, strict=True):
            self.pairs.append(gathered(terms[0], term, sources[end - term.value.size : end]))
        self.left = [
            [t for t in left if t not in used] for left, used in zip(self.left, terms, strict=True)
        ]
        return not all(self.left)


def held_by(terms: list[Term], others: list[Term]) -> list[Term]:
    """The terms whose numbers, going by a sample, are among the others'."""
    if not terms or not others:
        return []
    known = np.sort(np.concatenate([other.value.ravel() for other in others]))

    def is_held(term: Term) -> bool:
        sample = term.value.flat[sample_places(term.value.size)]
        return bool(
            (known[np.minimum(np.searchsorted(known, sample), len(known) - 1)] == sample).all()
        )

    return list(filter(is_held, terms))


def gathered(terms: list[Term], second: Term, sources: Array) -> Pair:
    """`sources` has each of `second`'s numbers by its place in all the terms, laid end to end."""
    sizes = np.array([term.value.size for term in terms])
    owners = np.searchsorted(sizes.cumsum(), sources, side="right")
    used = np.bincount(owners, minlength=len(terms)) > 0
    places = sources - np.where(used, 0, sizes).cumsum()[owners]

    def arrange(arrays: Sequence[Array]) -> Array:
        return np.concatenate([a.ravel() for a in arrays])[places].reshape(second.value.shape)

    return Pair(list(itertools.compress(terms, used)), second, arrange)
