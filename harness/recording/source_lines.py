"""Finds the line of the user's code that is running."""

import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FrameType

FRAMEWORKS = {"torch", "keras", "tensorflow", "numpy", "optree"}
RECORDER = str(Path(__file__).parent)
PORTS = "ports/pytorch/", "ports/tensorflow/"


@cache
def is_users(filename: str) -> bool:
    path = Path(filename)
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        place = max(n for n, part in enumerate(path.parts) if part.endswith("-packages"))
        return path.parts[place + 1] not in {*FRAMEWORKS, "gradparity"}
    ours = filename.startswith(RECORDER) or any(port in path.as_posix() for port in PORTS)
    ours |= path.name.startswith("__autograph_generated")
    return not (ours or filename.startswith((sysconfig.get_path("stdlib"), "<frozen")))


def users_line(frames: Iterable[tuple[str, int]]) -> str:
    """The innermost line, of frames from the inside out, that the recorder's side led to."""
    for filename, line in frames:
        if filename.startswith(RECORDER) and filename.endswith("side.py"):
            break
        if is_users(filename):
            return f"{filename}:{line}"
    return ""


def running_frames() -> Iterator[tuple[str, int]]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
