"""Each framework runs in a process of its own, so that both load and train at once.

A job is a generator function and its arguments. What it yields comes back as it is made.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .cores import thread_settings
from .errors import CannotCompare
from .names import TITLES


class Worker:
    def __init__(self, side: str) -> None:
        self.side = side
        self.log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the worker)
        # -P keeps the current folder, with any reference.py of the user's, off the path.
        environment = os.environ | thread_settings() | {"KERAS_BACKEND": "tensorflow"}
        environment["CUDA_VISIBLE_DEVICES"] = "-1"
        if __package__ == "harness":  # an uninstalled clone
            paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.serve", side],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=environment,
        )
        self.results: queue.Queue[tuple[str, Any]] = queue.Queue(1)
        self.listener = threading.Thread(target=self.listen, daemon=True)
        self.listener.start()

    def listen(self) -> None:
        assert self.process.stdout
        try:
            while True:
                self.results.put(pickle.load(self.process.stdout))
        except Exception:  # however the stream broke, the reader must hear of it
            self.results.put(("died", None))

    def stream(
        self, job: Callable[..., Iterator[Any]], *arguments: Any, ahead: int = 4
    ) -> Iterator[Any]:
        """Starts job(side, *arguments) at once. At most `ahead` results wait to be read."""
        self.results.maxsize = ahead
        assert self.process.stdin
        with contextlib.suppress(OSError):  # if it has died, its results say why
            pickle.dump(pickle.dumps((job, arguments), -1), self.process.stdin, -1)
            self.process.stdin.flush()
        return self.received()

    def received(self) -> Iterator[Any]:
        while (message := self.results.get())[0] == "result":
            yield message[1]
        if message[0] != "done":
            raise CannotCompare(self.reason(message[1]))

    def reason(self, error: str | None) -> str:
        if error is None:
            status = self.process.wait()
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            error = f"crashed ({how})"
        self.log.seek(0)
        said = self.log.read().decode(errors="replace").splitlines()[-12:]
        return "\n  ".join([f"{TITLES[self.side]} {error}", *said])

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        while self.listener.is_alive():
            with contextlib.suppress(queue.Empty):
                self.results.get(timeout=0.001)
        for file in (self.process.stdin, self.process.stdout, self.log):
            with contextlib.suppress(OSError):
                file and file.close()


@contextlib.contextmanager
def started(sides: Sequence[str]) -> Iterator[dict[str, Worker]]:
    """A worker for each side. None outlives the block, however it ends."""
    with contextlib.ExitStack() as stack:
        yield {side: stack.enter_context(contextlib.closing(Worker(side))) for side in sides}
