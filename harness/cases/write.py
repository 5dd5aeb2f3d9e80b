"""A case as the text of a case file that reads back to the same numbers."""

import dataclasses
from typing import Any

import tomli_w

from ..pieces import Piece, array_names, options
from ..siblings import reference as ref
from .case import Case


def table(piece: Piece) -> dict[str, Any]:
    settings = {name: value for name, value in options(piece).items() if value not in (None, ())}
    for name in array_names(type(piece)):
        settings[name] = False if (array := getattr(piece, name)) is None else array.tolist()
    return {"kind": piece.kind, **settings}


def layer_tables(case: Case) -> list[dict[str, Any]]:
    """The flat list of layers, nested into residual blocks again."""
    paths: list[list[dict[str, Any]]] = [[]]  # for each value, the tables that lead to it
    for layer, sources in zip(case.layers, case.sources, strict=True):
        if not isinstance(layer, ref.Add):
            paths.append([*paths[sources[0]], table(layer)])
            continue
        branch, shortcut = (paths[source] for source in sources)
        fork = sum(one is other for one, other in zip(branch, shortcut, strict=False))
        block = {"kind": layer.kind, "branch": branch[fork:]}
        if shortcut[fork:]:
            block["shortcut"] = shortcut[fork:]
        paths.append([*branch[:fork], block])
    return paths[-1]


def case_text(case: Case) -> str:
    training = {k: v for k, v in dataclasses.asdict(case.training).items() if v is not None}
    return tomli_w.dumps(
        {
            "title": case.title,
            "seed": case.seed,
            "loss": table(case.loss),
            "optimizer": table(case.optimizer),
            "schedule": dataclasses.asdict(case.schedule),
            "training": training,
            "layers": layer_tables(case),
            "data": {"x": case.data.inputs(..., "float64").tolist(), "y": case.data.y.tolist()},
        },
        indent=1,
    )
