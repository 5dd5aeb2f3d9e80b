"""The functions of `torch.nn.functional` that are a few of the graph's nodes."""

import math
from typing import Any

import numpy as np

from ...siblings import reference as ref
from ..graph import Graph, Untranslatable, Value
from .operations import clamp, matmul, reads


@reads("normalize")
def normalize(
    graph: Graph, x: Value, p: float = 2, dim: Any = 1, eps: float = 1e-12, out: Any = None
) -> Value:
    if p != 2:
        raise Untranslatable(f"normalize with p={p}")
    squares = graph.reduce("sum", graph.elementwise("square", x), dim, True)
    length = graph.elementwise("sqrt", clamp(graph, squares, eps**2))
    return graph.elementwise("divide", x, length)


@reads("glu")
def glu(graph: Graph, x: Value, dim: int = -1) -> Value:
    half, gate = graph.split(x, dim, [x.shape[dim] // 2] * 2)
    return graph.elementwise("multiply", half, graph.layer(ref.Sigmoid(), gate, gate.shape).output)


@reads("prelu")
def prelu(graph: Graph, x: Value, weight: Value) -> Value:
    slopes = graph.reshape(weight, (math.prod(weight.shape), *[1] * (x.rank - 2)))
    below = graph.elementwise("multiply", slopes, x)
    return graph.elementwise("where", graph.elementwise("greater", x, 0), x, below)


@reads("pad")
def pad(graph: Graph, x: Value, pad: Any, mode: str = "constant", value: Any = None) -> Value:
    ends = [(0, 0)] * (x.rank - len(pad) // 2) + ref.windows.by_axis(tuple(pad))[::-1]
    if mode not in ("constant", "reflect"):
        raise Untranslatable(f"padding in mode {mode!r}")
    if min(pad) < 0:  # which crops
        x = graph.index(x, [slice(max(-a, 0) or None, min(b, 0) or None) for a, b in ends])
    return graph.pad(x, np.maximum(ends, 0), value or 0.0, mode)


@reads("pixel_shuffle")
def pixel_shuffle(graph: Graph, x: Value, upscale_factor: int) -> Value:
    batch, channels, height, width = x.shape
    n = upscale_factor
    return graph.layer(
        ref.PixelShuffle(n), x, (batch, channels // n**2, height * n, width * n)
    ).output


def interpolate(
    graph: Graph, shape: tuple[int, ...], x: Value, mode: str = "nearest", **given: Any
) -> Value:
    factors = np.divide(shape[2:], x.shape[2:])
    asked = given.get("scale_factor")
    is_plain = asked is None or (np.asarray(asked) == factors).all()
    if x.rank == 4 and is_plain and not given.get("antialias"):
        align: Any = "corners" if given.get("align_corners") else "edges"
        if mode in ("nearest", "bilinear") and (factors % 1 == 0).all():
            piece = ref.Upsample((int(factors[0]), int(factors[1])), mode, align)  # type: ignore[arg-type]
            return graph.layer(piece, x, shape).output
        if mode == "bilinear":
            return graph.add("resize", [x], shape, align=align)
    raise Untranslatable(f"interpolate in mode {mode!r} from {x.shape[2:]} to {shape[2:]}")


@reads("scaled_dot_product_attention")
def scaled_dot_product_attention(
    graph: Graph,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Value:
    scores = matmul(graph, query, graph.swap(key, -2, -1))
    scores = graph.elementwise(
        "multiply", scores, query.shape[-1] ** -0.5 if scale is None else scale
    )
    if is_causal:
        attn_mask = graph.node("causal_mask", [scores], [Value(scores.shape, "bool")]).output
    if attn_mask is not None and attn_mask.dtype == "bool":
        scores = graph.elementwise("where", attn_mask, scores, -math.inf)
    elif attn_mask is not None:
        scores = graph.elementwise("add", scores, attn_mask)
    shares = graph.layer(ref.Softmax(-1), scores, scores.shape).output
    dropout = graph.layer(ref.Dropout(dropout_p), shares, shares.shape)
    dropout.active = dropout_p > 0
    return matmul(graph, dropout.output, value)
