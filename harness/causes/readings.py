"""Readings, each the reference piece that some operations are, and how two of them differ."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import conventions
from ..judge.diagnosis import narrowed, variations
from ..judge.findings import Cause
from ..judge.slips import Slip, is_a
from ..pieces import Spec, changed, options
from ..siblings import ports
from ..siblings import reference as ref
from ..twins.rounding import PLAIN, relative_gap

CROPPING = ("padding", "output_padding")
# Options that only mean something together, the most telling first.
TOGETHER = [
    ("eps_position", "eps"),
    ("reduction", "scale"),
    ("clip", "clip_limit", "clip_offset"),
    ("l2", "decay", "weight_decay", "l2_on"),
    ("size", "stride"),
    ("mode", "align"),
    CROPPING,
]


def leaky_corrections(adam: Any, t: int) -> Any:
    return tuple(1 - narrowed(beta) ** t for beta in (adam.beta1, adam.beta2))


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


def alternatives(guess: Reading, precision: str) -> Iterator[Reading]:
    """What an operation may be if it is not what its settings say."""
    others = [guess.having(settings) for settings in variations(guess.piece)]
    if precision == "float64":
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


def fits(expected: ref.Array, got: ref.Array, precision: str) -> bool:
    """Whether a reading reproduces a side's numbers."""
    return relative_gap(np.asarray(expected), np.asarray(got)) <= 4 * PLAIN[precision]


def groups(a: Spec, b: Spec) -> list[list[str]]:
    differing = [name for name in a if a[name] != b[name]]
    together = [group for group in TOGETHER if group != CROPPING or "output_padding" in a]
    found = [[name for name in group if name in differing] for group in together]
    rest = [[name] for name in differing if not any(name in group for group in together)]
    return [group for group in rest + found if group]


def differences(
    settings: Sequence[tuple[Spec, Spec]], matters: Callable[[int, Spec], bool]
) -> list[list[str]]:
    """The groups of options that differ and that change the numbers.

    `settings[side]` holds that side's options, and the other's as they would be in its place.
    `matters(side, changes)` tries the changes on that side's numbers.
    """
    for side in (1, 0):
        own, other = settings[side]
        differing = groups(own, other)
        everything = [name for group in differing for name in group]
        if differing and matters(side, {name: other[name] for name in everything}):
            singly = (g for g in differing if matters(side, {name: other[name] for name in g}))
            return list(singly) or [everything]
    return []


def cause_of(names: list[str], a: Reading, b: Reading, titles: tuple[str, str]) -> Cause:
    """With no fix yet."""
    if names == ["leak"]:
        leak: Any = a.leak or b.leak
        return leak.cause._replace(text=f"in {titles[b.leak is not None]}, {leak.cause.text}")
    momenta = [getattr(reading.piece, "momentum", None) for reading in (a, b)]
    if names == ["momentum"] and any(isinstance(m, ports.Cumulative) for m in momenta):
        kept = [
            f"a cumulative average (momentum=None) of {m.batches} batches so far"
            if isinstance(m, ports.Cumulative)
            else f"a moving average that gives the new value a weight of {m!r}"
            for m in momenta
        ]
        text = f"the running statistics are {kept[0]} in {titles[0]}, and {kept[1]} in {titles[1]}"
        return Cause("cumulative-average", text, "")
    first, second = ({name: r.settings()[name] for name in names if name != "leak"} for r in (a, b))
    return Cause(*conventions.describe(a.piece, first, second, titles), "")


def leaky_side(readings: Sequence[Reading], names: list[str]) -> int | None:
    """The side that rounds a constant to float32. That is mended there, and never imitated."""
    for side in (1, 0):
        own, other = readings[side].settings(), readings[1 - side].settings()
        floats = [name for name in names if isinstance(other.get(name), float)]
        if ("leak" in names and own["leak"]) or any(
            own[name] == narrowed(other[name]) != other[name] for name in floats
        ):
            return side
    return None
