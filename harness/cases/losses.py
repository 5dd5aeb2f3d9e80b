"""Whether a case's loss suits the network's output and the targets."""

from ..siblings import reference as ref
from .case import Shape
from .table import Table

OVER_CLASSES = ref.CrossEntropy | ref.Focal | ref.KLDivergence  # of the last axis
YES_OR_NO = ref.BinaryCrossEntropy | ref.BinaryFocal


def check_output(loss: ref.Loss, output: Shape, top: Table) -> None:
    if isinstance(loss, OVER_CLASSES) and (len(output) > 2 or output[-1] < 2):
        cause = f"needs a score for each of two or more classes, not {list(output)}"
        binary = "binary_focal" if isinstance(loss, ref.Focal) else "binary_cross_entropy"
        top.fail("loss", f"{loss.kind} {cause}; for yes or no, use {binary}")


def check_options(loss: ref.Loss, output: Shape, table: Table) -> None:
    classes = output[-1] if isinstance(loss, ref.CrossEntropy) else 2
    if (weights := getattr(loss, "class_weights", None)) is not None and len(weights) != classes:
        table.fail("class_weights", f"expected {classes} weights, not {len(weights)}")
    if loss.reduction == "weighted_mean" and not isinstance(loss, ref.CrossEntropy):
        table.fail("reduction", "weighted_mean is for cross_entropy alone")
    if isinstance(loss, ref.BinaryFocal) and loss.alpha is not None and loss.alpha > 1:
        table.fail("alpha", f"it is the share of 'yes', so must be at most 1, not {loss.alpha}")


def check_inputs(loss: ref.Loss, layers: list[ref.Layer], table: Table) -> None:
    """Whether a loss for classes gets the logits or probabilities that it expects."""
    if not isinstance(loss, OVER_CLASSES | YES_OR_NO):
        return
    rearranging = ref.Flatten | ref.Reshape | ref.Transpose
    last = [layer.kind for layer in layers if not isinstance(layer, rearranging)][-1]
    squashed = last in ("sigmoid", "softmax")
    if isinstance(loss, ref.Focal | ref.BinaryFocal):
        if squashed:
            cause = f"{loss.kind} takes logits, but the network ends in a {last}"
            table.fail("kind", f"{cause}; remove the {last}")
    elif loss.inputs == "probabilities":
        if not squashed:
            table.fail("inputs", f"probabilities come from a sigmoid or softmax, not {last}")
    elif isinstance(loss, ref.KLDivergence):
        if last != "log_softmax":
            remedy = 'write inputs = "probabilities"' if squashed else "end the network in one"
            table.fail("inputs", f"log_probabilities come from a log_softmax, not {last}; {remedy}")
    elif squashed and "inputs" not in table:
        cause = f"this loss takes logits by default, but the network ends in a {last}"
        table.fail("inputs", f'{cause}; write inputs = "probabilities", or remove the {last}')


def target_fault(loss: ref.Loss, y: ref.Array) -> str | None:
    """What is wrong with these targets, which are shaped like the output."""
    if isinstance(loss, YES_OR_NO) and not 0 <= y.min() <= y.max() <= 1:
        return f"{loss.kind} needs targets from 0 to 1, not from {y.min():g} to {y.max():g}"
    if isinstance(loss, OVER_CLASSES) and y.min() < 0:
        return f"{loss.kind} needs targets of at least 0, not {y.min():g}"
    if isinstance(loss, ref.KLDivergence) and loss.swapped and not loss.clipped and y.min() == 0:
        return "a swapped kl_divergence takes the logarithm of each target, so none may be 0"
    return None
