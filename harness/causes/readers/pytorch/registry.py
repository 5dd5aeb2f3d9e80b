"""The readers of PyTorch's functions. Each has the name and the signature of the one it reads."""

from collections.abc import Callable

from ....pieces import Spec

Reader = Callable[..., Spec | None]
READERS: dict[str, Reader] = {}


def reader(function: Reader) -> Reader:
    READERS[function.__name__] = function
    return function


def reader_of(*names: str) -> Callable[[Reader], Reader]:
    """For one that reads several functions."""

    def register(function: Reader) -> Reader:
        READERS.update(dict.fromkeys(names, function))
        return function

    return register
