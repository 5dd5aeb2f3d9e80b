"""Turns lines into statements: names their variables, and joins those that read well as one."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from ..graph import Value
from .lines import Line, filled, identifier, unused

READ = re.compile(r"\b_(\d+)\b")
SHORT_NAMES = "x", "y", "z"
LONGEST_PART = 52  # characters, of an expression that is written inside the next
FAR = 12  # lines, beyond which a value is worth a name of its own


def statements(
    lines: Sequence[Line],
    names: dict[Value, str],
    outputs: Sequence[Value],
    reserved: Collection[str],
    expression: Callable[[Line, dict[str, str]], str],
    joins: Callable[[Line, Line], bool],
) -> list[str]:
    """`names` holds the inputs' names, and is given the rest. `expression` is the code of a line
    from that of what it reads. `joins` says whether a line may go inside the next."""
    reads = Counter(
        [*(line.reads[int(n)] for line in lines for n in READ.findall(line.code)), *outputs]
    )
    last = {x: place for place, line in enumerate(lines) for x in line.reads}
    last |= dict.fromkeys(outputs, len(lines))
    alive, texts, freed = {names[x]: x for x in names}, [], []
    for place, line in enumerate(lines):
        code = expression(line, {f"_{n}": names[x] for n, x in enumerate(line.reads)})
        freed += [name for name, x in alive.items() if last.get(x, 0) <= place]
        alive = {name: x for name, x in alive.items() if last.get(x, 0) > place}
        y = line.targets[0]
        is_passing = len(line.targets) == 1 and reads[y] == 1 and last[y] == place + 1 < len(lines)
        if is_passing and len(code) <= LONGEST_PART and joins(line, lines[place + 1]):
            names[y] = code
            continue
        for y in line.targets:
            is_kept = last.get(y, 0) - place > FAR or (line.hint and is_skip(y, lines, place, last))
            short = [
                name
                for name in (*sorted(set(freed) & set(SHORT_NAMES)), *SHORT_NAMES)
                if name not in alive
            ]
            if not reads[y]:
                names[y] = "_"
                continue
            if short and not is_kept and y.dtype == "float":
                names[y] = short[0]
            else:
                hint = {"bool": "mask", "int": "ids"}.get(y.dtype, line.hint or "skip")
                names[y] = unused(identifier(hint), {*alive, *reserved, *SHORT_NAMES})
            alive[names[y]] = y
        freed = []
        targets = {f"_{n}": names[y] for n, y in enumerate(line.targets)}
        unpacking = filled(line.unpacking or ", ".join(targets), targets)
        texts.append(f"{unpacking[1:-1] if len(targets) > 1 else unpacking} = {code}")
    return texts


def is_skip(y: Value, lines: Sequence[Line], place: int, last: dict[Value, int]) -> bool:
    """Whether it is put aside for a concatenation, as in a U-Net."""
    end = last.get(y, 0)
    return place + 2 < end < len(lines) and "cat" in lines[end].code + getattr(
        lines[end].layer, "kind", ""
    )


def returning(texts: list[str], result: str) -> list[str]:
    if texts and texts[-1].startswith(f"{result} = "):
        return [*texts[:-1], f"return {texts[-1].removeprefix(f'{result} = ')}"]
    return [*texts, f"return {result}"]
