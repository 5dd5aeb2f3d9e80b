"""Collects what a check finds: each fault once, in the order in which things are computed."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..judge.findings import Cause, Finding
from ..judge.measure import Measure
from ..pieces import Spec
from ..siblings import reference as ref
from ..spelling import Code, code_for
from .chain import Link
from .side import Side

NOTHING = {"torch": "nn.Identity()", "tensorflow": "keras.layers.Identity()"}
# Settings whose difference may stay hidden on some data, and never has an equivalent elsewhere.
TELLING = {"layer", "slope", "alpha", "eps", "delta", "label_smoothing", "momentum", "beta1"}
TELLING |= {"beta2", "rho", "amsgrad", "lr", "clip", "clip_limit", "decay in all"}
STAGES = ["dtype", "weights", "forward", "statistics", "loss", "backward", "update"]


@dataclass
class Book:
    sides: tuple[Side, Side]
    step: int | None = None  # None at inference
    position: int = 0  # of the pair being compared
    usage: dict[str, float] = field(default_factory=dict)
    judged: int = 0
    undecided: str = ""  # something that rules out a verdict of agreement, but is no finding
    notes: dict[str, None] = field(default_factory=dict)
    idle: dict[tuple[str, str], str] = field(default_factory=dict)
    entries: dict[tuple[str, str], tuple[tuple[int, ...], Finding]] = field(default_factory=dict)

    @property
    def titles(self) -> tuple[str, str]:
        return self.sides[0].title, self.sides[1].title

    @property
    def findings(self) -> list[Finding]:
        return [finding for _, finding in sorted(self.entries.values(), key=lambda entry: entry[0])]

    def has(self, where: str, code: str) -> bool:
        return (where, code) in self.entries

    def note(self, text: str) -> None:
        self.notes[text] = None

    def dormant(self, where: str, second: Spec, first: Spec) -> None:
        """Notes settings that differ but changed no number in this pass."""
        for name in TELLING & first.keys() & second.keys():
            if not is_same(first[name], second[name]):
                contrast = (
                    f"{first[name]!r} in {self.titles[0]} and {second[name]!r} in {self.titles[1]}"
                )
                self.idle.setdefault((where, name), f"{where}: {name} is {contrast}")

    def forget_dormant(self, where: str) -> None:
        self.idle = {key: text for key, text in self.idle.items() if key[0] != where}

    def remarks(self) -> list[str]:
        faulty = {where for where, _ in self.entries}
        idle = [text for (where, _), text in self.idle.items() if where not in faulty]
        return [
            *self.notes,
            *(f"Not reached by this data and these steps: {text}." for text in idle),
        ]

    def count(self, name: str, measures: Iterable[Measure]) -> None:
        for measure in measures:
            self.judged += 1
            self.usage[name] = max(self.usage.get(name, 0), measure.share)

    def add(
        self, stage: str, where: str, cause: Cause, worst: Measure, seen_on: int, mends: int
    ) -> None:
        """`worst.got` is side `seen_on`'s own number, and the fix is for side `mends`."""
        if seen_on == 0:  # the values are always listed first side first
            worst = replace(worst, got=worst.expected, expected=worst.got)
        finding = Finding.of(stage, where, cause, worst, self.titles, self.titles[mends], self.step)
        # Layers' weights and outputs come in turn; the backward pass runs the other way.
        rank = STAGES.index("forward" if stage in ("weights", "statistics") else stage)
        order = rank, -self.position if stage == "backward" else self.position, STAGES.index(stage)
        self.entries.setdefault((where, cause.code), (order, finding))
        if stage != "dtype":
            name = f"{where}: {stage}"
            self.usage[name] = max(self.usage.get(name, 0), worst.share)

    def refix(self, where: str, codes: Sequence[str], fix: str, mends: int) -> None:
        """A replacement must mend every difference at its place, some of which show only later."""
        for code in codes:
            order, finding = self.entries[where, code]
            self.entries[where, code] = order, replace(finding, fix=fix, side=self.titles[mends])

    def code(self, side: int, layer: ref.Layer | None, x: ref.Array) -> Code:
        """The layer as this side would write it. None is a layer that does nothing."""
        owner = self.sides[side]
        if layer is None:
            return Code(NOTHING.get(owner.framework, "nothing"), True)
        return code_for(layer, owner.framework, owner.subject.dtype, x)

    def replacement(self, side: int, link: Link, layer: ref.Layer | None) -> str:
        return f"{self.code(side, layer, link.x).text}  # in place of {link.name}"

    def easier(
        self, mended: Callable[[int], Code], at_fault: int | None = None
    ) -> tuple[int, Code]:
        """The side to mend, and how. Where neither is plainly at fault, the second is taken for
        the port, unless only the first has a built-in way."""
        if at_fault is not None:
            return at_fault, mended(at_fault)
        second = mended(1)
        if not second.native and self.sides[0].framework != "reference":
            first = mended(0)
            if first.native or ("gradparity" in second.text and "gradparity" not in first.text):
                return 0, first
        return 1, second


def is_same(a: Any, b: Any) -> bool:
    return (
        math.isclose(a, b, rel_tol=1e-6)
        if isinstance(a, float) and isinstance(b, float)
        else a == b
    )


def both(names: Iterable[Any]) -> str:
    """A place by the names that the two sides have for it."""
    return " / ".join(dict.fromkeys(map(str, names)))


def attribute_path(name: str) -> str:
    """A PyTorch parameter's name as code: "body.0.bias" is model.body[0].bias."""
    return "model" + "".join(
        f"[{part}]" if part.isdecimal() else f".{part}" for part in name.split(".")
    )
