"""Watches every Keras layer that a model calls, and finds the chain."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from .. import Spec
from ..traces import Noise, Unsupported, found_in, name_of
from .build import TO_LAST
from .reading import Axes, read_activation, read_layer

# Built-in layers that hold others, but do more than call them in turn.
WHOLES = (
    keras.layers.RNN,
    keras.layers.Bidirectional,
    keras.layers.MultiHeadAttention,
    keras.layers.GroupQueryAttention,
    keras.layers.Wrapper,
)


@dataclass(eq=False)
class Node:
    name: str
    spec: Spec | None
    axes: Axes
    x: tf.Tensor
    y: tf.Tensor
    layer: keras.Layer | None = None  # whose weights it uses
    function: Any = None  # what made y from x, unless that was code between two layers


def parts(layer: keras.Layer) -> list[keras.Layer]:
    held = layer.layers if isinstance(layer, keras.Model) else found_in(vars(layer), keras.Layer)
    return list({id(x): x for x in held if x is not layer}.values())


def leaves(layer: keras.Layer) -> Iterator[keras.Layer]:
    """The layers that do the work: not those that only call others."""
    inner = [] if isinstance(layer, WHOLES) else parts(layer)
    if not isinstance(layer, keras.Model) and (not inner or hasattr(layer, "kernel")):
        yield layer
    for part in inner:
        yield from leaves(part)


@contextmanager
def replaced(owner: Any, name: str, stand_in: Any) -> Iterator[None]:
    own = vars(owner)
    kept = {name: own[name]} if name in own else {}
    own[name] = stand_in
    try:
        yield
    finally:
        del own[name]
        own.update(kept)


class Tracer:
    def __init__(self, noise: Noise) -> None:
        self.noise, self.dropouts = noise, 0
        self.nodes: list[Node] = []
        self.refused = ""  # Keras rewrites the errors raised inside a layer, so this waits

    def run(self, model: keras.Layer, x: tf.Tensor, training: bool) -> list[Node]:
        with ExitStack() as stack:
            for layer in {id(layer): layer for layer in leaves(model)}.values():
                stack.enter_context(replaced(layer, "call", self.watcher(layer, layer.call)))
            output = model(x, training=training)
        if isinstance(output, list | tuple) and len(output) == 1:
            [output] = output
        if self.refused or not isinstance(output, tf.Tensor):
            raise Unsupported(self.refused or "a model with several outputs")
        return self.chain(x, output)

    def watcher(self, layer: keras.Layer, call: Any) -> Any:
        name = f"{layer.name} ({name_of(layer)})"

        def watch(*args: Any, **kwargs: Any) -> Any:
            inputs = [t for t in tf.nest.flatten([args, kwargs]) if isinstance(t, tf.Tensor)]
            if len(inputs) != 1 or not args or args[0] is not inputs[0]:
                joins = "" if layer.weights else "the branch that joins at "
                self.refused = self.refused or joins + name
                return call(*args, **kwargs)
            if isinstance(layer, keras.layers.Masking):
                self.refused = self.refused or name
            x = args[0]
            spec, axes = read_layer(layer, x, bool(kwargs.get("training")))

            def note(y: Any) -> Any:
                if not isinstance(y, tf.Tensor):
                    self.refused = self.refused or name
                elif y is x:  # each call gets an output of its own, with any logits still attached
                    y = tf.identity(x)
                    vars(y).update(vars(x))
                self.nodes.append(
                    Node(name, spec, axes, x, y, layer, lambda t: call(t, *args[1:], **kwargs))
                )
                return y

            if spec and spec["kind"] == "dropout":
                return note(self.drop(lambda t: call(t, *args[1:], **kwargs), x, spec, axes))
            if not (hasattr(layer, "kernel") and getattr(layer, "activation", None)):
                return note(call(*args, **kwargs))
            activation, count = layer.activation, len(self.nodes)
            with replaced(layer, "activation", lambda z: self.fused(layer, activation, note(z))):
                y = call(*args, **kwargs)
            return y if len(self.nodes) > count else note(y)

        return watch

    def fused(self, layer: keras.Layer, activation: Any, z: tf.Tensor) -> tf.Tensor:
        y = activation(z)
        if y is not z and not isinstance(activation, keras.Layer):  # a layer is watched itself
            name = f"the {name_of(activation)} of {layer.name}"
            self.nodes.append(
                Node(name, *read_activation(activation, len(z.shape)), z, y, None, activation)
            )
        return y

    def drop(self, dropout: Any, x: tf.Tensor, spec: Spec, axes: Axes) -> tf.Tensor:
        """The layer's own switch and scale, with the mask that both sides share."""
        kept = dropout(tf.ones((4096,) + (1,) * (len(x.shape) - 1), x.dtype))
        shape = tuple(x.shape[axis] for axis in axes or range(len(x.shape)))
        shape = (*shape[:2], 1, 1) if spec.get("whole_channels") else shape
        self.dropouts += 1
        if tf.reduce_all(kept == 1):
            return x
        mask = spec["mask"] = self.noise(self.dropouts - 1, shape) >= spec["rate"]
        return x * tf.cast(mask.transpose(TO_LAST) if axes else mask, x.dtype) * tf.reduce_max(kept)

    def chain(self, x: tf.Tensor, output: tf.Tensor) -> list[Node]:
        """The layers in order, with an unknown call wherever something was done between two."""
        chain: list[Node] = []
        earlier, last = {id(x)}, "the input"
        for node in [*self.nodes, Node("the output", None, None, output, output)]:
            if node.x is not x:
                if id(node.x) in earlier:
                    raise Unsupported(f"the branch that starts at {node.name}")
                chain.append(
                    Node(f"the code between {last} and {node.name}", None, None, x, node.x)
                )
            chain.append(node)
            x, last = node.y, node.name
            earlier |= {id(node.x), id(node.y)}
        return chain[:-1]
