"""A case as the text of a case file that reads back to the same numbers."""

import dataclasses
from typing import Any

import tomli_w

from ..pieces import Piece, array_names, options
from .case import Case


def table(piece: Piece) -> dict[str, Any]:
    settings = {name: value for name, value in options(piece).items() if value not in (None, ())}
    for name in array_names(type(piece)):
        settings[name] = False if (array := getattr(piece, name)) is None else array.tolist()
    return {"kind": piece.kind, **settings}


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
            "layers": [table(layer) for layer in case.layers],
            "data": {"x": case.data.inputs(..., "float64").tolist(), "y": case.data.y.tolist()},
        },
        indent=1,
    )
