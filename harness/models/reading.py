"""A reading is the reference piece that a side's operation is, verified by that side's numbers."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..judge.diagnosis import narrowed, variations
from ..judge.findings import Cause
from ..judge.measure import Measure, worst_of
from ..judge.operations import Operation
from ..judge.slips import Slip, is_a
from ..pieces import Spec, changed, options
from ..siblings import reference as ref


def leaky_corrections(adam: Any, t: int) -> Any:
    betas = (beta + (narrowed(beta.value) - beta.value) for beta in (adam.beta1, adam.beta2))
    return tuple(1 - beta**t for beta in betas)


def leaky_normal(gelu: ref.GELU, x: ref.Array) -> Any:
    if gelu.approximate:
        c, cubic = math.sqrt(2 / math.pi), narrowed(0.044715)
        t = np.tanh(c * (x + cubic * x * x * x))
        return (1 + t) / 2, (1 - t * t) / 2 * c * (1 + 3 * cubic * x * x)
    stretch = narrowed(math.sqrt(0.5)) / math.sqrt(0.5)
    cdf, density = gelu.normal(x * stretch)
    return cdf, density * stretch


# What some built-ins do in float64, which no setting shows.
LEAKS = [
    Slip(
        Cause("float32-betas", "Adam's bias correction uses betas rounded to float32", ""),
        is_a(ref.Adam),
        "corrections",
        leaky_corrections,
    ),
    Slip(
        Cause("float32-gelu", "TensorFlow's GELU rounds one of its constants to float32", ""),
        is_a(ref.GELU),
        "normal",
        leaky_normal,
    ),
    Slip(
        Cause("float32-hard-sigmoid", "the hard sigmoid's slope of 1/6 is rounded to float32", ""),
        is_a(ref.HardSigmoid),
        "backward",
        lambda layer, x, y, dy: layer.backward(x, y, dy * (6 * narrowed(1 / 6))),
    ),
]


@dataclass(frozen=True)
class Reading:
    piece: Any
    leak: Slip | None = None

    @property
    def acting(self) -> Any:
        return self.leak.on(self.piece) if self.leak else self.piece

    def settings(self) -> Spec:
        return options(self.piece) | {"leak": self.leak}

    def having(self, settings: Spec) -> "Reading":
        fields = {name: value for name, value in settings.items() if name != "leak"}
        return Reading(changed(self.piece, **fields), settings.get("leak", self.leak))


def alternatives(guess: Reading, dtype: Any) -> Iterator[Reading]:
    """What an operation may be if it is not what its settings say."""
    others = [guess.having(settings) for settings in variations(guess.piece)]
    if dtype == np.float64:
        floats = {k: v for k, v in options(guess.piece).items() if isinstance(v, float)}
        narrow = [
            (name, narrowed(value)) for name, value in floats.items() if narrowed(value) != value
        ]
        leaks = [None, *(leak for leak in LEAKS if leak.fits(guess.piece))]
        for count in range(len(narrow) + 1):
            for chosen, leak in itertools.product(itertools.combinations(narrow, count), leaks):
                yield guess.having(dict(chosen) | {"leak": leak})
        for other, leak in itertools.product(others, leaks[1:]):
            yield other.having({"leak": leak})
    yield from others
    for one, another in itertools.combinations(variations(guess.piece), 2):
        if isinstance(guess.piece, ref.Optimizer) and all(
            "position" in name for name in one | another
        ):
            yield guess.having(one | another)


def first_that_fits(operations: Sequence[Operation], readings: Iterable[Reading]) -> Reading | None:
    fitting = (r for r in readings if all(op.reproduced_by(r.acting) for op in operations))
    return next(fitting, None)


def failure(operations: Sequence[Operation], piece: Any) -> tuple[Operation, Measure] | None:
    """The first operation whose numbers this piece does not reproduce, and the worst of them."""
    for operation in operations:
        try:
            failed = [m for m in operation.measures(piece) if not m.passed]
        except (ValueError, IndexError):
            failed = [Measure(next(iter(operation.results)), math.inf, problem="the shapes differ")]
        if failed:  # what an optimizer remembers is shown only if the weights do not tell
            return operation, worst_of([m for m in failed if "'s " not in m.quantity] or failed)
    return None
