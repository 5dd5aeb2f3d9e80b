"""Finds the parts of a model that repeat, so that each is written once."""

import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..graph import Scope, Value
from .lines import Block, Layer, Line, snake_case, unused

MOST_PARAMETERS = 6
CONTAINER = "Sequential"


class Instance(NamedTuple):
    scope: Scope
    lines: list[Line]
    inputs: list[Value]
    outputs: list[Value]

    @property
    def layers(self) -> list[Layer]:
        return [line.layer for line in self.lines if line.layer]


def fold(
    lines: list[Line], outputs: Sequence[Value], name: Callable[[str], str]
) -> tuple[list[Line], list[Block]]:
    """The innermost parts first. `name` gives a block's title its name in the source."""
    blocks: list[Block] = []
    for depth in reversed(range(max((len(line.scopes) for line in lines), default=0))):
        groups: dict[Any, list[Instance]] = defaultdict(list)
        for instance in instances(lines, depth, outputs):
            groups[outline(instance)].append(instance)
        firsts: dict[str, Instance] = {}
        for group in sorted(
            groups.values(),
            key=lambda group: (len(group[0].lines), len("".join(words_in(group[0])))),
        ):
            columns = differing_arguments(group)
            if len(group) > 1 and len(set(columns.values())) <= MOST_PARAMETERS:
                title = title_of(group[0], firsts.setdefault(group[0].scope.title, group[0]))
                blocks.append(block := as_block(name(title), group, columns))
                lines = with_calls(lines, block, group, columns)
    return lines, blocks


def instances(lines: list[Line], depth: int, ends: Sequence[Value]) -> list[Instance]:
    last_read = {x: line for line in lines for x in line.reads}
    found = []
    for scopes, run in itertools.groupby(lines, lambda line: line.scopes[depth : depth + 1]):
        own = list(run)
        made = [y for line in own for y in line.targets]
        inputs = list(dict.fromkeys(x for line in own for x in line.reads if x not in made))
        outputs = [y for y in made if y in ends or (y in last_read and last_read[y] not in own)]
        if not scopes or len(own) < 3 or not outputs:
            continue
        instance = Instance(scopes[0], own, inputs, outputs)
        is_own = (not x.is_shared and x.name.startswith(scopes[0].prefix) for x in instance.layers)
        is_list = scopes[0].title == CONTAINER or scopes[0].title.islower()
        if (
            instance.layers
            and all(is_own)
            and not (is_list and any(x.block for x in instance.layers))
        ):
            found.append(instance)
    return found


def outline(instance: Instance) -> Any:
    """What two instances of one block have in common: all but their layers' arguments."""
    values = [*instance.inputs, *(y for line in instance.lines for y in line.targets)]
    cut = len(instance.scope.prefix)
    lines = [(line.code, line.unpacking, *map(values.index, line.reads)) for line in instance.lines]
    layers = [
        (layer.name[cut:], layer.is_named, layer.kind, *layer.after) for layer in instance.layers
    ]
    return (
        instance.scope.title,
        instance.scope.prefix[-1],
        *lines,
        *layers,
        *map(values.index, instance.outputs),
    )


def differing_arguments(group: list[Instance]) -> dict[tuple[int, str], tuple[str, ...]]:
    """By the layer's place and the argument's name: its code in each instance."""
    columns = {}
    for place, layers in enumerate(zip(*(instance.layers for instance in group), strict=True)):
        for name in dict.fromkeys(name for layer in layers for name in layer.arguments):
            codes = tuple(x.arguments.get(name) or x.defaults.get(name, "None") for x in layers)
            if len(set(codes)) > 1:
                columns[place, name] = codes
    return columns


def title_of(instance: Instance, plainest: Instance) -> str:
    """A variant is named after what it has that the plainest has not."""
    title = instance.scope.title
    if title == CONTAINER:
        title = [*re.findall(r"[A-Za-z_]{3,}", instance.scope.prefix)[-1:], "block"][0]
    own, known = (words_in(each) for each in (instance, plainest))
    more = [word for word in own if word not in known]
    if not more and own.count("add") > known.count("add"):
        more = ["skip"]
    if not more:
        names = [
            [x.name[len(each.scope.prefix) :] for x in each.layers if x.is_named]
            for each in (instance, plainest)
        ]
        more = [name for name in names[0] if name not in names[1]]
    return f"{title}_with_{more[0]}" if more else title


def words_in(instance: Instance) -> list[str]:
    names = " ".join(layer.name[len(instance.scope.prefix) :] for layer in instance.layers)
    kinds = " ".join(
        layer.kind.removeprefix("layers.").removeprefix("nn.") for layer in instance.layers
    )
    words = re.findall(r"[A-Za-z]{3,}", names) + re.findall(r"[a-z]{3,}", snake_case(kinds))
    sums = ["add" for line in instance.lines if line.code == "_0 + _1"]
    return sorted(
        (word for word in words + sums if word != "with"),
        key=lambda word: word in ("conv", "zero", "padding"),
    )


def as_block(title: str, group: list[Instance], columns: dict[tuple[int, str], Any]) -> Block:
    names: dict[Any, str] = {}
    for (_, argument), codes in columns.items():
        names.setdefault(codes, unused(argument, list(names.values())))
    first, places = group[0], itertools.count()
    lines = list(map(copy.copy, first.lines))
    for line in lines:
        if line.layer:
            place, line.layer = next(places), copy.copy(line.layer)
            given = {name: names[codes] for (own, name), codes in columns.items() if own == place}
            line.layer.arguments = line.layer.arguments | given
    return Block(
        title, first.inputs, lines, first.outputs, list(names.values()), first.scope.prefix
    )


def with_calls(lines: list[Line], block: Block, group: list[Instance], columns: Any) -> list[Line]:
    for place, instance in enumerate(group):
        codes = (each[place] for each in dict.fromkeys(columns.values()))
        layer = Layer(block.title, dict(zip(block.parameters, codes, strict=True)))
        layer.name, layer.parts, layer.block = instance.scope.prefix[:-1], instance.layers, block
        first, arguments = (
            instance.lines[0],
            ", ".join(f"_{n}" for n in range(len(instance.inputs))),
        )
        scopes = first.scopes[: first.scopes.index(instance.scope)]
        call = Line(
            f"_layer({arguments})",
            instance.inputs,
            instance.outputs,
            layer,
            scopes,
            hint=layer.name,
        )
        start = lines.index(first)
        lines = [*lines[:start], call, *lines[start + len(instance.lines) :]]
    return lines
