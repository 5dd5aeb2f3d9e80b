"""The codes that a finding can have, which are those that `allow` takes."""

from collections.abc import Iterable
from typing import Any

from ..conventions import CONVENTIONS
from ..errors import BadInput, nearest
from ..judge.slips import SLIPS
from ..pieces import KINDS, option_fields
from ..siblings import reference as ref
from .readings import LEAKS

NAMED = """
    attention-mask different-ids heads-reshaped
    accumulation arrays-swapped axis-order bias-not-copied bias-on-one-side block-order broadcast
    cached-logits-lost channel-dropout constant constant-factor constraint cumulative-average
    dampening different-layer different-loss different-optimizer different-size flatten-order
    float32 float32-constant float32-weights frozen gradient-cut gradient-hook high
    kernel-channels-swapped kernel-flipped kernel-transposed l2-penalty layer-on-one-side
    layer-order logits-as-probabilities loss-not-reduced low lr-decay maximize misplaced-gradient
    missing-log momentum-decay momentum-schedule non-finite-weights not-in-optimizer
    optimizer-formula optimizer-state repeated-rows scale-on-one-side schedule stale-gradients
    statistics-not-copied summed-gradients summed-weights weight-on-one-side weights-not-copied
    weights-not-transposed weights-reshaped wrong-activation wrong-mode
"""
# Ties, kinks and guards against saturation. They count only where the user's own data reaches them.
EDGES = {"bce-saturation", "cached-logits-lost", "probability-safeguard", "softplus-threshold"}


def known_codes(settings: Iterable[str] = ()) -> list[str]:
    """`settings` are the names of the numbers in the user's own layers."""
    options = [name for kind in KINDS.values() for name in option_fields(kind)]
    codes = {name.replace("_", "-") for name in (*options, *settings)}
    codes |= {convention.code for convention in CONVENTIONS}
    codes |= {slip.cause.code for slip in (*SLIPS, *LEAKS)}
    codes |= {f"{kind}-twice" for kind in ref.LAYERS}
    return sorted(codes | set(NAMED.split()))


def as_codes(allow: Any) -> frozenset[str]:
    codes = [allow] if isinstance(allow, str) or not isinstance(allow, Iterable) else list(allow)
    if not all(isinstance(code, str) for code in codes):
        raise BadInput(f"allow takes a list of codes, such as ['adam-epsilon'], not {allow!r}")
    if "unknown" in codes:
        raise BadInput("allow cannot take 'unknown', which would accept any fault at all")
    return frozenset(codes)


def require_known(allow: Iterable[str], settings: Iterable[str]) -> None:
    known = known_codes(settings)
    for code in sorted(set(allow) - set(known)):
        hint = nearest(code.replace("_", "-"), known)
        if not hint.startswith("did"):  # there are too many to list
            hint = "take it from a finding's code"
        raise BadInput(f"allow has the unknown code {code!r}; {hint}")
