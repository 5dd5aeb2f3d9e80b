"""Watches every PyTorch function that a model's input flows through, and finds the chain."""

import random
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .. import Array, Spec, label_of
from ..traces import MOVE, Noise, Unsupported, found_in, name_of
from . import build
from .reading import read_call, read_loss


@dataclass(eq=False)
class Node:
    """A tensor that depends on the input, and the call that made it."""

    tensor: Tensor
    function: str = ""
    module: str = ""  # the name of the layer that made the call, if it is a layer's own
    owner: str = ""  # else the name of the block that did
    spec: Spec | None = None
    parents: list["Node"] = field(default_factory=list)
    parameters: list[Tensor] = field(default_factory=list)
    call: tuple[Callable[..., Any], Any, Any] | None = None  # the function and its arguments
    overwritten: str = ""  # by which in-place call on a view of it, which tracing does not follow
    flaw: str = ""  # why the call cannot be judged


class Tracer(TorchFunctionMode):
    def __init__(self, x: Tensor, noise: Noise) -> None:
        super().__init__()
        self.title, self.noise, self.dropouts = "", noise, 0
        self.order = [Node(x)]
        self.nodes = {id(x): self.order[0]}
        self.stack: list[tuple[str, nn.Module]] = []
        self.sealed = 0  # inside a layer of our own, which is taken whole
        self.refused, self.randomness = "", random_states()
        self.differentiates = torch.is_grad_enabled()
        self.derived: dict[int, Tensor] = {}  # from parameters, where no gradient would show it

    def run(self, model: nn.Module) -> Any:
        self.title = name_of(model)
        with ExitStack() as hooks:
            for name, module in model.named_modules():
                title = f"{name} ({name_of(module)})" if name else name_of(module)
                hooks.enter_context(module.register_forward_pre_hook(partial(self.enter, title)))
                hooks.enter_context(module.register_forward_hook(self.leave, prepend=True))
            with self:
                return model(self.order[0].tensor)

    def enter(self, title: str, module: nn.Module, _args: Any) -> None:
        self.stack.append((title, module))
        self.sealed += label_of(module) is not None

    def leave(self, module: nn.Module, args: Any, output: Any) -> None:
        if spec := label_of(module):
            self.sealed -= 1
            if spec["kind"] in ("flatten", "reshape"):
                spec = None
            elif spec["kind"] == "batch_norm" and not module.training:
                spec["trains_on"] = "running"
            self.add(output, "", spec and spec | build.tensors(module), [args[0]], [])
            self.order[-1].call = module.forward, (self.latest(args[0]),), {}
        title, _ = self.stack.pop()
        if random_states() != self.randomness:  # a few passes may not show what the draws can do
            self.refused = self.refused or f"{title}: it draws random numbers, and is no dropout"

    def trains(self, tensor: Tensor) -> bool:
        return tensor.requires_grad or id(tensor) in self.derived

    def latest(self, value: Any) -> Any:
        """In-place calls are made on copies, so a tensor may have a newer version."""
        if type(value) in (list, tuple):
            return type(value)(map(self.latest, value))
        return self.nodes[id(value)].tensor if id(value) in self.nodes else value

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, given, name = kwargs or {}, args, name_of(function)
        tensors = list(found_in([args, kwargs], Tensor))
        if self.sealed or not any(id(t) in self.nodes for t in tensors):
            result = function(*args, **kwargs)
            if not self.differentiates and any(map(self.trains, tensors)):
                self.derived |= {id(tensor): tensor for tensor in found_in(result, Tensor)}
            return result
        args, kwargs = self.latest(args), {k: self.latest(v) for k, v in kwargs.items()}
        inputs = list(found_in([args, kwargs], Tensor))[: 1 if name.endswith("_as") else None]
        try:
            spec = read_call(function, args, kwargs)
        except Unsupported as error:
            raise Unsupported(f"{self.stack[-1][0]}: {error}") from None
        in_place = bool(args) and id(args[0]) in self.nodes and changes_its_input(name, kwargs)
        if spec and spec["kind"] == "dropout":
            result = self.drop(lambda x: function(x, *args[1:], **kwargs), args[0], spec)
        else:
            called = (args[0].clone(), *args[1:]) if in_place else args
            result = function(*called, **kwargs)
            result = called[0] if in_place else result
        if isinstance(result, Tensor) and id(result) in self.nodes:
            result = result.view_as(result)  # each call gets an output of its own
        tracked = [t for t in inputs if id(t) in self.nodes]
        others = [t for t in inputs if id(t) not in self.nodes]
        if name == "__get__":  # a property, such as x.T
            name = function.__self__.__name__  # type: ignore[attr-defined]
        # Inside a custom autograd function, the calls are not what gets differentiated.
        known = len(tracked) == 1 and tracked[0] is inputs[0]
        spec = (
            spec if known and (torch.is_grad_enabled() == self.differentiates or others) else None
        )
        for output in found_in(result, Tensor):
            self.add(output, name.strip("_"), spec, tracked, others)
            self.order[-1].call = function, args, kwargs
        if in_place:
            stale = self.nodes.get(id(given[0]))
            for node in self.order:
                if node is not stale and shares_memory(node.tensor, args[0]):
                    node.overwritten = f"{name} in {self.stack[-1][0]}"
            self.nodes |= {key: self.order[-1] for key, node in self.nodes.items() if node is stale}
        return result

    def drop(self, dropout: Callable[[Tensor], Tensor], x: Tensor, spec: Spec) -> Tensor:
        """The layer's own switch and scale, with the mask that both sides share."""
        with torch.random.fork_rng(devices=[]):
            kept = dropout(torch.ones((4096,) + (1,) * (x.ndim - 1), dtype=x.dtype))
        shape = x.shape[:2] + (1,) * (x.ndim - 2) if spec.get("whole_channels") else x.shape
        self.dropouts += 1
        if bool((kept == 1).all()):
            return x
        spec["mask"] = self.noise(self.dropouts - 1, tuple(shape)) >= spec["rate"]
        return x * torch.from_numpy(spec["mask"]) * kept.max()

    def add(
        self, output: Tensor, function: str, spec: Any, tracked: list[Tensor], others: list[Tensor]
    ) -> None:
        title, module = self.stack[-1] if self.stack else ("", None)
        leaf = module is not None and (label_of(module) or not list(module.children()))
        leaf = leaf and (len(self.stack) > 1 or build.is_builtin(module))
        parents = [self.nodes[id(tensor)] for tensor in tracked if id(tensor) in self.nodes]
        owner = title if len(self.stack) > 1 else ""
        trained = [
            tensor for tensor in others if self.trains(tensor) or isinstance(tensor, nn.Parameter)
        ]
        node = Node(output, function, title if leaf else "", owner, spec, parents, trained)
        node.flaw = next(filter(None, map(outdated, parents)), "")
        if output.dtype == torch.bfloat16:  # which NumPy cannot hold
            node.flaw = f"{title}: it computes in bfloat16"
        self.order.append(node)
        self.nodes[id(output)] = node

    def chain(self, output: Any) -> list[tuple[str, Spec | None, Tensor, Tensor]]:
        """The calls from the input to the output: each one's name, guess, input and output."""
        if id(output) not in self.nodes:
            what = f"the {name_of(output)} that {self.title} returns"
            raise Unsupported(f"{what}: it must be one tensor, computed from x")
        chain: list[tuple[str, Spec | None, Tensor, Tensor]] = []
        x, last_layer = self.order[0].tensor, "the input"
        stretches = self.stretches(end := self.nodes[id(output)])
        flaws = [*(node.flaw for nodes in stretches for node in nodes), outdated(end), self.refused]
        if any(flaws):
            raise Unsupported(next(filter(None, flaws)))
        for nodes in stretches:
            y, spec = nodes[-1].tensor, nodes[0].spec if len(nodes) == 1 else None
            name = title_of(nodes, last_layer)
            if is_bias(nodes) and chain and is_dense_without_bias(chain[-1][1]):
                name, earlier, x, _ = chain.pop()
                spec = {**(earlier or {}), "bias": nodes[0].parameters[0]}
            elif spec is None and any(node.parameters for node in nodes):
                joins = next((node for node in nodes if len(set(node.parents)) > 1), None)
                where = title_of([joins], last_layer) if joins and not joins.module else name
                raise Unsupported(f"the branch that joins at {where}" if joins else name)
            elif spec is None and chain and chain[-1][1] is None:  # steps of one formula
                name, _, x, _ = chain.pop()
            chain.append((name, spec, x, y))
            x, last_layer = y, nodes[-1].module.partition(" (")[0] or last_layer
        return chain or [("the input", {"kind": MOVE, "source": None}, x, x)]

    @torch.no_grad()
    def again(self, x: Tensor, y: Tensor, other: Array) -> Array:
        """What y would have been, had x been `other`."""
        values = {id(x): torch.tensor(other)}

        def swapped(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(swapped, value))
            return values[id(value)].clone() if id(value) in values else value

        for node in self.order:
            if (
                id(y) not in values
                and node.call
                and any(id(p.tensor) in values for p in node.parents)
            ):
                function, args, kwargs = node.call
                args = swapped(args)
                result = function(*args, **{k: swapped(v) for k, v in kwargs.items()})
                values[id(node.tensor)] = args[0] if result is None else result
        return values[id(y)].numpy()

    def stretches(self, end: Node) -> list[list[Node]]:
        """The nodes that lead to `end`, cut wherever everything passes through one tensor."""
        stretches: list[list[Node]] = []
        waiting = {end}
        for node in reversed(self.order[1:]):
            if node in waiting:
                if len(waiting) == 1:
                    stretches.insert(0, [])
                stretches[0].insert(0, node)
                waiting = (waiting - {node}) | set(node.parents)
        return stretches


def random_states() -> tuple[Any, ...]:
    numpy: Any = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:], torch.get_rng_state().numpy().tobytes()


def shares_memory(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def outdated(node: Node) -> str:
    return node.overwritten and f"{node.overwritten}: it changes a tensor through a view or .data"


def changes_its_input(name: str, kwargs: dict[str, Any]) -> bool:
    trailing = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return trailing or name == "__setitem__" or bool(kwargs.get("inplace"))


def is_bias(nodes: list[Node]) -> bool:
    return [(node.function, len(node.parameters)) for node in nodes] == [("add", 1)]


def is_dense_without_bias(spec: Spec | None) -> bool:
    return spec is not None and spec["kind"] == "dense" and spec.get("bias") is None


def title_of(nodes: list[Node], last_layer: str) -> str:
    if len(modules := {node.module for node in nodes}) == 1 and "" not in modules:
        return nodes[0].module
    functions = ", ".join(dict.fromkeys(node.function for node in nodes))
    inside = f" in {nodes[-1].owner}" if nodes[-1].owner else ""
    return f"{functions} after {last_layer}{inside}"


class LossWatcher(TorchFunctionMode):
    """Notes the first built-in loss that a user's loss calls."""

    guess: Spec | None = None

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.guess = self.guess or read_loss(function, kwargs or {})
        return function(*args, **(kwargs or {}))
