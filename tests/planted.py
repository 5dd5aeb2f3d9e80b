"""Checks a random graph, with errors planted in it or without, and scores the findings."""

import numpy as np
import tensorflow as tf
import torch
from graph_blocks import pick

from gradparity import check

ERRORS = {"float32": 1e-5, "float64": 1e-10}
UNLIKE = (1, 2.3, 5.1)  # so that two plants on opposite sides never cancel


def plant(graph, count, dtype, seed):
    """Plants errors in the last operation of `count` blocks, and returns where."""
    rng, plants = np.random.default_rng([seed, 1]), []
    for place, times in zip(rng.choice(len(graph.kinds), count, False), UNLIKE, strict=False):
        plants.append(
            (int(place), pick(rng, ["torch", "keras"]), pick(rng, ["forward", "backward"]))
        )
        graph.plant(*plants[-1], times * ERRORS[dtype])
    return plants


def checked(graph, seed):
    """Either way round."""
    ours, theirs = graph.sides()
    if seed % 2:
        return check(ours, theirs, graph.x, graph.y)
    return check(theirs, ours, graph.keras_x(), graph.y)


def places(report):
    return [(where, f.stage) for f in report.findings for where in f.places or [f.where]]


def is_found(planted, report):
    place, framework, stage = planted
    name = f"block{place} ({framework.capitalize()}Block)"
    return any(name in where and own == stage for where, own in places(report))


def plain_results(graph):
    """Each framework's own outputs at inference, and their gradient at the input or the embedding,
    in PyTorch's layout."""
    takes_ids = isinstance(graph.x, tuple)
    dtype = torch.get_default_dtype()
    ours = [torch.tensor(a) for a in graph.x] if takes_ids else [torch.tensor(graph.x, dtype=dtype)]
    theirs = (
        [tf.constant(a) for a in graph.x]
        if takes_ids
        else [tf.constant(graph.keras_x(), str(dtype)[6:])]
    )
    sources = (
        [graph.torch.start.weight, graph.keras.start.embeddings.value]
        if takes_ids
        else [ours[0].requires_grad_(), theirs[0]]
    )
    a = graph.torch.eval()(*ours)
    graph.torch.train()
    a = list(a) if isinstance(a, tuple) else [a]
    signals = [np.random.default_rng(0).normal(size=output.shape) for output in a]

    def first(tensor):
        return tf.transpose(tensor, (0, 3, 1, 2)) if tensor.ndim == 4 else tensor

    with tf.GradientTape() as tape:
        tape.watch(sources[1])
        b = [first(output) for output in tf.nest.flatten(graph.keras(*theirs))]
    b.append(
        first(
            tf.convert_to_tensor(
                tape.gradient(b, sources[1], [tf.constant(s, b[0].dtype) for s in signals])
            )
        )
    )
    a += torch.autograd.grad(a, sources[0], [torch.tensor(s, dtype=dtype) for s in signals])
    return [x.detach().numpy() for x in a], [x.numpy() for x in b]
