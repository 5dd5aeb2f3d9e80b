"""Runs a user's PyTorch model, loss and optimizer, and records what they compute."""

import contextlib
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...names import name_of
from ...siblings import ports
from ..closures import whole_numbers
from ..nests import arguments_for, flattened, found_in, mapped
from ..own_step import Step, finish
from ..recording import Array, Call, Place, Recording, Task, Value, Weight
from ..side import IMAGE_SIDES, Side
from .calls import Calls
from .dispatch import Dispatch, Storage, to_array
from .obstacles import argument_obstacles, training_obstacles
from .own_step import StepCalls
from .snapshot import Borrower, uncompiled
from .updates import backward, groups_of, update


class PyTorchSide(Side):
    framework = "torch"

    def __init__(
        self,
        model: Any,
        argument: str,
        loss: Any = None,
        optimizer: Any = None,
        scheduler: Any = None,
        step: Step | None = None,
    ) -> None:
        if isinstance(model, torch.export.ExportedProgram):
            model = model.module()
        self.as_given = model  # a compiled one is recorded as written, and run once as compiled
        super().__init__(dict(model.named_children()).get("_orig_mod", model), argument)
        for obstacle in argument_obstacles(loss, optimizer, scheduler):
            raise self.refusal(obstacle)
        given = [model, loss, optimizer, scheduler, *((step.function, *step.state) if step else ())]
        self.borrower = Borrower(given, keeps_gradients=step is not None)
        self.optimizers = [] if optimizer is None else [optimizer]
        if step:
            weights = set(model.parameters())
            found = self.borrower.optimizers
            self.optimizers = [x for x in found if not weights.isdisjoint(groups_of(x))]
            optimizer = next(iter(self.optimizers), None)
            loss = next((x for x in self.borrower.owners if name_of(x).endswith("Loss")), None)
        self.loss, self.optimizer, self.scheduler, self.step = loss, optimizer, scheduler, step
        self.schedulers = [x for x in self.borrower.schedulers if x.optimizer in self.optimizers]
        own = self.tensors(with_others=False).values()
        if any(map(nn.parameter.is_lazy, own)):
            raise self.refusal("a lazy module that has no weights yet: call the model once first")
        floats = [str(t.dtype).removeprefix("torch.") for t in own if t.is_floating_point()]
        self.dtype = floats[0] if floats else ""
        self.device = next((str(t.device) for t in own if not t.is_cpu), "cpu")
        self.versions = {"torch": str(torch.__version__)}
        otherwise = step.name if step else None
        self.loss_name = otherwise if loss is None else name_of(loss)
        self.optimizer_name = otherwise if optimizer is None else name_of(optimizer)
        self.storages: dict[Any, Storage] = {}  # as the last step left them
        self.accumulates = False  # whether its function takes several batches to a step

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
            held = groups_of(*self.optimizers)
            others += ((f"the optimizer's parameter {n}", t) for n, t in enumerate(held))
        known = set(named.values())
        for name, tensor in others:
            if tensor not in known:
                named[name] = tensor
                known.add(tensor)
        return named

    def guessed_shapes(self) -> list[tuple[int, ...]]:
        parts = list(self.model.modules())
        channels = dict.fromkeys(m.in_channels for m in parts if isinstance(m, nn.Conv2d))
        images = [(count, side, side) for count in channels for side in IMAGE_SIDES]
        return [*images, *((w.shape[-1],) for w in self.model.parameters() if w.ndim)]

    def obstacles(self, task: Task) -> list[str]:
        return [*super().obstacles(task), *training_obstacles(self, task)]

    def assign(self, name: str, array: Array) -> None:
        tensor = self.tensors()[name]
        with torch.no_grad():
            tensor.copy_(torch.tensor(np.ascontiguousarray(array)).reshape(tensor.shape))

    def call(self, model: nn.Module, x: Any) -> Any:
        is_script = isinstance(model, torch.jit.ScriptModule)  # which has no Python signature
        args, kwargs = arguments_for(any_arguments if is_script else self.model.forward, x)
        return model(*args, **kwargs)

    def set_mode(self, training: bool) -> None:
        """What the user has put in eval() stays so. An exported model has one mode only."""
        parts = [part for part in self.model.modules() if hasattr(part, "training")]
        resting = [part for part in parts if self.model.training and not part.training]
        with contextlib.suppress(NotImplementedError):
            self.model.train(training)
        for part in resting:
            part.training = False

    def predict(self, x: Any) -> dict[str, Array]:
        with self.borrower.borrowed(), torch.no_grad():
            self.set_mode(training=False)
            x = mapped(lambda _, array: torch.tensor(array), self.typed(x))
            outputs = flattened(self.call(self.as_given, x))
            return {k: to_array(t) for k, t in outputs.items() if isinstance(t, Tensor)}

    def run(self, task: Task) -> Recording:
        recording = Recording(task)
        dispatch = Dispatch(recording, self.storages if task.resumes else {})
        with self.borrower.borrowed(task.resumes), torch.set_grad_enabled(task.differentiates):
            if not task.resumes:
                self.set_mode(task.training)
            weights = {}
            for name, tensor in self.tensors().items():
                if tensor.is_floating_point() and tensor.layout == torch.strided:
                    trains = isinstance(tensor, nn.Parameter) and tensor.requires_grad
                    recording.weights[name] = Weight(name, dispatch.value(tensor), trains)
                    weights[name] = tensor
            with uncompiled(), dispatch:
                if self.step and task.update:
                    self.own_step(self.step, dispatch, weights)
                else:
                    self.one_pass(task, Calls(dispatch, weights))
        recording.changes_state = any(w.after_forward for w in recording.weights.values())
        self.storages = dispatch.storages if task.training or recording.changes_state else {}
        dispatch.earlier = {}
        return recording

    def held_now(self, dispatch: Dispatch) -> dict[str, Value]:
        """Each weight's value. A new tensor may have taken an old one's name."""
        tensors, weights = self.tensors(), dispatch.recording.weights
        return {
            k: dispatch.value(tensors[k]) if k in tensors else w.before for k, w in weights.items()
        }

    def own_step(self, step: Step, dispatch: Dispatch, weights: dict[str, Tensor]) -> None:
        recording, task = dispatch.recording, dispatch.recording.task
        calls = StepCalls(dispatch, weights, self.loss_name or "", self.optimizer_name or "")

        def enter(named: dict[str, Value], path: str, array: Array) -> Tensor:
            is_whole = named is recording.targets and array.dtype.kind in "iu"
            tensor = self.as_tensor(array, dispatch, torch.int64 if is_whole else None)
            named[path] = dispatch.value(tensor)
            return tensor

        batch = [mapped(partial(enter, recording.inputs), self.typed(task.x))]
        batch.append(mapped(partial(enter, recording.targets), task.y))
        counts = [scheduler.last_epoch for scheduler in self.schedulers]
        counters = whole_numbers(self.borrower.others)
        with calls.following(self.model, self.optimizers):
            step.function(*batch, *self.sample_weights(dispatch))
        self.keeps_count |= whole_numbers(self.borrower.others) != counters
        calls.seen.ends = self.held_now(dispatch)
        self.accumulates = finish(recording, calls.seen, task.resumes and self.accumulates)
        for name, tensor in weights.items():
            if tensor.requires_grad:
                dispatch.note_finite(tensor, f"the new {name}")
        has_stepped = any(
            w.after_update not in (None, w.before) for w in recording.weights.values()
        )
        for scheduler, count in zip(self.schedulers, counts, strict=True):
            if has_stepped and scheduler.last_epoch == count:
                recording.refuse(
                    f"its function does not step its {name_of(scheduler)} with every update, so "
                    "the schedule cannot be followed: step it each time, or leave it off"
                )

    def sample_weights(self, dispatch: Dispatch) -> list[Any]:
        """The third argument of a loss or a training function, if there is one."""
        if (weights := dispatch.recording.task.sample_weight) is None:
            return []
        return [mapped(lambda _, array: self.as_tensor(array * 1.0, dispatch), weights)]

    def one_pass(self, task: Task, calls: Calls) -> None:
        recording, dispatch, starts = calls.recording, calls.dispatch, list[Tensor]()

        def enter(path: str, array: Array) -> Tensor:
            tensor = self.as_tensor(array, dispatch)
            recording.inputs[path] = value = dispatch.value(tensor)
            if not (task.differentiates and tensor.is_floating_point()):
                return tensor
            starts.append(tensor.requires_grad_())
            copy = tensor.clone()  # which the model may change in place
            calls.watch_gradient(value, copy)
            return copy

        x = mapped(enter, self.typed(task.x))
        with calls.watching(self.model):
            output = self.call(self.model, x)
        outputs = calls.note_outputs(output)
        recording.outputs = {path: dispatch.value(tensor) for path, tensor in outputs.items()}
        for name, value in self.held_now(dispatch).items():
            if value != recording.weights[name].before:
                recording.weights[name].after_forward = value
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
                    seeds.append(self.as_tensor(seed, dispatch, tensor.dtype))
        if task.differentiates and any(end.requires_grad for end in ends):
            tensors = self.tensors()
            trained = {tensors[name]: w for name, w in recording.weights.items() if w.trainable}
            trained = backward(ends, seeds, starts, trained, dispatch)
            if task.update:
                update(self.optimizer, self.scheduler, trained, dispatch)

    def as_tensor(
        self, array: Array, dispatch: Dispatch, dtype: torch.dtype | None = None
    ) -> Tensor:
        """A part of the batch, as a tensor."""
        if dtype is None and array.dtype.kind == "f":
            dtype = getattr(torch, self.dtype)
        with dispatch.unseen():
            tensor = torch.tensor(array, dtype=dtype).contiguous()
        dispatch.recording.data.add(dispatch.value(tensor))
        return tensor

    def score(self, output: Any, task: Task, calls: Calls) -> Tensor:
        """Whole numbers are class indices if the loss takes them, and otherwise plain targets."""
        recording, dispatch = calls.recording, calls.dispatch

        def attempt(whole: torch.dtype | None) -> Tensor:
            def target(path: str, array: Array) -> Tensor:
                dtype = whole if whole and array.dtype.kind != "f" else getattr(torch, self.dtype)
                tensor = self.as_tensor(array, dispatch, dtype)
                recording.targets[path] = dispatch.value(tensor)
                return tensor

            y, weights = mapped(target, task.y), self.sample_weights(dispatch)
            with calls:
                terms = self.loss(output, y, *weights)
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
        recording.loss = dispatch.keep(total)
        recording.loss_spec = ports.label_of(self.loss) or recording.loss_spec
        outputs = found_in(output, Tensor)
        if not total.requires_grad and any(tensor.requires_grad for tensor in outputs):
            recording.refuse(f"the loss {self.loss_name} has no gradient: compute it with PyTorch")
        return total


def any_arguments(*args: Any, **kwargs: Any) -> None:
    """A signature that takes a tuple by position and a dict by name."""


SIDE = PyTorchSide
