"""Writes the line of code that gives a side's parameters the wanted optimizer settings."""

from functools import cache

from ..judge.diagnosis import narrowed
from ..names import listed
from ..pieces import changed, options
from ..recording.side import Side
from ..siblings import reference as ref
from ..spelling import Code, code_for
from .findings import WIDEN, Findings, attribute_path, layer_path
from .readings import leaky_side
from .steps import Two, comparable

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


def new_optimizer(
    findings: Findings, everyone: list[Two], mending: dict[str, Two], step: int
) -> tuple[str, int]:
    """The fix that makes these options alike for every parameter, and the side that it is for."""
    names, shown = list(mending), next(iter(mending.values()))

    def wanted(two: Two, side: int) -> ref.Optimizer:
        own, other = two[side].reading, two[1 - side].reading
        theirs = comparable(two)[1 - side]
        taken = {name: theirs[name] for name in names}
        taken["lr"] = taken.get("lr", two[side].rates)[step - 1]
        if "l2" not in names and own.piece.l2 != other.piece.l2:
            taken.pop("weight_decay", None)  # the penalty stands in for it here
        piece = own.having(taken).piece
        if "weight_decay" in taken and not own.piece.weight_decay:
            piece = changed(piece, decay=other.piece.decay)
        if "l2" in names and piece.l2 and not piece.weight_decay:
            piece = changed(piece, weight_decay=2 * piece.l2, decay="coupled")
        return piece

    @cache
    def mended(side: int) -> Code | None:
        each = {two[side].name: wanted(two, side) for two in everyone}
        return spelled_for_each(findings.sides[side], each)

    side = leaky_side(
        [
            h.reading.having({"lr": s["lr"][0]})
            for h, s in zip(shown, comparable(shown), strict=True)
        ],
        names,
    )
    if side is None and mended(1) and mended(0):
        side, _ = findings.easier(mended)  # type: ignore[arg-type]
    elif side is None:
        side = 0 if mended(0) and findings.sides[0].framework != "reference" else 1
    if code := mended(side):
        fix = code.text
    else:
        piece = wanted(shown, side)
        alike = (two for two in everyone if options(wanted(two, side)) == options(piece))
        weights = listed([two[side].name for two in alike])
        fix = f"{spelled(findings.sides[side], piece).text}  # for {weights}"
    moving = [len(set(history.rates)) > 1 for history in shown]
    if "lr" in names and any(moving):
        fix += f"  # with a schedule that gives this rate at step {step}"
    elif moving[side]:
        fix += "  # with your schedule in place of this step's rate"
    return fix, side
