"""From a port's trace to a chain: unknown calls are recognised, and padding joins its layer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..siblings import ports
from ..siblings import reference as ref
from .chain import MOVE, Call, Link, link_of
from .recognising import proposals, widened
from .side import Side


def recognised(call: Call) -> list[Call]:
    """An unknown call as known ones. If only its output fits, its gradient is left to be blamed."""
    forward_only: list[Call] = []
    wide = widened(call)
    for calls, far in zip(proposals(call, wide), proposals(wide, wide), strict=True):
        links = [link_of(proposed) for proposed in calls]
        if not all(map(plausible, [*links, *map(link_of, far)])):
            continue
        if (calls[0].spec or {}).get("value"):  # padding with -inf is judged with its pooling
            return calls
        if all(link.operations[0].reproduced_by(link.layer) for link in links):
            if all(op.reproduced_by(link.layer) for link in links for op in link.operations[1:]):
                return calls
            forward_only = forward_only or calls
        else:  # it may still be that layer, with a constant in float32
            links[0].verify()
            if links[0].verified:
                return calls
    return forward_only


def known_calls(calls: list[Call], side: Side) -> Iterator[Call]:
    place = 0
    while place < len(calls):
        call = calls[place]
        if (whole := as_one_activation(calls[place : place + 3])) is not None:
            yield from whole
            place += 3
            continue
        if not (known := [call] if call.spec else recognised(call)):
            raise side.refusal(f"{call.name}: it is a branch, or no layer that gradparity knows")
        yield from known
        place += 1


def as_one_activation(calls: list[Call]) -> list[Call] | None:
    """A formula around a built-in, such as relu6(x + 3) / 6, may be another activation whole."""
    if len(calls) < 3 or calls[0].spec or calls[2].spec or calls[1].weights:
        return None
    whole = recognised(replace(calls[0], y=calls[2].y, dy=calls[2].dy, again=None))
    # Without wider numbers to try, only a layer that none of its parts is can be told apart.
    parts = ("rescale", MOVE, (calls[1].spec or {}).get("kind"))
    return whole if whole and (whole[0].spec or {})["kind"] not in parts else None


def plausible(link: Link) -> bool:
    """A quick look, to spare the judge what is plainly something else."""
    try:
        with np.errstate(all="ignore"):
            y = link.layer.forward(link.x)
            if value := (link.call.spec or {}).get("value"):
                inside = link.layer.forward(np.ones_like(link.x))
                return np.array_equal(np.where(inside, y, value), link.y)
            return y.shape == link.y.shape and np.abs(y - link.y).max() <= 1e-3 * np.abs(y).max()
    except (ValueError, IndexError):
        return False


def with_padding_folded(calls: list[Call], side: Side) -> Iterator[Call]:
    """Padding that is followed by a convolution or a pooling becomes that layer's own."""
    pad = None
    for call in calls:
        spec = call.spec or {}
        if spec["kind"] == MOVE and call.x.shape == call.y.shape and is_idle(call):
            continue
        if pad and (folded := fold(pad, call)):
            if spec["kind"] == "zero_pad2d":
                call = folded
            else:
                yield folded
        else:
            if pad and pad.spec and pad.spec.get("value"):
                raise side.refusal(f"{pad.name}: it pads with {pad.spec['value']}")
            yield from filter(None, [pad])
            if spec["kind"] != "zero_pad2d":
                yield call
        pad = call if spec["kind"] == "zero_pad2d" else None
    if pad:
        yield pad


def is_idle(call: Call) -> bool:
    if call.x.dtype != call.y.dtype or (call.dx is None) != (call.dy is None):
        return False
    pairs: Any = (call.x, call.y), (call.dx, call.dy)
    return all(np.array_equal(*pair) for pair in pairs) and is_in_order(call)


def is_in_order(call: Call) -> bool:
    source = (call.spec or {})["source"]
    return source is None or np.array_equal(source.ravel(), np.arange(source.size))


def fold(pad: Call, call: Call) -> Call | None:
    assert pad.spec and call.spec
    takes_padding = ("conv2d", "max_pool2d", "avg_pool2d", "zero_pad2d")
    if call.spec["kind"] not in takes_padding or pad.axes != call.axes:
        return None
    own, value = getattr(link_of(call).layer, "padding", (0, 0, 0, 0)), pad.spec.get("value", 0.0)
    spec = call.spec | {"padding": tuple(np.add(own, pad.spec["padding"]).tolist())}
    match spec["kind"]:
        case "max_pool2d" if not any(own) or value == -np.inf:
            spec["pad_value"] = value
        case "avg_pool2d" if value == 0 and (not any(own) or spec.get("count_padding", True)):
            spec["count_padding"] = True
        case "conv2d" | "zero_pad2d" if value == spec.get("value", 0):
            pass
        case _:
            return None
    return replace(call, name=f"{call.name} and its padding", spec=spec, x=pad.x, dx=pad.dx)


def read_chain(trace: ports.traces.Trace, side: Side) -> list[Link]:
    """The links, not yet verified."""
    for call in trace.calls:
        if call.y.dtype not in (np.float32, np.float64):
            raise side.refusal(f"{call.name}: it computes in {call.y.dtype}")
    calls = list(known_calls(trace.calls, side))
    links = [link_of(call) for call in with_padding_folded(calls, side)] or [link_of(calls[0])]
    for link in links:
        if link.call.spec and link.call.spec.get("doubtful") and not plausible(link):
            raise side.refusal(f"{link.name}: it is no layer that gradparity knows")
        if isinstance(link.layer, ref.Sliding) and link.x.ndim != 4:
            raise side.refusal(f"{link.name}: its input {link.x.shape} is not a batch of images")
    return links
