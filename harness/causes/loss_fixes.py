"""Writes the line that gives a side another loss."""

import re
from typing import Any, NamedTuple

from ..pieces import changed
from ..siblings import reference as ref
from ..spelling import Code, code_of, weighing
from ..twins.rounding import relative_gap
from .context import Context
from .heads import ENTROPIES, FOCALS, Ending, Head
from .wiring import Rewiring, given_by, spelled

NATIVE = {
    "torch": {"safeguard": "none", "saturation": "floor"},
    "tensorflow": {"safeguard": "rescale_then_clip", "saturation": "clip"},
}
# What is given up, one after another, until a built-in has the rest.
COMPROMISES: list[dict[str, Any]] = [
    {"assume_normalized": True},
    {"assume_normalized": False, "weighting": "per_class"},
    {"smooth_l1": False, "scale": 1.0},
    {"reduction": "sum_of_means"},
    {"reduction": "mean"},
    {"class_weights": None},
    {"label_smoothing": 0.0, "assume_normalized": True},
]


class LossFix(NamedTuple):
    fix: str
    stock_fix: str = ""
    stock_error: str = ""


def loss_fix(
    context: Context,
    side: int,
    ending: Ending,
    loss: Any,
    tail: list[str],
    rewiring: Rewiring | None = None,
) -> LossFix:
    """`tail` is the kinds of the last activations that the model will have."""
    if isinstance(loss, ENTROPIES):
        loss = changed(
            loss, inputs=given_by(tail), **(guards(context, side, ending, loss) if tail else {})
        )
    if rewiring:
        loss = changed(loss, **rewiring.options)
    is_cached = bool(tail) and context.framework(side) == "tensorflow"
    is_cached = is_cached and not (rewiring and rewiring.options)
    code = written(context, side, ending, loss, is_cached)
    text = code.text
    is_keras = context.framework(side) == "tensorflow"
    if rewiring and rewiring.reads_output and is_keras and "floor" not in vars(loss).values():
        text = f"lambda y, output: ({text})(y, output * 1.0)"  # a product has no cached logits
    extra = context.findings.sides[side].loss_extra
    remarks = [rewiring.remark if rewiring else "", f"and without {extra}" if extra else ""]
    remark = f"  # {', '.join(filter(None, remarks))}" if any(remarks) else ""
    if code.native or (rewiring and rewiring.reads_output):
        return LossFix(f"loss = {text}{remark}")
    near = nearest_stock(context, side, ending, loss, is_cached)
    if near is None:
        return LossFix(f"loss = {text}{remark}")
    return LossFix(
        f"loss = {text}{remark}",
        f"loss = {near[1]}{remark}",
        f"{near[0]:.1e} of the loss's gradient",
    )


def guards(context: Context, side: int, ending: Ending, loss: Any) -> dict[str, str]:
    """What this side's built-ins do to probabilities."""
    native = dict(NATIVE.get(context.framework(side), {}))
    if native.get("saturation") == "clip" and ending.target.dtype.kind != "f":
        native["safeguard"] = "clip_then_rescale"
    return {name: value for name, value in native.items() if hasattr(loss, name)}


def written(context: Context, side: int, ending: Ending, loss: Any, is_cached: bool) -> Code:
    """With `is_cached`, a Keras built-in that is given probabilities works from their logits."""
    owner = context.findings.sides[side]
    weights = getattr(loss, "class_weights", None)
    is_weighed = context.replays[side].recording.task.sample_weight is not None
    has_them = weights and is_weighed and weights == getattr(ending.head.loss, "class_weights", ())
    is_keras = owner.framework == "tensorflow"
    if (
        has_them
        and is_keras
        and (text := weighing(loss, owner.dtype, ending.output, ending.target))
    ):
        return code_of(text)  # its sample weights are the class weights already
    code = spelled(context, side, ending, loss)
    if isinstance(loss, FOCALS) and ending.tail and not ending.head.before:
        return from_probabilities(code, ending.tail[-1].kind, owner.framework)
    if isinstance(loss, ref.KLDivergence) and (inside := ending.head.inside):
        output = f"keras.ops.{inside}(output)" if is_keras else f"output.{inside}(-1)"
        return applied_to(code, output, owner.framework)
    if is_cached and not code.native and getattr(loss, "inputs", "") == "probabilities":
        logits = spelled(context, side, ending, changed(loss, inputs="logits")).text
        if "gradparity" not in logits:
            return code_of(without_logits(logits))
    return code


def applied_to(code: Code, output: str, framework: str) -> Code:
    if framework == "torch":
        return Code(f"lambda output, y: ({code.text})({output}, y)", code.native)
    return Code(f"lambda y, output: ({code.text})(y, {output})", code.native)


def from_probabilities(code: Code, last: str, framework: str) -> Code:
    """A loss of logits, for a model that keeps its last activation."""
    if "from_logits=True" in code.text:
        return code_of(without_logits(code.text))
    odds = "output / (1 - output)" if last == "sigmoid" else "output"
    log = "torch.log" if framework == "torch" else "keras.ops.log"
    return code if last == "log_softmax" else applied_to(code, f"{log}({odds})", framework)


def without_logits(text: str) -> str:
    return re.sub(r", from_logits=True|from_logits=True(, )?", "", text)


def nearest_stock(
    context: Context, side: int, ending: Ending, loss: ref.Loss, is_cached: bool
) -> tuple[float, str] | None:
    """The built-in whose gradient is nearest on this data, and how far off that is."""
    before = ending.head.before[-1:] if ending.head.inside else ()
    exact = Head(loss, before).outcome(ending.output, ending.given, True)
    near, found = changed(loss, **guards(context, side, ending, loss)), []
    for compromise in [{}, *COMPROMISES]:
        near = changed(near, **{k: v for k, v in compromise.items() if hasattr(loss, k)})
        got = Head(near, before).outcome(ending.output, ending.given, True)
        code = written(context, side, ending, near, is_cached)
        if code.native and exact is not None and got is not None:
            found.append((relative_gap(exact, got), code.text))
    return min(found, default=None)
