"""Checks a piece's options when it is made, so that a typing slip cannot change the mathematics."""

from dataclasses import dataclass, fields
from typing import Literal, get_args, get_origin


@dataclass(eq=False)
class Options:
    def __post_init__(self) -> None:
        for field in fields(self):
            value, kind = getattr(self, field.name), field.type
            if get_origin(kind) is Literal and value not in get_args(kind):
                raise ValueError(f"{field.name} must be one of {get_args(kind)}, not {value!r}")
            sizes = [get_args(k) for k in (kind, *get_args(kind)) if get_origin(k) is tuple]
            if sizes and isinstance(value, int | list | tuple):
                items = [value] if isinstance(value, int) else value
                # 1 stands for (1, 1), and (1, 2) for (1, 1, 2, 2).
                each = 1 if sizes[0][-1] is ... else len(sizes[0]) // len(items)
                setattr(self, field.name, tuple(item for item in items for _ in range(each)))
