"""Reads a side's loss by its numbers, together with the sigmoid or softmax just before it.

They belong together: PyTorch's cross-entropy applies its own softmax to logits, while Keras'
reaches past the model's softmax for the logits. Both are one function of the logits.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..judge.bounded import Bounded
from ..judge.diagnosis import constant_factor, simplest
from ..judge.measure import Measure
from ..judge.operations import Scoring
from ..pieces import Spec, changed, choices, from_spec
from ..siblings import ports
from ..siblings import reference as ref
from .chain import Link, Move
from .side import Side

SQUASHES = ("sigmoid", "softmax", "log_softmax")
ENTROPIES = ref.CrossEntropy, ref.BinaryCrossEntropy


@dataclass(frozen=True)
class Head:
    loss: Any
    before: tuple[ref.Layer, ...] = ()  # the activations that the loss really goes through
    broadcast: bool = False  # (N, 1) against (N,) gives N x N errors


@dataclass
class HeadScoring(Scoring):
    """The loss and its gradient, from any point in the tail onwards."""

    slack: Spec | None = None  # more error that the side's own formula is entitled to

    def recompute(self, piece: Any) -> Spec:
        values, loss = [self.exact(self.output)], piece.loss
        for layer in piece.before:
            values.append(layer.forward(values[-1]))
        y, t = values[-1], self.target
        if piece.broadcast:
            square = (len(t), len(t))
            y, t = np.broadcast_to(y.reshape(-1, 1), square), np.broadcast_to(t.ravel(), square)
        elif isinstance(loss, ref.CrossEntropy) and t.size < y.size:
            t = t.reshape(y.shape[:-1])
        else:
            t = t.reshape(y.shape)
        expected = self.scored(loss, y, t)
        dy = expected["output gradient"]
        dy = dy.sum(axis=1).reshape(values[-1].shape) if piece.broadcast else dy
        for n in reversed(range(len(piece.before))):
            dy = piece.before[n].backward(values[n], values[n + 1], dy)
        expected["output gradient"] = dy
        for name, slack in (self.slack or {}).items():
            # An unstable formula may lose up to half the digits before that counts as a fault.
            tight = 0 if expected[name].error is None else expected[name].error
            loose = np.fmin(slack, tight / np.sqrt(np.finfo(self.dtype).eps))
            expected[name] = Bounded(expected[name].value, tight + loose, self.dtype)
        return expected


@dataclass
class Ending:
    """How one side ends."""

    head: Head
    tail: list[Link]  # its last sigmoids and softmaxes
    own: HeadScoring  # the loss alone, on its own inputs
    whole: HeadScoring  # from before the tail
    trace: ports.traces.Trace

    @property
    def target(self) -> ref.Array:
        """As the reference takes it: class indices, or floats shaped like the output."""
        y, t = self.own.output, self.own.target
        return (
            t.astype(int).reshape(y.shape[:-1])
            if t.size < y.size
            else t.astype(float).reshape(y.shape)
        )

    @cached_property
    def measures(self) -> list[Measure]:
        return self.own.measures()


def tail_of(chain: list[Link]) -> list[Link]:
    working = [link for link in chain if not isinstance(link.layer, Move)]
    return list(itertools.takewhile(lambda link: link.kind in SQUASHES, reversed(working)))[::-1]


def penalty_of(chain: list[Link], l2: dict[ports.traces.Weight, float]) -> Any:
    dtype = chain[-1].call.y.dtype
    return sum(c * np.square(Bounded.exact(w.value, dtype)).sum() for w, c in l2.items() if c)


def read_ending(
    side: Side,
    trace: ports.traces.Trace,
    chain: list[Link],
    y: ref.Array,
    penalty: Any,
    hint: Spec | None = None,
) -> Ending:
    """`hint` is the other side's guess, which may hold a setting that this side hides."""
    assert trace.loss is not None
    tail, last, name = tail_of(chain), chain[-1].call, side.subject.loss_name
    dtype = min(trace.loss.dtype, last.y.dtype, key=lambda dtype: dtype.itemsize)
    # If no gradient reaches the output, the loss has gone past the last activation.
    passed = bool(tail) and last.dy is None
    given = (tail[-1].call.x, tail[-1].call.dx) if passed else (last.y, last.dy)

    def scoring(value: ref.Array, gradient: ref.Array | None, held: Any) -> HeadScoring:
        assert trace.loss is not None
        if gradient is None:
            raise side.refusal(f"the loss {name}: no gradient flows from it")
        output, gradient = (array.reshape(last.y.shape) for array in (value, gradient))
        results = {"loss": trace.loss.astype(dtype), "output gradient": gradient.astype(dtype)}
        target = y.astype(held) if y.dtype.kind == "f" else y
        return HeadScoring(str(name), None, results, dtype, output.astype(held), target, penalty)

    # A float32 loss on a float64 model has rounded either its inputs, or only its result.
    tries = [scoring(*given, held) for held in dict.fromkeys([dtype, last.y.dtype])]
    if not np.isfinite(trace.loss):
        raise side.refusal(f"the loss {name}: it is {trace.loss}")
    guess = trace.loss_guess and trace.loss_guess | ({"inputs": "logits"} if passed else {})
    for own in tries:
        if head := fit(own, [*filter(None, [guess, hint])]):
            break
    else:
        raise side.refusal(f"the loss {name}: it is none that gradparity knows, at any scale")
    before = tuple(raw_layer(link, last.y.ndim) for link in tail[: -1 if passed else None])
    whole = scoring(tail[0].call.x, tail[0].call.dx, own.output.dtype) if tail else own
    own.piece, whole.piece = head, replace(head, before=before)
    if before:
        with np.errstate(all="ignore"):
            whole.slack = {k: v.error for k, v in whole.recompute(whole.piece).items()}
    return Ending(whole.piece, tail, own, whole, trace)


def raw_layer(link: Link, rank: int) -> ref.Layer:
    """A tail layer as it acts on the model's output, with its axis counted from the end."""
    if not hasattr(link.layer, "axis"):
        return link.layer
    axis = link.call.axes[link.layer.axis] if link.call.axes else link.layer.axis
    return changed(link.layer, axis=axis - link.call.x.ndim if link.call.x.ndim == rank else -1)


def candidates(guesses: list[Spec], scoring: HeadScoring) -> Iterator[Head]:
    """The guesses, then their other conventions, then every other loss."""
    y, t = scoring.output, scoring.target
    may_broadcast = y.shape != t.shape and y.size == t.size == len(y) > 1
    for spec in [*guesses, *({"kind": kind} for kind in ref.LOSSES)]:
        loss = from_spec(spec)
        named = {k: values for k, values in choices(type(loss)).items() if k != "reduction"}
        varied = (
            dict(zip(named, each, strict=True)) for each in itertools.product(*named.values())
        )
        for settings in sorted(
            varied, key=lambda s: sum(getattr(loss, k) != v for k, v in s.items())
        ):
            yield Head(changed(loss, **settings))
            if may_broadcast and not isinstance(loss, ref.CrossEntropy):
                yield Head(changed(loss, **settings), broadcast=True)


def fit(scoring: HeadScoring, guesses: list[Spec]) -> Head | None:
    got: Any = scoring.results["output gradient"]
    for head in candidates(guesses, scoring):
        if scoring.reproduced_by(head):
            return head
        loss = head.loss
        try:
            with np.errstate(all="ignore"):
                plain = scoring.recompute(
                    replace(head, loss=changed(loss, reduction="sum", scale=1.0))
                )
        except (ValueError, IndexError):
            continue
        reductions = [loss.reduction, *choices(type(loss))["reduction"]]
        tries = [
            {"reduction": r, "scale": scale} for scale in (loss.scale, 1.0) for r in reductions
        ]
        if factor := constant_factor(got, plain["output gradient"].value):
            y = scoring.output
            count = len(y) ** 2 if head.broadcast else loss.term_count(y)
            scales = [("mean", count), ("sum", 1), ("batch_mean", len(y))]
            free: list[Spec] = [
                {"reduction": r, "scale": s} for r, n in scales for s in simplest(factor * n)
            ]
            tries += sorted(
                free, key=lambda t: (len(f"{t['scale']:.15g}"), abs(np.log(abs(t["scale"]))))
            )
            if not np.allclose(
                got, factor * plain["output gradient"].value, 0.5, np.abs(got).max() / 100
            ):
                continue  # not this loss at any scale
        for settings in tries:
            if scoring.reproduced_by(found := replace(head, loss=changed(loss, **settings))):
                return found
    return None
