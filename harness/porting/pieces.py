"""Puts a piece of the catalogue into a graph. Some are no more than a tensor operation."""

from typing import Any

import numpy as np

from ..pieces import Spec, changed, from_spec
from ..siblings import reference as ref
from .graph import Graph, Value
from .sizes import Shape, to_last


def piece_of(spec: Spec) -> Any:
    return ref.Clip(spec["low"], spec["high"]) if spec["kind"] == "clip" else from_spec(spec)


def add_piece(graph: Graph, piece: Any, x: Value, shape: Shape) -> Value:
    """x is in the reference's layout, and `shape` is that of the result."""
    places = tuple(range(2, x.rank))
    is_whole = isinstance(piece, ref.MaxPool | ref.AvgPool) and covers(piece, x.shape)
    if isinstance(piece, ref.GlobalAvgPool) or (is_whole and isinstance(piece, ref.AvgPool)):
        return graph.reduce("mean", x, places, len(shape) > 2)
    if isinstance(piece, ref.GlobalMaxPool) or is_whole:
        function = "first_max" if getattr(piece, "ties", "first") == "first" else "max"
        return graph.reduce(function, x, places, len(shape) > 2)
    match piece:
        case ref.Flatten(order="channels_last"):
            return graph.reshape(graph.transpose(x, to_last(x.rank)), shape)
        case ref.Flatten() | ref.Reshape():
            return graph.reshape(x, shape)
        case ref.Transpose():
            return graph.swap(x, -2, -1)
        case ref.Pad2d():
            return graph.pad(x, [(0, 0), (0, 0), *ref.windows.by_axis(piece.padding)])
        case ref.Rescale():
            return graph.elementwise(
                "add", graph.elementwise("multiply", x, piece.scale), piece.offset
            )
    return graph.layer(piece, x, shape).output


def covers(pool: Any, shape: Shape) -> bool:
    """Whether its one window is the whole input, as in `F.max_pool1d(x, x.size(2))`."""
    is_chosen = pool.stride in (None, pool.size) and max(pool.size) > 3
    return is_chosen and tuple(pool.size) == shape[2:] and not any(pool.margins(shape))


def with_gates(piece: Any, order: str) -> Any:
    """A GRU with its gates in this order."""
    if not isinstance(piece, ref.GRU) or piece.gate_order == order:
        return piece
    places, axis = [piece.gate_order.index(gate) for gate in order], int(piece.bidirectional)
    arrays = {
        name: np.concatenate([np.split(array, 3, axis)[place] for place in places], axis)
        for name, array in piece.arrays().items()
    }
    return changed(piece, gate_order=order, **arrays)
