"""Follows each number of a chain of layers through its reshapes and transposes.

Every number gets a label. Rearranging moves the labels with the numbers, and a layer that makes
new numbers gives them new labels, in the reference's order.
"""

from collections.abc import Iterator

import numpy as np

from ..causes.segments import MOVE, Segment, chain
from ..recording.recording import Array, Task
from ..recording.side import Side
from ..siblings import reference as ref
from ..twins.replay import Replay

NORMS = ref.BatchNorm, ref.LayerNorm, ref.GroupNorm, ref.InstanceNorm
# Each of their outputs is where its input was.
IN_PLACE = ref.Activation, ref.Softmax, ref.LogSoftmax, *NORMS, ref.Dropout
CARRIED = ref.Dense, ref.Convolution, ref.Embedding, *NORMS  # of the layers with weights


def fresh_labels(shape: tuple[int, ...]) -> Array:
    return np.arange(float(np.prod(shape))).reshape(shape)


def chain_of(side: Side, task: Task) -> list[Segment]:
    """The model as segments, of which only known layers may have weights."""
    if obstacles := side.obstacles(task) or (recording := side.record(task)).obstacles:
        raise side.refusal("; ".join(obstacles))
    if len(recording.outputs) != 1 or recording.other_outputs:
        raise side.refusal("a model with several outputs")
    with side.running():
        replay = Replay(recording, side.dtype).run(recording.operations)
        segments = chain(replay, next(iter(recording.outputs.values())))
    seen: set[str] = set()
    for segment in segments:
        names = {weight.name for weight in recording.used_weights(segment.operations)}
        if segment.start is None or (names and not isinstance(segment.layer, CARRIED)):
            raise side.refusal(f"{segment.name}: it is a branch, or no layer that can be carried")
        if names & seen:
            raise side.refusal(f"{segment.name}: its weights are used more than once")
        seen |= names
    return segments


def labelled(segments: list[Segment], labels: Array) -> Iterator[tuple[Segment | None, Array]]:
    """Each layer with the labels at its input, in the reference's layout. Last, the output's."""
    for segment in segments:
        labels = labels.reshape(segment.replay.recording.shapes[segment.start or 0])
        if segment.kind == MOVE:
            labels = segment.function(labels)
            continue
        yield segment, segment.entering(labels)
        shape = segment.replay.recording.shapes[segment.end]
        if segment.layer and not isinstance(segment.layer, IN_PLACE):
            labels = segment.as_held(fresh_labels(segment.leaving(np.empty(shape)).shape))
        elif labels.shape != shape:
            labels = fresh_labels(shape)
    yield None, labels
