"""Writes the statements that give the second side's weights their right numbers."""

from collections.abc import Iterable
from typing import Any

from ..context import Context
from ..findings import attribute_path
from ..readers.sequences import Part, Parts

MODELS = ("first", "second")


def variable(context: Context, side: int, name: str) -> str:
    owner: Any = context.findings.sides[side]
    model = MODELS[side]
    if owner.framework == "torch":
        return model + attribute_path(name).removeprefix("model")
    if owner.framework == "reference":
        layer, _, role = name.rpartition(" ")
        return f"{model}.layers[{owner.names.index(layer)}].{role}"
    wanted = owner.weights.variables[name]
    holders = {f"{model}.get_layer({x.name!r})": x for x in getattr(owner.model, "layers", ())}
    for path, holder in (holders | {model: owner.model}).items():
        for place, weight in enumerate(getattr(holder, "weights", ())):
            if weight is wanted:
                return f"{path}.weights[{place}]"
    return f"{model}.{name.replace('/', '.')}"


def shape_of(context: Context, side: int, name: str) -> tuple[int, ...]:
    recording = context.replays[side].recording
    return recording.shapes[recording.weights[name].before]


def part_code(context: Context, side: int, part: Part) -> str:
    """An expression for its array, in the reference's layout."""
    held, framework = part.held, context.framework(side)
    code = variable(context, side, held.name)
    code += {"torch": ".detach().numpy()", "tensorflow": ".numpy()"}.get(framework, "")
    if shape_of(context, side, held.name) != held.shape:
        code += f".reshape({', '.join(map(str, held.shape))})"
    if held.order == (1, 0):
        code += ".T"
    return code if part.blocks == 1 else f"np.split({code}, {part.blocks})[{part.block}]"


def reordered(code: str, order: tuple[int, ...]) -> str:
    if order == tuple(range(len(order))):
        return code
    return f"np.concatenate([np.split({code}, {len(order)})[n] for n in {order}])"


def assignments(context: Context, layers: Iterable[Parts], wanted: dict[Part, str]) -> str:
    """`wanted` has an expression for some parts of the second side's layers. The rest stay."""
    every, lines = sorted({part for parts in layers for part in parts.values()}), []
    for held in dict.fromkeys(part.held for part in wanted):
        blocks = [wanted.get(p) or part_code(context, 1, p) for p in every if p.held == held]
        code = blocks[0] if len(blocks) == 1 else f"np.concatenate([{', '.join(blocks)}])"
        if held.order == (1, 0):
            code += ".T"
        shape = shape_of(context, 1, held.name)
        if shape != tuple(held.shape):
            code += f".reshape({', '.join(map(str, shape))})"
        target = variable(context, 1, held.name)
        statements = {
            "torch": f"{target}.data.copy_(torch.tensor({code}))",
            "tensorflow": f"{target}.assign({code})",
            "reference": f"{target}[...] = {code}",
        }
        lines.append(statements[context.framework(1)])
    return "; ".join(lines)
