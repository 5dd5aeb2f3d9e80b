"""Runs a user's PyTorch model, loss and optimizer, and records what they compute."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim

from ...causes.readers.pytorch.optimizers import read_optimizer
from ...names import name_of
from ...siblings import ports
from ..nests import arguments_for, flattened, found_in, mapped
from ..recording import Array, Call, Place, Recording, Task, Weight
from ..side import IMAGE_SIDES, Side
from .calls import Calls, build
from .dispatch import Dispatch, Storage, to_array
from .hooks import accumulate, gradient_hooks, held_back
from .snapshot import Borrower


class PyTorchSide(Side):
    framework = "torch"

    def __init__(
        self, model: nn.Module, argument: str, loss: Any = None, optimizer: Any = None
    ) -> None:
        super().__init__(model, argument)
        if isinstance(model, torch.jit.ScriptModule):
            raise self.refusal("a TorchScript module: pass the module that it was made from")
        if isinstance(loss, type) or not (loss is None or callable(loss)):
            raise self.refusal(f"{name_of(loss)} as a loss: pass an object such as nn.MSELoss()")
        if not (optimizer is None or isinstance(optimizer, optim.Optimizer)):
            raise self.refusal(f"{name_of(optimizer)} as the optimizer of a PyTorch model")
        self.loss, self.optimizer = loss, optimizer
        own = self.tensors(with_others=False).values()
        if any(map(nn.parameter.is_lazy, own)):
            raise self.refusal("a lazy module that has no weights yet: call the model once first")
        floats = [str(t.dtype).removeprefix("torch.") for t in own if t.is_floating_point()]
        self.dtype = floats[0] if floats else ""
        self.device = next((str(t.device) for t in own if not t.is_cpu), "cpu")
        self.versions = {"torch": str(torch.__version__)}
        self.loss_name = None if loss is None else name_of(loss)
        self.optimizer_name = None if optimizer is None else name_of(optimizer)
        self.borrower = Borrower(
            [model, *([loss] if isinstance(loss, nn.Module) else [])], optimizer
        )
        self.storages: dict[Any, Storage] = {}  # as the last step left them
        self.schedulers = self.borrower.schedulers
        if self.schedulers:
            self.schedule = "scheduler was followed for these steps only"
        elif optimizer is not None and "initial_lr" in optimizer.param_groups[0]:
            self.schedule = "scheduler was not stepped, so its current rate was used"

    def tensors(self, with_others: bool = True) -> dict[str, Tensor]:
        """The parameters and buffers, then any other tensors of the model, loss and optimizer."""
        named = dict([*self.model.named_parameters(), *self.model.named_buffers()])
        others: list[tuple[str, Tensor]] = [
            (f"{path}.{name}".lstrip("."), held)
            for path, module in (self.model.named_modules() if with_others else ())
            for name, held in vars(module).items()
            if isinstance(held, Tensor)
        ]
        if with_others and isinstance(self.loss, nn.Module):
            others += self.loss.named_parameters("loss")
        if with_others:
            others += ((f"the optimizer's parameter {n}", t) for n, t in enumerate(self.groups()))
        known = set(named.values())
        for name, tensor in others:
            if tensor not in known:
                named[name] = tensor
                known.add(tensor)
        return named

    def groups(self) -> dict[Tensor, dict[str, Any]]:
        groups = self.optimizer.param_groups if self.optimizer else ()
        return {tensor: group for group in groups for tensor in group["params"]}

    def guessed_shapes(self) -> list[tuple[int, ...]]:
        parts = list(self.model.modules())
        channels = dict.fromkeys(m.in_channels for m in parts if isinstance(m, nn.Conv2d))
        images = [(count, side, side) for count in channels for side in IMAGE_SIDES]
        return [*images, *((w.shape[-1],) for w in self.model.parameters() if w.ndim)]

    def obstacles(self, task: Task) -> list[str]:
        found, weights = super().obstacles(task), set(self.model.parameters())
        if task.update and weights and weights.isdisjoint(self.groups()):
            found.append(
                f"the optimizer {self.optimizer_name} holds another model's weights: "
                "make one from this model's"
            )
        return found

    def assign(self, name: str, array: Array) -> None:
        tensor = self.tensors()[name]
        with torch.no_grad():
            tensor.copy_(torch.tensor(np.ascontiguousarray(array)).reshape(tensor.shape))

    def call(self, x: Any) -> Any:
        args, kwargs = arguments_for(self.model.forward, x)
        return self.model(*args, **kwargs)

    def predict(self, x: Any) -> dict[str, Array]:
        with self.borrower.borrowed(), torch.no_grad():
            self.model.eval()
            outputs = self.call(mapped(lambda _, array: torch.tensor(array), self.typed(x)))
            return {k: to_array(t) for k, t in flattened(outputs).items() if isinstance(t, Tensor)}

    def run(self, task: Task) -> Recording:
        recording, goes_on = Recording(task), task.resumes
        dispatch = Dispatch(recording, self.storages if goes_on else {})
        with self.borrower.borrowed(resume=goes_on), torch.set_grad_enabled(task.differentiates):
            resting = [m for m in self.model.modules() if self.model.training and not m.training]
            if not goes_on:
                self.model.train(task.training)
            for module in resting:  # what the user has put in eval() stays so
                module.training = False
            for name, tensor in self.tensors().items():
                if tensor.is_floating_point() and tensor.layout == torch.strided:
                    trains = isinstance(tensor, nn.Parameter) and tensor.requires_grad
                    recording.weights[name] = Weight(name, dispatch.value(tensor), trains)
            with dispatch:
                self.one_pass(task, dispatch)
        self.storages, dispatch.earlier = dispatch.storages if task.update else {}, {}
        return recording

    def one_pass(self, task: Task, dispatch: Dispatch) -> None:
        recording, tensors, starts = dispatch.recording, self.tensors(), list[Tensor]()
        calls = Calls(dispatch, {name: tensors[name] for name in recording.weights})

        def enter(path: str, array: Array) -> Tensor:
            tensor = self.given(array, dispatch)
            recording.inputs[path] = value = dispatch.value(tensor)
            if not (task.differentiates and tensor.is_floating_point()):
                return tensor
            starts.append(tensor.requires_grad_())
            copy = tensor.clone()  # which the model may change in place
            calls.watch_gradient(value, copy)
            return copy

        x = mapped(enter, self.typed(task.x))
        with calls.watching(self.model):
            output = self.call(x)
        outputs = {}
        for path, thing in flattened(output).items():
            if isinstance(thing, Tensor):
                outputs[path], recording.outputs[path] = thing, dispatch.value(thing)
                calls.watch_gradient(recording.outputs[path], thing)
                note_real(dispatch, thing)
            else:
                recording.other_outputs.append(path or name_of(thing))
        tensors = self.tensors()  # a new tensor may have taken an old one's name
        for name, weight in recording.weights.items():
            if name in tensors and (value := dispatch.value(tensors[name])) != weight.before:
                weight.after_forward = value
        recording.stage = "loss"
        recording.place = Place(Call(f"the loss ({self.loss_name})"))
        ends, seeds = [], []
        if task.y is not None:
            ends = [self.score(output, task, calls)]
            seeds = [torch.ones_like(ends[0])]
        elif task.upstream is not None:
            for path, tensor in outputs.items():
                if tensor.requires_grad:
                    seed = task.upstream(path, tuple(tensor.shape))
                    ends.append(tensor)
                    seeds.append(self.given(seed, dispatch, tensor.dtype))
        if task.differentiates and any(end.requires_grad for end in ends):
            self.backward(ends, seeds, starts, dispatch)

    def given(self, array: Array, dispatch: Dispatch, dtype: torch.dtype | None = None) -> Tensor:
        """A part of the batch, as a tensor."""
        dispatch.paused = True
        if dtype is None and array.dtype.kind == "f":
            dtype = getattr(torch, self.dtype)
        tensor = torch.tensor(array, dtype=dtype).contiguous()
        dispatch.paused = False
        dispatch.recording.data.add(dispatch.value(tensor))
        return tensor

    def score(self, output: Any, task: Task, calls: Calls) -> Tensor:
        """Whole numbers are class indices if the loss takes them, and otherwise plain targets."""
        recording, dispatch = calls.recording, calls.dispatch

        def attempt(whole: torch.dtype | None) -> Tensor:
            def target(path: str, array: Array) -> Tensor:
                dtype = whole if whole and array.dtype.kind != "f" else getattr(torch, self.dtype)
                tensor = self.given(array, dispatch, dtype)
                recording.targets[path] = dispatch.value(tensor)
                return tensor

            y = mapped(target, task.y)
            with calls:
                terms = self.loss(output, y)
            recording.loss_terms = terms.numel()
            return terms.sum() if terms.ndim else terms

        total = None
        if any(y.dtype.kind != "f" for y in flattened(task.y).values()):
            try:
                total = attempt(torch.int64)
                if name_of(total.grad_fn).startswith(("MseLoss", "Huber", "SmoothL1")):
                    total = None  # these take whole numbers, and then fail in the backward pass
            except (RuntimeError, ValueError) as error:
                if "type" not in str(error).lower():
                    raise
        total = attempt(None) if total is None else total
        calls.claim(total)
        recording.loss = dispatch.value(total)
        recording.loss_spec = ports.label_of(self.loss) or recording.loss_spec
        note_real(dispatch, total)
        outputs = found_in(output, Tensor)
        if not total.requires_grad and any(tensor.requires_grad for tensor in outputs):
            recording.refuse(f"the loss {self.loss_name} has no gradient: compute it with PyTorch")
        return total

    def backward(
        self, ends: list[Tensor], seeds: list[Tensor], starts: list[Tensor], dispatch: Dispatch
    ) -> None:
        """With an update, the gradients are taken before their hooks, which count as part of it."""
        recording, tensors = dispatch.recording, self.tensors()
        trained = {tensors[name]: w for name, w in recording.weights.items() if w.trainable}
        recording.stage = "backward"
        with held_back([gradient_hooks(tensor)[0] for tensor in trained]):
            found = torch.autograd.grad(ends, [*trained, *starts], seeds, allow_unused=True)
        gradients = {t: g for t, g in zip(trained, found, strict=False) if g is not None}
        for tensor, gradient in gradients.items():
            if gradient.layout != torch.strided:
                recording.refuse(f"{trained[tensor].name} has a sparse gradient: set sparse=False")
                return
            trained[tensor].gradient = dispatch.value(gradient)
            note_finite(dispatch, gradient, f"the gradient of {trained[tensor].name}")
        if recording.task.update:
            recording.stage = "update"
        for tensor, gradient in reversed(gradients.items()):
            if recording.task.update or any(gradient_hooks(tensor)):
                recording.place = Place(Call(f"the hook on {trained[tensor].name}"))
                accumulate(tensor, gradient)
                if not recording.task.update and tensor.grad is not None:
                    trained[tensor].gradient = dispatch.value(tensor.grad)
        if recording.task.update:
            self.update({tensor: trained[tensor] for tensor in gradients}, dispatch)

    def update(self, trained: dict[Tensor, Weight], dispatch: Dispatch) -> None:
        assert self.optimizer
        recording, optimizer, groups = dispatch.recording, self.optimizer, self.groups()
        recording.place = Place(Call(f"the optimizer ({self.optimizer_name})"))
        stepped = {tensor: weight for tensor, weight in trained.items() if tensor in groups}

        def read(*_: Any) -> None:
            dispatch.paused = True
            for tensor, weight in stepped.items():
                weight.optimizer = read_optimizer(optimizer, groups[tensor])
                if recording.task.step == 1 and (state := optimizer.state.get(tensor)):
                    weight.state = build.slots(optimizer, tensor)
                    weight.earlier_steps = int(state.get("step", bool(weight.state)))
            dispatch.paused = False

        read()
        with optimizer.register_step_pre_hook(read):  # after the user's, which may change it
            optimizer.step()
        for tensor, weight in stepped.items():
            weight.after_update = dispatch.value(tensor)
            note_finite(dispatch, tensor, f"the new {weight.name}")
            if tensor.grad is not None:
                weight.hooked_gradient = dispatch.value(tensor.grad)


def note_real(dispatch: Dispatch, tensor: Tensor) -> None:
    value = dispatch.value(tensor)
    dispatch.paused = True
    dispatch.recording.real[value] = to_array(tensor).copy()
    dispatch.paused = False


def note_finite(dispatch: Dispatch, tensor: Tensor, name: str) -> None:
    dispatch.paused = True
    if not np.isfinite(to_array(tensor)).all():
        dispatch.recording.not_finite.append(name)
    dispatch.paused = False


SIDE = PyTorchSide
