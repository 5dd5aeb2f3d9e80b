"""TensorFlow's lists and optionals, which carry tensors through loops and branches.

Each is followed as a tuple of what it holds, so no operation is recorded for it. None in a list
stands for zeros.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from ..recording import Value
from .kernels import attribute

if TYPE_CHECKING:
    from .graph import Interpreter

Items = tuple[Any, ...]


def filled(run: "Interpreter", node: Any, items: Items, item: Any, shape: Value) -> Any:
    if item is not None:
        return item
    dtype = attribute(node.attr["element_dtype"])
    if dtype == tf.variant:
        return ()
    like = next((other for other in items if other is not None), None)
    size = run.number(shape) if like is None else run.recording.shapes[like]
    return run.constant(tf.zeros(size, dtype))


def stack(run: "Interpreter", node: Any, items: Items, shape: Value) -> list[Any]:
    values = [filled(run, node, items, item, shape) for item in items]
    return run.apply("Pack", lambda *tensors: tf.stack(tensors), *values)


def set_item(run: "Interpreter", _node: Any, items: Items, index: Value, item: Any) -> list[Any]:
    place = run.number(index)
    items += (None,) * (place + 1 - len(items))
    return [(*items[:place], item, *items[place + 1 :])]


def get_item(run: "Interpreter", node: Any, items: Items, index: Value, shape: Value) -> list[Any]:
    place = run.number(index)
    return [filled(run, node, items, items[place] if place < len(items) else None, shape)]


def element_shape(run: "Interpreter", node: Any, items: Items) -> list[Any]:
    like = next((item for item in items if isinstance(item, int)), None)
    shape = -1 if like is None else run.recording.shapes[like]
    return [run.constant(tf.constant(shape, attribute(node.attr["shape_type"])))]


def resize(run: "Interpreter", _node: Any, items: Items, size: Value) -> list[Any]:
    return [(items + (None,) * run.number(size))[: run.number(size)]]


LIST_RULES: dict[str, Callable[..., list[Any]]] = {
    "EmptyTensorList": lambda run, node, shape, most: [()],
    "TensorListReserve": lambda run, node, shape, size: [(None,) * run.number(size)],
    "TensorListFromTensor": lambda run, node, x, shape: [tuple(run.apply("Unpack", tf.unstack, x))],
    "TensorListStack": stack,
    "TensorListSetItem": set_item,
    "TensorListGetItem": get_item,
    "TensorListPushBack": lambda run, node, items, item: [(*items, item)],
    "TensorListPopBack": lambda run, node, items, shape: [
        items[:-1],
        filled(run, node, items, items[-1], shape),
    ],
    "TensorListLength": lambda run, node, items: [run.constant(tf.constant(len(items)))],
    "TensorListElementShape": element_shape,
    "TensorListResize": resize,
    "OptionalFromValue": lambda run, node, *items: [items],
    "OptionalGetValue": lambda run, node, items: list(items),
    "OptionalNone": lambda run, node: [()],
}


def list_arithmetic(run: "Interpreter", kind: str, inputs: list[Any]) -> list[Any]:
    """What the backward pass does to whole lists."""
    if kind == "ZerosLike":
        return [(None,) * len(inputs[0])]
    if kind == "Shape":
        return [run.constant(tf.zeros(0, "int32"))]
    if kind != "AddN":
        raise NotImplementedError(f"gradparity cannot follow {kind} on a list of tensors")
    sums = []
    for place in range(max(map(len, inputs))):
        terms = [items[place] for items in inputs if place < len(items)]
        terms = [term for term in terms if term is not None]
        if len(terms) > 1 and isinstance(terms[0], tuple):
            terms = list_arithmetic(run, kind, terms)
        elif len(terms) > 1:
            terms = run.apply("AddN", lambda *tensors: tf.add_n(tensors), *terms)
        sums.append(terms[0] if terms else None)
    return [tuple(sums)]
