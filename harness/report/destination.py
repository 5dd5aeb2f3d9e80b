"""Where a page is to be written, checked before the run so that no run is wasted."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import BadInput
from .report import Report


@contextmanager
def writing(name: str) -> Iterator[Path]:
    try:
        yield Path(os.path.expanduser(name))
    except OSError as error:
        cause = "no such folder" if isinstance(error, FileNotFoundError) else error.strerror
        raise BadInput(f"--html {name}: cannot be written: {cause}") from None


def check_destination(name: str, inputs: Iterable[Path]) -> None:
    """Leaves a file that is there as it is, and makes none."""
    with writing(name) as path:
        if path.is_dir() or name.endswith(("/", os.sep)):
            raise BadInput(f"--html {name}: it is a folder; name a file, such as report.html")
        if not path.exists():
            target = Path(os.path.realpath(path))
            target.touch(exist_ok=False)
            target.unlink()
        elif any(map(path.samefile, inputs)):
            raise BadInput(f"--html {name}: the case is read from this file; choose another")
        elif path.is_file():
            path.open("ab").close()


def save_page(report: Report, name: str) -> None:
    with writing(name) as path:
        report.save_html(path)
