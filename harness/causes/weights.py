"""Weights that were copied wrongly or not at all, or that exist or train on one side only."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..judge.findings import Cause
from ..judge.measure import Measure
from ..recording.recording import Array, Weight
from ..siblings import reference as ref
from ..twins.lockstep import Fault
from ..twins.pool import norm
from ..twins.results import trains
from ..twins.rounding import compare, plainly_equal, relative_gap
from .context import Context
from .findings import COPY, Where, attribute_path, layer_path
from .replacements import NOTHING, Edit
from .segments import Segment

Two = tuple[Segment, Segment]
IDLE = {"weight": 1, "bias": 0}  # the value at which a parameter does nothing
UNCOPIED = {
    "weights-not-copied": "weights",
    "bias-not-copied": "biases",
    "statistics-not-copied": "running statistics",
}


def same_numbers(a: Array, b: Array) -> bool:
    """In any order."""
    if a.size != b.size or not math.isclose(norm(a), norm(b), rel_tol=1e-6):
        return False
    return relative_gap(np.sort(a, axis=None), np.sort(b, axis=None)) < 1e-6


def not_copied(code: str = "weights-not-copied") -> Cause:
    why = "so they were not copied, or have changed since"
    return Cause(code, f"the {UNCOPIED[code]} differ from the start, {why}", COPY)


def differs_in_weights(context: Context, pair: Two) -> bool:
    (a, b), where = pair, context.where(pair)
    in_size = differs_in_size(context, pair)
    found, uncopied = in_size, dict[str, Measure]()
    for role in dict.fromkeys([*a.weights, *b.weights]):
        if role not in a.weights or role not in b.weights:
            side = int(role in b.weights)
            if (pair[side].array(role) != IDLE.get(role)).any():
                found = on_one_side(context, pair, side, role)
            continue
        if in_size:
            continue
        ours, theirs = a.array(role), b.array(role)
        wanted = carried(pair, role)
        if wanted is None or (worst := compare(role, wanted, theirs, context.precision)).passed:
            continue
        worst, found = replace(worst, share=math.inf), True
        if known := next(mix_ups(pair, role, ours, wanted, theirs), None):
            context.add("weights", where, Cause(*known, COPY), worst)
        else:
            uncopied[role] = worst
    if uncopied:
        code = "weights-not-copied"
        if set(uncopied) == {"bias"}:
            code = "bias-not-copied"
        elif all("running" in role for role in uncopied):
            code = "statistics-not-copied"
        if context.findings.has_code("weights-not-copied"):  # one forgotten step
            code = "weights-not-copied"
        context.add("weights", where, not_copied(code), next(iter(uncopied.values())))
    return found


def is_reordered(ours: Array, theirs: Array) -> bool:
    """Whether two matrices have the same columns."""
    return np.array_equal(np.unique(ours, axis=1), np.unique(theirs, axis=1))


def carried(pair: Two, role: str) -> Array | None:
    """The first side's array as the second should hold it. None if that cannot be told."""
    ours, theirs = pair[0].array(role), pair[1].array(role)
    a, b = pair[0].x, pair[1].x
    if ours.shape != theirs.shape:
        return None
    if isinstance(pair[0].layer, ref.Convolution | ref.Embedding) or (pair[0].kind, role) == (
        "dense",
        "bias",
    ):
        return ours
    if a.shape == b.shape and relative_gap(a, b) < 1e-6:
        return ours
    if a.ndim == 2 and a.shape == b.shape:  # perhaps the same features, in another order
        order = np.empty(b.shape[1], int)
        order[np.lexsort(b)] = np.lexsort(a)
        if relative_gap(a[:, order], b) < 1e-6:
            if (
                role == "weight"
                and ours.ndim == 2
                and relative_gap(a @ ours.T, b @ theirs.T) < 1e-6
            ):
                return None  # features that are equal in every sample may stand in any order
            return ours[..., order]
        is_training = pair[0].replay.recording.task.training
        if is_training and ours.ndim == 2 and not same_numbers(a, b) and is_reordered(ours, theirs):
            return None  # such inputs cannot tell their order, which inference does
    return None if same_numbers(ours, theirs) and pair[0].kind != "dense" else ours


def differs_in_size(context: Context, pair: Two) -> bool:
    (a, b), titles = pair, context.titles
    shapes = [segment.array("weight").shape for segment in pair if "weight" in segment.weights]
    has_matrix = isinstance(a.layer, ref.Dense | ref.Convolution | ref.Embedding)
    if len(set(shapes if has_matrix else map(math.prod, shapes))) < 2:
        return False
    if a.x[0].size == b.x[0].size:  # otherwise it follows from an earlier finding
        sizes = (f"{shape} in {title}" for shape, title in zip(shapes, titles, strict=True))
        text = f"the layers differ in size: their weights are {' and '.join(sizes)}"
        worst = Measure("weight", math.inf, problem=f"its shape is {shapes[1]}, not {shapes[0]}")
        options = {role: a.array(role) for role in a.weights if role in b.weights}
        options |= {
            name: getattr(a.layer, name) for name in ("groups", "axes") if hasattr(a.layer, name)
        }
        cause, edit = Cause("different-size", text, ""), Edit.of(1, b, options=options)
        context.add_edit("weights", context.where(pair), cause, worst, edit)
    return a.x[0].size == b.x[0].size


def mix_ups(
    pair: Two, name: str, ours: Array, wanted: Array, theirs: Array
) -> Iterator[tuple[str, str]]:
    """The known ways of copying wrongly that give exactly the second side's array."""
    reshaped = "they were reshaped to the other framework's layout, where a transpose was needed"
    ways = []
    if ours.ndim == 2 and name == "weight":
        ways = [
            (
                wanted.T,
                "weights-not-transposed",
                "the matrix was copied without being transposed: "
                "PyTorch holds it as [out, in], and Keras as [in, out]",
            ),
            (ours.reshape(ours.shape[::-1]).T, "weights-reshaped", reshaped),
            (ours.T.reshape(ours.shape), "weights-reshaped", reshaped),
        ]
    elif ours.ndim == 3:
        ways = [
            (
                ours[..., ::-1],
                "kernel-flipped",
                "the kernel is flipped; neither framework flips it",
            ),
            (ours.reshape(ours.shape[::-1]).T, "weights-reshaped", reshaped),
            (ours.T.reshape(ours.shape), "weights-reshaped", reshaped),
        ]
    elif ours.ndim == 4:
        keras = ours.transpose(2, 3, 1, 0)
        ways = [
            (
                ours.swapaxes(2, 3),
                "kernel-transposed",
                "the kernel's height and width are swapped: "
                "Keras' layout is PyTorch's transposed by (2, 3, 1, 0)",
            ),
            (
                ours.swapaxes(0, 1),
                "kernel-channels-swapped",
                "the kernel's input and output channels are swapped",
            ),
            (
                ours[:, :, ::-1, ::-1],
                "kernel-flipped",
                "the kernel is flipped; neither framework flips it",
            ),
            (ours.reshape(keras.shape).transpose(3, 2, 0, 1), "weights-reshaped", reshaped),
            (keras.reshape(ours.shape), "weights-reshaped", reshaped),
        ]
    order = (
        "the weights were not reordered for the flatten before them: PyTorch flattens an "
        "image channel by channel, and Keras pixel by pixel"
    )
    ways.insert(0, (ours, "flatten-order", order))  # a single row is its own reshape
    a, b = pair
    for other in a.weights.keys() & b.weights.keys() - {name}:
        if np.array_equal(ours, b.array(other)):
            text = "two of its arrays hold each other's numbers"
            ways.append((a.array(other), "arrays-swapped", text))
    ways.append(
        (wanted.astype(np.float32), "float32-weights", "they were rounded to float32 on the way")
    )
    yield from ((code, text) for array, code, text in ways if np.array_equal(array, theirs))
    if ours.ndim == 2 and is_reordered(ours, theirs):
        yield "flatten-order", "the weights are there, but for the inputs in another order"


def on_one_side(context: Context, pair: Two, side: int, role: str) -> bool:
    assert pair[1].layer
    what = "scale" if role == "weight" else role
    edit = Edit.of(1, pair[1], options={role: None if side else pair[0].array(role)})
    text = f"only {context.titles[side]} has a {what} here"
    worst = Measure(role, math.inf, problem=f"{context.titles[1 - side]} has none")
    cause = Cause(f"{what}-on-one-side", text, "")
    context.add_edit("weights", context.where(pair), cause, worst, edit)
    return True


def does_not_train(context: Context, fault: Fault) -> bool:
    """Explains a weight with no counterpart by an equal one on the other side that gets no
    gradient. Returns whether there is one."""
    side = int(bool(fault.weights[1]))
    own, other = context.replays[side], context.replays[1 - side]
    weight = own.recording.weights[fault.weights[side][0]]
    if holders := context.holders(side, weight.name):
        pair, role = holders
        name = pair[1 - side].weights.get(role)
        candidates, where = (
            [other.recording.weights[name.name]] if name else [],
            context.where(pair),
        )
    else:
        candidates = [
            w
            for w in other.recording.used_weights()
            if same_numbers(other[w.before], own[weight.before])
        ]
        where = where_used(context, side, weight)
    if not (idle := [w for w in candidates if not trains(w, other.recording)]):
        return False
    title = context.titles[1 - side]
    worst = replace(
        fault.worst,
        problem=fault.worst.problem.replace("has no counterpart", f"does not train in {title}"),
    )
    if not idle[0].trainable:
        if side == 0:
            fix = trainable_fix(context, idle[0].name, True)
        elif holders:
            fix = freezing_fix(context, holders[0])
        else:
            fix = trainable_fix(context, weight.name, False)
        context.add(
            "backward", where, Cause("frozen", f"this layer is frozen in {title} only", fix), worst
        )
    elif idle[0].gradient is not None:
        fix = f"optimizer.add_param_group({{'params': {attribute_path(idle[0].name)}}})"
        cause = Cause("not-in-optimizer", f"it was not given to {title}'s optimizer", fix)
        context.add("update", Where((idle[0].name, idle[0].name)), cause, worst, 1 - side)
    elif not context.findings.has_code("gradient-cut"):
        context.add("backward", where, gradient_cut(context, 1 - side, idle[0]), worst, 1 - side)
    return True


def trainable_fix(context: Context, name: str, trainable: bool, alone: bool = False) -> str:
    """For the second side's layer that holds this weight, or for that weight `alone`."""
    if context.framework(1) == "torch":
        path = attribute_path(name)
        return f"{path if alone else path.rpartition('.')[0]}.requires_grad_({trainable})"
    if context.framework(1) == "tensorflow":
        variable = f".{name.rpartition('/')[2]}" if alone else ""
        return f"{layer_path(name)}{variable}.trainable = {trainable}"
    return f"frozen={() if trainable else ('weight', 'bias')}  # in {name.rpartition(' ')[0]}"


def freezing_fix(context: Context, pair: Two) -> str:
    """Freezes on the second side what the first has frozen."""
    (a, b), weights = pair, context.replays[0].recording.weights
    roles = [role for role in IDLE if role in a.weights and role in b.weights]
    frozen = [role for role in roles if not weights[a.weights[role].name].trainable]
    # A Keras batch norm that is frozen as a whole stops using the batch's statistics.
    if frozen == roles and getattr(a.layer, "trains_on", "") != "batch":
        return trainable_fix(context, b.weights[roles[0]].name, False)
    return "; ".join(trainable_fix(context, b.weights[r].name, False, alone=True) for r in frozen)


def gradient_cut(context: Context, side: int, weight: Weight) -> Cause:
    replay, title = context.replays[side], context.titles[side]
    first = replay.readers[weight.before][0]
    calls = [*replay.recording.calls, *(op.place.call for op in replay.recording.operations)]
    cuts = (c for c in calls if c.cuts_gradient and (c.y is None or c.y >= first.outputs[0]))
    cut = next(cuts, first.place.call)
    text = f"no gradient reaches {weight.name} in {title}: the graph is cut at {cut.name}"
    fix = f"x  # in place of x.detach(), tf.stop_gradient(x) or no_grad, at {cut.name}"
    is_layer = cut.x is not None and cut.y is not None and cut.name.endswith(")")
    if is_layer and " after " not in cut.name and np.array_equal(replay[cut.x], replay[cut.y]):  # type: ignore[index]
        fix = f"{NOTHING.get(context.framework(side), 'nothing')}  # in place of {cut.name}"
    return Cause("gradient-cut", text, fix)


def where_used(context: Context, side: int, weight: Weight) -> Where:
    replay, value = context.replays[side], weight.before
    while (readers := replay.readers.get(value)) and readers[0].moves:
        value = readers[0].outputs[0]
    if not readers:
        return Where(("", weight.name) if side else (weight.name, ""))
    position = context.position(side, readers[0].outputs[0])
    return Where.of([[], readers[:1]] if side else [readers[:1], []], min(position, 1))


def explain_unpaired(context: Context, fault: Fault, rivals: list[Fault]) -> None:
    """A weight that has no counterpart, though the forward passes agree around it. `rivals` are
    the other side's such weights."""
    side = int(bool(fault.weights[1]))
    own, other = context.replays[side], context.replays[1 - side]
    weight = own.recording.weights[fault.weights[side][0]]
    if holders := context.holders(side, weight.name):
        pair, role = holders
        if role not in pair[1 - side].weights:
            on_one_side(context, pair, side, role)
            return
        if differs_in_weights(context, pair):
            return
    size, where = own[weight.before].size, where_used(context, side, weight)
    alike = [other.recording.weights[rival.weights[1 - side][0]] for rival in rivals]
    alike = [w for w in alike if other[w.before].size == size]
    if alike and not plainly_equal(
        np.sort(other[alike[0].before], axis=None),
        np.sort(own[weight.before], axis=None),
        context.precision,
    ):
        if side:
            code = "statistics-not-copied" if fault.stage == "statistics" else "weights-not-copied"
            context.add("weights", where, not_copied(code), fault.worst)
        return
    what = "changes this running statistic" if fault.stage == "statistics" else "trains this weight"
    text = f"only {context.titles[side]} {what}: nothing on the other side holds its numbers"
    fix = "give the other side the same weight, or check with training=False"
    context.add(fault.stage, where, Cause("weight-on-one-side", text, fix), fault.worst, 1 - side)
