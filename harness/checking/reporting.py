"""The report of a check: what its verdict covers, and the three gaps that head it."""

import numpy as np

from ..judge.findings import Finding
from ..names import abridged, counted, listed
from ..report import Curves, Report
from .passes import Passes

ONLY_TRAINING = "Only training differs: at inference the outputs agree. If that is all you need,"


def report(passes: Passes) -> Report:
    findings, titles, runner = passes.findings, passes.findings.titles, passes.runner
    scope = f"{listed(titles)}, on {checked(passes)}"
    if findings.layout:
        scope += f". {findings.layout}"
    if uncompared := left_out(passes):
        scope += f". Not compared: {'; '.join(uncompared)}"
    for side in runner.sides:
        if side.device != "cpu":
            findings.note(f"{side.title}'s model is on {side.device}; a CPU copy was checked.")
    collected = findings.collected()
    faults = [finding for finding in collected if finding.code not in findings.allow]
    allowed = [finding for finding in collected if finding.code in findings.allow]
    losses = dict(zip(titles, map(list, zip(*passes.losses, strict=True)), strict=False))
    steps, over = len(passes.losses), "each step's batch" if runner.batches.vary else "the batch"
    return Report(
        title=f"{' against '.join(titles)} ({runner.sides[0].dtype})",
        subtitle=summary(passes),
        findings=faults,
        allowed=allowed,
        scope=scope,
        notes=list(findings.notes),
        next_step=advice(passes, faults),
        versions=runner.sides[0].versions | runner.sides[1].versions,
        curves=Curves(list(range(steps)), over, losses, {}) if steps > 1 else None,
        **passes.scores.shown(
            titles, "Step 1" if runner.training else "Inference", faults, allowed
        ),
    )


def checked(passes: Passes) -> str:
    """What the verdict covers. What it leaves out of what a model brings with it is noted."""
    runner = passes.runner
    if not runner.training:
        return f"outputs{' and loss' if runner.scores else ''}, at inference only"
    what = "outputs and the gradients of a random upstream signal"
    if runner.updates:
        what = f"outputs, loss, gradients and updates over {counted(len(passes.losses), 'step')}"
    elif runner.scores:
        what = "outputs, loss and gradients"
        passes.findings.note("Updates were not checked: that takes an optimizer on both sides.")
    elif any(side.loss_name and side.framework != "reference" for side in runner.sides):
        passes.findings.note("The compiled loss and optimizer were not checked: that takes y.")
    return f"{what}, in training and at inference"


def left_out(passes: Passes) -> list[str]:
    if not passes.has_inferred:
        return []
    outputs = zip(passes.findings.titles, passes.inference.uncompared, strict=True)
    found = [f"{title}'s output {abridged(names)}" for title, names in outputs if names]
    found += (
        f"what {side.title}'s function does after step {len(passes.losses)}, as it keeps a count"
        for side in passes.runner.sides
        if side.keeps_count
    )
    branches = passes.probes.untaken_branches()
    return [*found, *passes.findings.uncompared, *([abridged(branches, 3)] if branches else [])]


def advice(passes: Passes, faults: list[Finding]) -> str:
    if not (faults and passes.has_inferred and passes.runner.training):
        return ""
    in_outputs = [f for f in faults if f.stage in ("dtype", "weights", "forward")]
    if in_outputs and (passes.runner.batches.vary or not passes.inference.agrees):
        return ""
    if any(finding.step is None or finding.stage == "dtype" for finding in in_outputs):
        return ""
    if not passes.inference.agrees and not passes.findings.allow:
        return ""
    if any(finding.stage == "loss" for finding in faults):
        return f"{ONLY_TRAINING} pass the models alone, with training=False."
    return f"{ONLY_TRAINING} pass training=False."


def summary(passes: Passes) -> str:
    """The gap that the user sees, each side's own rounding, and the real difference."""
    if not passes.has_inferred:
        return ""
    inference = passes.inference
    gaps = inference.gaps
    if np.isinf(gaps.seen):
        return "At inference the outputs differ in shape, or are not finite."
    rounding = (
        f"{gap:.1e} in {t}" for gap, t in zip(gaps.rounding, passes.findings.titles, strict=True)
    )
    real = "none" if inference.agrees else f"{gaps.real:.1e}"
    if inference.has_draws:
        return f"At inference the outputs are random. Rounding: {listed(list(rounding))}."
    return (
        f"At inference the outputs are {gaps.seen:.1e} apart, as a share of their size. "
        f"Rounding: {listed(list(rounding))}. Real difference: {real}."
    )
