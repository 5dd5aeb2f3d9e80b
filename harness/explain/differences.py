"""A convention's example, run live: the two built-ins apart, and then made to agree."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..conventions import Convention
from ..names import PORTS
from ..pieces import KINDS
from ..siblings import reference as ref
from ..spelling import Code
from .live import Runner, ask
from .trial import Results, Trial

OTHER = dict(zip(PORTS, reversed(PORTS), strict=True))


def trial_of(convention: Convention, side: str) -> Trial:
    """The convention's example, on the reference piece that has this side's options."""
    way = convention.way(side)
    piece = KINDS[convention.kinds[0]](**convention.shared | way.options)
    if isinstance(piece, ref.Optimizer):
        only = ""
    elif isinstance(piece, ref.Loss):
        only = {"output": "loss", "gradient": "output gradient"}[convention.shows]
    else:
        only = {"gradient": "input gradient"}.get(convention.shows, convention.shows)
    x, target, rates, dtype = convention.x, convention.target, convention.rates, convention.dtype
    return Trial(piece, x, target, rates=rates, dtype=dtype, only=only)


@dataclass
class Attempt:
    """One framework on a convention's example."""

    builtin: str
    results: Results
    change: Code  # what gives the other framework's results
    changed_results: Results


def attempt(side: str, convention: Convention) -> Iterator[Attempt | None]:
    if side == "reference":
        yield None
        return
    builtin = convention.way(side).code
    own, other = trial_of(convention, side), trial_of(convention, OTHER[side])
    change = other.code(side)
    yield Attempt(builtin, own.run(side, builtin), change, other.run(side, change.text))


@dataclass
class Difference:
    convention: Convention
    attempts: dict[str, Attempt]

    @classmethod
    def measure(cls, runner: Runner, convention: Convention) -> "Difference":
        answers = ask(runner, attempt, convention)
        return cls(convention, {side: answers[side] for side in PORTS})

    def as_stated(self, side: str) -> bool:
        """Whether this side's built-in follows its own convention, and not the other side's."""
        results = self.attempts[side].results
        own, other = trial_of(self.convention, side), trial_of(self.convention, OTHER[side])
        return own.gives(results) and not other.gives(results)

    def mended(self, side: str) -> bool:
        """Whether this side, once changed, agrees with the other side's untouched built-in."""
        goal = trial_of(self.convention, OTHER[side])
        both = self.attempts[side].changed_results, self.attempts[OTHER[side]].results
        return all(map(goal.gives, both))

    def best_sides(self) -> list[str]:
        """The side whose change is the plainest, or both."""

        def effort(side: str) -> tuple[int, ...]:
            code = self.attempts[side].change
            return not code.native, code.text.count("gradparity"), "gradparity.build" in code.text

        return [side for side in PORTS if effort(side) == min(map(effort, PORTS))]
