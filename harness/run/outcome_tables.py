"""What training led to on each side: the error by epoch, predictions, and an article's figures."""

from collections.abc import Callable, Iterator

import numpy as np

from ..names import TITLES, number
from ..report import Table
from ..siblings import reference as ref
from .comparison import Comparison, History
from .plan import CURVE_SAMPLES, spread
from .play import SLIPPED
from .step_table import figure_text, gap_text, without_empty_columns

MOST_EPOCHS = 20  # a longer run shows fewer
MOST_PREDICTIONS = 100


def predicted(output: ref.Array, loss: ref.Loss) -> ref.Array:
    """Each sample's class."""
    if output.shape[1] > 1:
        return output.argmax(axis=1)
    takes_logits = isinstance(loss, ref.BinaryFocal) or getattr(loss, "inputs", "") == "logits"
    return (output[:, 0] > (0 if takes_logits else 0.5)).astype(int)


def accuracy(output: ref.Array, labels: ref.Array, loss: ref.Loss) -> float:
    return float(np.mean(predicted(output, loss) == labels))


def outcome_tables(run: Comparison) -> Iterator[Table]:
    case, sides = run.plan.case, ["reference", *run.ports]
    if run.plan.steps > 1:
        yield epochs(run, sides)
    if run.finished and case.data.picture and len(case.data) <= MOST_PREDICTIONS:
        yield from predictions(run, sides)
    if run.finished and (table := results(run)).rows:
        yield table


def epochs(run: Comparison, sides: list[str]) -> Table:
    plan, article = run.plan, run.plan.case.article
    last = plan.case.training.epochs
    reached = [s for s in sorted(plan.checkpoints) if s % plan.per_epoch == 0]
    if last > MOST_EPOCHS:
        reached = [reached[n] for n in sorted({0, 1, *spread(len(reached) - 1, 4)})]
    printed = {article.epochs: article.last_epoch_error, 1: article.first_epoch_error}
    rows = []
    for step in reached:
        if all(step in run.sides[side].evaluations for side in sides):
            losses: list[float | None] = [run.sides[s].evaluations[step].curve_loss for s in sides]
            epoch = step // plan.per_epoch
            label = f"epoch {epoch:,}" if epoch else "start"
            cells = [number(loss or 0) for loss in losses]
            rows.append([label, figure_text(printed.get(epoch)), *cells, gap_text(losses)])
    headers = ["Error", "Article", *(TITLES[side] for side in sides), "Gap"]
    some = f"The error is over the first {CURVE_SAMPLES:,} samples. " * (
        len(plan.case.data) > CURVE_SAMPLES
    )
    why = "" if run.findings else ": it is their rounding adding up"
    note = f"{some}Each side trains on its own. This gap is not judged{why}."
    return without_empty_columns(Table("", headers, rows, f"{note} {article.note}".strip()))


def predictions(run: Comparison, sides: list[str]) -> Iterator[Table]:
    case = run.plan.case
    if (labels := case.data.labels) is None:
        return
    outputs = [run.sides[side].evaluations[run.plan.steps].output for side in sides]
    columns = [labels, *(predicted(output, case.loss) for output in outputs)]
    each = 1 if len(labels) <= 10 else 10 if labels.max() < 10 else 5
    separator = "" if max(column.max() for column in columns) < 10 else " "
    rows = []
    for start in range(0, len(labels), each):
        end = min(start + each, len(labels))
        name = f"image {start}" if end - start == 1 else f"images {start}-{end - 1}"
        rows.append([name, *(separator.join(map(str, column[start:end])) for column in columns)])
    yield Table("", ["Prediction", "Label", *(TITLES[side] for side in sides)], rows)


def results(run: Comparison) -> Table:
    plan, case = run.plan, run.plan.case
    article, end = case.article, plan.steps
    same_length = article.epochs == case.training.epochs
    rows = []

    def add(label: str, printed: float | None, read: Callable[[History], str]) -> None:
        rows.append([label, figure_text(printed), *map(read, run.sides.values())])

    def signed_sum(history: History, which: str) -> str:
        step = getattr(history, which)
        return number(float((step.record["values"][-1] - plan.batch(step.step)["y"][0]).sum()))

    if article.first_signed_sum is not None and case.data.y.dtype.kind == "f":
        add("first signed sum", article.first_signed_sum, lambda h: signed_sum(h, "first"))
        printed = article.last_signed_sum if same_length else None
        add("last signed sum", printed, lambda h: signed_sum(h, "last"))
    if article.prediction is not None:
        printed = article.prediction if same_length else None
        add("prediction", printed, lambda h: number(float(h.evaluations[end].output.flat[0])))
    if (labels := case.data.labels) is not None and end > 1:
        add(
            "accuracy",
            None,
            lambda h: f"{accuracy(h.evaluations[end].output, labels, case.loss):.2%}",
        )
    if case.held_out:
        add(
            "held-out error",
            None,
            lambda h: number(float(np.asarray(h.evaluations[end].held_out_loss))),
        )
        if (answers := case.held_out.labels) is not None:
            add(
                "held-out accuracy",
                None,
                lambda h: (
                    f"{accuracy(np.asarray(h.evaluations[end].held_out), answers, case.loss):.2%}"
                ),
            )
    headers = ["Result", "Article", *(TITLES[side] for side in run.sides)]
    note = ""
    if SLIPPED in run.sides:
        note = "The last column is the reference, trained with the article's mistake. "
        note += " ".join(
            f"The judge places it in the {f.stage} pass of {f.where}, at step {f.step}: {f.cause}."
            for f in run.sides[SLIPPED].verdict.findings
        )
    return without_empty_columns(Table("", headers, rows, note))
