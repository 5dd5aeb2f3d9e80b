"""Where two optimizers' settings differ, leaving out the ways of writing the same thing."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..pieces import Spec
from .readers.updates import OWN_KIND
from .steps import HOOKED, STALE

NEGLIGIBLE = 1e-15  # an epsilon this small is a way of having none
RATE = ("lr", "schedule")
CLIPPING = ("clip", "clip_limit")
DECAY = ("l2", "weight_decay", "decay")
EPSILON = ("eps_position", "eps")
OF_EVERY_KIND = (*RATE, *CLIPPING, *DECAY, "clip_offset", "l2_on", "gradients", "maximize")


class Contrast(NamedTuple):
    names: tuple[str, ...]  # the most telling first
    is_chosen: bool  # a setting that counts, reached or not. Otherwise an edge, or a rounding
    mending: Spec | None = None  # for the second side, if not the first side's own values


def is_same(a: Any, b: Any, tolerance: float = 3e-7) -> bool:
    """But for a rounding to float32."""
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=tolerance)
    return a == b


def is_plain_sgd(settings: Spec) -> bool:
    """For which the two kinds of decay are one."""
    return settings["kind"] == "sgd" and not settings["momentum"]


def contrasts(a: Spec, b: Spec, rates_change: bool, takes_penalty: bool) -> Iterator[Contrast]:
    """All but the rates. With `takes_penalty`, the second side's coupled decay is a penalty."""
    if OWN_KIND in (a["kind"], b["kind"]):
        return
    if a["kind"] != b["kind"]:
        own = (name for name in a | b if name not in (*OF_EVERY_KIND, "kind"))
        yield Contrast(("kind", *own), True)
    else:
        yield from own_contrasts(a, b, rates_change)
    for name in ("maximize", "gradients"):
        if a[name] != b[name]:
            yield Contrast((name,), name == "maximize")
    if not {a["gradients"], b["gradients"]} & {STALE, HOOKED}:  # which takes in any clipping
        yield from clipping_contrasts(a, b)
    yield from decay_contrasts(a, b, takes_penalty)


def own_contrasts(a: Spec, b: Spec, rates_change: bool) -> Iterator[Contrast]:
    """Of the settings that belong to this kind of optimizer."""
    apart = [*OF_EVERY_KIND, *EPSILON, "lr_position"]
    same_start = a["kind"] == "adagrad" and is_same(first_square(a), first_square(b))
    for name in a:
        if name in apart or name not in b or a[name] == b[name]:
            continue
        if name == "nesterov" and not any(s["nesterov"] and s["momentum"] for s in (a, b)):
            continue
        if name == "initial_accumulator" and same_start:
            continue
        yield Contrast((name,), name != "leak" and not is_same(a[name], b[name]))
    if names := tuple(name for name in EPSILON if name in a and name in b and a[name] != b[name]):
        if same_start and a["initial_accumulator"] != b["initial_accumulator"]:
            yield Contrast((*names, "initial_accumulator"), False)
        else:
            yield Contrast(names, not is_same_epsilon(a, b))
    if a.get("momentum") and rates_change and a.get("lr_position") != b.get("lr_position"):
        yield Contrast(("lr_position",), True)


def first_square(adagrad: Spec) -> float:
    """An epsilon inside the root is a larger starting accumulator."""
    is_inside = adagrad["eps_position"] == "inside_root"
    return adagrad["initial_accumulator"] + (adagrad["eps"] if is_inside else 0)


def is_same_epsilon(a: Spec, b: Spec) -> bool:
    """Inside a root, the square of an epsilon is as near to it as the number itself."""
    if not (isinstance(a["eps"], float) and isinstance(b["eps"], float)):
        return False
    outside = [
        s["eps"] ** 0.5 if s.get("eps_position") == "inside_root" else s["eps"] for s in (a, b)
    ]
    is_none = max(a["eps"], b["eps"]) <= NEGLIGIBLE
    return is_none or is_same(a["eps"], b["eps"]) or is_same(*outside)


def clipping_contrasts(a: Spec, b: Spec) -> Iterator[Contrast]:
    if a["clip"] != b["clip"]:
        yield Contrast(CLIPPING, True)
    elif a["clip"] != "none" and a["clip_limit"] != b["clip_limit"]:
        is_chosen = not is_same(a["clip_limit"], b["clip_limit"])
        yield Contrast(CLIPPING if is_chosen else ("clip_limit",), is_chosen)
    if "norm" in a["clip"] and a["clip_offset"] != b["clip_offset"]:
        yield Contrast(("clip_offset",), False, {k: a[k] for k in (*CLIPPING, "clip_offset")})


def decay_contrasts(a: Spec, b: Spec, takes_penalty: bool) -> Iterator[Contrast]:
    direct = [
        0.0 if s["decay"] == "coupled" or is_plain_sgd(a) else s["weight_decay"] for s in (a, b)
    ]
    coupled = [2 * s["l2"] + s["weight_decay"] - own for s, own in zip((a, b), direct, strict=True)]
    same_l2, clips = is_same(a["l2"], b["l2"], 1e-4), a["clip"] != "none"
    names = tuple(name for name in ("l2", "weight_decay") if a[name] != b[name])
    if same_l2 and "weight_decay" in names:
        names = ("weight_decay",)
    if is_same(*direct) and is_same(coupled[0], coupled[1], 3e-7 if a["l2"] == b["l2"] else 1e-3):
        if names:  # a penalty is clipped with the gradient, and decay is not
            yield Contrast(names if same_l2 else DECAY, False)
        return
    if is_same(*direct) and not clips:
        rest = coupled[0] - (coupled[1] - 2 * b["l2"])  # what a penalty would have to add
        by_penalty = b["l2"] if not same_l2 else takes_penalty and not is_plain_sgd(a)
        if by_penalty and rest >= 0 and not (same_l2 and b["weight_decay"]):
            yield Contrast(names, True, {"l2": float(f"{rest / 2:.12g}")})
            return
        if not (same_l2 or b["l2"] or direct[0]):
            yield Contrast(names, True, {"weight_decay": coupled[0], "decay": "coupled"})
            return
    if not same_l2:
        yield Contrast(("l2",), True)
    if not is_same(a["weight_decay"], b["weight_decay"]):
        taken = ("weight_decay",) if b["weight_decay"] else ("weight_decay", "decay")
        yield Contrast(("weight_decay",), True, {name: a[name] for name in taken})
    both_decay = a["weight_decay"] and b["weight_decay"]
    if both_decay and a["decay"] != b["decay"] and not is_plain_sgd(a):
        yield Contrast(("decay",), True)
