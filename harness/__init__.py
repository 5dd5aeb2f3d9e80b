"""Same weights, different numbers: is it rounding or a bug, where, and how do you fix it?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import CannotCompare
    from .judge.findings import Finding
    from .models.backprop import check_backprop
    from .models.checking import assert_agree, check
    from .models.converting import convert
    from .models.transfer import copy_weights
    from .report import Report
    from .spelling import build

__all__ = [
    "CannotCompare",
    "Finding",
    "Report",
    "assert_agree",
    "build",
    "check",
    "check_backprop",
    "convert",
    "copy_weights",
]

HOMES = {
    "CannotCompare": "errors",
    "Finding": "judge.findings",
    "Report": "report",
    "build": "spelling",
    "assert_agree": "models.checking",
    "check": "models.checking",
    "check_backprop": "models.backprop",
    "convert": "models.converting",
    "copy_weights": "models.transfer",
    "ports": "siblings",
    "reference": "siblings",
}


def __getattr__(name: str) -> Any:
    """Names are imported when first used, so that `--help` does not wait even for NumPy."""
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{HOMES[name]}", __name__), name)
