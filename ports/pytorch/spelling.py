"""A PyTorch layer, loss or optimizer as a line of code."""

from typing import Any

import torch
from torch import Tensor, nn, optim

from ..spelling import (
    Source,
    Unspellable,
    call_text,
    constructor_parameters,
    is_named,
    is_ours,
    literal,
    shortest,
)

NEVER_SHOWN = ("size_average", "reduce")


def spell(built: Any) -> str:
    if isinstance(built, nn.Sequential):
        return chain_text(list(map(spell, built)), {})
    if isinstance(built, optim.Optimizer):
        settings = vars(built) | built.defaults | {"params": "model.parameters()"}
        return call_text(type(built), "torch.optim", arguments(type(built), settings))
    if not (isinstance(built, nn.Module) or is_ours(type(built))):
        raise Unspellable
    return layer_text(type(built), settings_of(built))


def parts_of(built: nn.Module) -> list[nn.Module]:
    return list(built) if type(built) is nn.Sequential else [built]


def chain_text(parts: list[str], _settings: dict[str, Any]) -> str:
    return f"nn.Sequential({', '.join(parts)})"


def known_class(layer: Any) -> type:
    """Its own class, or the nearest one that a fix can name."""
    kinds = type(layer).__mro__
    return next(k for k in kinds if is_ours(k) or getattr(nn, k.__name__, None) is k)


def stock_class(user: type, wanted: type, _settings: dict[str, Any]) -> type:
    """The user's class, if it does all that the wanted one does."""
    norms = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
    return user if user in norms and wanted in norms else wanted


def settings_of(built: Any) -> dict[str, Any]:
    """The arguments that would build it again. "frozen" names the parameters that do not train."""
    names = (parameter.name for parameter in constructor_parameters(known_class(built)))
    settings = {name: getattr(built, name) for name in names if hasattr(built, name)}
    if isinstance(built, nn.RNNBase):
        settings["nonlinearity"] = getattr(built, "nonlinearity", "tanh")
        settings.pop("mode", None)
    elif isinstance(built, nn.MultiheadAttention):
        settings["bias"] = built.in_proj_bias is not None
        settings["add_bias_kv"] = built.bias_k is not None
        settings |= {name: None for name in ("kdim", "vdim") if settings[name] == built.embed_dim}
    elif "bias" in settings:
        settings["bias"] = settings["bias"] is not None or getattr(built, "weight", 0) is None
    if isinstance(built, nn.Upsample) and not built.align_corners:
        settings["align_corners"] = None
    for name in settings.keys() & {"terms", "layer"}:
        settings[name] = Source(spell(settings[name]))
    if isinstance(built, nn.Module) and (parameters := dict(built.named_parameters(recurse=False))):
        first = next(iter(parameters.values()))
        frozen = tuple(name for name, p in parameters.items() if not p.requires_grad)
        settings["frozen"] = "all" if len(frozen) == len(parameters) else frozen
        settings["dtype"] = None if first.dtype == torch.float32 else first.dtype
        settings["device"] = None if first.device.type == "cpu" else str(first.device)
    return settings


def layer_text(kind: type, settings: dict[str, Any], given: list[str] | None = None) -> str:
    """`given` stands in for its arguments."""
    text = call_text(kind, "nn", given or arguments(kind, settings))
    frozen = () if given else settings.get("frozen", ())
    if frozen == "all":
        return f"{text}.requires_grad_(False)"
    for name in frozen:
        if settings.get(name, True):
            text = f"(lambda layer: (layer.{name}.requires_grad_(False), layer)[1])({text})"
    return text


def arguments(kind: type, settings: dict[str, Any]) -> list[str]:
    """The required arguments by position, then those that are not at their default."""
    texts = []
    for parameter in constructor_parameters(kind):
        name, default = parameter.name, parameter.default
        if name in NEVER_SHOWN or name not in settings:
            continue
        value = (
            settings[name]
            if name in ("betas", "normalized_shape", "unflattened_size", "axes", "margins")
            else shortest(settings[name])
        )
        if isinstance(value, Tensor):
            texts.append(f"{name}=torch.tensor({value.tolist()}, dtype={value.dtype})")
        elif default is parameter.empty:
            texts.append(value if name == "params" else literal(value))
        elif value != default:
            texts.append(f"{name}={literal(value)}")
    if settings.get("nonlinearity", "tanh") != "tanh":  # nn.RNN takes it out of its **kwargs
        texts.append(f"nonlinearity={settings['nonlinearity']!r}")
    return sorted(texts, key=is_named)
