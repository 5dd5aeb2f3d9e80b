"""Same weights, different numbers: is it rounding or a bug, where, and how do you fix it?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .backprop.checking import check_backprop
    from .checking.check import assert_agree, check
    from .errors import CannotCompare
    from .judge.findings import Finding
    from .porting.converting import convert, to_source
    from .porting.copying import copy_weights
    from .recording.own_step import Step
    from .report import Report
    from .spelling import build

__all__ = [
    "CannotCompare",
    "Finding",
    "Report",
    "Step",
    "assert_agree",
    "build",
    "check",
    "check_backprop",
    "convert",
    "copy_weights",
    "to_source",
]

HOMES = {
    "CannotCompare": "errors",
    "Finding": "judge.findings",
    "Report": "report",
    "Step": "recording.own_step",
    "build": "spelling",
    "assert_agree": "checking.check",
    "check": "checking.check",
    "check_backprop": "backprop.checking",
    "convert": "porting.converting",
    "copy_weights": "porting.copying",
    "ports": "siblings",
    "reference": "siblings",
    "to_source": "porting.converting",
}


def __getattr__(name: str) -> Any:
    """Names are imported when first used, so that `--help` does not wait even for NumPy."""
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{HOMES[name]}", __name__), name)
