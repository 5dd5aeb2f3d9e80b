"""A finished comparison as a `Report`, and as the object that `--json` prints."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..names import TITLES, counted, listed
from ..report import Curves, Diagram, Picture, Report
from ..siblings import reference as ref
from .comparison import Comparison
from .outcome_tables import accuracy, outcome_tables, predicted
from .plan import CURVE_SAMPLES
from .play import SLIPPED, Evaluated
from .step_table import blocks, step_table

MOST_PICTURES = 40
MOST_NEURONS = 16  # in a network that is drawn


def as_report(run: Comparison, command: str = "", next_step: str = "") -> Report:
    plan, case = run.plan, run.plan.case
    verdicts = [run.sides[side].verdict for side in run.ports]
    usage: dict[str, float] = {}
    for verdict in verdicts:
        for (stage, where), used in verdict.usage.items():
            if stage not in ("joint", "weights") or used.share:
                name = f"{where}: {stage}"
                usage[name] = max(usage.get(name, 0), used.share)
    steps = counted(plan.steps, "step")
    if len(run.judged) < plan.steps:
        steps = f"{len(run.judged)} sampled steps of {plan.steps:,}"
    notes = [f"{TITLES[v.side]}: {v.unjudged}." for v in verdicts if v.unjudged]
    notes += [f"{TITLES[v.side]}: {v.too_wide}." for v in verdicts if v.too_wide]
    if not run.finished:
        notes.append("Training stopped early, at a number that is not finite.")
    return Report(
        title=f"{case.title or case.name} ({plan.dtype})",
        findings=run.findings,
        scope=f"{listed(['the reference', *(TITLES[side] for side in run.ports)])}, on {steps}",
        judged=sum(used.count for verdict in verdicts for used in verdict.usage.values()),
        usage=usage,
        tables=[table for table in [step_table(run), *outcome_tables(run)] if table.rows],
        notes=notes,
        versions=run.versions,
        command=command,
        next_step=next_step,
        curves=curves(run),
        pictures=pictures(run),
        diagram=diagram(run),
    )


def curves(run: Comparison) -> Curves:
    steps = sorted(set.intersection(*(set(h.evaluations) for h in run.sides.values())))
    samples = len(run.plan.case.data)
    drifts = {side: run.drift(side) for side in run.ports}
    return Curves(
        steps,
        f"the first {CURVE_SAMPLES:,} samples" if samples > CURVE_SAMPLES else "all the data",
        {TITLES[s]: [h.evaluations[t].curve_loss for t in steps] for s, h in run.sides.items()},
        {TITLES[s]: [drift.get(t, np.nan) for t in steps] for s, drift in drifts.items()},
    )


def pictures(run: Comparison) -> list[Picture]:
    """The first images, held-out ones if there are any, with each side's final prediction."""
    case = run.plan.case
    data = case.held_out or case.data
    if not run.finished or data.picture is None or data.labels is None:
        return []
    finals = {
        side: run.sides[side].evaluations[run.plan.steps] for side in ["reference", *run.ports]
    }
    classes = {
        TITLES[side]: predicted(
            final.output if final.held_out is None else final.held_out, case.loss
        )
        for side, final in finals.items()
    }
    return [
        Picture(
            pixels.reshape(data.picture), int(label), {s: int(c[n]) for s, c in classes.items()}
        )
        for n, (pixels, label) in enumerate(
            zip(data.raw[:MOST_PICTURES], data.labels, strict=False)
        )
    ]


def diagram(run: Comparison) -> Diagram | None:
    case, step = run.plan.case, run.sides["reference"].first
    parts = blocks(case)
    dense = all(isinstance(case.layers[part.start], ref.Dense) for part in parts)
    if step is None or not dense or any(len(shape) > 1 for shape in case.shapes):
        return None
    values, deltas = step.record["values"], step.record["deltas"]
    activations = [values[parts[0].start][0], *(values[part.stop][0] for part in parts)]
    if sum(map(len, activations)) > MOST_NEURONS:
        return None
    return Diagram(
        TITLES["reference"],
        activations,
        [np.asarray(deltas[part.start + 1])[0] for part in parts],
        [step.before["arrays"][part.start]["weight"] for part in parts],
        [step.record["gradients"].get((part.start, "weight")) for part in parts],
    )


def as_json(run: Comparison) -> dict[str, Any]:
    plan, case = run.plan, run.plan.case

    def moment(event: Evaluated | None) -> dict[str, Any] | None:
        if event is None:
            return None
        summary = {"loss": float(event.loss), "output": event.output.reshape(len(event.output), -1)}
        if case.data.labels is not None:
            summary["accuracy"] = accuracy(event.output, case.data.labels, case.loss)
        return summary

    sides: dict[str, Any] = {}
    for side, history in run.sides.items():
        final = history.evaluations.get(plan.steps)
        sides[side] = {
            "initial": moment(history.evaluations.get(0)),
            "final": moment(final),
            "curve": [{"step": t, "loss": e.curve_loss} for t, e in history.evaluations.items()],
        }
        if final and final.held_out is not None and case.held_out:
            sides[side]["held_out"] = held_out = {"loss": float(np.asarray(final.held_out_loss))}
            if case.held_out.labels is not None:
                held_out["accuracy"] = accuracy(final.held_out, case.held_out.labels, case.loss)
        if side in run.ports:
            sides[side]["drift"] = max(run.drift(side).values(), default=None)
            sides[side]["worst_share"] = max(used.share for used in history.verdict.usage.values())
    result = {
        "agrees": not run.findings,
        "findings": [asdict(finding) for finding in run.findings],
        "case": case.name,
        "dtype": plan.dtype,
        "steps": plan.steps,
        "judged_steps": sorted(run.judged),
        "versions": run.versions,
        "sides": sides,
    }
    if SLIPPED in sides:
        found = [asdict(finding) for finding in run.sides[SLIPPED].verdict.findings]
        result["slip"] = sides.pop(SLIPPED) | {"findings": found}
    return result
