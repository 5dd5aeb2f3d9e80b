"""Guesses what a PyTorch optimizer is, in the reference's terms."""

from typing import Any

from torch import optim

from ....pieces import Spec
from ....siblings import ports


def read_optimizer(optimizer: optim.Optimizer, group: dict[str, Any]) -> Spec | None:
    spec = {name: float(group[name]) for name in ("lr", "weight_decay", "eps") if name in group}
    own: Spec
    if isinstance(optimizer, optim.SGD):
        own = {"kind": "sgd", "momentum": float(group["momentum"]), "nesterov": group["nesterov"]}
    elif isinstance(optimizer, optim.Adam):
        beta1, beta2 = map(float, group["betas"])
        own = {"kind": "adam", "beta1": beta1, "beta2": beta2, "amsgrad": group["amsgrad"]}
        own["decay"] = "decoupled" if group["decoupled_weight_decay"] else "coupled"
    elif isinstance(optimizer, optim.RMSprop):
        own = {"kind": "rmsprop", "rho": group["alpha"], "centered": group["centered"]}
        own["momentum"] = float(group["momentum"])
    elif isinstance(optimizer, optim.Adagrad):
        own = {"kind": "adagrad", "initial_accumulator": float(group["initial_accumulator_value"])}
    else:
        return None
    return (ports.label_of(optimizer) or spec | own) | {"lr": spec["lr"], "l2": 0.0}
