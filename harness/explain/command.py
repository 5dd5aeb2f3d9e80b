"""The `explain` command. Listing the topics and refusing a name load no framework."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from ..console import wants_colour
from ..errors import BadInput
from ..names import PORTS
from .page import PROSE, Block, Heading, Labelled, Page, Text, render
from .topics import GUIDES, find, groups, summary


def explain(name: str, markdown: bool, program: str) -> int:
    if markdown and name:
        raise BadInput("--markdown prints the table of all topics, so it takes no topic")
    if markdown:
        with in_workers() as runner:
            from .equivalents import markdown as table

            print(table(runner))
        return 0
    if name:
        topic = find(name, program)
        with in_workers() as runner:
            from .pages import page_of

            page = page_of(topic, runner, program)
    else:
        page = Page(list(contents(program)))
    print(render(page.blocks, shutil.get_terminal_size((PROSE, 0)).columns, wants_colour()))
    return 0 if page.agrees else 1


def contents(program: str) -> Iterator[Block]:
    sections = {"Start here": list(GUIDES)} | groups()
    margin = max(len(topic) for topics in sections.values() for topic in topics)
    for heading, topics in sections.items():
        yield Heading(heading, "")
        yield Labelled([(topic, summary(topic)) for topic in topics], code=False, margin=margin)
    yield Text(
        f"{program} explain TOPIC shows one from scratch, in PyTorch and in TensorFlow, and runs "
        "all three. The frameworks' own names work too, such as nn.Linear, Conv2D or mse.",
        indented=False,
    )


@contextlib.contextmanager
def in_workers() -> Iterator[Callable[..., dict[str, Iterator[Any]]]]:
    """A runner that keeps each framework in a process of its own."""
    from .. import workers

    with workers.started(PORTS) as pool:
        yield (
            lambda job, *arguments: (
                {"reference": job("reference", *arguments)}
                | {side: worker.stream(job, *arguments) for side, worker in pool.items()}
            )
        )
