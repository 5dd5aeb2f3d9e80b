"""The same network from each framework's own layers, autodiff and optimizers.

A port never sees the reference. It takes and returns plain data in the reference's layout:
weights are [out, in] and images are [batch, channel, height, width]. A layer, loss or optimizer
arrives as a dict of its kind and options, and is built by the function named after that kind.

A network is a list of layers, with the `sources` that each reads: 0 is the input, and i + 1 the
output of layer i. Only the layer that ends a residual block has two.
"""

import inspect
import json
import math
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol, TypedDict

from numpy.typing import NDArray

from . import spelling as spelling

Array = NDArray[Any]
Spec = dict[str, Any]
Key = tuple[int, str]  # a parameter: its layer's place in the list, and its name
Pair = tuple[int, int]  # (height, width)
Sizes = tuple[int, ...]  # one for each axis, or two for margins: (top, bottom, left, right)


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
    input_gradients: list[Array | None]  # each layer's own part of the gradient at what it read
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
    """Calls `function` with those of the spec's options that it names. It can name `spec` too."""
    options = spec | {"spec": spec}
    return function(**{name: options[name] for name in inspect.signature(function).parameters})


def label(built: Any, spec: Spec) -> None:
    """Notes on a hand-made piece what it was built to be, for `check` to start from."""
    options = {name: value for name, value in spec.items() if not hasattr(value, "shape")}
    built.gradparity_spec = json.dumps(options)


def label_of(built: Any) -> Spec | None:
    if (text := getattr(built, "gradparity_spec", None)) is None:
        return None
    return {k: tuple(v) if isinstance(v, list) else v for k, v in json.loads(text).items()}


class Saved:
    """Has Keras save a class of ours with its constructor's arguments and its label."""

    def get_config(self) -> Spec:
        config: Spec = super().get_config()  # type: ignore[misc]
        names = (parameter.name for parameter in spelling.own_parameters(type(self)))
        config |= {name: getattr(self, name) for name in names if name not in (*config, "weights")}
        return config | {"gradparity_spec": getattr(self, "gradparity_spec", None)}

    @classmethod
    def from_config(cls, config: Spec) -> Any:
        options = dict(config)
        text = options.pop("gradparity_spec", None)
        built = super().from_config(options)  # type: ignore[misc]
        built.gradparity_spec = text
        return built


class Cumulative(float):
    """A batch norm's momentum when it keeps the plain average of all batches. The number is the
    weight of one batch, and no constant momentum equals it."""

    batches: int  # that it had seen to begin with

    def __new__(cls, batches: int, step: int = 1) -> "Cumulative":
        momentum = super().__new__(cls, 1 / (batches + step))
        momentum.batches = batches
        return momentum

    def __getnewargs__(self) -> tuple[int, int]:  # type: ignore[override]
        return self.batches, round(1 / self) - self.batches

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cumulative) and other.batches == self.batches

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return self.batches


def share_of_sum(reduction: str, terms: int, samples: int) -> float:
    """What a reduction multiplies the sum of a loss's terms by."""
    return 1 / {"sum": 1, "batch_mean": samples, "sum_of_means": terms // samples}.get(
        reduction, terms
    )


def by_axis(margins: Sizes) -> tuple[Pair, ...]:
    return tuple(zip(margins[::2], margins[1::2], strict=True))


def attention_scale(scaled_by: str, heads: int, head_size: int) -> float:
    return 1 / math.sqrt(
        {"head": head_size, "all_heads": heads * head_size, "nothing": 1}[scaled_by]
    )


def is_read_twice(value: int, sources: Sequence[Sizes]) -> bool:
    return sum(each.count(value) for each in sources) > 1


def __getattr__(name: str) -> ModuleType:
    """A port, and so its framework, is imported when it is first named."""
    if name not in ("pytorch", "tensorflow"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
