"""Recurrent and attention layers in both frameworks, and the right way to copy each."""

import keras
import numpy as np
import torch
from pairs import NAMES
from torch import nn

from gradparity import check

IDS = np.array([[3, 1, 4, 2], [2, 5, 0, 0], [1, 2, 3, 0]])


class Net(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x):
        return self.run(self, x)


def chain(x, *layers):
    dtype = "int64" if x.dtype.kind == "i" else "float32"
    return keras.Sequential([keras.Input(x.shape[1:], dtype=dtype), *layers])


def graph(x, function):
    inputs = keras.Input(x.shape[1:], dtype="int64" if x.dtype.kind == "i" else "float32")
    return keras.Model(inputs, function(inputs))


def array(tensor):
    return tensor.detach().numpy().copy()


def cell_weights(module, suffix="l0", gates=(1, 0, 2)):
    names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
    w, u, b, c = (array(getattr(module, f"{name}_{suffix}")) for name in names)
    if not isinstance(module, nn.GRU):
        return [w.T, u.T, b + c]
    w, u, b, c = (np.concatenate([np.split(a, 3)[n] for n in gates]) for a in (w, u, b, c))
    return [w.T, u.T, np.stack([b, c])]


def attention_weights(module):
    size, heads, weights = module.embed_dim, module.num_heads, []
    fused = array(module.in_proj_weight), array(module.in_proj_bias)
    for w, b in zip(*(np.split(each, 3) for each in fused), strict=True):
        weights += [w.T.reshape(size, heads, -1), b.reshape(heads, -1)]
    output = module.out_proj
    return [*weights, array(output.weight).T.reshape(heads, -1, size), array(output.bias)]


def found(first, second, x, *codes, **options):
    """The findings, which must have just these codes."""
    report = check(first, second, x, **options)
    assert sorted(finding.code for finding in report.findings) == sorted(codes), report
    return report.findings


def carry_out(findings, first, second):
    for finding in findings:
        exec(finding.fix, NAMES | {"first": first, "second": second})


def built(finding):
    return eval(finding.fix, NAMES)


def keywords(finding, **names):
    """A fix that is an argument of a call."""
    return eval(f"dict({finding.fix}\n)", NAMES | names)


def with_weights_of(old, new):
    new.load_state_dict(old.state_dict())
    return new


def seed():
    torch.manual_seed(0)
    keras.utils.set_random_seed(0)
