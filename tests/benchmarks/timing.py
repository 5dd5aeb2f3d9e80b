"""Times a piece of work in a process of its own, and finds its peak memory."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


class Skip(Exception):
    """A row cannot be measured here. The message says why."""


@dataclass
class Command:
    """Python with these arguments, timed from its start to its exit."""

    words: Sequence[object]
    status: int = 0

    def seconds(self, elapsed, output):
        return elapsed


def compare_py(*words, status=0):
    return Command([ROOT / "compare.py", *words], status)


class Call(Command):
    """Work inside a fresh process. `module.function(*arguments)` sets it up and returns a function,
    which is called once to warm up and once timed. That time is divided by `per`."""

    def __init__(self, name, *arguments, per=1):
        super().__init__([HERE / "timing.py", name, json.dumps(arguments)])
        self.per = per

    def seconds(self, elapsed, output):
        return float(output.splitlines()[-1]) / self.per


@dataclass
class Row:
    """Our work, perhaps beside a baseline, and the target for baseline time over our time."""

    title: str
    ours: Command
    baseline: Command | None = None
    baseline_title: str = ""
    target: float | None = None


@dataclass
class Growth:
    """The same work at ten times one size. Neither time nor memory may grow faster than that."""

    title: str
    small: Command
    large: Command
    flat_memory: bool = False


@dataclass
class Result:
    seconds: float  # the median
    spread: float  # from the fastest to the slowest, as a share of the median
    megabytes: float


def resident(process):
    total = 0
    with suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            total += each.memory_info().rss
    return total


def run(command, folder, watch=False):
    """The seconds, and if asked the peak bytes that the process and its workers held together."""
    words, peak = [sys.executable, *map(str, command.words)], 0
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        with psutil.Popen(words, cwd=folder, stdout=out, stderr=err) as process:
            while watch and process.poll() is None:
                peak = max(peak, resident(process))
                time.sleep(min((time.perf_counter() - began) / 20, 0.02))
            process.communicate()
        elapsed = time.perf_counter() - began
        out.seek(0), err.seek(0)
        if process.returncode != command.status:
            raise RuntimeError(f"{words} exited with {process.returncode}:\n{err.read()[-2000:]}")
        return command.seconds(elapsed, out.read()), peak


def measure(commands, folder, repeats):
    """Watching memory takes time, so it is done in a first run, which also warms the disk cache.
    The timed runs then take turns, so that a change in the machine's load falls on all alike."""
    peaks = [run(command, folder, watch=True)[1] for command in commands]
    rounds = [[run(command, folder)[0] for command in commands] for _ in range(repeats)]
    results = []
    for peak, times in zip(peaks, zip(*rounds, strict=True), strict=True):
        median = statistics.median(times)
        results.append(Result(median, (max(times) - min(times)) / median, peak / 1e6))
    return results


def time_call(name, arguments):
    module, function = name.split(".")
    work = getattr(import_module(module), function)(*json.loads(arguments))
    work()
    began = time.perf_counter()
    work()
    print(time.perf_counter() - began, flush=True)
    os._exit(0)  # teardown is not timed, so there is no need to wait for it


if __name__ == "__main__":
    time_call(*sys.argv[1:])
