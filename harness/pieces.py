"""The reference's layers, losses and optimizers as plain data, and back."""

import copy
import dataclasses
from typing import Any, Literal, TypeVar, get_args, get_origin

from .siblings import reference as ref

Piece = ref.Layer | ref.Loss | ref.Optimizer
Spec = dict[str, Any]
P = TypeVar("P", bound=Piece)

KINDS: dict[str, Any] = {**ref.LAYERS, **ref.LOSSES, **ref.OPTIMIZERS}


def array_names(kind: type) -> tuple[str, ...]:
    return getattr(kind, "parameters", ()) + getattr(kind, "statistics", ())


def option_fields(kind: type) -> dict[str, dataclasses.Field[Any]]:
    """The settings of a kind of piece: its fields, less its arrays and its passing state."""
    fields = dataclasses.fields(kind)
    return {f.name: f for f in fields if f.init and f.name not in array_names(kind)}


def options(piece: Piece) -> Spec:
    return {name: getattr(piece, name) for name in option_fields(type(piece))}


def choices(kind: type) -> dict[str, tuple[Any, ...]]:
    """The options that have a few named values, with those values."""
    return {
        name: (False, True) if field.type is bool else get_args(field.type)
        for name, field in option_fields(kind).items()
        if field.type is bool or get_origin(field.type) is Literal
    }


def changed(piece: P, **fields: Any) -> P:
    """A copy with these fields replaced. It shares the other arrays."""
    other = copy.copy(piece)
    vars(other).update(fields)
    return other


def from_spec(spec: Spec) -> Any:
    """The piece with these options. It shares the spec's arrays, and ignores its other keys."""
    kind = KINDS[spec["kind"]]
    settings = {name: spec[name] for name in option_fields(kind) if name in spec}
    piece = kind(**settings, **dict.fromkeys(array_names(kind)))
    return changed(piece, **{name: spec.get(name) for name in array_names(kind)})


def to_spec(piece: Piece, **context: Any) -> Spec:
    """The piece as a port takes it."""
    arrays = {name: getattr(piece, name) for name in array_names(type(piece))}
    return {"kind": piece.kind, **options(piece), **arrays, **context}


def layer_spec(layer: ref.Layer, input_shape: tuple[int, ...], shared_mask: bool = False) -> Spec:
    """A layer as a port takes it, with what follows from the shape of its input."""
    spec = to_spec(layer, input_shape=input_shape, shared_mask=shared_mask)
    if isinstance(layer, ref.Sliding):
        margins = margins_of(layer, input_shape)
        spec |= {"margins": margins, "stride": layer.geometry()[1]}
        if any(margins) and margins == margins_of(changed(layer, padding="same"), input_shape):
            spec["padding"] = "same"  # which Keras has built in
    return spec


def margins_of(layer: ref.Sliding, shape: tuple[int, ...]) -> tuple[int, ...]:
    """What is padded on each side, or what a transposed convolution crops from each side of all
    that its kernel reaches. That is negative where its output goes on further."""
    margins = list(layer.margins(shape))
    if isinstance(layer, ref.TransposedConvolution):
        for axis, length in enumerate(layer.output_shape(shape)[2:]):
            reached = (shape[2 + axis] - 1) * layer.stride[axis] + layer.span()[axis]
            margins[2 * axis + 1] = reached - margins[2 * axis] - length
    return tuple(margins)


def loss_spec(loss: ref.Loss, y: ref.Array) -> Spec:
    """A loss as a port takes it, with the form of its targets: that decides which built-in fits."""
    if y.dtype.kind != "f":
        return to_spec(loss, targets="indices", rank=y.ndim)
    normalized = y.ndim > 1 and (abs(y.sum(axis=-1) - 1) <= 4e-16).all()
    return to_spec(loss, targets="distributions" if normalized else "values", rank=y.ndim)
