"""One side of a comparison: a user's model, with its loss and optimizer if it has them."""

import random
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ..errors import BadInput, CannotCompare
from ..names import name_of
from ..siblings import reference as ref
from .nests import flattened, mapped
from .own_step import Step
from .recording import HALF_PRECISION, Array, Recording, Task

TITLES = {"torch": "PyTorch", "tensorflow": "Keras", "reference": "Reference"}
IMAGE_SIDES = (28, 32, *range(1, 65), 96, 128, 224)  # tried in turn when no input is given
COLOURS = re.compile(r"\x1b\[\d+m")  # with which Keras marks up its errors
LOCK = threading.RLock()
PARTS = ("loss", "optimizer", "scheduler")  # of a side, after its model


class Side:
    """Recording changes nothing of the user's. An update carries over to the next recording."""

    framework: str
    versions: dict[str, str]
    dtype = ""  # empty if it takes the other side's
    device = "cpu"  # where the user keeps it
    loss_name: str | None = None
    loss_extra = ""  # what else shapes the loss, and would outlast replacing it
    optimizer_name: str | None = None
    step: Step | None = None  # if it trains by the user's own function
    skips_penalties = False  # whether that function leaves the model's regularizers out
    keeps_count = False  # whether that function counts its calls, and so may change later on

    def __init__(self, model: Any, argument: str) -> None:
        self.model, self.argument, self.title = model, argument, TITLES[self.framework]
        self.given: list[str] = []  # what the user passed with the model, which must be checked
        self.takes_floats = False  # whole numbers in x are data to it, not indices

    def run(self, task: Task) -> Recording:
        raise NotImplementedError

    def predict(self, x: Any) -> dict[str, Array]:
        """The outputs at inference, with nothing watching."""
        raise NotImplementedError

    def assign(self, name: str, array: Array) -> None:
        """Writes a weight into the user's own model."""
        raise NotImplementedError

    def declared_shapes(self) -> list[tuple[int | None, ...]]:
        """The shape of one sample of each input, if the model says."""
        return []

    def guessed_shapes(self) -> list[tuple[int, ...]]:
        """Shapes of one sample that it may take."""
        return [tuple(size or 32 for size in shape) for shape in self.declared_shapes()[:1]]

    def obstacles(self, task: Task) -> list[str]:
        """What cannot be judged, as far as that shows without running."""
        if self.dtype in HALF_PRECISION:
            return [f"its weights are {self.dtype}: check a float32 copy of the model"]
        return []

    def record(self, task: Task) -> Recording:
        whole = any(x.dtype.kind != "f" for x in flattened(task.x).values())
        try:
            return self.attempt(task)
        except CannotCompare as error:
            if self.takes_floats or not whole:
                raise
            self.takes_floats = True
            try:
                return self.attempt(task)
            except CannotCompare:
                self.takes_floats = False
                raise error from error.__cause__

    def attempt(self, task: Task) -> Recording:
        given = f" on an input of shape {shapes_text(task.x)}"
        if task.y is not None:
            given += f" and a target of shape {shapes_text(task.y)}"
        before = global_randomness()
        with self.running(given):
            recording = self.run(task)
        if global_randomness() != before:
            recording.refuse(
                "it draws random numbers from Python or NumPy, which the two sides cannot share: "
                "draw them with the framework, or pass them in as an input"
            )
        return recording

    def typed(self, x: Any) -> Any:
        """The inputs in this side's dtype. Whole numbers and booleans stay as they are."""
        dtype = "float64" if self.dtype == "float64" else "float32"

        def cast(_: str, array: Array) -> Array:
            if array.dtype.kind == "f" or self.takes_floats:
                return array.astype(dtype, order="C")
            return array.copy(order="C")

        return mapped(cast, x)

    @contextmanager
    def running(self, given: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise CannotCompare(
                f"{self.label} failed{given}: {COLOURS.sub('', str(error))}"
            ) from error

    @property
    def label(self) -> str:
        return f"{self.argument} ({TITLES[self.framework]})"

    def refusal(self, what: str) -> CannotCompare:
        return CannotCompare(f"{self.label}: cannot judge {what}")


def shapes_text(nest: Any) -> str:
    return ", ".join(str(array.shape) for array in flattened(nest).values())


def global_randomness() -> tuple[Any, ...]:
    numpy: Any = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:]


@cache
def numpy_pools() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def undisturbed() -> Iterator[None]:
    """Puts back the process's random state and warning filters. Threads take turns in here.

    NumPy is held to one thread: its others spin while they wait, on the frameworks' cores.
    """
    with (
        LOCK,
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        numpy_pools().limit(limits=1),
    ):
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


def recorder_for(model: Any) -> str | None:
    """A user's object can only be of a framework that they have imported already."""
    if isinstance(model, ref.Network):
        return "reference"
    keras, torch, tf = map(sys.modules.get, ("keras", "torch", "tensorflow"))
    if keras and isinstance(model, keras.Layer):  # first: on the PyTorch backend it is both
        return "keras.side"
    if torch and isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        return "pytorch.side"
    if tf and isinstance(model, tf.Module | tf.types.experimental.ConcreteFunction):
        return "keras.side"
    if tf and hasattr(model, "signatures") and hasattr(model, "tensorflow_version"):
        return "keras.side"  # what tf.saved_model.load returns has no public class
    return None


def open_side(given: Any, argument: str) -> Side:
    step = given if isinstance(given, Step) else None
    model, *rest = given if isinstance(given, tuple | list) and given else [given]
    model = step.model if step else model
    if (recorder := recorder_for(model)) is None or len(rest) > len(PARTS):
        what = f"the model in {argument}'s Step" if step else argument
        raise BadInput(
            f"{what} must be a PyTorch, Keras, TensorFlow or reference model"
            + ("" if step else ", a tuple of (model, loss, optimizer, scheduler), or a Step")
            + f", not {name_of(type(model))}"
            + (f" with {len(rest)} more items" if len(rest) > len(PARTS) else "")
        )
    kind = import_module(f".{recorder}", __package__).SIDE
    side = kind(model, argument, *rest, **({"step": step} if step else {}))
    side.given = [name for name, part in zip(PARTS, rest, strict=False) if part is not None]
    if step:
        side.given = ["training function"]
    return side


def open_sides(first: Any, second: Any, arguments: tuple[str, str]) -> tuple[Side, Side]:
    a, b = open_side(first, arguments[0]), open_side(second, arguments[1])
    if a.title == b.title:
        a.title, b.title = a.label, b.label
    # The reference, and a model with no weights, work in whichever dtype the other side has.
    a.dtype = a.dtype or b.dtype or "float64"
    b.dtype = b.dtype or a.dtype
    return a, b
