"""One table of a case file, read key by key. Every complaint names the key and the cause."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin

import numpy as np

from ..errors import BadInput
from ..pieces import option_fields
from ..siblings import reference as ref
from .hints import key_hint, plain, value_hint
from .limits import MAX_REACH

Rule = tuple[Callable[[float], bool], str]
POSITIVE: Rule = (lambda v: v > 0, "more than 0")
NOT_NEGATIVE: Rule = (lambda v: v >= 0, "at least 0")
FRACTION: Rule = (lambda v: 0 <= v < 1, "at least 0 and less than 1")
REACH: Rule = (lambda v: 1 <= v <= MAX_REACH, f"from 1 to {MAX_REACH:,}")
RANGES: dict[str, Rule] = {
    **dict.fromkeys(("units", "filters", "groups", "size"), POSITIVE),
    **dict.fromkeys(("heads", "head_size", "vocabulary", "stack"), POSITIVE),
    **dict.fromkeys(("output_padding", "gamma"), NOT_NEGATIVE),
    **dict.fromkeys(("stride", "dilation"), REACH),
    **dict.fromkeys(("epochs", "batch_size", "every", "count", "shape", "kernel"), POSITIVE),
    **dict.fromkeys(("eps", "delta", "clip_limit", "divide_by", "factor", "alpha"), POSITIVE),
    **dict.fromkeys(("class_weights", "threshold"), POSITIVE),
    **dict.fromkeys(("lr", "l2", "weight_decay", "clip_offset", "padding"), NOT_NEGATIVE),
    **dict.fromkeys(("seed", "initial_accumulator", "slope"), NOT_NEGATIVE),
    **dict.fromkeys(("momentum", "beta1", "beta2", "rho", "rate", "label_smoothing"), FRACTION),
}
MAY_BE_INFINITE = {"threshold": math.inf, "pad_value": -math.inf}
LARGEST = {int: 2**63, float: float(np.finfo(np.float32).max)}
NEEDS = {  # an option that would do nothing, and say nothing, without another
    "clip_limit": "clip",
    "clip_offset": "clip",
    "factor": "kind",
    "every": "kind",
}


class Table:
    def __init__(self, values: Any, path: str = "") -> None:
        self.path = path
        if not isinstance(values, dict):
            raise BadInput(f"{path}: expected a table, not {brief(values)}")
        self.values: dict[str, Any] = values

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def name(self, key: str) -> str:
        return ".".join(filter(None, [self.path, key]))

    def fail(self, key: str, cause: str) -> NoReturn:
        raise BadInput(f"{self.name(key)}: {cause}")

    def only(self, known: Iterable[str]) -> None:
        known = list(known)
        for key in self.values:
            if key not in known:
                self.fail(key, f"unknown key; {key_hint(key, known)}")

    def required(self, key: str) -> Any:
        if key not in self:
            self.fail(key, "missing")
        return self.values[key]

    def table(self, key: str) -> "Table":
        if isinstance(value := self.required(key), str) and key in ("loss", "optimizer"):
            self.fail(key, f"expected a table: write [{key}], and under it kind = {brief(value)}")
        if isinstance(value, list) and value and isinstance(value[0], dict):
            self.fail(key, f"expected one table: write [{key}], not [[{key}]]")
        return Table(value, self.name(key))

    def choice(self, key: str, known: Iterable[str]) -> str:
        word, by_plain = self.get(key, str), {plain(name): name for name in known}
        if plain(word) not in by_plain:
            hint = value_hint(word, list(by_plain.values()))
            if key == "padding":
                hint = "expected 'same', or a number of pixels ('valid' is 0)"
            self.fail(key, f"unknown value {brief(word)}; {hint}")
        return by_plain[plain(word)]

    def get(self, key: str, kind: Any, default: Any = dataclasses.MISSING) -> Any:
        """The value at this key, as the type `kind`."""
        if key not in self and default is not dataclasses.MISSING:
            return default
        return self.converted(key, self.required(key), kind)

    def converted(self, key: str, value: Any, kind: Any) -> Any:
        origin, parts = get_origin(kind), get_args(kind)
        if origin in (Union, UnionType):
            named = [part for part in parts if get_origin(part) is Literal]
            return self.converted(
                key, value, (named if named and isinstance(value, str) else parts)[0]
            )
        if origin is Literal:
            return self.choice(key, parts)
        if origin is tuple:
            items = value if isinstance(value, list) else [value]
            if parts[-1] is not ...:  # 1 stands for (1, 1), and (1, 2) for (1, 1, 2, 2)
                if not items or len(parts) % len(items):
                    wanted = f"a number or {len(parts)} of them" if parts[1:] else "one number"
                    self.fail(key, f"expected {wanted}, not {brief(value)}")
                items = [item for item in items for _ in range(len(parts) // len(items))]
            return tuple(self.converted(key, item, parts[0]) for item in items)
        if kind in (int, float):
            return self.number(key, value, kind)
        if not isinstance(value, kind):
            wanted = "true or false" if kind is bool else "text in quotes"
            self.fail(key, f"expected {wanted}, not {brief(value)}")
        return value

    def number(self, key: str, value: Any, kind: type[int] | type[float]) -> float:
        if type(value) not in (int, float):
            self.fail(key, f"expected a number, not {brief(value)}")
        if not (abs(value) < LARGEST[kind] or value == MAY_BE_INFINITE.get(key)):
            self.fail(key, f"expected a finite number of ordinary size, not {brief(value)}")
        if kind is int and value != int(value):
            self.fail(key, f"expected a whole number, not {value}")
        if key in RANGES and not RANGES[key][0](value):
            self.fail(key, f"must be {RANGES[key][1]}, not {value}")
        return kind(value)

    def options(self, kind: type, also: Iterable[str] = ()) -> dict[str, Any]:
        """The fields of a dataclass that this table sets. It may hold no other keys but `also`."""
        fields = option_fields(kind)
        self.only([*fields, *also])
        for key, other in NEEDS.items():
            if key in self and other not in self:
                choices = ", ".join(get_args(fields[other].type)[1:])
                self.fail(key, f"it does nothing unless {other} is set too, to one of {choices}")
        return {
            name: self.get(name, field.type)
            for name, field in fields.items()
            if name in self or field.default is dataclasses.MISSING
        }

    def piece(self, kinds: Mapping[str, type]) -> Any:
        """The loss or optimizer that this table describes."""
        kind = self.kind(kinds)
        return kind(**self.options(kind, ["kind"]))

    def kind(self, kinds: Mapping[str, type]) -> Any:
        if "kind" not in self:
            for key in self.values:
                if (hint := key_hint(key, ["kind"])).endswith("'kind'?"):
                    self.fail(key, f"unknown key; {hint}")
            self.fail("kind", f"missing; expected one of {', '.join(kinds)}")
        return kinds[self.choice("kind", kinds)]

    def path_at(self, key: str, folder: Path) -> Path:
        """A file's name, which counts from `folder`."""
        name = self.get(key, str)
        if any(c < " " for c in name):  # TOML reads the \t of "data\train" as a tab
            self.fail(key, f"a backslash in {name!r} was read as an escape; write paths with /")
        return folder / os.path.expanduser(name.replace("\\", "/"))

    def array(self, key: str) -> ref.Array:
        """A rectangular nest of lists of finite numbers."""
        level = [self.required(key)]
        shape: list[int] = []
        while any(isinstance(item, list) for item in level):
            lengths = [len(item) if isinstance(item, list) else None for item in level]
            for n, length in enumerate(lengths):
                if length != lengths[0]:
                    first, other = (
                        "a number" if k is None else f"{k} long" for k in (lengths[0], length)
                    )
                    cause = (
                        f"ragged: {place(0, shape)} is {first}, but {place(n, shape)} is {other}"
                    )
                    if key == "x" and len(shape) == 1 and length and lengths[0]:
                        cause += "; pad shorter sequences with zeros at the end"
                    self.fail(key, cause)
            shape.append(len(level[0]))
            if len(shape) > 4:
                self.fail(key, "its lists are nested more than 4 deep")
            level = [part for item in level for part in item]
        if not shape:
            self.fail(key, f"expected a list of numbers, not {brief(level[0])}")
        if not level:
            self.fail(key, "it is empty")
        for n, item in enumerate(level):
            if type(item) not in (int, float) or not abs(item) <= np.finfo(float).max.item():
                self.fail(key + place(n, shape), f"expected a finite number, not {brief(item)}")
        return np.array(level, float).reshape(shape)


def place(flat: int, shape: list[int]) -> str:
    return "".join(f"[{i}]" for i in np.unravel_index(flat, shape))


def brief(value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 40 else text[:37] + "..."
