"""Guesses what a Keras optimizer is, in the reference's terms."""

import keras
from keras import optimizers

from ....pieces import Spec
from ....siblings import load_port, ports

build = load_port("tensorflow", "build")


def read_optimizer(optimizer: keras.Optimizer, rate: float) -> Spec | None:
    spec: Spec = {"lr": rate, "l2": 0.0}
    if built_as := ports.label_of(optimizer):
        return built_as | spec
    spec |= {"weight_decay": float(optimizer.weight_decay or 0), "decay": "decoupled"}
    for clip, setting in build.CLIPPING.items():
        if limit := getattr(optimizer, setting):
            spec |= {"clip": clip, "clip_limit": float(limit)}
    names = {"eps": "epsilon", "beta1": "beta_1", "beta2": "beta_2", "momentum": "momentum"}
    names |= {"rho": "rho", "initial_accumulator": "initial_accumulator_value"}
    numbers = {k: getattr(optimizer, v, None) for k, v in names.items()}
    spec |= {k: float(number) for k, number in numbers.items() if number is not None}
    spec |= {k: getattr(optimizer, k, False) for k in ("nesterov", "amsgrad", "centered")}
    spec |= {"lr_position": "inside", "eps_position": "inside_root"}
    if isinstance(optimizer, optimizers.Adam):
        return spec | {"kind": "adam", "eps_position": "before_correction"}
    for kind in (optimizers.SGD, optimizers.RMSprop, optimizers.Adagrad):
        if isinstance(optimizer, kind):
            return spec | {"kind": kind.__name__.lower()}
    return None
