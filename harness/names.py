"""What the sides, layers and numbers are called in front of a person."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

PORTS = ("torch", "tensorflow")
PORT_NAMES = {"pytorch": "torch", "keras": "tensorflow", "tf": "tensorflow"} | {p: p for p in PORTS}
TITLES = {
    "reference": "Reference",
    "torch": "PyTorch",
    "tensorflow": "TensorFlow",
    "slip": "With slip",
}


def layer_names(kinds: Sequence[str]) -> list[str]:
    """Each layer by its kind and its place among those of its kind: "dense 2"."""
    seen: Counter[str] = Counter()
    names = []
    for kind in kinds:
        seen[kind] += 1
        names.append(f"{kind} {seen[kind]}" if kinds.count(kind) > 1 else kind)
    return names


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def element(index: Sequence[object]) -> str:
    return f"[{','.join(map(str, index))}]" if index else ""


def number(value: float, digits: int = 10) -> str:
    """A number to a fixed count of decimals, or in scientific form where that says more."""
    if value == 0 or 1e-3 <= abs(value) < 1e4:
        return f"{value + 0.0:.{digits - len(str(int(abs(value)))) + 1}f}"
    return f"{value:.{digits - 4}e}"


class Exceeded(str):
    """The text of a share that is over its allowance. A table marks the row that holds one."""


def share_text(share: float) -> str:
    """How much of an allowance was used: a percentage, or a multiple once it is exceeded."""
    if share <= 1:
        return f"{share:.0%}"
    return Exceeded(f"{share:.3g}x" if share < float("inf") else "wrong")


def printable(text: str) -> str:
    """A user's text on one line, with no character that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def name_of(thing: object) -> str:
    return thing if isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)


def both(names: Iterable[object]) -> str:
    """A place by the names that the two sides have for it."""
    return " / ".join(dict.fromkeys(map(str, names)))


def mentions(place: str, names: Sequence[Sequence[str]]) -> bool:
    """Whether a place, as `both` wrote it, has one of each side's names on that side."""
    first, _, second = place.partition(" / ")
    return any(
        name == text or name in re.split(", | and ", text)
        for text, own in zip((first, second or first), names, strict=True)
        for name in filter(None, own)
    )


def short_name(name: str) -> str:
    """A call without its class: "fc (Linear)" is "fc"."""
    return name.partition(" (")[0]


def module_path(name: str, is_flat: bool = False) -> tuple[str, ...]:
    """The modules around a call or a weight, and then its own name, each with its separator.

    A model that `is_flat` has no modules, but may have names such as "block1_conv2".
    """
    code, _, place = short_name(name).partition(" after ")
    if place:  # "add after block.fc in block" is in the block, and "add after fc" in no module
        module = place.partition(" in ")[2]
        return (*module_path(module, is_flat), f": {code}") if module else (code,)
    layer = code.rpartition(" of ")[2]  # "the relu of dense" goes with its layer
    return tuple(re.findall(r"[./_]*[^./_]+" if is_flat else r"[./]*[^./]+", layer))


def shared_path(paths: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """The modules that they all start with."""
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in shared)


def within(name: str, module: str) -> str:
    """A call's name as seen from inside a module: "block.fc (Linear)" is "fc (Linear)"."""
    if not module:
        return name
    start = re.escape(module)
    return re.sub(rf"(?<!\S){start}[./](?=\S)| in {start}( \(\w+\))?$", "", name)


def abridged(names: Sequence[str], most: int = 4) -> str:
    if len(names) <= most:
        return listed(names)
    return listed([*names[: most - 1], f"{len(names) - most + 1} more"])


def calls_text(names: Iterable[str]) -> str:
    """Several calls as one place. "mul after fc" and "erf after fc" are "mul and erf after fc"."""
    parts = [name.partition(" after ") for name in dict.fromkeys(names)]
    if len({rest for _, _, rest in parts}) == 1:
        return abridged([start for start, _, _ in parts]) + "".join(parts[0][1:])
    return abridged(["".join(each) for each in parts], 3)
