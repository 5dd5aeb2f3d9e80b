"""How far a long check has come, on one line that is gone when the check ends."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

DELAY, INTERVAL = 2.0, 0.2  # seconds: before the line first shows, and between its changes
WIDEST = 80
WITH_BAR, WITHOUT_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed}", "{desc} {elapsed}"
Show = Callable[[str], None]  # replaces the line. An empty one removes it


class Progress:
    def __init__(self, show: Show | None = None) -> None:
        self.show, self.text, self.is_shown = show, "", False
        self.began = time.monotonic()
        self.due = self.began + DELAY

    def start(self, text: str) -> None:
        """A new phase, such as "step 2 of 3"."""
        self.text = text
        if self.is_shown:
            self.due = self.began  # it may be long before the next call
        self.advance(0, 0)

    def advance(self, done: int, total: int) -> None:
        if self.show is None or (now := time.monotonic()) < self.due:
            return
        self.due, self.is_shown = now + INTERVAL, True
        line = tqdm.format_meter(
            min(done, total),
            total,
            now - self.began,
            ncols=min(shutil.get_terminal_size().columns - 1, WIDEST),
            prefix=f"gradparity: {self.text}",
            ascii=" #" if "utf" not in (sys.stderr.encoding or "").lower() else False,
            bar_format=WITH_BAR if total else WITHOUT_BAR,
        )
        self.show(line)


@contextmanager
def progress() -> Iterator[Progress]:
    """Shows only to a person who is watching: on a terminal, or in a notebook."""
    meter = Progress(display())
    try:
        yield meter
    finally:
        if meter.show and meter.is_shown:
            meter.show("")


def display() -> Show | None:
    if "PYTEST_CURRENT_TEST" in os.environ:
        return None
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return in_notebook()
    return on_terminal() if sys.stderr and sys.stderr.isatty() else None


def on_terminal() -> Show:
    overwrite = tqdm.status_printer(sys.stderr)

    def show(line: str) -> None:
        overwrite(line)
        if not line:
            overwrite("")  # the first call blanked the line, and this one returns to its start

    return show


def in_notebook() -> Show:
    """An output that is updated in place, which needs no widgets."""
    handle = sys.modules["IPython.display"].DisplayHandle()
    send = handle.display

    def show(line: str) -> None:
        nonlocal send
        send({"text/plain": line}, raw=True)
        send = handle.update

    return show
