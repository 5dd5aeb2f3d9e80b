"""The same network from each framework's own layers, autodiff and optimizers.

A port never sees the reference. It takes and returns plain data in the reference's layout:
weights are [out, in] and images are [batch, channel, height, width]. A layer, loss or optimizer
arrives as a dict of its kind and options, and is built by the function named after that kind.
"""

import inspect
import json
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol, TypedDict

from numpy.typing import NDArray

from . import spelling as spelling

Array = NDArray[Any]
Spec = dict[str, Any]
Key = tuple[int, str]  # a parameter: its layer's place in the chain, and its name
Pair = tuple[int, int]  # (height, width)
Margins = tuple[int, int, int, int]  # (top, bottom, left, right)


class Batches(TypedDict):
    """The data of some training steps. The first axis of each array counts the steps."""

    x: Array
    y: Array
    lr: Array
    masks: dict[int, Array]  # for each dropout layer


class State(TypedDict):
    """Everything that training changes."""

    arrays: list[dict[str, Array]]  # each layer's parameters and running statistics
    slots: dict[Key, dict[str, Array]]  # what the optimizer remembers about each parameter
    steps: int


class Record(TypedDict):
    """What one training step computed."""

    values: list[Array]  # the input, then each layer's output
    deltas: list[Array | None]  # the gradient at each of those; None where nothing needs it
    loss: Array  # with the L2 penalty
    gradients: dict[Key, Array]  # without it


class Port(Protocol):
    """What the harness asks of each implementation."""

    versions: dict[str, str]

    def state(self) -> State: ...

    def save(self) -> Callable[[], None]:
        """Returns a function that undoes all training from now on."""

    def train(self, batches: Batches) -> None: ...

    def record(self, batches: Batches) -> Record:
        """Takes one step, by the same code as `train`, and returns what it computed."""

    def infer(self, x: Array) -> list[Array]:
        """x, then each layer's output, in inference mode."""

    def score(self, output: Array, y: Array) -> Array:
        """The loss, without the penalty."""


def builder(kind: str, modules: Sequence[ModuleType]) -> Callable[..., Any]:
    """The function that builds this kind."""
    for module in modules:
        if inspect.isfunction(function := vars(module).get(kind)):
            return function
    raise NotImplementedError(f"this port has no {kind!r}")


def call_with(function: Callable[..., Any], spec: Spec) -> Any:
    """Calls `function` with those of the spec's options that it names."""
    return function(**{name: spec[name] for name in inspect.signature(function).parameters})


def label(built: Any, spec: Spec) -> None:
    """Notes on a hand-made piece what it was built to be, for `check` to start from."""
    options = {name: value for name, value in spec.items() if not hasattr(value, "shape")}
    built.gradparity_spec = json.dumps(options)


def label_of(built: Any) -> Spec | None:
    if (text := getattr(built, "gradparity_spec", None)) is None:
        return None
    return {k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(text).items()}


def share_of_sum(reduction: str, terms: int, samples: int) -> float:
    """What a reduction multiplies the sum of a loss's terms by."""
    return 1 / {"sum": 1, "batch_mean": samples, "sum_of_means": terms // samples}.get(
        reduction, terms
    )


def __getattr__(name: str) -> ModuleType:
    """A port, and so its framework, is imported when it is first named."""
    if name not in ("pytorch", "tensorflow"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
