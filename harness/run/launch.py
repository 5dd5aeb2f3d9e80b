"""Starts a case on every side at once."""

from collections.abc import Mapping

from ..cases.case import Case
from ..console import progress
from ..workers import Worker
from .comparison import Comparison
from .plan import Plan
from .play import SLIPPED, play

AHEAD = 1 << 21  # a side may run ahead of the judge by events that hold about this many weights


def run_case(case: Case, dtype: str, pool: Mapping[str, Worker]) -> Comparison:
    plan = Plan(case, dtype)
    size = sum(array.size for layer in case.layers for array in layer.arrays().values())
    ahead = max(1, AHEAD // size)
    ported = {side: worker.stream(play, case, dtype, ahead=ahead) for side, worker in pool.items()}
    streams = {"reference": play("reference", case, dtype)} | ported
    if case.article.slip:
        streams[SLIPPED] = play(SLIPPED, case, dtype)
    with progress(plan.steps, "step") as reached:
        return Comparison(plan, streams, reached)
