"""Why two sides attend differently with the same queries and keys: their masks, or their scale."""

import math
from collections.abc import Iterator

import numpy as np

from ...judge.diagnosis import simplest
from ...judge.findings import Cause
from ...recording.recording import Array
from ..context import Context
from .probabilities import Attending, centred, logarithm, slope
from .whole import are_equal, reaches_the_output

Two = tuple[Attending, Attending]
ABOVE = "torch.ones({0}, {1}, dtype=torch.bool).triu(1)"
# For each way of attending, the code that hides later steps, and the code that hides the padding.
# `real` is [batch, step], and False at the padding.
CAUSAL = {
    "reference layer": "causal=True",
    "tensorflow layer": "use_causal_mask=True",
    "torch layer": f"attn_mask={ABOVE}",
    "torch function": "is_causal=True",
    "torch code": f"scores = scores.masked_fill({ABOVE}, -torch.inf)",
    "tensorflow code": "scores = keras.ops.where(keras.ops.tri({0}, {1}) > 0, scores, -1e9)",
}
PADDING = {
    "reference layer": "masked=True",
    "tensorflow layer": "attention_mask=real[:, None, :]",
    "torch layer": "key_padding_mask=~real",
    "torch function": "attn_mask=real[:, None, None, :]",
    "torch code": "scores = scores.masked_fill(~real[:, None, None, :], -torch.inf)",
    "tensorflow code": "scores = keras.ops.where(real[:, None, None, :], scores, -1e9)",
}
MEANING = (
    "the masks are each other's opposite. True hides a key in nn.MultiheadAttention and in "
    "masked_fill, and shows it in Keras and in F.scaled_dot_product_attention"
)


def way_of(context: Context, side: int, own: Attending) -> str:
    is_function = own.is_fused or own.name.startswith("scaled_dot_product_attention")
    way = "layer" if own.whole else "function" if is_function else "code"
    return f"{context.framework(side)} {way}"


def placed(code: str, own: Attending) -> str:
    where = "before" if code.startswith("scores =") else "in the call of"
    return f"{code}  # {where} {own.name}"


def scores_factor(pair: Two) -> float | None:
    """The second side's scores as a multiple of the first's, where both see a key. None if they
    are no multiple, or if that cannot be told."""
    # Very small probabilities have lost their digits.
    shared = pair[0].visible & pair[1].visible & (np.minimum(pair[0].p, pair[1].p) > 1e-30)
    a, b = (centred(logarithm(each.p), shared) for each in pair)
    factor = slope(a, b)
    return factor if factor and are_equal(factor * a, b) else None


def scale_cause(context: Context, pair: Two, factor: float) -> tuple[Cause, int]:
    first, second = context.titles
    text = f"the scores in {second} are {root_text(factor)} times those in {first}. "
    text += "The built-in layers divide them by the square root of one head's size"
    if context.framework(1) == "reference":
        fix = f"another scaled_by  # in {pair[1].name}"
        return Cause("attention-scale", text, fix), 1
    side = 0 if pair[1].whole and not pair[0].whole else 1  # a layer has no such setting
    wanted = 1 / factor if side else factor
    if scale := pair[side].own_scale():
        fix = placed(f"scale={root_text(scale * wanted)}", pair[side])
    elif "function" in way_of(context, side, pair[side]):
        fix = f"query = query * {root_text(wanted)}  # before {pair[side].name}"
    else:
        fix = placed(f"scores = scores * {root_text(wanted)}", pair[side])
    return Cause("attention-scale", text, fix), side


def root_text(factor: float) -> str:
    """Such a factor is usually the square root of a size."""
    for power, size in ((0.5, factor**2), (-0.5, factor**-2)):
        is_root = factor > 0 and math.isclose(size, round(size), rel_tol=1e-6)
        if is_root and math.isqrt(round(size)) ** 2 != round(size):
            return f"{round(size)} ** {power}"
    return repr(next(v for v in simplest(factor) if math.isclose(v, factor, rel_tol=1e-6)))


def are_opposite(pair: Two) -> bool:
    """As a whole, or in one of a causal and a padding mask."""
    a, b = (each.visible for each in pair)
    if np.array_equal(a, ~b):
        return True
    earlier = np.tri(*a.shape[1:], dtype=np.bool)
    keys = [each.any(axis=1, keepdims=True) for each in (a, b)]
    return any(
        np.array_equal(own, earlier & seen) and np.array_equal(other, flipped)
        for own, other, seen in ((a, b, keys[0]), (b, a, keys[1]))
        for flipped in (~earlier & seen, earlier & ~seen)
    )


def mask_causes(context: Context, pair: Two) -> Iterator[Cause]:
    a, b = (each.visible for each in pair)
    if np.array_equal(a, b):
        return
    if are_opposite(pair):
        yield Cause("mask-meaning", MEANING, f"mask = ~mask  # before {pair[1].name}")
        return
    asks = [np.asarray(each.any(axis=2, keepdims=True)) for each in (a, b)]
    if not np.array_equal(asks[0], asks[1]) and idle_queries_matter(pair, asks):
        yield idle_queries(context, pair, int(asks[1].sum() < asks[0].sum()))
    a, b = (each & asks[0] & asks[1] for each in (a, b))
    earlier = np.tri(*a.shape[1:], dtype=np.bool)
    is_causal = [not (each & ~earlier).any() for each in (a, b)]
    if is_causal[0] != is_causal[1]:
        text = f"only {context.titles[is_causal[1]]} keeps each step from seeing later ones"
        code = CAUSAL[way_of(context, 1, pair[1])].format(*a.shape[1:])
        fix = placed(code, pair[1]) if is_causal[0] else removal("causal", pair[1])
        yield Cause("causal-mask", text, fix)
        a, b = a & earlier, b & earlier
    if np.array_equal(a, b):
        return
    keys = [each.any(axis=1, keepdims=True) for each in (a, b)]
    for side, (own, other) in enumerate(((a, b), (b, a))):
        if np.array_equal(own, other & keys[side]):
            text = f"only {context.titles[side]} hides some keys from every query, as for padding"
            fix = placed(PADDING[way_of(context, 1, pair[1])], pair[1])
            fix += ", where real is False at the padding"
            yield Cause("padding-mask", text, removal("padding", pair[1]) if side else fix)
            return
    head, query, key = np.argwhere(a != b)[0]
    title = context.titles[int(b[head, query, key])]
    text = f"the masks differ: only in {title} does query {query} see key {key}"
    yield Cause("attention-mask", text, f"give {pair[1].name} the other side's mask")


def removal(kind: str, own: Attending) -> str:
    return f"leave out the {kind} mask  # of {own.name}"


def idle_queries_matter(pair: Two, asks: list[Array]) -> bool:
    for own, other in (pair, pair[::-1]):
        changes = own.changes(np.where(asks[0] != asks[1], other.p, own.p))
        if changes and reaches_the_output(own.replay, own.values, changes):
            return True
    return False


def idle_queries(context: Context, pair: Two, side: int) -> Cause:
    """On this side, some queries see no key at all."""
    text = (
        f"the outputs at the padding differ: in {context.titles[side]} a padded step attends to "
        "nothing, and on the other side to the real steps. Keras applies the mask that a tensor "
        "carries to the queries as well as to the keys"
    )
    where = "torch.where" if context.framework(1) == "torch" else "keras.ops.where"
    fix = f"y = {where}(real[..., None], y, 0)  # on both sides, after {pair[1].name}"
    return Cause("padded-output", text, f"{fix}, where real is False at the padding")
