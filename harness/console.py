"""Results go to stdout, and progress to stderr when a person is watching."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def wants_colour() -> bool:
    return (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )


@contextmanager
def progress(total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with the count reached. Short jobs end before the bar appears."""
    if not sys.stderr.isatty() or total == 1:
        yield lambda reached: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=unit, delay=1, leave=False) as bar:
        yield lambda reached: bar.update(max(reached - bar.n, 0))


def json_text(value: Any) -> str:
    """Strict JSON: it has no NaN or infinity, so those become null."""
    return json.dumps(finite(value), allow_nan=False)


def finite(value: Any) -> Any:
    if hasattr(value, "tolist"):  # an array
        return value.tolist() if math.isfinite(value.sum()) else finite(value.tolist())
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
