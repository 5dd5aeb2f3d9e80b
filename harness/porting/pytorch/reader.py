"""Reads a PyTorch model by running it, and noting each function that it calls on its data."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx
from torch.overrides import TorchFunctionMode

from ...names import name_of
from ...recording.nests import arguments_for, found_in, mapped
from ...recording.pytorch.hooks import gradient_hooks
from ...recording.pytorch.snapshot import uncompiled
from ...recording.source_lines import is_users
from ..graph import Graph, Node, Place, Scope, Untranslatable, Value, substituted
from . import layers, packing
from .operations import CREATORS, translate

READ_OUTS = {"bool", "item", "int", "float", "index", "tolist", "numpy", "array", "equal"}
DRAWS = {
    "rand",
    "randn",
    "randint",
    "randperm",
    "normal",
    "bernoulli",
    "bernoulli_",
    "normal_",
    "uniform_",
}
READ_OUTS |= {"allclose", "is_nonzero", "contains"}


def trace(side: Any, with_gradients: bool, x: Any, training: bool) -> Graph:
    model = side.model
    graph = Graph("torch", "Model" if type(model) is nn.Sequential else name_of(type(model)))
    graph.rests = (
        not any(part.training for part in model.modules() if not list(part.children()))
        or not model.training
    )
    with side.borrower.borrowed(), uncompiled():
        side.set_mode(training)
        reader = Reader(graph, side.tensors(), with_gradients)
        tensors = mapped(lambda _, array: torch.tensor(array), side.typed(x))
        graph.inputs = substituted(tensors, reader.enter)
        if any(isinstance(part, torch.jit.ScriptModule) for part in model.modules()):
            graph.refuse("TorchScript shows no layers: convert the module that it was made from")
            return graph
        graph.input_names = input_names(model, tensors)
        with reader.watching(model):
            output = side.call(model, tensors)
        graph.place = Place(title="the output")
        graph.outputs = substituted(output, reader.leave)
    return graph


def input_names(model: nn.Module, x: Any) -> list[str]:
    names = list(inspect.signature(model.forward).parameters)
    return names[: len(x)] if len(arguments_for(model.forward, x)[0]) > 1 else []


def value_like(tensor: Tensor) -> Value:
    dtype = "float" if tensor.is_floating_point() else "int"
    return Value(tuple(tensor.shape), "bool" if tensor.dtype == torch.bool else dtype)


def is_in_place(name: str) -> bool:
    is_operator = name.startswith(("__i", "__set")) and name not in (
        "__invert__",
        "__int__",
        "__index__",
    )
    return is_operator or name == name.strip("_") + "_"


def frames() -> Iterator[Any]:
    frame: Any = sys._getframe(1)
    while frame and frame.f_code is not trace.__code__:
        if frame.f_code.co_filename != __file__:
            yield frame
        frame = frame.f_back


class Reader(TorchFunctionMode):
    def __init__(self, graph: Graph, tensors: dict[str, Tensor], with_gradients: bool) -> None:
        super().__init__()
        self.graph, self.with_gradients = graph, with_gradients
        self.names = {
            tensor: name for name, tensor in tensors.items() if tensor.is_floating_point()
        }
        self.values: dict[Tensor, Value] = {}  # of the tensors that come from inputs or weights
        self.stack: list[tuple[str, nn.Module]] = []
        self.sealed = 0  # inside a layer that is read whole
        self.hooks: dict[Any, tuple[Place, list[Node]]] = {}  # by code: the nodes that each made

    def enter(self, tensor: Tensor) -> Value:
        self.values[tensor] = value_like(tensor)
        return self.values[tensor]

    def leave(self, thing: Any) -> Any:
        if isinstance(thing, Tensor) and isinstance(value := self.value(thing), Value):
            return value
        self.graph.refuse(f"a {name_of(type(thing))}: return tensors, in tuples, lists or dicts")
        return None

    def value(self, thing: Any) -> Any:
        """What stands for an argument in the graph."""
        if not isinstance(thing, Tensor):
            return thing
        if thing not in self.values:
            array = thing.detach().cpu().numpy().copy()
            if thing not in self.names:
                return self.graph.constant(array)
            self.values[thing] = self.graph.weight(self.names[thing], array, thing.requires_grad)
        return self.values[thing]

    def is_data(self, tensor: Tensor) -> bool:
        return tensor in self.values or tensor in self.names

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        with ExitStack() as stack:
            for path, module in model.named_modules():
                self.note_hooks(path, module)
                enter = partial(self.enter_module, path)
                stack.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                if layers.is_whole(module):
                    stack.enter_context(module.register_forward_pre_hook(self.seal))
                    stack.enter_context(module.register_forward_hook(self.unseal, prepend=True))
                stack.enter_context(module.register_forward_hook(self.leave_module))
            with self:
                yield
        self.require_hooks_carried()

    def note_hooks(self, path: str, module: nn.Module) -> None:
        """A forward hook is carried if it changes what the model computes. No other hook is."""
        starts = ("_forward", "_backward") if self.with_gradients else "_forward"
        held = [hooks for name, hooks in vars(module).items() if name.startswith(starts)]
        for weight in module.parameters(recurse=False) if self.with_gradients else ():
            held += gradient_hooks(weight)
        for hooks in held:
            for hook in filter(callable, hooks.values() if isinstance(hooks, dict) else ()):
                hook = getattr(hook, "hook", getattr(hook, "func", hook))
                code = getattr(hook, "__code__", None) or getattr(
                    type(hook).__call__, "__code__", hook
                )
                line = f"{code.co_filename}:{code.co_firstlineno}" if inspect.iscode(code) else ""
                title = f"{path or 'the model'} ({name_of(module)})"
                self.hooks[code] = Place(name_of(hook), (), title, line), []

    def require_hooks_carried(self) -> None:
        for place, nodes in self.hooks.values():
            if not nodes:
                what = f"the hook {place.name}, which a converted model would not run: remove it"
                self.graph.refusals.append(place.refusal(what))

    def enter_module(self, path: str, module: nn.Module, _: Any) -> None:
        self.stack.append((path, module))

    def leave_module(self, *_: Any) -> None:
        self.stack.pop()

    def seal(self, *_: Any) -> None:
        self.sealed += 1

    def unseal(self, module: nn.Module, args: Any, output: Any) -> None:
        if self.sealed == 1:
            self.note(partial(layers.whole_module, self, module, args[0], output), args, output)
        self.sealed -= 1

    def place(self) -> Place:
        path, module = self.stack[-1]
        is_layer = not list(module.children()) or isinstance(module, nn.MultiheadAttention)
        outer = self.stack[1:-1] if is_layer else self.stack[1:]
        scopes = tuple(Scope(f"{own}.", name_of(part)) for own, part in outer)
        lines = (
            f"{f.f_code.co_filename}:{f.f_lineno}"
            for f in frames()
            if is_users(f.f_code.co_filename)
        )
        title = f"{path} ({name_of(module)})" if path else name_of(module)
        return Place(path if is_layer else "", scopes, title, next(lines, ""))

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = list(found_in([args, kwargs], Tensor))
        name = name_of(function).partition(".")[0]
        if name == "__get__":  # a property, such as x.T
            name = function.__self__.__name__  # type: ignore[attr-defined]
        if self.sealed or not (name in DRAWS or any(map(self.is_data, tensors))):
            return function(*args, **kwargs)
        if is_in_place(name) and not self.is_data(args[0]):  # a constant, as it is before
            self.graph.place = self.place()
            if isinstance(before := self.value(args[0]), Value):
                self.values[args[0]] = before
        result = function(*args, **kwargs)
        made = args[0] if name in ("__setitem__", "__set__") else result
        if name in CREATORS:
            return result
        if next(found_in(made, Tensor), None) is not None:
            self.note(partial(self.read, name, function, args, kwargs, made), tensors, made)
        elif name.strip("_") in READ_OUTS and not packing.is_packing(next(frames())):
            self.graph.place = self.place()
            self.graph.refuse("Python reads a tensor's numbers here, as in a branch on the data")
        return result

    def read(self, name: str, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
        is_cut = self.with_gradients and not torch.is_grad_enabled()
        if is_cut and any(
            isinstance(x, FunctionCtx) for f in frames() for x in f.f_locals.values()
        ):
            raise Untranslatable("a torch.autograd.Function, with a backward pass of its own")
        if is_in_place(name) and result is args[0] and self.is_kept(result):
            self.graph.refuse("it changes one of its own weights or buffers as it runs")
        name, caller, made = name.strip("_"), next(frames()), None
        if packing.is_packing(caller):
            made = packing.read(self, name, args, caller)
        made = made or layers.read(self, name, function, args, kwargs, result)
        made = made or translate(self, name, args, kwargs, result)
        if is_cut:
            made = substituted(made, self.without_gradient)
        return made

    def is_kept(self, tensor: Tensor) -> bool:
        return any(tensor.data_ptr() == own.data_ptr() for own in self.names)

    def without_gradient(self, value: Value) -> Value:
        return self.graph.elementwise("stop_gradient", value) if value.dtype == "float" else value

    def note(self, read: Callable[[], Any], arguments: Any, result: Any) -> None:
        """Adds a call to the graph. What cannot be read is refused only if an output needs it."""
        graph, start = self.graph, len(self.graph.nodes)
        graph.place, tensors = self.place(), list(found_in(result, Tensor))
        try:
            values = list(found_in(read(), Value))
        except Untranslatable as error:
            made = list(map(value_like, tensors))
            earlier = [self.values[t] for t in found_in(arguments, Tensor) if t in self.values]
            values = graph.node("refused", earlier, made, what=str(error)).outputs
        self.values.update(zip(tensors, values, strict=False))
        for frame in frames() if self.hooks else ():
            if frame.f_code in self.hooks:
                self.hooks[frame.f_code][1].extend(graph.nodes[start:])
