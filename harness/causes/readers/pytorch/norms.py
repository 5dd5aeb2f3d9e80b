"""Reads PyTorch's normalizations."""

from typing import Any

import torch
from torch import Tensor

from ....pieces import Spec
from .registry import reader


@reader
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Spec | None:
    if running_mean is None:
        return None
    arrays = {"weight": weight, "bias": bias, "running_mean": running_mean}
    options = {"momentum": momentum, "eps": eps, "trains_on": "batch" if training else "running"}
    return {"kind": "batch_norm", "running_var": running_var} | arrays | options


@reader
def layer_norm(
    input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Spec:
    axes = tuple(range(-len(normalized_shape), 0))
    return {"kind": "layer_norm", "weight": weight, "bias": bias, "eps": eps, "axes": axes}


@reader
def rms_norm(input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Spec:
    axes = tuple(range(-len(normalized_shape), 0))
    eps = torch.finfo(input.dtype).eps if eps is None else eps
    return {"kind": "rms_norm", "weight": weight, "eps": eps, "axes": axes}


@reader
def group_norm(
    input: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Spec:
    return {"kind": "group_norm", "weight": weight, "bias": bias, "eps": eps, "groups": num_groups}


@reader
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Spec | None:
    if running_mean is not None:
        return None
    return {"kind": "instance_norm", "weight": weight, "bias": bias, "eps": eps}
