"""The form in which a difference between the frameworks is stated."""

from dataclasses import dataclass, field
from typing import Any

from ..pieces import Spec


@dataclass(frozen=True)
class Way:
    """One framework's way.

    Most differences are an option of one piece. For one that is not, `code` is a snippet: a few
    lines that make y from x.
    """

    code: str  # its built-in, as people write it; an optimizer's weights are `params`
    options: Spec = field(default_factory=dict)  # what makes the reference reproduce it
    gives: Any = None  # a snippet's y, worked out by hand
    edit: tuple[str, str] | None = None  # text of a snippet, and what gives the other side's y

    def edited(self) -> str:
        return self.code.replace(*self.edit) if self.edit else self.code


@dataclass(frozen=True)
class Convention:
    code: str
    kinds: tuple[str, ...]  # the example is of the first
    title: str
    note: str
    torch: Way
    keras: Way
    # A tiny example on which the two differ.
    x: Any  # a layer's or loss's input; for an optimizer, each step's gradient at each weight
    shows: str = "output"  # or "gradient", "weight gradient", "running_mean" or "running_var"
    target: Any = None
    rates: tuple[float, ...] = ()  # each step's learning rate, if it changes
    shared: Spec = field(default_factory=dict)  # the reference's other options and arrays
    dtype: str = "float32"
    called: str = ""  # the option in words, where its name means something else in a framework

    @property
    def is_snippet(self) -> bool:
        return self.torch.gives is not None

    def way(self, side: str) -> Way:
        return self.torch if side == "torch" else self.keras
