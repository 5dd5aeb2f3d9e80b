"""Reads a Keras optimizer in the reference's terms, and gives the arguments for a new one."""

import contextlib
import inspect
import re
from typing import Any

import keras
from keras import optimizers
from keras.optimizers.schedules import LearningRateSchedule

from ....names import name_of
from ....pieces import Spec
from ....recording.user_code import may_set
from ....siblings import load_port, ports
from ....siblings import reference as ref
from ..updates import NEUTRAL, OWN_KIND, Setup

build, ours = load_port("tensorflow", "build"), load_port("tensorflow", "optimizers")
NAMESPACE = "keras.optimizers"
NAMES = {  # Keras', and ours
    "epsilon": "eps",
    "beta_1": "beta1",
    "beta_2": "beta2",
    "initial_accumulator_value": "initial_accumulator",
}
KEPT = ("use_ema", "ema_momentum", "ema_overwrite_frequency", "loss_scale_factor")
FIXED = {"nadam": {"momentum_decay": 1.0}}  # what PyTorch has a setting for, and Keras has built in
COMMON = inspect.signature(optimizers.SGD).parameters.keys() - {"momentum", "nesterov"}
STOCK = {
    name.lower(): kind
    for name, kind in vars(optimizers).items()
    if isinstance(kind, type) and issubclass(kind, keras.Optimizer) and "Optimizer" not in name
}


def read_optimizer(optimizer: keras.Optimizer, rate: float) -> Spec | None:
    kind = next((name for name, stock in STOCK.items() if isinstance(optimizer, stock)), OWN_KIND)
    spec: Spec = {"kind": kind.replace("adamw", "adam"), "lr": rate, "l2": 0.0}
    if kind == OWN_KIND:
        return spec
    spec |= {"weight_decay": float(optimizer.weight_decay or 0), "decay": "decoupled"}
    for clip, setting in build.CLIPPING.items():
        if limit := getattr(optimizer, setting):
            spec |= {"clip": clip, "clip_limit": float(limit)}
    for name in inspect.signature(STOCK[kind]).parameters.keys() - COMMON:
        value = getattr(optimizer, name, None)
        if not isinstance(value, bool | str | list | None):
            try:
                value = float(value)
            except (TypeError, NotImplementedError):  # a variable, while a graph is traced
                return {"kind": OWN_KIND, "lr": rate, "l2": 0.0}
        spec[NAMES.get(name, name)] = value
    if spec["kind"] in ref.OPTIMIZERS:
        spec["lr_position"] = "inside"
        spec["eps_position"] = "before_correction" if spec["kind"] == "adam" else "inside_root"
    if isinstance(optimizer, ours.Prepared):
        spec |= conventions_of(optimizer)
    return spec | FIXED.get(kind, {})


def conventions_of(optimizer: Any) -> Spec:
    """What one of our classes does otherwise."""
    spec = {"clip_offset": optimizer.clip_offset}
    if optimizer.coupled_decay:
        spec |= {"weight_decay": optimizer.coupled_decay, "decay": "coupled"}
    if isinstance(optimizer, ours.LrOutsideSGD) or getattr(optimizer, "lr_outside", False):
        spec["lr_position"] = "outside"
    if isinstance(optimizer, ours.OutsideAdagrad) or getattr(optimizer, "eps_outside", False):
        spec["eps_position"] = "outside_root"
    if isinstance(optimizer, ours.LateEpsAdam):
        spec["eps_position"] = "after_correction"
    return spec


def read_setup(side: Any) -> Setup:
    setup = Setup(side.optimizer if isinstance(side.optimizer, keras.Optimizer) else None)
    optimizer, model = setup.optimizer, side.model
    if side.step:
        setup.code.append(model.train_step if side.compiled else side.step.function)
    weights = side.weights.variables
    for name, weight in weights.items():
        if getattr(weight, "constraint", None) is not None:
            setup.constraints[name] = constraint_text(weight.constraint)
    if optimizer is None:
        return setup
    kind = type(optimizer)
    setup.is_stock = kind in STOCK.values() or kind.__module__ == ours.__name__
    setup.code += [] if setup.is_stock else [kind]
    # A rate that is a function, or a method replaced on the object itself.
    held = (x for x in vars(optimizer).values() if not isinstance(x, LearningRateSchedule))
    functions = list(filter(callable, held))
    setup.code += functions
    setup.sets_rate = bool(functions) or may_set(setup.code, ("learning_rate",))
    setup.sets_momentum = may_set(setup.code, ("momentums", "variables")) or not setup.is_stock
    for name, weight in weights.items():
        with contextlib.suppress(KeyError):  # it was not built on this weight
            setup.spared |= set() if ours.is_decayed(optimizer, weight) else {name}
    setup.accumulation = optimizer.gradient_accumulation_steps or 1
    setup.kept = {name: getattr(optimizer, name) for name in KEPT}
    automatic = kind.__name__.lower()
    if re.sub(r"_\d+$", "", optimizer.name).replace("_", "").lower() not in (automatic, *STOCK):
        setup.kept["name"] = optimizer.name
    return setup


def constraint_text(constraint: Any) -> str:
    if not type(constraint).__module__.startswith("keras."):
        return name_of(constraint)
    arguments = (f"{name}={value!r}" for name, value in constraint.get_config().items())
    return f"keras.constraints.{name_of(constraint)}({', '.join(arguments)})"


def arguments_for(spec: Spec, dtype: str) -> tuple[type, Spec] | None:
    """The class with these settings and its arguments, if there is one."""
    fixed = NEUTRAL | FIXED.get(spec["kind"], {})
    if any(spec.get(name, value) != value for name, value in fixed.items()):
        return None
    if spec["kind"] in ref.OPTIMIZERS:
        built = load_port("tensorflow").optimizer(spec, dtype)
        kind, arguments = type(built), built.get_config()
        del arguments["name"]
    elif spec["kind"] in STOCK and not (spec["weight_decay"] and spec["decay"] == "coupled"):
        kind = STOCK[spec["kind"]]
        arguments = spec | {theirs: spec[name] for theirs, name in NAMES.items() if name in spec}
        arguments["weight_decay"] = spec["weight_decay"] or None
        if spec["clip"] != "none":
            arguments[build.CLIPPING[spec["clip"]]] = spec["clip_limit"]
    else:
        return None
    names = {parameter.name for parameter in ports.spelling.constructor_parameters(kind)}
    arguments["learning_rate"] = spec["lr"]
    return kind, {name: value for name, value in arguments.items() if name in names}
