"""Reads packed sequences as the padded batch that they came from, with a mask of its real steps.

So a PackedSequence's `data` stands for that batch, its `batch_sizes` for the mask, and the sorting
by length that packing needs is left out.
"""

from types import FrameType
from typing import TYPE_CHECKING, Any

from torch.nn.modules import rnn as modules
from torch.nn.utils import rnn as utilities

from ..graph import Untranslatable, Value

if TYPE_CHECKING:
    from .reader import Reader


def is_packing(caller: FrameType) -> bool:
    return caller.f_code.co_filename in (modules.__file__, utilities.__file__)


def read(reader: "Reader", name: str, args: Any, caller: FrameType) -> Any:
    """None if the call is no part of packing."""
    graph = reader.graph
    if name == "index_select":
        return reader.value(args[0])
    if name == "sort":
        order = graph.node("refused", [], [Value(args[0].shape, "int")], what="a packing's order")
        return [reader.value(args[0]), order.output]
    if name == "pack_padded_sequence":
        x, lengths, batch_first = map(reader.value, args)
        x = x if batch_first else graph.swap(x, 0, 1)
        ones = graph.node("full", [], [Value(x.shape[:2], "int")], value=1).output
        counts = graph.add("cumsum", [ones], ones.shape, axis=1)
        return [x, graph.elementwise("less_equal", counts, graph.reshape(lengths, (x.shape[0], 1)))]
    if name == "pad_packed_sequence":
        y, mask, batch_first, fill, length = map(reader.value, args)
        if caller.f_locals.get("total_length") is None or length != y.shape[1] or fill:
            raise Untranslatable("pad_packed_sequence: give it the input's length as total_length")
        return [y if batch_first else graph.swap(y, 0, 1), graph.reduce("sum", mask, 1)]
    return None
