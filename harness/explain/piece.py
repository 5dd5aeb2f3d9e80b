"""The page of a layer, an activation, a loss or an optimizer."""

import re
from collections.abc import Iterable, Iterator, Mapping

from .. import conventions
from ..conventions import Convention
from ..names import PORTS, TITLES
from ..pieces import KINDS
from ..siblings import reference as ref
from .differences import OTHER, Difference, trial_of
from .examples import example
from .live import Runner, Spelled, ask, read_source, run_trial, spell
from .page import Block, Formulas, Heading, Labelled, Listings, Text, numbers
from .sections import by_side, judgement, title
from .snippets import MARGIN, Snippets, residual_block
from .topics import formulas
from .trial import Results, Trial

SIGNALS = ref.Sliding | ref.GlobalAvgPool | ref.GlobalMaxPool | ref.GroupNorm | ref.InstanceNorm
DIGITS = {"float32": 5, "float64": 13}
IMPORTS = "import gradparity, keras, torch; from torch import nn"
LEGENDS = {
    ref.Layer: "x is the input and y the output. A d before a name means the derivative of the "
    "loss with respect to it.",
    ref.Loss: "y is the network's output and t the target. The loss is the mean of the terms, or "
    "their sum. PyTorch calls it as loss(y, t), and Keras as loss(t, y).",
    ref.Optimizer: "w is a weight and g its gradient. lr is the learning rate, and t counts the "
    "steps from 1. Below, optim is torch.optim and params is list(model.parameters()).",
}


def piece_page(runner: Runner, kind: str, program: str) -> Iterator[Block]:
    trial = example(kind)
    yield from title(kind)
    yield Heading("The formula")
    yield Formulas(formulas(kind))
    yield from (Text(text) for family, text in LEGENDS.items() if isinstance(trial.piece, family))

    if isinstance(trial.piece, ref.Add):  # the sum alone would show nothing
        yield Heading("A block whose branch is a tanh, run live in float32")
        yield from residual_block(runner, trial.x)
    else:
        spelled = ask(runner, spell, trial)
        yield Heading("In one line")
        lines = [(TITLES[side], one_line(own)) for side, own in spelled.items()]
        yield Labelled([("Imports", IMPORTS), *lines])
        yield Heading(f"Those lines, run live in {trial.dtype}")
        yield from live_run(runner, trial)
    yield Heading("The code behind them: from scratch, in PyTorch and in TensorFlow")
    yield Listings(list(ask(runner, read_source, trial).values()))

    yield Heading("Where the frameworks differ")
    touching = conventions.of(trial.piece)
    if not touching:
        yield Text("No difference is known between the two built-ins, given the same options.")
    elsewhere = [c for c in touching if c.kinds[0] != kind and {*c.kinds} >= {*ref.OPTIMIZERS}]
    in_full = [c for c in touching if c.code not in {other.code for other in elsewhere}]
    for place, convention in enumerate(sorted(in_full, key=lambda c: c.kinds[0] != kind), 1):
        yield Text(f"{place}. {convention.title}", style="bold", joined=True)
        if convention.is_snippet:
            yield from Snippets.measure(runner, convention).blocks()
        else:
            yield from difference(Difference.measure(runner, convention), kind)
    if elsewhere:
        yield Heading("Differences that all optimizers share")
    for convention in elsewhere:
        yield Text(convention.title, style="bold", joined=True)
        yield Text(convention.note, joined=True)
        yield Text(f"See it run: {program} explain {convention.kinds[0]}")


def one_line(spelled: Spelled) -> str:
    if not spelled.nearest:
        return spelled.code.text
    remark = f'# That built-in is close, but see "{spelled.differs_in}" below. This is exact:'
    return "\n".join([spelled.nearest, remark, spelled.code.text])


def live_run(runner: Runner, trial: Trial) -> Iterator[Block]:
    results = ask(runner, run_trial, trial)
    arrays = trial.piece.arrays() if isinstance(trial.piece, ref.Layer) else {}
    yield Labelled([*inputs(trial), *((name, numbers(array)) for name, array in arrays.items())])
    if trial.x.ndim == 4:
        yield Text(
            "Images are shown as [batch, channel, height, width]. Keras is given the same image "
            "as [batch, height, width, channel], and its results are transposed back."
        )
    if trial.x.ndim == 3 and isinstance(trial.piece, SIGNALS):
        yield Text(
            "Signals are shown as [batch, channel, length]. Keras is given the same signal as "
            "[batch, length, channel], and its results are transposed back."
        )
    if isinstance(trial.piece, ref.Dropout):
        yield Text(
            "No seed makes two frameworks draw the same mask, so they drop different values. Each "
            "side is judged against the formula with the mask that it drew."
        )
    yield by_side({side: in_symbols(trial, own) for side, own in results.items()})
    yield from judgement([trial.judge(side, own) for side, own in results.items()])


def inputs(trial: Trial) -> list[tuple[str, str]]:
    if isinstance(trial.piece, ref.Loss):
        return [("y", numbers(trial.x)), ("t", numbers(trial.target))]
    if isinstance(trial.piece, ref.Layer):
        backward = not trial.only or trial.only.endswith("gradient")
        rows = [("x", numbers(trial.x)), *[("dy", numbers(trial.dy))] * backward]
        if trial.only and isinstance(trial.piece, ref.Recurrent):
            rows += [(name, numbers(array)) for name, array in trial.piece.arrays().items()]
        return rows
    weights = trial.x.shape[1]
    rows = []
    for place, gradients in enumerate(trial.x.T, 1):
        number = str(place) * (weights > 1)
        rows += [(f"w{number}", "1 at the start"), (f"g{number}", then(gradients))]
    return rows + [("lr", then(trial.rates))] * bool(trial.rates)


def then(values: Iterable[float]) -> str:
    return ", then ".join(map(numbers, values))


def in_symbols(trial: Trial, results: Results) -> Results:
    """The results under the names that the formulas use."""
    symbols = {"output": "y", "input gradient": "dx", "output gradient": "dloss/dy"}
    symbols |= {f"{name} gradient": f"d{name}" for name in getattr(trial.piece, "parameters", ())}
    symbols |= {name: f"new {name}" for name in getattr(trial.piece, "statistics", ())}
    return {symbols.get(name, name): array for name, array in results.items()}


def outcome(trial: Trial, results: Results) -> Mapping[str, str]:
    """The results as text. Of an optimizer's steps, only the last."""
    named = list(in_symbols(trial, results).items())
    if isinstance(trial.piece, ref.Optimizer):
        named = named[-trial.x.shape[1] :]
    return {name: numbers(array, DIGITS[trial.dtype]) for name, array in named}


def ran(trial: Trial, side: str, code: str, results: Results) -> tuple[str, str]:
    lines = [code]
    for name, text in outcome(trial, results).items():
        lead = f"-> {name} = "
        lines.append(lead + text.replace("\n", "\n" + " " * len(lead)))
    return TITLES[side], "\n".join(lines)


def difference(found: Difference, kind: str) -> Iterator[Block]:
    convention, attempts = found.convention, found.attempts
    trial = trial_of(convention, "torch")
    yield Text(" ".join([convention.note, *remarks(convention, trial, kind)]))
    untouched = [ran(trial, side, own.builtin, own.results) for side, own in attempts.items()]
    yield Labelled(inputs(trial) + untouched, margin=MARGIN)
    for side in PORTS:
        if not found.as_stated(side):
            yield Text(
                f"DISAGREE: this version of {TITLES[side]} does not do as stated.", style="bad"
            )

    sides = found.best_sides()
    advice = "either side" if len(sides) > 1 else f"the {TITLES[sides[0]]} side"
    # The classes that only call a recurrent or an attention layer bring no argument of their own.
    text = re.sub(
        r"gradparity[\w.]+\.(Recurrent|SelfAttention)\(", "", attempts[sides[0]].change.text
    )
    helped = "gradparity" in text
    preface = "These built-ins have no argument for this. " * helped
    yield Text(f"{preface}To make them agree, change {advice}:", joined=True)
    for side in sides:
        own, other = attempts[side], TITLES[OTHER[side]]
        change = ran(trial, side, own.change.text, own.changed_results)
        yield Labelled([change], margin=MARGIN, joined=True)
        word, style = ("AGREES", "good") if found.mended(side) else ("DISAGREES", "bad")
        verdict = "", f"{word} with {other}'s result above"
        yield Labelled([verdict], code=False, margin=MARGIN, style=style, joined=side != sides[-1])


def remarks(convention: Convention, trial: Trial, kind: str) -> Iterator[str]:
    if convention.kinds[0] != kind:
        shown, own = KINDS[convention.kinds[0]].__name__, KINDS[kind].__name__
        yield f"The example uses {shown}, and the same holds for {own}."
    if isinstance(trial.piece, ref.Convolution):
        yield "The kernel is all ones."
    if isinstance(trial.piece, ref.SelfAttention):
        yield "Here q, k and v are x itself."
    if isinstance(trial.piece, ref.Optimizer) and ";" in convention.torch.code:
        yield "In PyTorch, the clipping is called before every step."
    if trial.dtype != "float32":
        yield f"This runs in {trial.dtype}."
