"""Reads a side's loss by its numbers, together with the sigmoid or softmax just before it.

They belong together: PyTorch's cross-entropy applies its own softmax to logits, while Keras'
reaches past the model's softmax for the logits. Both are one function of the logits.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..judge.diagnosis import constant_factor, simplest
from ..pieces import Spec, changed, choices, from_spec
from ..recording.recording import Array
from ..siblings import reference as ref
from ..twins.replay import Replay
from ..twins.results import operations_of
from .constants import constants_in
from .readings import fits
from .segments import MOVE, Segment, segments_before

SQUASHES = ("sigmoid", "softmax", "log_softmax")
IGNORED = -100  # the label that PyTorch ignores by default
EXTRAS = {"label_smoothing": 0.0, "class_weights": None, "ignore_index": None}
ENTROPIES = ref.CrossEntropy, ref.BinaryCrossEntropy
FOCALS = ref.Focal, ref.BinaryFocal
OF_PROBABILITIES = *ENTROPIES, *FOCALS, ref.KLDivergence
GAMMAS = (2.0, 1.0, 3.0, 4.0, 5.0)  # a whole power is no constant of the recording


@dataclass(frozen=True)
class Head:
    loss: Any
    before: tuple[ref.Layer, ...] = ()  # the activations that the loss really goes through
    broadcast: bool = False  # (N, 1) against (N,) gives N x N errors
    inside: str = ""  # the last of those activations, if the user's loss function applies it

    def outcome(self, x: Array, t: Array, of_gradient: bool) -> Array | None:
        """The gradient at x, or the loss. None if the shapes do not fit."""
        values = [x]
        try:
            for layer in self.before:
                values.append(layer.forward(values[-1]))
            y = values[-1]
            if self.broadcast:
                y, t = np.broadcast_arrays(y.reshape(-1, 1), t.ravel())
            else:
                t = shaped_for(y, t)
            if not of_gradient:
                return np.asarray(self.loss.forward(y, t))
            dy = self.loss.backward(y, t)
            dy = dy.sum(axis=1).reshape(values[-1].shape) if self.broadcast else dy
            for n in reversed(range(len(self.before))):
                dy = self.before[n].backward(values[n], values[n + 1], dy)
        except (ValueError, IndexError):
            return None
        return dy


def shaped_for(y: Array, t: Array) -> Array:
    """A target as the reference takes it: class indices, or floats shaped like the output."""
    if t.size < y.size:
        return t.astype(int).reshape(y.shape[:-1])
    return t.astype(float).reshape(y.shape)


@dataclass
class Ending:
    """How one side ends."""

    head: Head
    tail: list[Segment]  # its last sigmoids and softmaxes
    logits: Array  # what goes into the tail
    output: Array
    given: Array  # the target
    terms: int  # how many numbers the loss returned

    @property
    def target(self) -> Array:
        return shaped_for(self.output, self.given)


def tail_of(replay: Replay) -> list[Segment]:
    if len(replay.recording.outputs) != 1:
        return []
    [output] = replay.recording.outputs.values()
    working = (s for s in segments_before(replay, output) if s.kind != MOVE)
    return list(itertools.takewhile(lambda segment: segment.kind in SQUASHES, working))[::-1]


def read_ending(replay: Replay, hint: Spec | None = None) -> Ending | None:
    """`hint` is the other side's guess, which may hold a setting that this side hides."""
    if ending := read_from(replay, hint, False):
        return ending
    ending = read_from(replay, hint, True)  # the reference's focal losses start from the logits
    return ending if ending and isinstance(ending.head.loss, FOCALS) else None


def focal_guesses(replay: Replay) -> list[Spec]:
    """For a loss written by hand, from the numbers in it."""
    operations = operations_of(replay, "loss")
    if not any(operation.name.lower() in ("pow", "square") for operation in operations):
        return []
    numbers = [value for value in constants_in(replay, operations) if 1e-3 < value <= 10]
    gammas, shares = dict.fromkeys([*GAMMAS, *numbers]), [n for n in numbers if n < 1]
    alphas = [None, *dict.fromkeys([*shares, *(round(1 - share, 12) for share in shares)])]
    binary = [{"kind": "binary_focal", "gamma": g, "alpha": a} for g in gammas for a in alphas]
    return [*binary, *({"kind": "focal", "gamma": gamma} for gamma in gammas)]


def read_from(replay: Replay, hint: Spec | None, from_logits: bool) -> Ending | None:
    recording = replay.recording
    if len(recording.outputs) != 1 or len(recording.targets) != 1 or recording.loss is None:
        return None
    [end], [target], tail = recording.outputs.values(), recording.targets.values(), tail_of(replay)
    shape, start = recording.shapes[end], tail[0].start if tail else end
    if start is None or not shape or not recording.is_float(end):
        return None
    logits = replay[start]
    # If the loss does not read the output, it has gone past the last activation.
    read = {v for op in recording.stretch([recording.loss], lambda _: False) for v in op.inputs}
    passed = bool(tail) and (from_logits or tail[-1].end not in read)
    given: Any = tail[-1].start if passed else end
    x = replay.function(start, given)(logits) if tail else logits
    of_gradient = given in recording.gradients
    result = recording.gradients[given][-1] if of_gradient else recording.loss
    seen = replay.function(given, result)(x)
    guess = recording.loss_spec and recording.loss_spec | ({"inputs": "logits"} if passed else {})
    if from_logits and not tail:
        return None
    seen, x = seen.reshape(shape if of_gradient else ()), x.reshape(shape)
    if guess and guess.get("ignore_index") is None and (replay[target] == IGNORED).any():
        guess = guess | {"ignore_index": IGNORED}
    guesses = [*filter(None, [guess, hint])]
    if guess and hint:  # sample weights hide their class weights from a Keras loss
        guesses.insert(1, guess | {"class_weights": hint.get("class_weights")})
    if hint:
        guesses += [
            hint | {name: off} for name, off in EXTRAS.items() if hint.get(name, off) != off
        ]
    if from_logits:
        guesses = [spec for spec in guesses if "focal" in spec["kind"]]
    guesses += focal_guesses(replay)
    if (head := fit(x, replay[target], seen, guesses, replay.precision)) is None:
        return None
    if isinstance(loss := head.loss, ref.Focal):  # whose alpha is only a factor
        head = replace(head, loss=changed(loss, alpha=loss.alpha * loss.scale, scale=1.0))
    before = tuple(raw_layer(segment, len(shape)) for segment in tail[: -1 if passed else None])
    head = replace(head, before=before + head.before)
    return Ending(head, tail, logits.reshape(shape), x, replay[target], recording.loss_terms)


def raw_layer(segment: Segment, rank: int) -> ref.Layer:
    """A tail layer as it acts on the model's output, with its axis counted from the end."""
    layer: Any = segment.layer
    if not hasattr(layer, "axis"):
        return layer
    axis = segment.axes[layer.axis] if segment.axes else layer.axis
    return changed(layer, axis=axis - rank if segment.x.ndim == rank else -1)


def candidates(guesses: list[Spec], y: Array, t: Array) -> Iterator[Head]:
    """The guesses, then their other conventions, then every other loss."""
    may_broadcast = y.shape != t.shape and y.size == t.size == len(y) > 1
    for spec in [*guesses, *({"kind": kind} for kind in ref.LOSSES)]:
        loss = from_spec(spec)
        named = {k: values for k, values in choices(type(loss)).items() if k != "reduction"}
        varied = [
            dict(zip(named, each, strict=True)) for each in itertools.product(*named.values())
        ]
        varied.sort(key=lambda settings: sum(getattr(loss, k) != v for k, v in settings.items()))
        for settings in varied:
            yield Head(changed(loss, **settings))
            if isinstance(loss, ref.KLDivergence):
                inside = "softmax" if settings["inputs"] == "probabilities" else "log_softmax"
                yield Head(changed(loss, **settings), (ref.LAYERS[inside](),), inside=inside)
            if may_broadcast and not isinstance(loss, ref.CrossEntropy):
                yield Head(changed(loss, **settings), broadcast=True)


def fit(y: Array, t: Array, seen: Array, guesses: list[Spec], precision: str) -> Head | None:
    """The loss whose gradient is `seen`, or whose value is, if that is one number."""

    def outcome(head: Head, **settings: Any) -> Array | None:
        return replace(head, loss=changed(head.loss, **settings)).outcome(y, t, seen.ndim > 0)

    for head in candidates(guesses, y, t):
        loss, plain = head.loss, outcome(head, reduction="sum", scale=1.0)
        factor = None if plain is None else constant_factor(seen, plain)
        if plain is None or not factor or not fits(factor * plain, seen, precision):
            continue  # not this loss at any scale
        reductions = [loss.reduction, *choices(type(loss))["reduction"]]
        tries = [{"reduction": r, "scale": s} for s in (loss.scale, 1.0) for r in reductions]
        count = len(y) ** 2 if head.broadcast else loss.term_count(y)
        if getattr(loss, "ignore_index", None) is not None:
            count = changed(loss, reduction="mean").divisor(y, shaped_for(y, t))
        divisors = [("mean", count), ("sum", 1), ("batch_mean", len(y))] if seen.ndim else []
        free = [{"reduction": r, "scale": s} for r, n in divisors for s in simplest(factor * n)]
        free.sort(key=lambda t: (len(f"{t['scale']:.15g}"), abs(np.log(abs(t["scale"])))))  # type: ignore[arg-type]
        for settings in tries + free:
            if (result := outcome(head, **settings)) is not None and fits(result, seen, precision):
                return replace(head, loss=changed(loss, **settings))
    return None
