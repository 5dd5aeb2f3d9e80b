"""A label that one side's loss ignores, where no probe can try it: it is none of the classes."""

from ..judge.findings import Cause
from .context import Context
from .findings import IN_SETTINGS, SETTINGS
from .losses import loss_place

ARGUMENTS = {"tensorflow": "ignore_class"}
PYTORCH_DEFAULT = -100


def unreached_ignore_index(context: Context) -> None:
    specs = [replay.recording.loss_spec or {} for replay in context.replays]
    if any(spec.get("kind") != "cross_entropy" for spec in specs):
        return
    if any(fault.stage == "loss" for fault in context.outcome.faults):
        return  # which is explained from its numbers
    first, second = (spec.get("ignore_index") for spec in specs)
    if first == second or {first, second} == {None, PYTORCH_DEFAULT}:
        return
    ways = (
        f"{title} ignores {'no label' if label is None else f'the label {label}'}"
        for title, label in zip(context.titles, (first, second), strict=True)
    )
    wanted = PYTORCH_DEFAULT if first is None and context.framework(1) == "torch" else first
    fix = f"{ARGUMENTS.get(context.framework(1), 'ignore_index')}={wanted}  # in the loss"
    cause = Cause("ignore-index", ", and ".join(ways), fix)
    context.findings.add("loss", loss_place(context), cause, IN_SETTINGS, 1, context.step, SETTINGS)
