"""The numbers that a TensorFlow operation holds as attributes, and not as inputs."""

import copy
from dataclasses import replace
from typing import Any

from ...recording.recording import Operation


def attributes_of(operation: Operation) -> dict[str, float]:
    node = getattr(operation.kernel, "node", None)
    held = node.attr.items() if node else ()
    return {name: float(f"{v.f:.7g}") for name, v in sorted(held) if v.WhichOneof("value") == "f"}


def with_attribute(operation: Operation, name: str, value: float) -> Operation:
    own: Any = copy.copy(operation.kernel)
    own.node, own.ways = copy.deepcopy(own.node), {}
    own.node.attr[name].f = value
    return replace(operation, kernel=own)
