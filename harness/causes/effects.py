"""How much each finding matters: the first side runs on with only that difference put in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..recording.recording import Array, Recording, Value
from ..twins.arrangements import by_rank, likeliest
from ..twins.lockstep import Fault
from ..twins.replay import Replay
from ..twins.results import operations_of
from ..twins.rounding import relative_gap
from .context import Context
from .findings import Entry

Blame = list[tuple[Entry, list[Fault]]]  # the new findings of a pass, and the faults behind each
Shifts = dict[Value, Array]
UNREACHED = "On this batch it changes nothing."


@dataclass
class Effects:
    # Running statistics act at inference, so they wait: by name, with and without the difference.
    waiting: list[tuple[list[Entry], str, dict[str, tuple[Array, Array]]]] = field(
        default_factory=list
    )

    def measure(self, context: Context, blame: Blame) -> None:
        """One cause in many places is put in at all of them."""
        groups: dict[object, Blame] = {}
        for entry, faults in blame:
            groups.setdefault(entry.finding.cause, []).append((entry, faults))
        places = [(entry.finding.where, entry.finding.stage) for entry, _ in blame]
        for group in groups.values():
            entries = [entry for entry, _ in group]
            faults = list(dict.fromkeys(fault for _, each in group for fault in each))
            is_alone = places.count((entries[0].finding.where, entries[0].finding.stage)) == 1
            is_alone &= not any(set(each) & set(faults) for e, each in blame if e not in entries)
            start = "Alone, it" if is_alone else "With the other differences here, it"
            first, shifts = context.replays[0], shifts_of(context.replays[0], faults)
            if context.probe:
                describe(entries, UNREACHED)
            elif shifts and faults[0].stage == "statistics":
                self.waiting.append((entries, start, new_statistics(first, shifts)))
            else:
                describe(entries, f"{start} {consequence(first, faults, shifts)}.")

    def measure_at_inference(self, recording: Recording, precision: str) -> None:
        for entries, start, statistics in self.waiting:
            outputs = []
            for way in (0, 1):
                given = {
                    recording.weights[name].before: two[way] for name, two in statistics.items()
                }
                replay = Replay(recording, precision, given).run(recording.operations)
                outputs.append({value: replay[value] for value in recording.outputs.values()})
            gap = max(relative_gap(outputs[0][value], outputs[1][value]) for value in outputs[0])
            text = (
                f"{start} moves the output at inference by {gap:.1e} of its size, after one step."
            )
            describe(entries, text)


def describe(entries: Iterable[Entry], text: str) -> None:
    for entry in entries:
        entry.finding = replace(entry.finding, effect=entry.finding.effect or text)


def shifts_of(first: Replay, faults: Sequence[Fault]) -> Shifts:
    """What the second side adds at the end of each fault, in the first side's layout."""
    shifts = {}
    for fault in faults:
        if fault.arrays is None or (end := fault.ends[0]) is None:
            continue
        expected, got = (np.asarray(array, float) for array in fault.arrays)
        if expected.size == first[end].size and first.recording.is_float(end):
            ways = (way for _, way in likeliest(expected, first[end], 1e-9))
            way = next(ways, None) or by_rank(expected, first[end])
            shifts[end] = np.nan_to_num(way(got - expected))
    return shifts


def new_statistics(first: Replay, shifts: Shifts) -> dict[str, tuple[Array, Array]]:
    return {
        name: (first[value], first[value] + shifts.get(value, 0))
        for name, weight in first.recording.weights.items()
        if (value := weight.after_forward) is not None
    }


def consequence(first: Replay, faults: Sequence[Fault], shifts: Shifts) -> str:
    recording = first.recording
    if not shifts and any(fault.is_unpaired for fault in faults):
        return "lets a weight change on one side only"
    if not shifts:
        return "changes the result altogether"
    is_forward = any(fault.stage == "forward" for fault in faults)
    values = {value: np.asarray(first[value] + shift) for value, shift in shifts.items()}
    for operation in operations_of(first, "forward", "loss", *([] if is_forward else ["backward"])):
        if values.keys().isdisjoint(operation.inputs):
            continue
        try:
            results = first.compute(operation, [values.get(v, first[v]) for v in operation.inputs])
        except Exception:  # the user's operations, on numbers that were not meant for them
            break
        values |= {v: np.asarray(x + shifts[v]) if v in shifts else x for v, x in results.items()}

    def gap(ends: Iterable[Value | None]) -> float:
        """Of all of them together: a gradient that is only noise has no size of its own."""
        changed = [value for value in ends if value in values]
        both = [[np.ravel(each[v]) for v in changed] for each in (first.values, values)]
        return relative_gap(*map(np.concatenate, both)) if changed else 0.0

    parts = []
    if is_forward:
        parts.append(f"the output by {gap(recording.outputs.values()):.1e} of its size")
    if (loss := recording.loss) in values:
        before, after = float(first[loss].sum()), float(values[loss].sum())
        if np.isclose(before, after, rtol=1e-3):
            parts.append(f"the loss by {abs(after - before):.1e}")
        else:
            parts.append(f"the loss from {before:.4g} to {after:.4g}")
    if not is_forward and any(fault.stage == "backward" for fault in faults):
        size = gap(weight.gradient for weight in recording.weights.values()) or gap(shifts)
        parts.append(f"the gradients, which make the update, by {size:.1e} of their size")
    return f"moves {', and '.join(parts)}"
