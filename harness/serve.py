"""A worker process: loads one framework, then runs the jobs that it is sent."""

import gc
import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any

# Keras and TensorFlow import these if they are installed. A port uses none, and they take time.
UNUSED = ("jax", "matplotlib", "pandas", "scipy", "sklearn", "torch")


def serve(side: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends this process
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a framework prints goes to the log
    jobs: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=receive, args=(jobs,), daemon=True).start()

    def send(what: str, content: Any = None) -> None:
        pickle.dump((what, content), out, -1)
        out.flush()

    doing = "could not be imported"
    try:
        load(side)
        doing = "failed"
        while True:
            job, arguments = pickle.loads(jobs.get())
            for result in job(side, *arguments):
                send("result", result)
            send("done")
    except Exception as error:
        sys.stdout.flush()
        send("failed", f"{doing}: {type(error).__name__}: {error}")
        os._exit(1)


def receive(jobs: queue.Queue[bytes]) -> None:
    try:
        while True:
            jobs.put(pickle.load(sys.stdin.buffer))
    finally:  # the parent is gone, perhaps killed
        os._exit(0)


def load(side: str) -> None:
    gc.disable()  # importing makes a million objects and next to no garbage
    if side == "tensorflow":
        sys.modules.update(dict.fromkeys(UNUSED))  # type: ignore[arg-type]
    from .siblings import load_port

    load_port(side)
    gc.freeze()
    # Some of a framework is imported at its first step, so collections stay rare.
    gc.set_threshold(1_000_000)
    gc.enable()


if __name__ == "__main__":
    serve(sys.argv[1])
