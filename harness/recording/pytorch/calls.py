"""Names each operation after the module and the line of the user's that called for it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from ...causes.readers.pytorch.layers import read_call
from ...causes.readers.pytorch.losses import read_loss
from ...causes.readers.pytorch.sequences import FUNCTIONS, packing_of, read_sequence_layer
from ...causes.readers.sequences import SequenceCall
from ...names import name_of
from ...siblings import load_port, ports
from ..nests import flattened, found_in
from ..recording import Call, Held, Place, Spec, Value
from ..source_lines import running_frames, users_line
from .dispatch import Dispatch, key_of

build = load_port("torch", "build")
CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict


class Calls(TorchFunctionMode):
    def __init__(self, dispatch: Dispatch, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.dispatch, self.recording = dispatch, dispatch.recording
        self.stack: list[tuple[str, nn.Module]] = []
        self.sealed = 0  # inside a call that is taken whole
        self.last_layer = "the input"
        self.packed: PackedSequence | None = None  # what the last module was given, if one
        self.in_python = False  # while a function runs that Python has called
        self.weights = {key_of(t): (name, t) for name, t in weights.items() if t.numel()}

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        with ExitStack() as hooks:
            hooks.callback(setattr, self.dispatch, "announce", None)
            for path, module in model.named_modules():
                if isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                    self.dispatch.announce = self.name_in_script
                    continue
                hooks.enter_context(module.register_forward_pre_hook(partial(self.enter, path)))
                hooks.enter_context(module.register_forward_hook(self.leave, prepend=True))
            with self:
                yield

    def name_in_script(self, name: str, tensors: list[Tensor]) -> None:
        """TorchScript calls no Python, so its operations go by the weights that they read."""
        recording = self.recording
        if self.in_python or self.sealed or recording.stage == "backward":
            return
        known = (self.weights.get(key_of(tensor)) for tensor in tensors)
        if weight := next(filter(None, known), None):
            self.last_layer = weight[0].rpartition(".")[0] or weight[0]
            recording.place = Place(Call(f"{self.last_layer} ({name})"))
        else:
            recording.place = Place(Call(f"{name} after {self.last_layer}"))

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        self.sealed += 1
        try:
            yield
        finally:
            self.sealed -= 1

    def enter(self, path: str, module: nn.Module, args: Any) -> None:
        self.stack.append((path, module))
        self.packed = args[0] if args and isinstance(args[0], PackedSequence) else None
        if ports.label_of(module):  # one of our own layers, which says what it is
            self.sealed += 1
            if self.sealed == 1:
                self.begin("", list(found_in(args, Tensor)))

    def leave(self, module: nn.Module, args: Any, output: Any) -> None:
        if spec := ports.label_of(module):
            if spec["kind"] == "batch_norm" and not module.training:
                spec["trains_on"] = "running"
            if self.sealed == 1:
                self.end(spec | build.tensors(module), output)
            self.sealed -= 1
        with self.unwatched():
            self.claim(output)
        self.stack.pop()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_script = isinstance(function, torch.ScriptMethod | torch.ScriptFunction)
        if self.dispatch.announce and (is_script or self.dispatch.is_busy):
            return function(*args, **(kwargs or {}))
        outer, self.in_python = self.in_python, True
        try:
            return self.call(function, args, kwargs or {})
        finally:
            self.in_python = outer

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        name = name_of(function).partition(".")[0]  # an exported model calls "linear.default"
        if name == "__get__":  # a property, such as x.T
            name = function.__self__.__name__  # type: ignore[attr-defined]
        if self.recording.stage == "loss":
            self.recording.loss_spec = self.recording.loss_spec or read_loss(function, kwargs)
        only_asks = name in ("shape", "size", "dim", "ndim", "dtype", "device", "requires_grad")
        if self.sealed or only_asks or self.recording.stage != "forward":
            return function(*args, **kwargs)
        tensors = list(found_in([args, kwargs], Tensor))
        self.begin(name.strip("_"), tensors)
        differentiable = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
        if name == "lstm":  # oneDNN's fused kernel has no float64
            with torch.backends.mkldnn.flags(False, None, None, None):
                result = function(*args, **kwargs)
        else:
            result = function(*args, **kwargs)
        self.recording.place.call.cuts_gradient = differentiable and name in ("detach", "data")
        self.end(
            read_call(getattr(function, "overloadpacket", function), args, kwargs),
            args[0] if name == "__setitem__" else result,
        )
        return result

    def begin(self, function: str, tensors: list[Tensor]) -> None:
        """Opens a call, so that the operations that follow are its own."""
        recording = self.recording
        self.claim(tensors)  # a custom autograd function's node exists only once it has returned
        values = [self.dispatch.value(t) for t in tensors if t.layout == torch.strided]
        data = {v: t for v, t in zip(values, tensors, strict=False) if v in recording.data}
        if function == "add" and self.takes_as_bias(list(data), tensors):
            return
        path, module = self.stack[-1] if self.stack else ("", None)
        kind = SequenceCall if function in FUNCTIONS else Call
        call = kind(self.title(function, path, module), x=next(iter(data), None))
        if module is not None:
            call.settings = {k: v for k, v in vars(module).items() if type(v) is float}
            call.layer = None if " after " in call.name else module
        if isinstance(call, SequenceCall):
            with self.dispatch.unseen():
                read_sequence_layer(call, self.held)
                call.packing = self.packed and packing_of(self.packed)
            call.sources = tuple(values[:3] if "attention" in function else values[:1])
        recording.place = Place(call, users_line(running_frames()))
        for value, tensor in data.items():
            self.watch_gradient(value, tensor)

    def takes_as_bias(self, data: list[Value], tensors: list[Tensor]) -> bool:
        """Whether this is the + b of x @ W + b, which then joins that call."""
        last = self.recording.place.call
        biases = [held for t in tensors if t.ndim == 1 and (held := self.held(t))]
        is_bare = last.spec == {"kind": "dense"} and "bias" not in last.weights
        if not (is_bare and data == [last.y] and biases):
            return False
        last.weights["bias"] = biases[0]
        return True

    def title(self, function: str, path: str, module: nn.Module | None) -> str:
        title = f"{path} ({name_of(module)})" if path else name_of(module)
        if module is not None and not isinstance(module, CONTAINERS):
            is_leaf = bool(path) and not list(module.children())
            is_whole = isinstance(module, nn.MultiheadAttention) or ports.label_of(module)
            if is_leaf or is_whole or (not path and build.is_builtin(module)):
                self.last_layer = path or title
                return title
        return f"{function} after {self.last_layer}" + (f" in {title}" if path else "")

    def end(self, spec: Spec | None, result: Any) -> None:
        recording, call = self.recording, self.recording.place.call
        self.claim(result)
        made = [t for t in found_in(result, Tensor) if t.layout == torch.strided]
        if call.x is None or not made:
            return
        if call.y is None:
            recording.calls.append(call)
        call.y = self.dispatch.value(made[0])
        self.watch_gradient(call.y, made[0])
        arrays = {role: t for role, t in (spec or {}).items() if isinstance(t, Tensor)}
        weights = {role: self.held(tensor) for role, tensor in arrays.items()}
        if spec and all(weights.values()):
            call.spec = {k: v for k, v in spec.items() if k not in arrays and v is not None}
            call.weights = weights  # type: ignore[assignment]

    def held(self, tensor: Tensor) -> Held | None:
        """The weight that a tensor is, perhaps transposed. None if it was computed."""
        name, own = self.weights.get(key_of(tensor), ("", None))
        if own is None:
            return None
        if (tensor.shape, tensor.stride()) == (own.shape, own.stride()):
            return Held(name, tuple(own.shape), tuple(range(own.ndim)))
        is_transposed = tensor.ndim == 2 and tensor.shape == own.shape[::-1]
        return Held(name, tuple(own.shape), (1, 0)) if is_transposed else None

    def note_outputs(self, output: Any) -> dict[str, Tensor]:
        """The tensors that the model returned, by their paths."""
        tensors, others = {}, self.recording.other_outputs
        for path, thing in flattened(output).items():
            if isinstance(thing, Tensor):
                tensors[path] = thing
                self.watch_gradient(self.dispatch.keep(thing), thing)
            elif (path or name_of(thing)) not in others:
                others.append(path or name_of(thing))
        self.claim(list(tensors.values()))
        return tensors

    def watch_gradient(self, value: Value, tensor: Tensor) -> None:
        def note(gradient: Tensor | None) -> None:
            if gradient is not None and gradient.layout == torch.strided:
                self.recording.gradients.setdefault(value, []).append(self.dispatch.value(gradient))

        if tensor.grad_fn is not None:
            tensor.register_hook(note)

    def claim(self, tensors: Any) -> None:
        """Has the backward operations of every autograd node that is new take the current place."""
        recording, place = self.recording, self.recording.place

        def arrive(_gradients: Any) -> None:
            recording.place = place

        waiting = [tensor.grad_fn for tensor in found_in(tensors, Tensor)]
        while waiting:
            node = waiting.pop()
            if node is not None and node.next_functions and "gradparity" not in node.metadata:
                node.metadata["gradparity"] = True
                node.register_prehook(arrive)
                waiting += (earlier for earlier, _ in node.next_functions)
