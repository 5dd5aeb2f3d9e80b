"""How an attention layer's projections were copied wrongly, or cut into heads differently."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...judge.findings import Cause
from ...judge.measure import Measure
from ...recording.recording import Array
from ...siblings import reference as ref
from ...twins.rounding import compare
from ..context import Context
from ..readers.sequences import PROJECTIONS, Part
from ..weights import not_copied, same_numbers
from .assignments import assignments, part_code
from .probabilities import Attending, centred, logarithm
from .whole import Whole, are_equal

Arrays = dict[str, Array]
TEXTS = {
    "fused-projections": "the fused projection was split wrongly: PyTorch's in_proj_weight holds "
    "all the rows of the query, then of the key, then of the value",
    "weights-not-transposed": "a projection was copied without being transposed: PyTorch holds it "
    "as [out, in], and Keras as [in, head, size]",
    "heads-reshaped": "a projection was cut into heads wrongly. Keras' is PyTorch's transposed, "
    "and then reshaped to [in, head, size], or to [head, size, out] for the output",
}


def arrays_of(whole: Whole) -> Arrays:
    return {role: whole.array(part) for role, part in whole.call.parts[0][0].items()}


def inputs_of(whole: Whole) -> list[Array]:
    """The query, key and value, each [batch, step, feature] as the layer takes those axes."""
    call = whole.call
    # The function behind PyTorch's layer always has the steps first.
    batch_first = not call.sources and call.options.get("batch_first", True)
    arrays = (whole.values[value] for value in whole.sources)
    return [array if batch_first else array.swapaxes(0, 1) for array in arrays]


def projected(x: Array, arrays: Arrays, name: str) -> Array:
    return x @ arrays[f"{name}_weight"].T + arrays.get(f"{name}_bias", 0)


def by_head(whole: Whole, arrays: Arrays) -> list[Array]:
    """q, k and v, each [batch * head, step, head size]."""
    heads, found = whole.call.options["heads"], []
    for x, name in zip(inputs_of(whole), PROJECTIONS, strict=True):
        cut = projected(x, arrays, name).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)
        found.append(cut.reshape(-1, *cut.shape[2:]))
    return found


def output(whole: Whole, arrays: Arrays, p: Array) -> Array:
    mixed = p @ by_head(whole, arrays)[2]
    mixed = mixed.reshape(-1, whole.call.options["heads"], *mixed.shape[1:]).swapaxes(1, 2)
    return projected(mixed.reshape(*mixed.shape[:2], -1), arrays, "output")


def scores(whole: Whole, arrays: Arrays) -> Array:
    q, k, _ = by_head(whole, arrays)
    return q @ k.mT / math.sqrt(q.shape[-1])


def is_as_read(own: Attending) -> bool:
    """Whether the layer's weights give its probabilities, and those give its output."""
    whole = own.whole
    if whole is None or any(whole.values[value].ndim != 3 for value in whole.sources):
        return False
    if whole.call.spec:
        return whole.segment.reading() is not None
    arrays, seen = arrays_of(whole), own.visible & (own.p > 1e-30)
    expected = scores(whole, arrays)
    if expected.shape != own.p.shape:
        return False
    if not are_equal(centred(expected, seen), centred(logarithm(own.p), seen)):
        return False
    has_dropout = any(operation.draws for operation in whole.operations)
    ways = own.p, own.p * own.visible
    return has_dropout or any(whole.layouts([output(whole, arrays, p)]) for p in ways)


def weight_causes(context: Context, first: Whole, second: Whole) -> Iterator[tuple[Cause, Measure]]:
    wanted, got = arrays_of(first), arrays_of(second)
    if any(wanted[role].shape != got[role].shape for role in wanted.keys() & got):
        return
    results = [output(second, a, ref.softmax.softmax(scores(second, a))) for a in (wanted, got)]
    if are_equal(*results):  # the heads may stand in another order
        return
    ours, theirs = first.call.parts[0][0], second.call.parts[0][0]
    faults: dict[str, tuple[Measure, dict[Part, str]]] = {}
    for role in sorted(wanted | got, key=lambda role: "bias" in role):
        zeros = np.zeros_like((wanted | got)[role])
        a, b = wanted.get(role, zeros), got.get(role, zeros)
        if (worst := compare(role.replace("_", " "), a, b, context.precision)).passed:
            continue
        code = mistake(wanted, got, role) if role in wanted and role in got else "bias-on-one-side"
        if code == "bias-not-copied" and "weights-not-copied" in faults:
            code = "weights-not-copied"
        sources = faults.setdefault(code, (replace(worst, share=math.inf), {}))[1]
        if code != "bias-on-one-side":
            sources[theirs[role]] = part_code(context, 0, ours[role])
    for code, (worst, sources) in faults.items():
        if code == "bias-on-one-side":
            has_them = "output_bias" in wanted
            text = f"only {context.titles[not has_them]} has biases here"
            name = "bias" if context.framework(1) == "torch" else "use_bias"
            yield Cause(code, text, f"{name}={has_them}  # in {second.call.name}"), worst
        else:
            text = TEXTS.get(code) or not_copied(code).text
            yield Cause(code, text, assignments(context, [theirs], sources)), worst


def mistake(wanted: Arrays, got: Arrays, role: str) -> str:
    name, kind = role.split("_")
    if kind == "weight" and are_equal(wanted[role].T, got[role]):
        return "weights-not-transposed"
    if same_numbers(wanted[role], got[role]):
        return "heads-reshaped"
    fused = [np.concatenate([a[f"{n}_{kind}"].ravel() for n in PROJECTIONS]) for a in (wanted, got)]
    if name != "output" and same_numbers(*fused):
        return "fused-projections"
    return "weights-not-copied" if kind == "weight" else "bias-not-copied"
