"""A layer that takes the other side's batch for its steps."""

from ...judge.findings import Cause
from ...judge.measure import Measure
from ..context import Context
from ..findings import Where
from .whole import Whole


def report_batch_first(
    context: Context, pair: tuple[Whole, Whole], where: Where, worst: Measure
) -> None:
    flags = [whole.call.options.get("batch_first", True) for whole in pair]
    text = "the layers run along different axes: the batch of one is the steps of the other"
    if flags[0] == flags[1]:
        fix = f"swap the first two axes of what goes into {where.names[1]}, and of what comes out"
        context.add("forward", where, Cause("batch-first", text, fix), worst)
        return
    side = flags.index(False)
    text += f". Without batch_first=True, {context.titles[side]} takes the first axis for the steps"
    edit = pair[side].edit(side, batch_first=True)
    context.add_edit("forward", where, Cause("batch-first", text, ""), worst, edit)
