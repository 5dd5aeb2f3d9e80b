"""A PyTorch layer, loss or optimizer as a line of code."""

from typing import Any

from torch import Tensor, nn, optim

from ..spelling import (
    Unspellable,
    call_text,
    constructor_parameters,
    lambda_text,
    literal,
    shortest,
)
from .activations import Function

NEVER_SHOWN = ("device", "dtype", "size_average", "reduce", "padding_mode", "output_padding")


def spell(built: Any) -> str:
    if isinstance(built, nn.Sequential):
        return f"nn.Sequential({', '.join(map(spell, built))})"
    if isinstance(built, Function):
        return call_text(Function, "", [lambda_text(built.function)])
    if isinstance(built, optim.Optimizer):
        settings = vars(built) | built.defaults | {"params": "model.parameters()"}
        return call_text(type(built), "torch.optim", arguments(type(built), settings))
    if not isinstance(built, nn.Module):
        raise Unspellable
    names = (parameter.name for parameter in constructor_parameters(type(built)))
    settings = {name: getattr(built, name) for name in names if hasattr(built, name)}
    if "bias" in settings:
        settings["bias"] = settings["bias"] is not None or getattr(built, "weight", 0) is None
    return call_text(type(built), "nn", arguments(type(built), settings))


def arguments(kind: type, settings: dict[str, Any]) -> list[str]:
    """The required arguments by position, then those that are not at their default."""
    texts = []
    for parameter in constructor_parameters(kind):
        name, default = parameter.name, parameter.default
        if name in NEVER_SHOWN or name not in settings:
            continue
        value = (
            settings[name]
            if name in ("betas", "normalized_shape", "unflattened_size", "axes")
            else shortest(settings[name])
        )
        if isinstance(value, Tensor):
            texts.append(f"{name}=torch.tensor({value.tolist()}, dtype={value.dtype})")
        elif default is parameter.empty:
            texts.append(value if name == "params" else literal(value))
        elif value != default:
            texts.append(f"{name}={literal(value)}")
    return sorted(texts, key=lambda text: "=" in text)
