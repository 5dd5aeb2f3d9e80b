"""Runs one line of PyTorch code on a tiny input, as `explain` prints it.

`names` holds whatever the line needs besides PyTorch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn, optim
from torch.nn.utils import clip_grad_norm_

from .. import Array, Spec
from . import arrays
from .arrays import array

Names = dict[str, Any]
IMPORTS: Names = {"torch": torch, "nn": nn, "optim": optim, "clip_grad_norm_": clip_grad_norm_}


def evaluate(code: str, names: Names) -> Any:
    torch.manual_seed(0)  # for dropout masks and fresh weights
    return eval(code, IMPORTS | names)


def snippet(code: str, names: Names) -> dict[str, Array]:
    """What some lines make of the array x: y, and perhaps dx."""
    torch.manual_seed(0)
    names = IMPORTS | names | {"x": torch.tensor(names["x"])}
    exec(code, names)
    return {name: array(names[name]) for name in ("y", "dx") if name in names}


def called(built: Any, x: torch.Tensor) -> Any:
    if isinstance(built, nn.MultiheadAttention):
        return built(x, x, x)[0]
    if isinstance(built, nn.RNNBase):
        return built(x)[0]
    return built(x.long() if isinstance(built, nn.Embedding) else x)


def layer(code: str, names: Names, spec: Spec, x: Array, dy: Array) -> dict[str, Array]:
    """A forward and a backward pass in training mode, with the arrays that `spec` has."""
    built, inputs = evaluate(code, names), torch.tensor(x, requires_grad=True)
    held = {}
    if isinstance(built, nn.Module):
        arrays.write(built.to(inputs.dtype), spec)
        held = arrays.parts(built)
    output = called(built, inputs)
    output.backward(torch.tensor(dy))
    results = {"output": array(output), "input gradient": gradient(inputs)}
    for name, tensors in held.items():
        results[f"{name} gradient"] = arrays.joined(list(map(gradient, tensors)))
    return results | (arrays.read(built) if held else {})


def gradient(tensor: torch.Tensor) -> Array:
    return array(torch.zeros_like(tensor) if tensor.grad is None else tensor.grad)


def loss(code: str, names: Names, output: Array, target: Array) -> dict[str, Array]:
    outputs = torch.tensor(output, requires_grad=True)
    value = evaluate(code, names)(outputs, torch.tensor(target))
    value.backward()
    return {"loss": array(value), "output gradient": gradient(outputs)}


def optimizer(
    code: str, names: Names, start: Array, gradients: Array, rates: Sequence[float]
) -> list[list[Array]]:
    """The weights after each step. What precedes a semicolon in `code` runs before every step."""
    model = nn.ParameterList(torch.tensor(w) for w in start)
    names = names | {"model": model, "params": list(model)}
    *before, last = code.split("; ")
    built, history = evaluate(last, names), []
    for n, step in enumerate(gradients):
        for w, g in zip(model, step, strict=True):
            w.grad = torch.tensor(g)
        if rates:
            built.param_groups[0]["lr"] = rates[n]
        for statement in before:
            evaluate(statement, names)
        built.step()
        history.append([array(w) for w in model])
    return history


def fresh(code: str, names: Names, spec: Spec) -> dict[str, Array]:
    """The arrays that a new layer starts with, in PyTorch's own layout."""
    return arrays.read(evaluate(code, names))
