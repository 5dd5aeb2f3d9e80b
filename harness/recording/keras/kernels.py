"""Runs one node of a TensorFlow graph on its own, in the model's dtype or in float64."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from ..recording import Array

WIDER = {tf.float32: tf.float64, tf.complex64: tf.complex128}
FAILURES = tf.errors.OpError, TypeError, ValueError


def to_array(tensor: tf.Tensor) -> Array:
    return np.asarray(tensor if tensor.dtype.is_floating else tensor.numpy())


def attribute(value: Any, wide: bool = False) -> Any:
    """A node's attribute as Python takes it."""

    def dtype(number: int) -> tf.DType:
        return WIDER.get(tf.as_dtype(number), number) if wide else tf.as_dtype(number)

    match kind := value.WhichOneof("value"):
        case "type":
            return dtype(value.type)
        case "shape":
            return tf.TensorShape(value.shape)
        case "list":
            items = value.list
            return [*items.i, *items.f, *items.b, *items.s, *map(dtype, items.type)]
    return getattr(value, kind)


def parameter_names(definition: Any) -> tuple[list[str], dict[str, str]]:
    """What `tf.raw_ops` calls an operation's inputs, and the attributes that those do not imply.
    It renames a few of each, such as `squeeze_dims` to `axis`."""
    inputs = [argument.name for argument in definition.input_arg]
    implied = {
        name
        for x in definition.input_arg
        for name in (x.type_attr, x.number_attr, x.type_list_attr)
    }
    options = [attr.name for attr in definition.attr if attr.name not in implied]
    known = parameters(definition.name)
    others = (name for name in known if name not in (*inputs, *options))
    names = {name: name if name in known else next(others) for name in (*inputs, *options)}
    return [names[name] for name in inputs], {name: names[name] for name in options}


@cache
def parameters(operation: str) -> tuple[str, ...]:
    return tuple(inspect.signature(getattr(tf.raw_ops, operation)).parameters)


def lengths(arguments: Any, node: Any) -> list[int | None]:
    """How many tensors each input or output of a node is. None: one, and not in a list."""
    counts: list[int | None] = []
    for argument in arguments:
        if argument.number_attr:
            counts.append(node.attr[argument.number_attr].i)
        elif argument.type_list_attr:
            counts.append(len(node.attr[argument.type_list_attr].list.type))
        else:
            counts.append(None)
    return counts


class NodeKernel:
    """The CPU lacks some kernels, such as channels-first convolution. XLA has most of those, and
    what has no float64 at all runs in its own dtype."""

    def __init__(self, node: Any, definition: Any) -> None:
        self.node, self.counts = node, lengths(definition.input_arg, node)
        self.names, self.options = parameter_names(definition)
        self.dtypes: list[tf.DType] = []  # of its inputs, as the model has them
        self.ways: dict[bool, Callable[..., list[tf.Tensor]]] = {}

    def function(self, wide: bool) -> Callable[..., list[tf.Tensor]]:
        raw, attrs = getattr(tf.raw_ops, self.node.op), self.node.attr
        options = {
            name: attribute(attrs[k], wide) for k, name in self.options.items() if k in attrs
        }

        def run(*tensors: tf.Tensor) -> list[tf.Tensor]:
            rest, arguments = iter(tensors), {}
            for name, count in zip(self.names, self.counts, strict=True):
                arguments[name] = (
                    next(rest) if count is None else [next(rest) for _ in range(count)]
                )
            result = raw(**arguments, **options)
            return [result] if isinstance(result, tf.Tensor) else tf.nest.flatten(result)

        return run

    def run(self, tensors: Sequence[tf.Tensor], wide: bool = False) -> list[tf.Tensor]:
        if wide in self.ways:
            return self.ways[wide](*tensors)
        if not wide:
            self.dtypes = [tensor.dtype for tensor in tensors]
        plain = self.function(wide)
        ways = [plain]
        if self.node.op.startswith(("Conv", "Depthwise", "AvgPool", "MaxPool")):
            ways.append(tf.function(partial(plain), jit_compile=True, autograph=False))
        if wide:
            ways = [self.in_own_dtype] if self.node.op == "Bitcast" else [*ways, self.in_own_dtype]
        errors = []
        for way in ways:
            try:
                results = way(*tensors)
            except FAILURES as error:
                errors.append(error)
                continue
            self.ways[wide] = way
            return results
        raise errors[0]

    def in_own_dtype(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        return self.run([tf.cast(*each) for each in zip(tensors, self.dtypes, strict=True)])

    def __call__(self, inputs: Sequence[Array], wide: bool) -> list[Array]:
        with tf.device("/CPU:0"):
            results = self.run([tf.constant(array) for array in inputs], wide)
        return [to_array(tensor) for tensor in results]
