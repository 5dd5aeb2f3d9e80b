"""One side of a check: a user's model, wrapped so that it can be traced."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import BadInput, CannotCompare
from ..names import PORTS
from ..siblings import load_port, ports
from ..siblings import reference as ref
from .scratch import ScratchSubject

TITLES = {"torch": "PyTorch", "tensorflow": "Keras", "reference": "Reference"}
PACKAGES = {"torch": "torch", "tensorflow": "keras"}
DTYPES = ("float32", "float64")


def loaded_ports() -> list[str]:
    """A user's object can only be of a framework that they have imported already."""
    return [port for port in PORTS if sys.modules.get(PACKAGES[port])]


def framework_of(model: Any) -> str | None:
    if isinstance(model, ref.Network):
        return "reference"
    roots = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    # A Keras model on the PyTorch backend is both, and is refused as a Keras model.
    candidates = (port for port in reversed(loaded_ports()) if PACKAGES[port] in roots)
    return next((port for port in candidates if load_port(port, "subject").owns(model)), None)


def as_array(value: Any, name: str) -> ref.Array:
    """A finite NumPy array from a list, an array, or either framework's tensor."""
    try:
        if "torch" in loaded_ports() and hasattr(value, "detach"):
            value = load_port("torch", "subject").to_array(value)
        array = np.array(value)
    except (ValueError, TypeError) as error:
        raise BadInput(f"{name} is not one array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
        raise BadInput(
            f"{name} must be a batch of numbers, not {array.dtype} of shape {array.shape}"
        )
    if not (finite := np.isfinite(array)).all():
        index = np.unravel_index(finite.argmin(), array.shape)
        raise BadInput(f"{name}{list(map(int, index))} is {array[index]}")
    return array


@contextmanager
def untouched_randomness() -> Iterator[None]:
    """Building or running a model may draw from any of the global generators."""
    python, numpy = random.getstate(), np.random.get_state()
    torch = sys.modules.get("torch")
    state = torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        if torch:
            torch.set_rng_state(state)


def no_dropout(_ordinal: int, shape: tuple[int, ...]) -> ref.Array:
    return np.ones(shape)


class Side:
    def __init__(self, given: Any, argument: str) -> None:
        model, *rest = given if isinstance(given, tuple | list) and given else [given]
        if (framework := framework_of(model)) is None or len(rest) > 2:
            raise BadInput(
                f"{argument} must be a PyTorch, Keras or reference model, or a tuple of (model, "
                f"loss, optimizer), not {ports.traces.name_of(type(model))}"
                + (f" with {len(rest)} more items" if len(rest) > 2 else "")
            )
        self.model, self.framework, self.argument = model, framework, argument
        self.title = TITLES[framework]
        with self.running():
            own = framework == "reference"
            kind = ScratchSubject if own else load_port(framework, "subject").Subject
            self.subject: ports.traces.Subject = kind(model, *rest)
        if self.subject.dtype not in (*DTYPES, ""):
            raise self.refusal(f"{self.subject.dtype} weights: only float32 and float64")

    def refusal(self, what: str) -> CannotCompare:
        return CannotCompare(f"{self.argument} ({TITLES[self.framework]}): cannot judge {what}")

    @contextmanager
    def running(self, given: str = "") -> Iterator[None]:
        try:
            yield
        except ports.traces.Unsupported as error:
            raise self.refusal(str(error)) from None
        except Exception as error:
            message = f"{self.argument} ({TITLES[self.framework]}) failed{given}: {error}"
            raise CannotCompare(message) from error

    def trace(
        self, x: ref.Array, training: bool = False, noise: Any = no_dropout, **how: Any
    ) -> ports.traces.Trace:
        target = f" and a target of shape {how['y'].shape}" if "y" in how else ""
        with self.running(f" on an input of shape {x.shape}{target}"):
            return self.subject.trace(
                x.astype(self.subject.dtype, order="C"), training, noise, **how
            )


def open_sides(first: Any, second: Any, arguments: tuple[str, str]) -> tuple[Side, Side]:
    a, b = Side(first, arguments[0]), Side(second, arguments[1])
    if a.title == b.title:
        a.title, b.title = (f"{side.argument} ({side.title})" for side in (a, b))
    # The reference, and a model with no weights, work in whichever dtype the other side has.
    a.subject.dtype = a.subject.dtype or b.subject.dtype or "float64"
    b.subject.dtype = b.subject.dtype or a.subject.dtype
    return a, b
