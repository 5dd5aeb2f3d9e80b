"""Compares what the two sides start from: their dtypes, their weights, and which of them train."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..judge.bounded import Bounded
from ..judge.findings import Cause
from ..judge.measure import Measure, measure
from ..names import element, listed
from ..pieces import changed
from ..siblings import ports
from ..siblings import reference as ref
from .book import Book, attribute_path, both
from .chain import Link
from .pairing import Pair

COPY = "gradparity.copy_weights(first, second)  # the two models, in the order given"
WIDEN = {
    "torch": "model.double()",
    "tensorflow": "keras.config.set_floatx('float64'); keras.config.set_dtype_policy('float64')"
    "  # before any layer, loss or optimizer is made",
}
IDLE = {"weight": 1, "bias": 0}  # the value at which a parameter does nothing


def find_non_finite(book: Book, side: int, trace: ports.traces.Trace) -> None:
    for book.position, call in enumerate(trace.calls):
        for name, weight in call.weights.items():
            if not math.isfinite(weight.value.sum(dtype=float)):
                index = np.unravel_index(np.isfinite(weight.value).argmin(), weight.value.shape)
                problem = f"{weight.name}{element(index)} is {weight.value[index]}"
                text = f"{book.titles[side]} holds weights that are not finite"
                fix = (
                    COPY if side else "gradparity.copy_weights(second, first)  # if those are sound"
                )
                worst = Measure(name, math.inf, problem=problem)
                book.add(
                    "weights", call.name, Cause("non-finite-weights", text, fix), worst, side, side
                )


def find_narrowing(book: Book, dtypes: list[list[tuple[str, np.dtype]]]) -> None:
    """`dtypes` has each side's places in order, with the dtype of their results."""
    if not any(dtype == np.float64 for side in dtypes for _, dtype in side):
        return
    for n, side in enumerate(dtypes):
        where = next((name for name, dtype in side if dtype == np.float32), None)
        if where and not any(code == "float32" for _, code in book.entries):
            text = f"{book.titles[n]} computes this in float32, where float64 is used elsewhere"
            fix = WIDEN.get(book.sides[n].framework, "keep every array in float64")
            if book.sides[n].subject.dtype == "float64" and book.sides[n].framework == "torch":
                fix = "x = x.double()  # in place of the cast to float32"
            worst = Measure("result", math.inf, problem="it is float32")
            book.add("dtype", where, Cause("float32", text, fix), worst, n, n)


def compare_weights(book: Book, pairs: list[Pair]) -> None:
    uncopied: list[tuple[int, str, str, Measure]] = []
    for book.position, pair in enumerate(pairs):
        if not (pair.a and pair.b and pair.a.kind == pair.b.kind and pair.aligned):
            continue
        where = both(link.name for link in pair.links)
        if not same_sizes(book, pair, where):
            continue
        for name in [name for name in pair.a.weights if name in pair.b.weights]:
            ours, theirs = pair.a.weights[name].value, pair.b.weights[name].value
            dtype = min(ours.dtype, theirs.dtype, key=lambda dtype: dtype.itemsize)
            wanted = pair.carried(name, ours, theirs.shape).astype(dtype, copy=False)
            theirs = theirs.astype(dtype, copy=False)
            if np.array_equal(wanted, theirs) or is_unknowable(pair, name, wanted, theirs):
                continue
            worst = replace(measure(name, theirs, Bounded.exact(wanted, dtype)), share=math.inf)
            if known := next(mix_ups(pair, name, ours.astype(dtype), wanted, theirs), None):
                book.add("weights", where, Cause(*known, COPY), worst, 1, 1)
            else:
                uncopied.append((book.position, where, name, worst))
    if uncopied:  # one forgotten step, however many layers it shows in
        book.position, where, _, worst = uncopied[0]
        roles = {name for _, _, name, _ in uncopied}
        code, what = "weights-not-copied", "weights"
        if roles == {"bias"}:
            code, what = "bias-not-copied", "biases"
        elif all("running" in role for role in roles):
            code, what = "statistics-not-copied", "running statistics"
        places = list(dict.fromkeys(place for _, place, _, _ in uncopied))
        also = f"; so do those of {listed(places[1:])}" * (len(places) > 1)
        text = f"the {what} differ from the start, so they were not copied, or have changed since"
        book.add("weights", where, Cause(code, text + also, COPY), worst, 1, 1)


def is_unknowable(pair: Pair, name: str, wanted: ref.Array, theirs: ref.Array) -> bool:
    """Once the shapes have parted, the inputs cannot be matched up, so order is not blamed."""
    return pair.lost and name == "weight" and np.array_equal(np.sort(wanted), np.sort(theirs))


def same_sizes(book: Book, pair: Pair, where: str) -> bool:
    assert pair.a and pair.b
    shapes = [link.weights["weight"].value.shape for link in pair.links if "weight" in link.weights]
    dense_or_conv = isinstance(pair.a.layer, ref.Dense | ref.Conv2d)
    if len(set(shapes if dense_or_conv else map(math.prod, shapes))) < 2:
        return True
    if pair.a.x[0].size == pair.b.x[0].size:  # otherwise it follows from an earlier finding
        sizes = (f"{shape} in {title}" for shape, title in zip(shapes, book.titles, strict=True))
        text = f"the layers differ in size: their weights are {' and '.join(sizes)}"
        worst = Measure("weight", math.inf, problem=f"its shape is {shapes[1]}, not {shapes[0]}")
        fix = book.replacement(1, pair.b, pair.a.layer)
        book.add("weights", where, Cause("different-size", text, fix), worst, 1, 1)
    return False


def mix_ups(
    pair: Pair, name: str, ours: ref.Array, wanted: ref.Array, theirs: ref.Array
) -> Iterator[tuple[str, str]]:
    """The known ways of copying wrongly that give exactly the second side's array."""
    assert pair.a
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
    ways.append((ours, "flatten-order", order))
    for other, weight in pair.a.weights.items():
        if other != name and is_swapped(pair, name, other):
            ways.append(
                (weight.value, "arrays-swapped", f"its {name} holds the other side's {other}")
            )
    ways.append(
        (wanted.astype(np.float32), "float32-weights", "they were rounded to float32 on the way")
    )
    yield from ((code, text) for array, code, text in ways if np.array_equal(array, theirs))
    if ours.ndim == 2 and np.array_equal(np.unique(ours, axis=1), np.unique(theirs, axis=1)):
        yield "flatten-order", "the weights are there, but for the inputs in another order"


def is_swapped(pair: Pair, one: str, other: str) -> bool:
    assert pair.a and pair.b
    return other in pair.b.weights and np.array_equal(
        pair.a.weights[one].value, pair.b.weights[other].value
    )


def compare_training(book: Book, pair: Pair, updates: bool) -> None:
    """Finds parameters that exist, or train, on one side only."""
    assert pair.a and pair.b
    where, links = both(link.name for link in pair.links), (pair.a, pair.b)

    def trains(weight: Any) -> bool:
        return weight.gradient is not None and (weight.optimizer is not None or not updates)

    for name in pair.a.layer.parameters:
        held = [link.weights.get(name) for link in links]
        if None in held:
            side = int(held[0] is None)
            if (weight := held[side]) and (trains(weight) or (weight.value != IDLE[name]).any()):
                what = "scale" if name == "weight" else name
                text = f"only {book.titles[side]} has a {what} here"
                array = None if side else weight.value
                fix = book.replacement(1, pair.b, changed(pair.b.layer, **{name: array}))
                worst = Measure(name, math.inf, problem=f"{book.titles[1 - side]} has none")
                book.add("weights", where, Cause(f"{what}-on-one-side", text, fix), worst, side, 1)
        elif trains(held[0]) != trains(held[1]):
            side = int(trains(held[0]))
            report_frozen(book, where, side, links[side], name, links[1 - side])


def report_frozen(book: Book, where: str, side: int, link: Link, name: str, other: Link) -> None:
    weight, title, framework = link.weights[name], book.titles[side], book.sides[side].framework
    path = attribute_path(weight.name)
    gradient = other.weights[name].gradient
    index = np.unravel_index(np.abs(gradient).argmax(), gradient.shape)
    problem = (
        f"{title} does not train it; on the other side its gradient reaches {gradient[index]:.6g}"
    )
    worst = Measure(name, math.inf, problem=problem)
    if not weight.trainable:
        fix = {
            "torch": f"{path.rpartition('.')[0]}.requires_grad_(True)",
            "tensorflow": f"model.get_layer({weight.name.partition('/')[0]!r}).trainable = True",
        }.get(framework, f"frozen=()  # in {link.name}")
        cause = Cause("frozen", f"{weight.name} is frozen in {title} only", fix)
        book.add("backward", where, cause, worst, side, side)
    elif weight.gradient is not None:
        text = f"{weight.name} was not given to {title}'s optimizer"
        fix = f"optimizer.add_param_group({{'params': {path}}})"
        book.add(
            "update", f"{where} {name}", Cause("not-in-optimizer", text, fix), worst, side, side
        )
    elif not any(code == "gradient-cut" for _, code in book.entries):
        cut = weight.cut_at or link.call
        text = f"no gradient reaches {weight.name} in {title}: the graph is cut at {cut.name}"
        fix = f"x  # in place of x.detach(), tf.stop_gradient(x) or no_grad, at {cut.name}"
        if np.array_equal(cut.x, cut.y):  # it does nothing else
            fix = f"{book.code(side, None, cut.x).text}  # in place of {cut.name}"
        book.add("backward", where, Cause("gradient-cut", text, fix), worst, side, side)
