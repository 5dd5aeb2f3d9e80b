"""Judges large operations side by side: NumPy lets go of the interpreter while it works."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
WORTH_A_THREAD = 1 << 16  # numbers; on fewer, threads only fight over the interpreter
MOST_THREADS = 4  # each holds several copies of its layer's arrays


@cache
def numpy_pools() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_numpy() -> Iterator[None]:
    """NumPy's own threads spin while they wait, and so take the cores from the frameworks'."""
    with numpy_pools().limit(limits=1):
        yield


def for_each(work: Callable[[T], object], items: Sequence[T], size: Callable[[T], int]) -> None:
    large = sorted((item for item in items if size(item) >= WORTH_A_THREAD), key=size, reverse=True)
    for item in items:
        if size(item) < WORTH_A_THREAD:
            work(item)
    if large:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
            list(pool.map(work, large))
