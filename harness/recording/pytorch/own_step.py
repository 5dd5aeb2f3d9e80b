"""Watches a user's own training function: its calls of the model, of backward and of step."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, optim

from ..nests import found_in
from ..own_step import Seen
from ..recording import Call, Place
from ..source_lines import running_frames, users_line
from .calls import Calls
from .dispatch import Dispatch
from .hooks import gradient_hooks, held_back
from .read_outs import ReadOut
from .updates import boosted, groups_of, read_step


class StepCalls(Calls):
    """Here the recording's stage only names places. The stages are settled afterwards."""

    def __init__(
        self, dispatch: Dispatch, weights: dict[str, Tensor], loss: str, optimizer: str
    ) -> None:
        super().__init__(dispatch, weights)
        self.seen = Seen()
        self.trained = {t: name for name, t in weights.items() if t.requires_grad and t.is_leaf}
        self.outside = {
            "loss": Call(f"the loss ({loss})"),
            "update": Call(f"the optimizer ({optimizer})"),
        }
        self.starts: list[Tensor] = []  # of the backward pass under way, until it has been noted

    @contextmanager
    def following(self, model: nn.Module, optimizers: list[optim.Optimizer]) -> Iterator[None]:
        with ExitStack() as hooks:
            for tensor in self.trained:
                with held_back([gradient_hooks(tensor)[0]]):  # theirs are part of the update
                    hooks.enter_context(tensor.register_hook(partial(self.note_gradient, tensor)))
            for optimizer in optimizers:
                hooks.enter_context(optimizer.register_step_pre_hook(self.note_step))
            if not isinstance(model, torch.jit.ScriptModule):
                hooks.enter_context(model.register_forward_hook(self.note_call))
            with self.watching(model):
                yield
        held = groups_of(*optimizers)
        self.seen.unstepped = {name for t, name in self.trained.items() if held and t not in held}

    def enter(self, path: str, module: nn.Module, args: Any) -> None:
        if self.recording.stage != "backward":  # in which a checkpoint runs modules again
            self.recording.stage = "forward"
            super().enter(path, module, args)

    def leave(self, module: nn.Module, args: Any, output: Any) -> None:
        if self.recording.stage != "backward":
            super().leave(module, args, output)
            self.recording.stage = "forward" if self.stack else "loss"

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        recording = self.recording
        if function in (Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            return self.differentiate(function, args, kwargs)
        if recording.stage in self.outside and not self.sealed:
            recording.place = Place(self.outside[recording.stage], users_line(running_frames()))
        result = super().call(function, args, kwargs)
        if recording.stage == "loss" and not self.sealed:
            self.claim(result)
        is_number = function is Tensor.item and isinstance(result, float)
        if is_number and self.dispatch.value(args[0]) in recording.data:
            result = ReadOut(result)
            result.recording = recording
        return result

    def differentiate(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        recording, stage = self.recording, self.recording.stage
        self.starts, count = list(found_in(args[0], Tensor)), len(self.seen.losses)
        self.claim(self.starts)
        recording.stage = "backward"
        result = function(*args, **kwargs)
        recording.stage = "update" if len(self.seen.losses) > count else stage
        return result

    def note_gradient(self, tensor: Tensor, gradient: Tensor | None) -> Tensor | None:
        """Only a backward pass that reaches a weight starts from a loss. A penalty's does not."""
        dispatch, name = self.dispatch, self.trained[tensor]
        while self.starts:
            self.seen.losses.append(dispatch.keep(self.starts.pop()))
        if gradient is None or not dispatch.is_dense(gradient, name):
            return None
        self.seen.gradients.setdefault(name, []).append(dispatch.value(gradient))
        dispatch.note_finite(gradient, f"the gradient of {name}")
        return boosted(gradient, dispatch)

    def note_call(self, _model: nn.Module, _args: Any, output: Any) -> None:
        if self.recording.stage != "backward":
            with self.unwatched():
                tensors = self.note_outputs(output)
                self.seen.outputs.append({k: self.dispatch.value(t) for k, t in tensors.items()})

    def note_step(self, optimizer: optim.Optimizer, *_: Any) -> None:
        weights = self.recording.weights
        self.recording.stage = "update"
        with self.unwatched():
            stepped = {t: weights[name] for t, name in self.trained.items() if t.grad is not None}
            read_step(optimizer, stepped, self.dispatch)
