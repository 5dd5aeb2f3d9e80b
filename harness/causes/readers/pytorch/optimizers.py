"""Reads a PyTorch optimizer in the reference's terms, and gives the arguments for a new one."""

import inspect
from typing import Any

import torch
from torch import optim
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ....pieces import Spec
from ....recording.pytorch.hooks import gradient_hooks, hooks_of
from ....recording.user_code import may_set
from ....siblings import load_port, ports
from ....siblings import reference as ref
from ...findings import attribute_path
from ..updates import NEUTRAL, OWN_KIND, Setup

ours = load_port("torch", "optimizers")
NAMESPACE = "torch.optim"
NAMES = {"alpha": "rho", "initial_accumulator_value": "initial_accumulator"}  # PyTorch's, and ours
HOW_IT_RUNS = ("foreach", "fused", "capturable", "differentiable")
STOCK = {
    name.lower(): kind
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and issubclass(kind, optim.Optimizer) and kind is not optim.Optimizer
}


def read_optimizer(optimizer: optim.Optimizer, group: dict[str, Any]) -> Spec | None:
    if not isinstance(group.get("lr"), int | float | torch.Tensor):
        return None
    kind = next((name for name, stock in STOCK.items() if isinstance(optimizer, stock)), OWN_KIND)
    spec: Spec = {"kind": kind.replace("adamw", "adam"), "lr": float(group["lr"]), "l2": 0.0}
    if kind == OWN_KIND:
        return spec
    for name in inspect.signature(STOCK[kind]).parameters.keys() & group.keys():
        if name == "betas":
            spec["beta1"], spec["beta2"] = map(float, group[name])
        elif name not in ("params", "decoupled_weight_decay", *HOW_IT_RUNS):
            value = group[name]
            is_number = isinstance(value, int | float | torch.Tensor) and type(value) is not bool
            spec[NAMES.get(name, name) if kind != "asgd" else name] = (
                float(value) if is_number else value
            )
    is_decoupled = group.get("decoupled_weight_decay", kind in ("adafactor", "muon"))
    spec |= {"decay": "decoupled" if is_decoupled else "coupled"}
    spec["clip_offset"] = ours.BUILT_IN_OFFSET
    if not spec.get("momentum"):
        spec["dampening"] = 0.0
    return spec | conventions_of(optimizer, group) if isinstance(optimizer, ours.Prepared) else spec


def conventions_of(optimizer: optim.Optimizer, group: dict[str, Any]) -> Spec:
    """What one of our classes does otherwise."""
    spec = {}
    if group["clip"] != "none":
        spec = {name: group[name] for name in ("clip", "clip_limit", "clip_offset")}
    if group["decoupled_decay"]:
        spec |= {"weight_decay": group["decoupled_decay"], "decay": "decoupled"}
    if isinstance(optimizer, ours.LrInsideSGD) or group.get("lr_inside"):
        spec["lr_position"] = "inside"
    if isinstance(optimizer, ours.InsideAdagrad) or group.get("eps_inside"):
        spec["eps_position"] = "inside_root"
    if isinstance(optimizer, ours.EarlyEpsAdam):
        spec["eps_position"] = "before_correction"
    return spec


def read_setup(side: Any) -> Setup:
    setup, tensors = Setup(side.optimizer), side.tensors()
    setup.code += [*([side.step.function] if side.step else []), *global_hooks()]
    for tensor in tensors.values():
        setup.code += (hook for hooks in gradient_hooks(tensor) for hook in hooks.values())
    for optimizer in side.optimizers:
        kind, step = type(optimizer), vars(optimizer).get("step")
        if kind not in STOCK.values() and kind.__module__ != ours.__name__:
            setup.is_stock = False
            setup.code.append(kind)
        if hooks := [hook for hook in hooks_of(optimizer) if hook is not ours.before_step]:
            setup.has_hooks = True
            setup.code += hooks
        if step and not is_schedulers_wrapper(step):
            setup.code.append(step)
        setup.kept |= {
            name: optimizer.defaults[name] for name in HOW_IT_RUNS if name in optimizer.defaults
        }
    setup.sets_rate = may_set(setup.code, ("lr", "fill_"))
    setup.sets_momentum = may_set(setup.code, ("state",)) or not setup.is_stock
    if len(side.optimizers) == 1:
        setup.held = held_by(side.optimizer, side.model, tensors)
    return setup


def is_schedulers_wrapper(step: Any) -> bool:
    """A scheduler replaces the optimizer's `step`, only to notice that it is called."""
    return inspect.isfunction(step) and step.__globals__ is vars(optim.lr_scheduler)


def global_hooks() -> list[Any]:
    """Those on every optimizer. Only a new hook's handle leads to them."""
    with (
        register_optimizer_step_pre_hook(print) as early,
        register_optimizer_step_post_hook(print) as late,
    ):
        tables: Any = early.hooks_dict_ref(), late.hooks_dict_ref()
    return [hook for table in tables for hook in table.values()]


def held_by(
    optimizer: optim.Optimizer, model: torch.nn.Module, tensors: dict[str, torch.Tensor]
) -> dict[str, str] | None:
    own, names = set(model.parameters()), {tensor: name for name, tensor in tensors.items()}
    held = [w for group in optimizer.param_groups for w in group["params"]]
    if {w for w in held if w.requires_grad} == {w for w in own if w.requires_grad}:
        return None
    return {
        names[w]: attribute_path(names[w])
        if w in own
        else f"optimizer.param_groups[{n}]['params'][{place}]"
        for n, group in enumerate(optimizer.param_groups)
        for place, w in enumerate(group["params"])
    }


def arguments_for(spec: Spec, dtype: str) -> tuple[type, Spec] | None:
    """The class with these settings and its arguments, if there is one."""
    if spec["kind"] in ref.OPTIMIZERS:
        built = load_port("torch").optimizer(spec, [torch.zeros(1, requires_grad=True)])
        kind, arguments = type(built), built.defaults | {name: spec[name] for name in NEUTRAL}
    elif spec["kind"] in STOCK and spec["clip"] == "none":
        kind = STOCK[spec["kind"]]
        arguments = spec | {theirs: spec[name] for theirs, name in NAMES.items() if name in spec}
        if "beta1" in spec:
            arguments["betas"] = spec["beta1"], spec["beta2"]
        is_decoupled = spec["decay"] == "decoupled" and bool(spec["weight_decay"])
        arguments["decoupled_weight_decay"] = is_decoupled
        if is_decoupled and spec["kind"] in ("adadelta", "adamax", "asgd"):
            return None
    else:
        return None
    names = {parameter.name for parameter in ports.spelling.constructor_parameters(kind)}
    return kind, {name: value for name, value in arguments.items() if name in names}
