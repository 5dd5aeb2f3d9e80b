"""A user's PyTorch model, really run, with everything that it computes recorded."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim

from .. import Array, label_of
from ..traces import IMAGE_SIDES, Call, Noise, Trace, Unsupported, Weight, mark_cut, name_of
from . import build
from .attachments import accumulate, gradient_hooks, held_back
from .borrowing import Borrower
from .reading import read_optimizer
from .tracing import LossWatcher, Tracer


def owns(thing: Any) -> bool:
    return isinstance(thing, nn.Module)


def to_array(value: Any) -> Array:
    return value.detach().cpu().numpy()


class Subject:
    def __init__(self, model: nn.Module, loss: Any = None, optimizer: Any = None) -> None:
        if isinstance(model, torch.jit.ScriptModule):
            raise Unsupported("a TorchScript module: pass the module that it was made from")
        if isinstance(loss, type) or not (loss is None or callable(loss)):
            raise Unsupported(f"{loss!r} as a loss: pass an object such as nn.MSELoss()")
        if not (optimizer is None or isinstance(optimizer, optim.Optimizer)):
            raise Unsupported(f"{optimizer!r} as the optimizer of a PyTorch model")
        self.model, self.loss, self.optimizer = model, loss, optimizer
        self.names: dict[Tensor, str] = {
            t: name for name, t in (*model.named_parameters(), *model.named_buffers())
        }
        if any(map(nn.parameter.is_lazy, self.names)):
            raise Unsupported("a lazy module that has no weights yet: call the model once first")
        floats = [tensor for tensor in self.names if tensor.is_floating_point()]
        self.dtype = str(floats[0].dtype).removeprefix("torch.") if floats else ""
        self.device = next((str(t.device) for t in self.names if not t.is_cpu), "cpu")
        self.versions = {"torch": str(torch.__version__)}
        self.loss_name = None if loss is None else name_of(loss)
        self.optimizer_name = None if optimizer is None else name_of(optimizer)
        self.loss_extra = ""
        self.borrower = Borrower([model, *filter(owns, [loss])], optimizer)
        self.schedule = ""
        if self.borrower.steps_a_scheduler:
            self.schedule = "scheduler was followed for these steps only"
        elif optimizer is not None and "initial_lr" in optimizer.param_groups[0]:
            self.schedule = "scheduler was not stepped, so its current rate was used"

    def input_shapes(self) -> list[tuple[int, ...]]:
        """A module does not declare its input, so these are guesses from its layers."""
        parts = list(self.model.modules())
        channels = dict.fromkeys(m.in_channels for m in parts if isinstance(m, nn.Conv2d))
        images = [(count, side, side) for count in channels for side in IMAGE_SIDES]
        return [*images, *((w.shape[-1],) for w in self.model.parameters() if w.ndim)]

    def trace(
        self,
        x: Array,
        training: bool,
        noise: Noise,
        y: Array | None = None,
        upstream: Array | None = None,
        update: bool = False,
    ) -> Trace:
        with self.borrower.borrowed(carry_over=update), warnings.catch_warnings(action="ignore"):
            if not (training and self.model.training):  # else keep what the user put in eval()
                self.model.train(training)
            before = {tensor: build.array(tensor) for tensor in self.names}
            start = torch.tensor(x).requires_grad_()
            with torch.set_grad_enabled(training):
                tracer = Tracer(start, noise)
                output = tracer.run(self.model)
            chain = tracer.chain(output)
            weights: dict[Tensor, tuple[Weight, bool]] = {}
            calls = [
                Call(
                    name,
                    spec,
                    to_array(a),
                    to_array(b),
                    weights=dict(self.held(name, spec, before, weights)),
                    again=None if spec else partial(tracer.again, a, b),
                )
                for name, spec, a, b in chain
            ]
            unused = [self.names[p] for p in self.model.parameters() if p not in weights]
            trace = Trace(calls, unused=unused)
            if y is not None or upstream is not None:
                values = [start, *(b for *_, b in chain)]
                with held_back([gradient_hooks(tensor)[0] for tensor in weights]):
                    totals = self.backward(trace, values, weights, y, upstream)
                mark_cut(calls, lambda _, place: values[place + 1].grad_fn is not None)
                for tensor, total in reversed(totals.items()):
                    accumulate(tensor, total)
                    if not update and tensor.grad is not None:  # else the update shows the hooks
                        weights[tensor][0].gradient = ours(tensor.grad, weights[tensor][1])
            if update:
                self.step(weights)
            for tensor, (weight, flipped) in weights.items():
                if weight.optimizer or not isinstance(tensor, nn.Parameter):
                    weight.after = ours(tensor if update else tensor.clone(), flipped)
            return trace

    def held(
        self, name: str, spec: Any, before: dict[Tensor, Array], weights: Any
    ) -> Iterator[tuple[str, Weight]]:
        """The model's own tensors behind a call's arrays. A matrix may be held transposed."""
        for role, used in (spec or {}).items():
            if not isinstance(used, Tensor):
                continue
            views = (t for t in self.names if is_view_of(used, t))
            if (tensor := used if used in self.names else next(views, None)) is None:
                raise Unsupported(f"{name}: its {role} is computed, not a parameter of the model")
            if tensor in weights:
                raise Unsupported(f"{name}: {self.names[tensor]} is used more than once")
            flipped = used.stride() != tensor.stride() or used.shape != tensor.shape

            def assign(array: Array, tensor: Tensor = tensor, flipped: bool = flipped) -> None:
                with torch.no_grad():
                    tensor.copy_(torch.tensor(np.ascontiguousarray(array.T if flipped else array)))

            value = before[tensor].T if flipped else before[tensor]
            weight = Weight(self.names[tensor], value, value, assign, tensor.requires_grad)
            weights[tensor] = weight, flipped
            yield role, weight

    def backward(
        self, trace: Trace, values: list[Tensor], weights: Any, y: Array | None, upstream: Any
    ) -> dict[Tensor, Tensor]:
        """Fills in the gradients. Returns those for the optimizer, with any penalty."""
        trained = [tensor for tensor in weights if tensor.requires_grad]
        penalty: dict[Tensor, Tensor] = {}
        if y is None:
            seed = torch.tensor(upstream, dtype=values[-1].dtype)
        else:  # the loss is differentiated apart, to tell a penalty on the weights from the rest
            output = values[-1].detach().requires_grad_()
            with LossWatcher() as watcher:
                terms = self.scored(output, y)
            trace.loss, trace.loss_terms = to_array(terms.sum()), terms.numel()
            trace.loss_guess = label_of(self.loss) or watcher.guess
            strangers = self.besides(trace, values, weights)
            penalty = gradients(terms.sum(), [output, *trained, *strangers])
            if stranger := next((name for t, name in strangers.items() if t in penalty), None):
                raise Unsupported(f"the loss {self.loss_name}: it also depends on {stranger}")
            if output not in penalty:
                raise Unsupported(f"the loss {self.loss_name}: it has no gradient")
            seed = penalty.pop(output)
        found = gradients(values[-1], [*values, *trained], seed)
        for call, x, out in zip(trace.calls, values, values[1:], strict=False):
            call.dx, call.dy = (to_array(found[t]) if t in found else None for t in (x, out))
        for tensor in trained:
            weight, flipped = weights[tensor]
            if tensor in penalty:
                weight.penalty_gradient = ours(penalty[tensor], flipped)
            if tensor in found:
                weight.gradient = ours(found[tensor], flipped)
        return {t: found[t] + penalty.get(t, 0) for t in trained if t in found}

    def besides(self, trace: Trace, values: list[Tensor], weights: Any) -> dict[Tensor, str]:
        """What a loss might use besides the output and the layers' weights, by name."""
        groups = self.optimizer.param_groups if self.optimizer else ()
        others = {t: "a parameter of its own" for group in groups for t in group["params"]}
        others |= self.names
        named = zip(values[1:], trace.calls, strict=True)
        return {t: name for t, name in others.items() if t not in weights} | {
            value: f"the output of {call.name}" for value, call in reversed(list(named))
        }

    def scored(self, output: Tensor, y: Array) -> Tensor:
        """Whole numbers are class indices if the loss takes them, and otherwise plain targets."""
        if y.dtype.kind != "f":
            try:
                terms = self.loss(output, torch.tensor(y, dtype=torch.int64))
                torch.autograd.grad(terms.sum(), output, retain_graph=True)
                return terms
            except (RuntimeError, ValueError) as error:
                if "type" not in str(error).lower():
                    raise
        return self.loss(output, torch.tensor(y, dtype=output.dtype))

    def step(self, weights: dict[Tensor, tuple[Weight, bool]]) -> None:
        assert self.optimizer
        groups = {w: group for group in self.optimizer.param_groups for w in group["params"]}
        if not any(tensor in groups for tensor in weights):
            raise Unsupported(
                f"the optimizer {self.optimizer_name}: it holds another model's weights"
            )
        stepped = {t: pair for t, pair in weights.items() if t in groups and t.grad is not None}

        def slots(tensor: Tensor, flipped: bool) -> dict[str, Array]:
            assert self.optimizer
            return {
                k: a.T if flipped else a for k, a in build.slots(self.optimizer, tensor).items()
            }

        for tensor, (weight, flipped) in stepped.items():
            weight.optimizer = read_optimizer(self.optimizer, groups[tensor])
            weight.slots = slots(tensor, flipped)
            weight.t = 1 + int(self.optimizer.state.get(tensor, {}).get("step", bool(weight.slots)))

        def read(optimizer: optim.Optimizer, *_: Any) -> None:
            for tensor, (weight, _flipped) in stepped.items():
                weight.optimizer = read_optimizer(optimizer, groups[tensor])

        with self.optimizer.register_step_pre_hook(read):  # after the user's, which may change it
            self.optimizer.step()
        for tensor, (weight, flipped) in stepped.items():
            weight.slots_after = slots(tensor, flipped)
            weight.used_gradient = None if tensor.grad is None else ours(tensor.grad, flipped)


def ours(tensor: Tensor, flipped: bool) -> Array:
    return to_array(tensor).T if flipped else to_array(tensor)


def is_view_of(used: Tensor, held: Tensor) -> bool:
    """Whether `used` is the matrix `held`, perhaps transposed."""
    views = (held, held.T) if held.ndim == 2 and used.data_ptr() == held.data_ptr() else ()
    return any((view.shape, view.stride()) == (used.shape, used.stride()) for view in views)


def gradients(
    of: Tensor, sources: list[Tensor], seed: Tensor | None = None
) -> dict[Tensor, Tensor]:
    sources = [tensor for tensor in sources if tensor.requires_grad]
    if not of.requires_grad:
        return {}
    found = torch.autograd.grad(of, sources, seed, allow_unused=True)
    return {tensor: g for tensor, g in zip(sources, found, strict=True) if g is not None}


def chained(layers: list[nn.Module], _input_shape: tuple[int, ...], _dtype: str) -> nn.Module:
    """A model from built layers."""
    parts = [list(x) if type(x) is nn.Sequential else [x] for x in layers]
    return nn.Sequential(*(part for group in parts for part in group))
