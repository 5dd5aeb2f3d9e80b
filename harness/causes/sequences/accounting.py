"""Which of a pass's faults the differences between whole layers account for."""

from ...recording.recording import Operation
from ...twins.lockstep import Fault
from ..context import Context
from ..readings import fits
from ..weights import same_numbers
from .attention import attention_comparisons
from .recurrent import recurrent_comparisons
from .whole import Account, Comparison

Accounts = list[tuple[Comparison, Account]]


def comparisons(context: Context) -> list[Comparison]:
    return [*recurrent_comparisons(context), *attention_comparisons(context)]


def working(fault: Fault) -> set[Operation]:
    return {op for stretch in fault.stretches for op in stretch if not op.moves}


def reaches(fault: Fault, comparison: Comparison) -> bool:
    """Numbers that are only arranged differently are a fault of the layer that reads them."""
    operations = working(fault) or {op for after in fault.next for op in after}
    return not comparison.operations.isdisjoint(operations)


def is_accounted_for(context: Context, fault: Fault, accounts: Accounts, strictly: bool) -> bool:
    """Unless `strictly`, whatever lies next to a faulty layer, and has no weights, may wait until
    that has been mended."""
    if not working(fault) and any(account.rearranges for _, account in accounts):
        return fault.arrays is None or same_numbers(*fault.arrays)
    own = [(each, account) for each, account in accounts if reaches(fault, each)]
    if not own:
        return False
    outside = working(fault).difference(*(each.operations for each, _ in own))
    inputs_agree = all(account.inputs_agree for _, account in own)
    if inputs_agree and (not outside or is_mended(context, fault, own)):
        return True
    recordings = (replay.recording for replay in context.replays)
    stretches = ([op for op in stretch if op in outside] for stretch in fault.stretches)
    has_weights = any(r.used_weights(ops) for r, ops in zip(recordings, stretches, strict=True))
    is_in_order = all(account.inputs_agree and account.changes for _, account in own)
    return not strictly and not (has_weights and is_in_order and fault.arrays is not None)


def is_mended(context: Context, fault: Fault, accounts: Accounts) -> bool:
    """Whether the fault goes if the second side's layers give what the first side's do."""
    changes = {v: array for _, account in accounts for v, array in account.changes.items()}
    second, end = context.replays[1], fault.ends[1] or 0
    if fault.arrays is None or not changes:
        return False
    if any(second.recording.maker.get(end) in each.operations for each, _ in accounts):
        ends_inside = context.replays[0].recording.maker.get(fault.ends[0] or 0)
        if any(ends_inside in each.operations for each, _ in accounts):
            return True  # so all that lies outside them comes before, where their inputs agree
    after = second.recording.stretch([end], lambda value: value < min(changes))
    got = second.rerun(after, changes).get(end)
    return got is not None and fits(fault.arrays[0], got, context.precision)
