"""Ways to run a comparison from a test: in this process, or as a user does."""

import contextlib
import json
import os
import subprocess
import sys
from functools import cache
from io import StringIO
from pathlib import Path
from unittest import mock

from gradparity import cli, workers
from gradparity.cases.read import read_case
from gradparity.names import PORTS
from gradparity.run.launch import run_case

ROOT = Path(__file__).parents[1]
SIDES = ("reference", *PORTS)


class Here:
    """Stands in for a worker, so that a framework is loaded once and can be patched."""

    def __init__(self, side):
        self.side = side

    def stream(self, job, *arguments, ahead=1):
        return job(self.side, *arguments)


def no_workers():
    return mock.patch.object(
        workers, "started", lambda sides: contextlib.nullcontext({s: Here(s) for s in sides})
    )


def compared(case, dtype="float64", ports=PORTS):
    return run_case(case, dtype, {side: Here(side) for side in ports})


@cache
def example(name):
    return compared(read_case(name))


def command(*words):
    """The command line, in this process."""
    out, err = StringIO(), StringIO()
    with no_workers(), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = cli.main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
    return subprocess.CompletedProcess(words, status, out.getvalue(), err.getvalue())


def as_json(*words):
    """The exit status, and the object that was printed."""
    done = command(*words, "--json")
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def start(*words, root=ROOT, environment=(), **options):
    """`python compare.py`, with none of the tests' settings to keep the frameworks quiet."""
    plain = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    return subprocess.Popen(
        [sys.executable, root / "compare.py", *words],
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
        env=plain | dict(environment),
    )


def program(*words, **options):
    with start(*words, **options) as process:
        out, err = process.communicate()
    return subprocess.CompletedProcess(words, process.returncode, out, err)


def in_process(job, *arguments):
    """A runner of `explain`'s jobs that needs no workers."""
    return {side: Here(side).stream(job, *arguments) for side in SIDES}
