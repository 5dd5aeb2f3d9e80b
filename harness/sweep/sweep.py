"""Runs many drawn cases on the same workers, and sums them up by operation."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from .. import workers
from ..cases.case import Case
from ..console import progress
from ..errors import CannotCompare, TooWide
from ..judge.findings import Finding
from ..judge.verdict import Usage
from ..names import TITLES, counted, listed, share_text
from ..report import Report, Table
from ..run.comparison import Comparison
from ..run.plan import Plan
from ..run.play import Event, play
from .draw import draw_case

MOST_SAVED = 10  # failing cases that are written out and printed; the rest are counted
CASES_PER_WORKER = 200  # TensorFlow keeps about 1 MB of every model, so workers are replaced


def play_seeds(side: str, seeds: range, dtype: str) -> Iterator[list[Event]]:
    for seed in seeds:
        yield list(play(side, draw_case(seed), dtype))


def compare(case: Case, dtype: str, events: Mapping[str, list[Event]]) -> Comparison:
    streams = {"reference": play("reference", case, dtype)}
    return Comparison(Plan(case, dtype), streams | {s: iter(e) for s, e in events.items()})


@dataclass
class Failure:
    seed: int
    findings: list[Finding]
    file: str
    command: str


@dataclass
class Sweep:
    seeds: range
    dtype: str
    ports: Sequence[str]
    program: str
    versions: dict[str, str] = field(default_factory=dict)
    usage: dict[str, dict[str, Usage]] = field(default_factory=lambda: defaultdict(dict))
    failures: list[Failure] = field(default_factory=list)
    failed: int = 0
    unjudged: list[str] = field(default_factory=list)  # why, for each case that got no verdict

    def add(self, run: Comparison) -> None:
        self.versions = run.versions
        for side in run.ports:
            for (stage, _), used in run.sides[side].verdict.usage.items():
                name = "joints" if stage in ("joint", "weights") else f"{used.kind} {stage}"
                name = used.kind if stage in ("loss", "update") else name
                self.usage[name].setdefault(side, Usage(used.kind)).add(used.share, used.count)
        if run.findings:
            self.failed += 1
            if self.failed <= MOST_SAVED:
                self.save(run)

    def save(self, run: Comparison) -> None:
        from ..cases.write import case_text

        case = run.plan.case
        text, options = case_text(case), f"--dtype {self.dtype} --ports {','.join(self.ports)}"
        copies = (Path(f"sweep-{case.seed}{f'-{n}' * (n > 1)}.toml") for n in itertools.count(1))
        try:  # never over a file that says something else
            path = next(p for p in copies if not p.exists() or p.read_bytes() == text.encode())
            path.write_bytes(text.encode())
            file, command = str(path), f"run {path}"
        except OSError:  # the seed repeats it too
            file, command = "", f"sweep --cases 1 --seed {case.seed}"
        self.failures.append(
            Failure(case.seed, run.findings, file, f"{self.program} {command} {options}")
        )

    def as_report(self, command: str) -> Report:
        rows = [
            [name, f"{sum(used.count for used in sides.values()):,}"]
            + [share_text(sides[side].share) if side in sides else "-" for side in self.ports]
            for name, sides in sorted(self.usage.items())
        ]
        headers = ["Operation", "Judged", *(TITLES[side] for side in self.ports)]
        note = "Under each framework: the most of the rounding allowance that any result used."
        notes = [f"Repeat seed {failure.seed} with: {failure.command}" for failure in self.failures]
        if self.failed > len(self.failures):
            notes.append(f"{self.failed - len(self.failures):,} more networks failed.")
        networks = counted(len(self.seeds), "random network")
        notes += [f"No verdict on {reason}." for reason in self.unjudged[:MOST_SAVED]]
        judged = networks
        if self.unjudged:
            judged = (
                f"the {len(self.seeds) - len(self.unjudged):,} of {networks} that could be judged"
            )
        sides = listed(["the reference", *(TITLES[side] for side in self.ports)])
        return Report(
            title=f"{networks} from seed {self.seeds[0]} ({self.dtype})",
            subtitle=", ".join(f"{name} {version}" for name, version in self.versions.items()),
            findings=[
                replace(finding, where=f"seed {failure.seed}, {finding.where}")
                for failure in self.failures
                for finding in failure.findings
            ],
            scope=f"{sides}, on {judged}",
            judged=sum(used.count for sides in self.usage.values() for used in sides.values()),
            usage={
                name: max(u.share for u in sides.values()) for name, sides in self.usage.items()
            },
            tables=[Table("", headers, rows, note)],
            notes=notes,
            versions=self.versions,
            command=command,
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "agrees": not self.failed,
            "cases": len(self.seeds),
            "failed_cases": self.failed,
            "unjudged": self.unjudged,
            "findings": [
                asdict(finding) | {"seed": f.seed, "file": f.file, "command": f.command}
                for f in self.failures
                for finding in f.findings
            ],
            "seed": self.seeds[0],
            "dtype": self.dtype,
            "versions": self.versions,
            "operations": {
                name: {side: {"judged": u.count, "worst_share": u.share} for side, u in by.items()}
                for name, by in sorted(self.usage.items())
            },
        }


def comparisons(seeds: range, dtype: str, ports: Sequence[str]) -> Iterator[Comparison | TooWide]:
    for start in range(0, len(seeds), CASES_PER_WORKER):
        some = seeds[start : start + CASES_PER_WORKER]
        with workers.started(ports) as pool:
            streams = {
                side: worker.stream(play_seeds, some, dtype) for side, worker in pool.items()
            }
            for seed in some:
                try:
                    events = {side: next(stream) for side, stream in streams.items()}
                except CannotCompare as error:
                    raise CannotCompare(f"seed {seed}: {error}") from None
                try:
                    yield compare(draw_case(seed), dtype, events)
                except TooWide as error:
                    yield error


def run_sweep(seeds: range, dtype: str, ports: Sequence[str], program: str) -> Sweep:
    sweep = Sweep(seeds, dtype, ports, program)
    with progress(len(seeds), "case") as reached:
        for count, run in enumerate(comparisons(seeds, dtype, ports), 1):
            if isinstance(run, TooWide):
                sweep.unjudged.append(str(run))
            else:
                sweep.add(run)
            reached(count)
    if len(sweep.unjudged) == len(seeds):
        raise TooWide(sweep.unjudged[0])
    return sweep
