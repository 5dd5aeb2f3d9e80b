"""Times each piece of work beside what a competent user would write by hand, in one run.

    python tests/benchmarks/speed.py --mnist FOLDER     # every row
    python tests/benchmarks/speed.py or step-torch      # some of them

Every speed_*.py in this folder has `ROWS`: a dict from a name to a function that takes the
options (with `folder`, for scratch files) and yields `timing.Row`s or `timing.Growth`s.
Those files import no framework, so that this process stays out of the way.
"""

import argparse
import os
import platform
import sys
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil
from tabulate import tabulate
from timing import HERE, Growth, Row, Skip, measure

FLAT = 1.1  # memory that grows by less than this counts as flat
HEADERS = {
    Row: ["Work", "Time", "Memory", "Baseline", "Its time", "Its memory", "Ours is", "Target"],
    Growth: ["Ten times the", "Time", "Then", "Growth", "Memory", "Then", "Growth", "Target"],
}


def time_text(result):
    units = ("s", 1), ("ms", 1e-3), ("µs", 1e-6)
    unit, size = next((pair for pair in units if result.seconds >= pair[1]), units[-1])
    return f"{result.seconds / size:.3g} {unit} ±{result.spread / 2:.0%}"


def memory_text(result):
    return f"{result.megabytes:,.0f} MB"


def speed_text(ratio):
    return f"{ratio:.3g}x faster" if ratio >= 1 else f"{1 / ratio:.3g}x its time"


def outcome(target, met):
    return f"{target}: {'met' if met else '**missed**'}"


def row_cells(row, options):
    ours, *others = measure(
        [row.ours, *filter(None, [row.baseline])], options.folder, options.repeats
    )
    cells = [row.title, time_text(ours), memory_text(ours), row.baseline_title]
    if not others:
        return cells + [""] * 4
    ratio, target = others[0].seconds / ours.seconds, ""
    if row.target:
        target = outcome(
            "no slower" if row.target == 1 else speed_text(row.target), ratio >= row.target
        )
    return [*cells, time_text(others[0]), memory_text(others[0]), speed_text(ratio), target]


def growth_cells(row, options):
    small, large = measure([row.small, row.large], options.folder, options.repeats)
    time, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
    target = "at most 10x, memory flat" if row.flat_memory else "at most 10x"
    return [
        row.title,
        *(time_text(small), time_text(large), f"{time:.2f}x"),
        *(memory_text(small), memory_text(large), f"{memory:.2f}x"),
        outcome(target, time <= 10 and memory <= (FLAT if row.flat_memory else 10)),
    ]


def machine():
    memory = psutil.virtual_memory().total / 2**30
    packages = ", ".join(f"{p} {version(p)}" for p in ("numpy", "torch", "tensorflow", "keras"))
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, {packages}."
    )


def main():
    known = {}
    for path in sorted(HERE.glob("speed_*.py")):
        known |= import_module(path.stem).ROWS
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help=f"by default all: {', '.join(known)}")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each; default 3")
    parser.add_argument("--mnist", type=Path, metavar="FOLDER", help="holds MNIST's IDX files")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in known]:
        parser.error(f"no row {unknown[0]!r}; there are {', '.join(known)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")

    tables, notes, status = {Row: [], Growth: []}, [], 0
    with tempfile.TemporaryDirectory() as folder:
        options.folder = Path(folder)
        for name in options.rows or known:
            try:
                for row in known[name](options):
                    cells = (row_cells if isinstance(row, Row) else growth_cells)(row, options)
                    tables[type(row)].append(cells)
                    print(" | ".join(cells), file=sys.stderr)
            except Skip as reason:
                notes.append(f"Not measured: {name}, since {reason}.")
            except RuntimeError as error:  # the other rows are still worth having
                print(error, file=sys.stderr)
                notes.append(f"Not measured: {name}, since it failed.")
                status = 1
    for kind, rows in tables.items():
        if rows:
            print(tabulate(rows, HEADERS[kind], "github", disable_numparse=True), end="\n\n")
    method = (
        f"Times are medians of {options.repeats}, ± half their range. Memory is the sampled peak "
        "of the resident size of a process and its workers together."
    )
    print(*notes, method, machine(), sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
