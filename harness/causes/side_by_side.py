"""Shows two stretches that no known cause tells apart, and says what only one of them has."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import PurePath

from ..judge.findings import UNKNOWN, Cause
from ..names import listed
from ..recording.recording import Operation
from ..twins.lockstep import Fault
from ..twins.replay import Replay
from ..twins.rounding import relative_gap
from .constants import HUGE, MOST_CONSTANTS, settings_in
from .context import Context
from .readers.attributes import attributes_of
from .weights import same_numbers

MOST_LINES = 12
MOST_OPERATIONS = 4  # that only one side has. More than that are two ways of writing one thing
HOUSEKEEPING = {"Cast", "_to_copy", "Fill", "BroadcastTo", "Pack", "write", "copy_"}
# The two frameworks' names for one operation, in lower case and without a version.
SAME_OPERATIONS = {
    "add": "biasadd addn",
    "sub": "rsub",
    "div": "realdiv divnonan reciprocal",
    "pow": "square",
    "matmul": "mm bmm addmm batchmatmul einsum",
    "where": "select maskedfill",
    "clamp": "clipbyvalue clampmin clampmax hardtanh maximum minimum",
    "cat": "concat",
    "max": "amax",
    "convolution": "conv2d",
    "gather": "embedding index indexselect",
}
COMMON_NAMES = {other: name for name, others in SAME_OPERATIONS.items() for other in others.split()}


def working(stretch: Sequence[Operation]) -> list[Operation]:
    return [op for op in stretch if not op.moves and op.name not in HOUSEKEEPING]


def common_name(operation: Operation) -> str:
    name = re.sub(r"_|v\d$", "", operation.name.lower())
    return COMMON_NAMES.get(name, name)


def unknown(context: Context, fault: Fault, stretches: list[list[Operation]]) -> Cause:
    """`stretches` have the operations that stand for the same formula."""
    text = UNKNOWN.text
    if fault.arrays and same_numbers(*fault.arrays) and relative_gap(*fault.arrays) > 1e-3:
        text += ". Both sides have the same numbers here, in another order"
    numbers = [numbers_in(*each) for each in zip(context.replays, stretches, strict=True)]
    names = [{common_name(op): op.name.strip("_") for op in working(ops)} for ops in stretches]
    for side, title in enumerate(context.titles):
        constants = [
            shown
            for value, shown in numbers[side].items()
            if not any(math.isclose(value, other, rel_tol=1e-6) for other in numbers[1 - side])
            # PyTorch's whole numbers are not in its recording, so it may have this one too.
            and not (value.is_integer() and context.framework(1 - side) == "torch")
        ]
        if constants := constants[:MOST_CONSTANTS]:
            text += f". Only {title} has the {plural('constant', constants)}"
    for side, title in enumerate(context.titles):
        own = [shown for name, shown in names[side].items() if name not in names[1 - side]]
        if 0 < len(own) <= MOST_OPERATIONS and "reference" not in map(context.framework, (0, 1)):
            text += f". Only {title} has the {plural('operation', own)}"
    return Cause("unknown", text, "none known: compare these operations, whose inputs agree")


def plural(noun: str, items: list[str]) -> str:
    return f"{noun}s {listed(items)}" if items[1:] else f"{noun} {items[0]}"


def numbers_in(replay: Replay, stretch: list[Operation]) -> dict[float, str]:
    return {
        value: f"{name}={value:.8g}" if name in attributes_of(operation) else f"{value:.8g}"
        for name, value, operation, _ in settings_in(replay, stretch)
        if value not in (0, 1) and abs(value) < HUGE
    }


def listing(stretch: list[Operation]) -> list[str]:
    """A line for each operation that computes, with the user's line where that changes."""
    lines, last = [], ""
    for (full_name, source), run in itertools.groupby(
        working(stretch) or stretch, lambda op: (op.name, op.place.source)
    ):
        count = len(list(run))
        name = full_name.strip("_")[:24]
        line = f"{name} x{count}" if count > 1 else name
        lines.append(f"{line}  ({PurePath(source).name})" if source and source != last else line)
        last = source
    if len(lines) > MOST_LINES:
        kept = MOST_LINES // 2
        lines[kept:-kept] = [f"... {len(lines) - 2 * kept} more"]
    return lines or ["(nothing)"]
