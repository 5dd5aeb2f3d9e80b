"""What a side's update is made of, beyond the settings of each step."""

from dataclasses import dataclass, field
from typing import Any

from ...pieces import Spec

# PyTorch's settings that the reference and Keras lack, at the values that switch them off.
NEUTRAL: Spec = {"maximize": False, "dampening": 0.0, "lr_decay": 0.0}
OWN_KIND = "own"  # of an optimizer that is none of the framework's


@dataclass
class Setup:
    optimizer: Any = None  # the first, if there are several
    is_stock: bool = True  # its class is the framework's, or one of ours
    code: list[Any] = field(default_factory=list)  # the user's own, that runs in the update
    sets_rate: bool = False  # that code may set the learning rate
    sets_momentum: bool = False  # or rescale the velocity
    has_hooks: bool = False  # on the optimizer, which a new one would lack
    spared: set[str] = field(default_factory=set)  # the weights excluded from its decay
    constraints: dict[str, str] = field(default_factory=dict)  # by the weight's name
    accumulation: int = 1  # batches to an update, if the optimizer sees to that
    kept: Spec = field(default_factory=dict)  # other arguments that a new optimizer must repeat
    held: dict[str, str] | None = None  # its weights as code, unless they are just the model's

    @property
    def is_plain(self) -> bool:
        """Whether its settings tell everything."""
        return self.is_stock and not self.code and not self.constraints
