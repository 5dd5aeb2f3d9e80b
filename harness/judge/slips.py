"""The classic mistakes in a hand-written layer, each as the wrong rule that it amounts to."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..siblings import reference as ref
from .findings import Cause

Array = ref.Array


class Slip(NamedTuple):
    cause: Cause
    fits: Callable[[Any], bool]
    method: str  # the rule that it replaces
    rule: Callable[..., Any]  # takes the right layer, then that method's arguments

    def along(self, axis: int) -> Cause:
        """Its cause, with the fix written for a layer that works along this axis."""
        return self.cause._replace(fix=self.cause.fix.replace("axis=-1", f"axis={axis}"))

    def on(self, layer: ref.Layer) -> ref.Layer:
        """A copy of the layer that makes this mistake."""
        right = type(layer)
        rule = self.rule

        def wrong_rule(wrong: ref.Layer, *arguments: Any) -> Any:
            honest = right.__new__(right)
            vars(honest).update(vars(wrong))
            return rule(honest, *arguments)

        slipped = type(right.__name__, (right,), {self.method: wrong_rule})
        wrong: ref.Layer = object.__new__(slipped)
        vars(wrong).update(vars(layer))
        return wrong


def is_a(*kinds: type) -> Callable[[ref.Layer], bool]:
    return lambda layer: isinstance(layer, kinds)


def is_square(layer: ref.Layer) -> bool:
    return isinstance(layer, ref.Dense) and len(set(layer.weight.shape)) == 1


def with_gradient(name: str, wrong: Callable[..., Array], layer: Any, x: Array, dy: Array) -> Any:
    gradients = layer.gradients(x, dy)
    return gradients | {name: wrong(gradients[name], dy)}


SLIPS = [
    Slip(
        Cause(
            "missing-relu-mask",
            "the ReLU's mask is missing, so gradient passes where the input was negative",
            "dz = da * (z > 0)",
        ),
        is_a(ref.ReLU, ref.LeakyReLU),
        "backward",
        lambda layer, x, y, dy: dy,
    ),
    Slip(
        Cause(
            "missing-derivative",
            "the activation's derivative is missing: the gradient passes through unchanged",
            "dz = da * activation_derivative(z)",
        ),
        is_a(ref.Activation, ref.Softmax, ref.LogSoftmax),
        "backward",
        lambda layer, x, y, dy: dy,
    ),
    Slip(
        Cause(
            "derivative-of-activated-value",
            "the derivative is applied to the activated value a, so the activation is applied "
            "twice: f'(a) where f'(z) was meant",
            "dz = da * activation_derivative(z)  # for the sigmoid, da * a * (1 - a)",
        ),
        is_a(ref.Activation),
        "backward",
        lambda layer, x, y, dy: layer.backward(y, layer.forward(y), dy),
    ),
    Slip(
        Cause(
            "derivative-of-raw-value",
            "a derivative written in terms of the activated value a is given z",
            "dz = da * a * (1 - a)  # for tanh, da * (1 - a**2)",
        ),
        is_a(ref.Sigmoid, ref.Tanh),
        "backward",
        lambda layer, x, y, dy: layer.backward(x, x, dy),
    ),
    Slip(
        Cause(
            "mask-from-gradient",
            "the ReLU's mask is taken from the gradient, not from the input",
            "dz = da * (z > 0)",
        ),
        is_a(ref.ReLU),
        "backward",
        lambda layer, x, y, dy: layer.forward(dy),
    ),
    Slip(
        Cause(
            "softmax-diagonal",
            "the softmax is differentiated like a sigmoid, as if each output had one input",
            "dz = a * (da - (da * a).sum(axis=-1, keepdims=True))",
        ),
        is_a(ref.Softmax),
        "backward",
        lambda layer, x, y, dy: dy * y * (1 - y),
    ),
    Slip(
        Cause(
            "transposed-forward",
            "the weight matrix is used transposed, which a square one lets pass",
            "z = x @ W.T  # with one row of W for each neuron",
        ),
        is_square,
        "forward",
        lambda layer, x: x @ layer.weight + (0 if layer.bias is None else layer.bias),
    ),
    Slip(
        Cause(
            "transposed-backward",
            "the gradient is sent back through the transposed weight matrix",
            "dx = dz @ W  # if the forward pass is x @ W.T; if it is x @ W, dz @ W.T",
        ),
        is_square,
        "backward",
        lambda layer, x, y, dy: dy @ layer.weight.T,
    ),
    Slip(
        Cause(
            "transposed-gradient",
            "the weight gradient is transposed",
            "dW = dz.T @ x  # if the forward pass is x @ W.T; if it is x @ W, x.T @ dz",
        ),
        is_a(ref.Dense),
        "gradients",
        partial(with_gradient, "weight", lambda g, dy: g.T),
    ),
    *(
        Slip(
            Cause(
                "bias-not-summed",
                f"the bias gradient is not summed over the batch: it {instead}",
                "db = dz.sum(axis=0)",
            ),
            is_a(ref.Dense),
            "gradients",
            partial(with_gradient, "bias", wrong),
        )
        for instead, wrong in [
            ("keeps a row for each sample", lambda g, dy: dy),
            ("is averaged", lambda g, dy: g / len(dy)),
            ("is the first sample's", lambda g, dy: dy[0]),
            ("is the last sample's", lambda g, dy: dy[-1]),
            ("is summed over the neurons as well", lambda g, dy: g.sum() + 0 * g),
        ]
    ),
]
BY_CODE = {slip.cause.code: slip for slip in SLIPS}
