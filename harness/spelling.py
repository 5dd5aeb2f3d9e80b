"""A reference piece in a framework: as an object, or as the line of code that builds it."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import numpy as np

from .errors import BadInput, nearest
from .names import PORT_NAMES
from .pieces import Piece, changed, layer_spec, loss_spec, option_fields, to_spec
from .siblings import load_port, ports
from .siblings import reference as ref


class Code(NamedTuple):
    text: str
    native: bool  # it uses the framework's built-ins alone


def code_of(text: str) -> Code:
    return Code(text, "gradparity" not in text and "lambda" not in text)


def port_named(name: str) -> str:
    if (port := PORT_NAMES.get(str(name).lower())) is None:
        raise BadInput(f"unknown framework {name!r}; {nearest(str(name), PORT_NAMES)}")
    return port


def build(piece: Piece, to: str, like: Any = None, dtype: str = "float32") -> Any:
    """The reference's layer, loss or optimizer in PyTorch or Keras, with all its conventions.

    `like` is a layer's input shape, a loss's targets, or the weights for a PyTorch optimizer.
    """
    port = load_port(to := port_named(to))
    if isinstance(piece, ref.Layer):
        return port.layer(layer_spec(piece, tuple(like)), dtype)
    if isinstance(piece, ref.Loss):
        return port.loss(loss_spec(piece, np.asarray(0.0 if like is None else like)), dtype)
    return port.optimizer(to_spec(piece), like if to == "torch" else dtype)


def reference_code(piece: Piece) -> str:
    """With its options where they are not the defaults, and its arrays by name."""
    arrays = [f"{name}={name}" for name in (piece.arrays() if isinstance(piece, ref.Layer) else ())]
    settings = [
        f"{name}={ports.spelling.literal(getattr(piece, name))}"
        for name, field in option_fields(type(piece)).items()
        if field.default is dataclasses.MISSING or getattr(piece, name) != field.default
    ]
    kind = type(piece)
    module = "" if hasattr(ref, kind.__name__) else kind.__module__.rpartition(".")[2] + "."
    return f"gradparity.reference.{module}{kind.__name__}({', '.join(arrays + settings)})"


def code_for(
    piece: Piece, side: str, dtype: str, x: ref.Array | None = None, y: Any = None
) -> Code:
    """The piece as an expression for this side. A layer needs an input x; a loss, x and targets y.

    The code is read off the port's own object, so it is what the sweep has verified.
    """
    if side == "reference":
        return Code(reference_code(piece), True)
    like = np.shape(x) if isinstance(piece, ref.Layer) else y  # type: ignore[arg-type]
    if isinstance(piece, ref.Optimizer) and side == "torch":
        like = load_port(side).layer(layer_spec(ref.Dense(np.ones((1, 1))), (1, 1))).parameters()
    built = build(piece, side, like, dtype)
    spelled = None
    with contextlib.suppress(ports.spelling.Unspellable):
        spelled = code_of(load_port(side, "spelling").spell(built))
    if isinstance(piece, ref.Loss) and x is not None and not (spelled and spelled.native):
        spelled = scaled(piece, side, dtype, x, y) or weighted(piece, side, dtype, x, y) or spelled
    if spelled:
        return spelled
    context = "y" if isinstance(piece, ref.Loss) else "model.parameters()" * (side == "torch")
    context = repr(like) if isinstance(piece, ref.Layer) else context
    arguments = [
        reference_code(piece),
        repr(side),
        context,
        f"dtype={dtype!r}" * (dtype != "float32"),
    ]
    return Code(f"gradparity.build({', '.join(filter(None, arguments))})", False)


def scaled(loss: ref.Loss, side: str, dtype: str, x: ref.Array, y: ref.Array) -> Code | None:
    """A loss as a constant times a built-in, chosen so that it holds at any batch size."""
    summed = loss.reduction in ("sum", "sum_of_means")
    its_sum = "sum" if side == "torch" or isinstance(loss, ref.CrossEntropy) else "sum_of_means"
    plain = changed(loss, reduction=its_sum if summed else "mean", scale=1.0)
    if loss.reduction == "weighted_mean" or (loss.reduction, loss.scale) == (plain.reduction, 1):
        return None
    if getattr(loss, "ignore_index", None) is not None and loss.reduction != plain.reduction:
        return None  # the factor would depend on the labels
    if not (code := code_for(plain, side, dtype, x, y)).native:
        return None
    factor = loss.scale * plain.divisor(x, y) / loss.divisor(x, y)
    if factor == 1:
        return code
    names = "output, y" if side == "torch" else "y, output"
    return Code(
        f"lambda {names}: {ports.spelling.shortest(factor)!r} * {code.text}({names})", False
    )


def weighted(loss: ref.Loss, side: str, dtype: str, x: ref.Array, y: ref.Array) -> Code | None:
    """Class weights as the sample weights of a Keras built-in."""
    if side != "tensorflow" or not isinstance(loss, ref.CrossEntropy) or not loss.class_weights:
        return None
    is_sparse = np.ndim(y) < x.ndim
    is_hard = not loss.label_smoothing and (
        is_sparse or (np.isin(y, (0, 1)).all() and (y.sum(-1) == 1).all())
    )
    if loss.ignore_index is not None or not (is_hard or loss.weighting == "per_sample"):
        return None
    if (builtin := weighing(loss, dtype, x, y)) is None:
        return None
    labels = "tf.cast(y, 'int32')" if is_sparse else "tf.argmax(y, -1)"
    weights = f"tf.gather(tf.constant({list(loss.class_weights)}, output.dtype), {labels})"
    return Code(f"lambda y, output: {builtin}(y, output, {weights})", False)


def weighing(loss: ref.Loss, dtype: str, x: ref.Array, y: ref.Array) -> str | None:
    """The Keras built-in that is this loss when it is given each sample's class weight."""
    plain = changed(loss, class_weights=None)
    if not code_for(plain, "tensorflow", dtype, x, y).native or loss.scale != 1:
        return None
    built = build(plain, "tensorflow", y, dtype)
    if loss.reduction == "weighted_mean":
        built.reduction = "mean_with_sample_weight"
    text: str = load_port("tensorflow", "spelling").spell(built)
    return None if "gradparity" in text else text
