"""Turns the operations that reach PyTorch's dispatcher into pure ones.

A tensor is a window on a storage, and in-place operations change every window at once. So it is
each storage that has a current value here. Reading through a window is a `view` of that value,
and writing through one makes a new value.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..nests import found_in
from ..recording import Array, Kernel, Recording, Value
from .draws import DRAWS

WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
# What these make depends on no tensor's numbers, so it is taken for a constant when it is read.
FILLS = ("empty", "zeros", "ones", "new_empty", "new_zeros", "new_ones")
ALIASES = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")  # views, but not declared so


class Window(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Window":
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def on(self, tensor: Tensor) -> Tensor:
        return tensor.as_strided(*self)

    def holding(self, array: Array, copy: bool = False) -> Tensor:
        """The array as a tensor with these strides."""
        tensor = torch.from_numpy(array if min(array.strides, default=0) >= 0 else array.copy())
        if tensor.shape != self.shape or 0 in self.stride:
            return tensor.clone() if copy else tensor
        if copy or tensor.stride() != self.stride:
            return torch.empty_strided(self.shape, self.stride, dtype=tensor.dtype).copy_(tensor)
        return tensor


@dataclass
class Storage:
    memory: Any  # kept, so that no other storage gets its address
    window: Window  # through which `value` holds all of it
    value: Value
    views: dict[Window, Value] = field(default_factory=dict)


class Input(NamedTuple):
    """Stands in an operation's arguments for one of its inputs."""

    place: int
    window: Window | None  # None: a Python number
    written: bool = False


def key_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.untyped_storage().data_ptr(), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def covers(tensor: Tensor) -> bool:
    fills = tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()
    return fills and not tensor.storage_offset()


def dtype_of(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def to_array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def substituted(argument: Any, change: Callable[[Any], Any]) -> Any:
    if type(argument) in (list, tuple):
        return [substituted(item, change) for item in argument]
    return change(argument)


@cache
def written_arguments(operator: Any) -> frozenset[int | str]:
    """The places and the names of the arguments that an operator changes."""
    written: set[int | str] = set()
    for place, argument in enumerate(operator._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            written |= {place, argument.name}
    return frozenset(written)


class Dispatch(TorchDispatchMode):
    def __init__(self, recording: Recording, earlier: dict[Any, Storage]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.recording, self.earlier = recording, earlier  # as the step before left them
        self.storages: dict[Any, Storage] = {}
        self.paused = False  # while this class works with tensors itself
        self.is_busy = False  # while an operation is being recorded
        self.announce: Callable[[str, list[Tensor]], None] | None = None  # before each operation
        self.random: set[Value] = set()  # the values that come from draws alone

    @contextmanager
    def unseen(self) -> Iterator[None]:
        paused, self.paused = self.paused, True
        try:
            yield
        finally:
            self.paused = paused

    def keep(self, tensor: Tensor) -> Value:
        """A result's value. Its real numbers are kept too."""
        value = self.value(tensor)
        with self.unseen():
            self.recording.real[value] = to_array(tensor).copy()
        return value

    def note_finite(self, tensor: Tensor, name: str) -> None:
        with self.unseen():
            if not np.isfinite(to_array(tensor)).all():
                self.recording.not_finite.append(name)

    def is_dense(self, gradient: Tensor, name: str) -> bool:
        if gradient.layout != torch.strided:
            self.recording.refuse(f"{name} has a sparse gradient: set sparse=False")
        return gradient.layout == torch.strided

    def value(self, tensor: Tensor) -> Value:
        """The value that a tensor holds now."""
        with self.unseen():
            if not tensor.numel():
                return self.recording.leaf(to_array(tensor))
            storage, window = self.storage(tensor), Window.of(tensor)
        if window == storage.window:
            return storage.value
        if window not in storage.views:
            whole = storage.window

            def view(inputs: Sequence[Array], _wide: bool) -> list[Array]:
                return [window.on(whole.holding(inputs[0])).numpy()]

            result = window.shape, dtype_of(tensor)
            [storage.views[window]] = self.add("view", view, [storage.value], [result], moves=True)
        return storage.views[window]

    def add(self, name: str, kernel: Kernel, inputs: list[Value], results: Any, **how: Any) -> Any:
        outputs = self.recording.add(name, kernel, inputs, results, **how)
        varying = [value for value in inputs if value in self.recording.data]
        if varying and self.random.issuperset(varying):
            self.random.update(outputs)
        return outputs

    def storage(self, tensor: Tensor) -> Storage:
        """One that no recorded operation has made is a leaf."""
        if (key := key_of(tensor)) not in self.storages:
            memory, before = tensor.untyped_storage(), self.earlier.get(key)
            window = Window((memory.nbytes() // tensor.element_size(),), (1,), 0)
            if before:
                window = before.window
            elif covers(tensor):
                window = Window.of(tensor)
            value = self.recording.leaf(to_array(window.on(tensor.detach())))
            if before:
                self.recording.carried[value] = before.value
            self.storages[key] = Storage(memory, window, value)
        return self.storages[key]

    def hold(self, tensor: Tensor, value: Value) -> None:
        """Notes that a tensor, new or changed in place, now holds this value."""
        if not tensor.numel():
            return
        key, window = key_of(tensor), Window.of(tensor)
        if not covers(tensor):
            storage = self.storage(tensor)
            whole = storage.window

            def write(inputs: Sequence[Array], _wide: bool) -> list[Array]:
                result = whole.holding(inputs[0], copy=True)
                window.on(result).copy_(window.holding(inputs[1]))
                return [result.numpy()]

            part, result = value, (whole.shape, dtype_of(tensor))
            [value] = self.add("write", write, [storage.value, part], [result])
            self.storages[key] = Storage(storage.memory, whole, value, {window: part})
        else:
            self.storages[key] = Storage(tensor.untyped_storage(), window, value)

    def __torch_dispatch__(
        self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        outer, self.is_busy = self.is_busy, True
        try:
            return self.follow(operator, args, kwargs or {})
        finally:
            self.is_busy = outer

    def follow(self, operator: Any, args: Any, kwargs: Any) -> Any:
        if self.paused:
            return operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        if name in DRAWS:
            with self:
                return DRAWS[name](self.draw, *args, **kwargs)
        tensors = list(found_in([args, kwargs], Tensor))
        if any(t.layout != torch.strided or t.is_nested or t.is_quantized for t in tensors):
            where = self.recording.place.call.name
            self.recording.refuse(f"{where} uses sparse or quantized tensors: use dense floats")
            return operator(*args, **kwargs)
        if name.startswith(FILLS):
            result = operator(*args, **kwargs)
            return result.zero_() if "empty" in name else result
        if operator.is_view or torch.Tag.inplace_view in operator.tags or name in ALIASES:
            for tensor in filter(Tensor.numel, tensors):
                self.storage(tensor)
            result = operator(*args, **kwargs)
            if all(key_of(view) in self.storages for view in found_in(result, Tensor)):
                return result
        if self.announce:
            self.announce(name, tensors)
        return self.record(name, operator, args, kwargs)

    def draw(self, kind: str, shape: Sequence[int], dtype: torch.dtype | None) -> Tensor:
        dtype = dtype or torch.get_default_dtype()
        value, numbers = self.recording.draw(kind, tuple(shape), str(dtype).removeprefix("torch."))
        with self.unseen():
            tensor = torch.tensor(numbers, dtype=dtype)
        self.hold(tensor, value)
        self.random.add(value)
        return tensor

    def record(self, name: str, operator: Any, args: Any, kwargs: Any) -> Any:
        recording, inputs, written = self.recording, list[Value](), list[Tensor]()
        changes = written_arguments(operator)
        if operator is torch.ops.aten.native_batch_norm.default and args[5]:
            changes = frozenset(
                {3, 4}
            )  # in training it changes its statistics, but does not say so

        def stand_in(argument: Any, is_written: bool) -> Any:
            if isinstance(argument, Tensor):
                inputs.append(self.value(argument))
                if is_written:
                    self.keep_leaf(argument)
                    written.append(argument)
                return Input(len(inputs) - 1, Window.of(argument), is_written)
            if type(argument) is float:
                inputs.append(recording.leaf(np.array(argument)))
                return Input(len(inputs) - 1, None)
            return argument

        template = {
            key: substituted(argument, lambda x, key=key: stand_in(x, key in changes))  # type: ignore[misc]
            for key, argument in (*enumerate(args), *kwargs.items())
        }
        state = (
            torch.get_rng_state() if torch.Tag.nondeterministic_seeded in operator.tags else None
        )
        result = operator(*args, **kwargs)
        if state is not None and not torch.equal(state, torch.get_rng_state()):
            recording.refuse_draw(name)
        made = [t for t in found_in(result, Tensor) if not any(t is w for w in written)]
        if not (made or written):  # a number or a truth value leaves for Python
            if not self.random.isdisjoint(inputs):
                recording.refuse(
                    f"{recording.place.call.name} draws random numbers and branches on them in "
                    "Python, so one run does not show all it can do: choose with torch.where"
                )
            recording.note_read_out(inputs, is_truth=isinstance(result, bool))
            return result
        results = [(tensor.shape, dtype_of(tensor)) for tensor in (*made, *written)]
        moves = name == "clone"
        outputs = self.add(name, kernel_for(operator, template), inputs, results, moves=moves)
        for tensor, value in zip((*made, *written), outputs, strict=True):
            is_alias = not any(tensor is w for w in written) and key_of(tensor) in self.storages
            if tensor.layout == torch.strided and not is_alias:
                self.hold(tensor, value)
        return result

    def keep_leaf(self, tensor: Tensor) -> None:
        """A leaf shares the tensor's memory until that is about to change."""
        if tensor.numel() and (value := self.storage(tensor).value) in self.recording.leaves:
            self.recording.leaves[value] = self.recording.leaves[value].copy(order="K")


def kernel_for(operator: Any, template: dict[int | str, Any]) -> Kernel:
    def kernel(inputs: Sequence[Array], wide: bool) -> list[Array]:
        written: list[Tensor] = []

        def filled(argument: Any) -> Any:
            if isinstance(argument, torch.dtype) and wide:
                return WIDER.get(argument, argument)
            if not isinstance(argument, Input):
                return argument
            if argument.window is None:
                return float(inputs[argument.place])
            tensor = argument.window.holding(inputs[argument.place], copy=argument.written)
            if argument.written:
                written.append(tensor)
            return tensor

        arguments = {key: substituted(item, filled) for key, item in template.items()}
        args = [item for key, item in arguments.items() if isinstance(key, int)]
        kwargs = {key: item for key, item in arguments.items() if isinstance(key, str)}
        if wide and takes_default_dtype(operator, kwargs, args):
            kwargs["dtype"] = torch.float64
        result = operator(*args, **kwargs)
        made = [t for t in found_in(result, Tensor) if not any(t is w for w in written)]
        return [tensor.numpy(force=True) for tensor in (*made, *written)]

    return kernel


def takes_default_dtype(operator: Any, kwargs: dict[str, Any], args: list[Any]) -> bool:
    """Whether it makes floats out of Python numbers alone, as `torch.linspace` does."""
    has_option = any(argument.name == "dtype" for argument in operator._schema.arguments)
    from_numbers = not list(found_in(args, Tensor))
    has_floats = any(isinstance(item, float) for item in args) or "space" in str(operator)
    return has_option and from_numbers and has_floats and kwargs.get("dtype") is None
