"""Writes the line of code that gives a side's parameters the wanted optimizer settings."""

from ..judge.diagnosis import narrowed
from ..names import listed
from ..pieces import changed, options
from ..recording.side import Side
from ..siblings import reference as ref
from ..spelling import Code, code_for
from .findings import WIDEN, attribute_path, layer_path

Wanted = dict[str, ref.Optimizer]  # by the parameter's name
PER_GROUP = ("lr", "weight_decay")  # what PyTorch's parameter groups are written with


def spelled(side: Side, piece: ref.Optimizer) -> Code:
    if isinstance(piece, ref.Adam) and piece.weight_decay and piece.decay == "decoupled":
        piece = ref.AdamW(**options(piece))
    code = code_for(changed(piece, l2=0.0, l2_on="matrices"), side.framework, side.dtype)
    wide = side.framework == "tensorflow" and side.dtype == "float64"
    first = WIDEN["tensorflow"].partition(";")[0] + "; " if wide else ""
    return code._replace(text=f"{first}optimizer = {code.text}")


def spelled_for_each(side: Side, wanted: Wanted) -> Code | None:
    """One optimizer for all the parameters, or None if this side cannot tell them apart so."""
    base = max(wanted.values(), key=lambda piece: piece.weight_decay)
    varying = {
        name
        for piece in wanted.values()
        for name, value in options(piece).items()
        if value != getattr(base, name)
        and name not in ("l2", "l2_on")
        and (name != "decay" or piece.weight_decay)
    }
    code = spelled(side, base)
    if not varying:
        return code
    if "gradparity.build(" in code.text:  # its hook treats all parameters alike
        return None
    if side.framework == "torch" and varying <= set(PER_GROUP):
        return code._replace(text=code.text.replace("model.parameters()", groups(wanted, base)))
    all_or_none = all(piece.weight_decay in (0, base.weight_decay) for piece in wanted.values())
    if side.framework == "tensorflow" and varying == {"weight_decay"} and all_or_none:
        spare = f"optimizer.exclude_from_weight_decay({undecayed(wanted)})"
        return code._replace(text=f"{code.text}; {spare}")
    return None


def groups(wanted: Wanted, base: ref.Optimizer) -> str:
    """PyTorch's parameter groups, each with the settings in which it differs from `base`."""
    paths: dict[str, list[str]] = {}
    for name, piece in wanted.items():
        own = (key for key in PER_GROUP if getattr(piece, key) != getattr(base, key))
        settings = "".join(f", {key!r}: {getattr(piece, key)!r}" for key in own)
        paths.setdefault(settings, []).append(attribute_path(name))
    texts = (f"{{'params': [{', '.join(each)}]{settings}}}" for settings, each in paths.items())
    return f"[{', '.join(texts)}]"


def undecayed(wanted: Wanted) -> str:
    """The Keras variables that have no decay: by their names alone, where that tells them apart."""
    spared = [name.rsplit("/", 1) for name, piece in wanted.items() if not piece.weight_decay]
    decayed = [name.rsplit("/", 1)[1] for name, piece in wanted.items() if piece.weight_decay]
    names = sorted({name for _, name in spared})
    if not any(name in other for name in names for other in decayed):
        return f"var_names={names!r}"
    paths = (f"{layer_path(f'{layer}/{name}')}.{name}" for layer, name in spared)
    return f"var_list=[{', '.join(paths)}]"


def penalty_fix(side: Side, other: ref.Optimizer, names: list[str]) -> str:
    l2 = other.l2 + (other.weight_decay / 2 if other.decay == "coupled" else 0)
    if side.framework == "torch":
        return f"{l2!r} * w.square().sum()  # as the loss's penalty on {listed(names)}"
    exact = side.dtype == "float64" and narrowed(l2) != l2
    text = (
        f"lambda w: {l2!r} * tf.reduce_sum(tf.square(w))"
        if exact
        else f"keras.regularizers.L2({l2!r})"
    )
    return f"{text if l2 else None}  # as the regularizer of {listed(names)}"
