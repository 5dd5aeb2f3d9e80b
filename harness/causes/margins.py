"""Padding and cropping as options of the layer next to them, in one form for both frameworks."""

import numpy as np

from ..pieces import Spec, changed, margins_of
from ..siblings import reference as ref


def with_plain_cropping(layer: ref.TransposedConvolution, shape: tuple[int, ...]) -> ref.Layer:
    """With output padding only where nothing is cropped, so equal layers have equal options."""
    margins = [int(margin) for margin in margins_of(layer, shape)]
    added = tuple(max(-after, 0) for after in margins[1::2])
    return changed(layer, padding=tuple(max(m, 0) for m in margins), output_padding=added)


def padded(layer: ref.Layer | None, spec: Spec, pad: Spec) -> Spec | None:
    """The layer's spec with the padding before it, if it can hold that."""
    own, value = getattr(layer, "padding", None), pad.get("value", 0.0)
    if own is None or min(pad["padding"]) < 0 or len(own) != len(pad["padding"]):
        return None
    spec = spec | {"padding": tuple(np.add(own, pad["padding"]).tolist())}
    match layer:
        case ref.MaxPool() if not any(own) or value == -np.inf:
            return spec | {"pad_value": value}
        case ref.AvgPool() if value == 0 and (not any(own) or spec.get("count_padding", True)):
            return spec | {"count_padding": True}
        case ref.Conv1d() | ref.Conv2d() | ref.Pad2d() if value == spec.get("value", 0):
            return spec
    return None


def cropped(layer: ref.Layer | None, spec: Spec, pad: Spec) -> Spec | None:
    """A transposed convolution's spec with the negative padding after it."""
    if not isinstance(layer, ref.TransposedConvolution) or max(pad["padding"]) > 0:
        return None
    margins = tuple(np.subtract(layer.padding, pad["padding"]).tolist())
    return spec | {"padding": margins, "output_padding": layer.output_padding}
