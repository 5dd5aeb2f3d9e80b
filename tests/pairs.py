"""Pairs of small models written as code, so that a printed fix can be pasted into them."""

import ast
import re
from dataclasses import dataclass, field

import keras
import numpy as np
import tensorflow as tf
import torch
from torch import nn

import gradparity
from gradparity.ports.tensorflow.build import precision


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


NAMES = {"nn": nn, "F": nn.functional, "torch": torch, "optim": torch.optim, "Apply": Apply}
NAMES |= {"keras": keras, "L": keras.layers, "losses": keras.losses, "K": keras.optimizers}
NAMES |= {"tf": tf, "np": np, "gradparity": gradparity}


def data(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@dataclass
class Half:
    layers: list[str]
    loss: str = "None"
    optimizer: str = "None"
    after: list[str] = field(default_factory=list)  # run once the weights have been copied


@dataclass
class Pair:
    """`torch` and `keras` each read: layers separated by " | ", then the loss and the optimizer."""

    torch: tuple
    keras: tuple
    x: np.ndarray = field(default_factory=lambda: data(6, 4))
    y: np.ndarray | None = None
    dtype: str = "float32"
    copy: bool = True

    def __post_init__(self):
        self.halves = [
            Half(layers.split(" | "), *rest[:2], after=list(rest[2:]))
            for layers, *rest in (self.torch, self.keras)
        ]

    def check(self):
        torch.manual_seed(0)
        keras.utils.set_random_seed(0)
        with precision(self.dtype):
            models = self.torch_model(), self.keras_model()
            if self.copy:
                copy_what_fits(*models, self.x)
            sides = []
            for half, model in zip(self.halves, models, strict=True):
                names = NAMES | {"model": model, "first": models[0], "second": models[1]}
                names |= {"y": self.y, "params": model.parameters() if not sides else None}
                exec(f"loss = {half.loss}\noptimizer = {half.optimizer}", names)
                for line in half.after:
                    exec(line, names)
                self.y = names["y"]
                sides.append((model, names["loss"], names["optimizer"]))
            return gradparity.check(*sides, self.x, self.y)

    def torch_model(self):
        layers = (eval(code, NAMES) for code in self.halves[0].layers)
        return nn.Sequential(*layers).to(getattr(torch, self.dtype))

    def keras_model(self):
        layers = [eval(code, NAMES) for code in self.halves[1].layers]
        for n, layer in enumerate(layers):
            layer.name = f"layer{n}"
        shape = np.moveaxis(self.x, 1, -1).shape if self.x.ndim == 4 else self.x.shape
        return keras.Sequential([keras.Input(shape[1:]), *layers])

    def paste(self, finding):
        """Does what the fix says, as its reader would."""
        half = self.halves[finding.side == "Keras"]
        code, _, remark = finding.fix.partition("  # ")
        places = [
            int(n) for n in re.findall(r"(?:of |after |remove |before )(?:layer)?(\d+)", remark)
        ]
        if remark.startswith("in place of"):
            codes = map(ast.unparse, ast.parse(f"({code},)", mode="eval").body.elts)
            for place, each in zip(places, codes, strict=False):
                half.layers[place] = each
        elif remark.startswith("insert after"):
            half.layers.insert(places[0] + 1, code)
        elif remark.startswith("before") and places:
            half.layers.insert(places[0], code)
        elif remark.startswith("as the regularizer"):
            half.after.append(f"for w in model.weights: w.regularizer = {code}")
        else:
            half.after.append(code)
            if remark.startswith("and remove"):
                del half.layers[places[0]]
                del half.layers[places[0] :]


def copy_what_fits(source, target, x):
    """`copy_weights` refuses models that differ, and these are meant to: so by hand, if need be."""
    try:
        gradparity.copy_weights(source, target, x)
    except gradparity.CannotCompare:
        dense = [m for m in source.modules() if isinstance(m, nn.Linear)]
        for ours, theirs in zip(
            dense, (x for x in target.layers if hasattr(x, "units")), strict=False
        ):
            if theirs.kernel.shape == ours.weight.T.shape:
                theirs.kernel.assign(ours.weight.detach().numpy().T)
                if theirs.use_bias and ours.bias is not None:
                    theirs.bias.assign(ours.bias.detach().numpy())
