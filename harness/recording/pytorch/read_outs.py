"""Tells a number that a function logs from one that it branches on."""

from collections.abc import Callable
from typing import Any

from ..recording import Place, Recording
from ..source_lines import running_frames, users_line


def branching(compare: Callable[[float, Any], bool]) -> Callable[[Any, Any], bool]:
    def noted(number: "ReadOut", other: Any) -> bool:
        if recording := getattr(number, "recording", None):
            recording.branches.append(Place(recording.place.call, users_line(running_frames())))
        return compare(number, other)

    return noted


class ReadOut(float):
    """What `item()` returns. Comparing it is a branch."""

    recording: Recording

    __lt__, __le__ = branching(float.__lt__), branching(float.__le__)
    __gt__, __ge__ = branching(float.__gt__), branching(float.__ge__)
