"""`check` and `assert_agree`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import BadInput, CannotCompare
from ..names import counted, listed
from ..report import Curves, Report, Table
from ..siblings import ports
from ..siblings import reference as ref
from . import table
from .book import Book, both
from .chain import MOVE, Link, Move
from .head import Ending, penalty_of, read_ending, tail_of
from .inputs import open_models
from .interpreting import read_chain
from .layers import Overflow, blame, compare_layers, require_finite
from .losses import compare_endings, owns_tails
from .pairing import Pair, pair_chains
from .side import Side, as_array, framework_of, open_sides, untouched_randomness
from .stepping import Reader, read_penalties
from .structure import compare_results
from .threads import for_each, single_threaded_numpy
from .updates import compare_updates
from .weights import compare_training, compare_weights, find_narrowing, find_non_finite

Chains = tuple[list[Link], list[Link]]


def check(first: Any, second: Any, x: Any, y: Any = None, steps: int = 3) -> Report:
    """Runs both sides at inference and for `steps` training steps, and reports where they part.

    A side is a PyTorch, Keras or reference model, alone or as `(model, loss, optimizer)`; the
    optimizer may be left out. `x` is a batch in the first side's layout, and `y` goes to each
    side's loss. Without `y`, a random gradient is sent back from the output. Nothing that is
    passed in is changed.

    Raises `CannotCompare` for anything that cannot be judged.
    """
    if (
        callable(first)
        and not isinstance(first, type)
        and framework_of(first) is None
        and y is not None
    ):
        from .backprop import check_backprop

        return check_backprop(first, second, x, y)
    if isinstance(steps, bool) or not isinstance(steps, int | np.integer) or steps < 1:
        raise BadInput(f"steps must be a whole number from 1, not {steps!r}")
    x, y = as_array(x, "x"), None if y is None else as_array(y, "y")
    if y is not None and len(x) != len(y):
        raise BadInput(f"x has {counted(len(x), 'sample')} and y has {len(y)}")
    with untouched_randomness(), single_threaded_numpy():
        return Check(open_sides(first, second, ("first", "second")), x, y, steps).report()


def assert_agree(first: Any, second: Any, x: Any, y: Any = None, steps: int = 3) -> Report:
    """Like `check`, but raises AssertionError with the findings if the sides disagree."""
    __tracebackhide__ = True
    try:
        report = check(first, second, x, y, steps)
    except CannotCompare as error:
        raise error.with_traceback(None) from None
    if not report.agrees:
        raise AssertionError("\n\n".join([report.verdict, *map(str, report.findings)]))
    return report


class Check:
    def __init__(
        self, sides: tuple[Side, Side], x: ref.Array, y: ref.Array | None, steps: int
    ) -> None:
        self.sides, self.y, self.book = sides, y, Book(sides)
        for side in sides:
            if y is not None and side.subject.loss_name is None:
                raise BadInput(
                    f"y was given, but {side.argument} has no loss: pass (model, loss) or "
                    "(model, loss, optimizer), or leave y out"
                )
        self.updates = y is not None and all(side.subject.optimizer_name for side in sides)
        self.readers = [Reader(side) for side in sides]
        self.rows: list[list[str]] = []
        self.losses: list[list[float]] = []
        self.tails = [0, 0]  # how many of each side's last layers are compared with its loss
        try:
            self.run(x, steps if self.updates else 1)
        except Overflow as overflow:
            if not self.book.entries:
                raise
            self.book.note(f"{overflow}. What comes after was not judged.")
        if self.book.undecided and not self.book.entries:
            raise CannotCompare(f"cannot judge {self.book.undecided}")
        if self.book.undecided:
            self.book.note(f"Not judged: {self.book.undecided}.")

    def run(self, x: ref.Array, steps: int) -> None:
        book = self.book
        self.opening = opening = open_models(*self.sides, x, self.has_finite_weights)
        if opening is None:
            book.note("Nothing else can be judged until the weights are finite.")
            return
        compare_weights(book, opening.pairs)
        for book.step in range(1, steps + 1):
            self.train(book.step)
        book.step = None
        self.compare(opening.chains)
        for side, trace in zip(self.sides, opening.traces, strict=True):
            if trace.unused:
                book.note(
                    f"{side.title} never uses {listed(trace.unused)}, so that was not compared."
                )

    def has_finite_weights(self, side: int, trace: ports.traces.Trace) -> bool:
        find_non_finite(self.book, side, trace)
        return not self.book.entries

    def compare(self, chains: Chains) -> list[Pair]:
        """Verifies and compares the layers of one pass."""
        assert self.opening
        book = self.book
        bodies = self.bodies(chains)
        for_each(Link.verify, [*chains[0], *chains[1]], Link.size)
        odd = [[x.name for x in chain if x.kind == MOVE and not x.verified] for chain in chains]
        if all(odd):
            where = both(names[0] for names in odd)
            raise CannotCompare(f"cannot judge {where}: each has a gradient rule of its own")
        for side, chain in enumerate(chains):
            for link in chain:
                require_finite(book, side, link)
                if not link.verified and (isinstance(link.layer, Move) or link not in bodies[side]):
                    blame(book, link.name, side, link, link.reading)  # it has no twin to go by
        pairs, output_mapping = pair_chains(bodies[0], bodies[1], self.opening.labels)
        if book.step:  # at every step, since a hook may freeze a layer
            for book.position, pair in enumerate(pairs):
                if pair.a and pair.b and pair.a.kind == pair.b.kind:
                    compare_training(book, pair, self.updates)
        compare_layers(book, pairs, chains)
        compare_results(book, bodies, output_mapping)
        return pairs

    def bodies(self, chains: Chains) -> list[list[Link]]:
        """The chains without the last activations that are compared as part of the loss."""
        tails = [tail_of(chain) for chain in chains]
        kinds = [[link.kind for link in tail] for tail in tails]
        if self.book.step is None and kinds[0] == kinds[1] and list(map(len, tails)) != self.tails:
            return list(chains)  # a model that adds its softmax only at inference
        return [
            [link for link in chain if link not in tail[max(len(tail) - count, 0) :]]
            for chain, tail, count in zip(chains, tails, self.tails, strict=True)
        ]

    def train(self, step: int) -> None:
        assert self.opening
        book, traces, targets = self.book, [], self.targets()
        for n, side in enumerate(self.sides):
            how = {"upstream" if self.y is None else "y": targets[n], "update": self.updates}
            traces.append(side.trace(self.opening.inputs[n], True, self.noise(n, step), **how))
        chains = read_chain(traces[0], self.sides[0]), read_chain(traces[1], self.sides[1])
        places = [[(link.name, link.call.y.dtype) for link in chain] for chain in chains]
        endings: list[Ending] = []
        penalties = [read_penalties(*each) for each in zip(self.sides, chains, strict=True)]
        for n, side in enumerate(self.sides if self.y is not None else ()):
            if not np.isfinite(chains[n][-1].call.y).all():
                self.compare(chains)  # finds where
            penalty = penalty_of(chains[n], penalties[n])
            endings.append(
                read_ending(
                    side, traces[n], chains[n], targets[n], penalty, traces[1 - n].loss_guess
                )
            )
            places[n].append((f"the loss ({side.subject.loss_name})", endings[n].own.dtype))
        find_narrowing(book, places)
        if endings and owns_tails(endings):
            self.tails = [len(ending.tail) for ending in endings]
        pairs, updates = self.compare(chains), []
        if endings:
            book.position = len(pairs)
            compare_endings(book, endings)
            self.losses.append([float(np.asarray(ending.trace.loss)) for ending in endings])
        if any(penalties):
            if not self.updates:
                raise CannotCompare(
                    "a penalty on the weights is judged in the update: pass both optimizers"
                )
            book.note(
                "A loss that has an L2 penalty is shown with it, and one with weight decay without."
            )
        if self.updates:
            updates = [
                r.read(c, p, step) for r, c, p in zip(self.readers, chains, penalties, strict=True)
            ]
            compare_updates(book, pairs, updates)
        if step == 1:
            losses = [table.loss_row(endings)] if endings else []
            self.rows = [*table.output_rows(pairs), *losses, *table.weight_rows(pairs, updates)]

    def targets(self) -> list[ref.Array]:
        """Each side's y, or else one random upstream gradient, in that side's layout."""
        assert self.opening
        outputs = [chain[-1].call.y for chain in self.opening.chains]
        order = self.opening.output_mapping
        if self.y is not None:
            images = order is not None and self.y.shape == outputs[0].shape and self.y.ndim == 4
            return [self.y, self.y.ravel()[order] if images else self.y]
        a, b = (np.random.default_rng(0).normal(size=output.shape) for output in outputs)
        return [a, b if order is None else a.ravel()[order].reshape(b.shape)]

    def noise(self, side: int, step: int) -> Callable[[int, tuple[int, ...]], ref.Array]:
        """The numbers from which each dropout's mask is made: the same for a pair of layers."""
        assert self.opening
        pairs = [
            pair for pair in self.opening.pairs if any(x.kind == "dropout" for x in pair.links)
        ]
        own = [n for n, pair in enumerate(pairs) if (pair.b if side else pair.a)]

        def draw(ordinal: int, shape: tuple[int, ...]) -> ref.Array:
            n = own[ordinal] if ordinal < len(own) else len(pairs) + ordinal
            numbers = np.random.default_rng([step, n]).random(shape)
            order = pairs[n].mapping if side and n < len(pairs) else None
            return numbers.ravel()[order] if order is not None and order.shape == shape else numbers

        return draw

    def report(self) -> Report:
        book, steps = self.book, len(self.losses)
        checked = "outputs and the gradients of a random upstream signal"
        if self.updates:
            checked = f"outputs, loss, gradients and updates over {counted(steps, 'step')}"
        elif self.y is not None:
            checked = "outputs, loss and gradients"
            book.note("Updates were not checked: that takes an optimizer on both sides.")
        elif any(side.subject.loss_name and side.framework != "reference" for side in self.sides):
            book.note("The losses and optimizers were not checked: that takes y.")
        for side in self.sides:
            if self.updates and side.subject.schedule:
                book.note(f"{side.title}'s {side.subject.schedule}.")
            if side.subject.device != "cpu":
                book.note(
                    f"{side.title}'s model is on {side.subject.device}; a CPU copy was checked."
                )
        note = "Used: how much of its rounding allowance either side's operation took."
        rows = Table("", ["Step 1", *book.titles, "Gap", "Used"], self.rows, note)
        curves = dict(zip(book.titles, map(list, zip(*self.losses, strict=True)), strict=False))
        return Report(
            title=f"{' against '.join(book.titles)} ({self.sides[0].subject.dtype})",
            findings=book.findings,
            scope=f"{listed(book.titles)}, on {checked}, in training and at inference",
            judged=book.judged,
            usage=book.usage or {"nothing to round": 0.0},
            tables=[rows] if self.rows else [],
            notes=book.remarks(),
            versions=self.sides[0].subject.versions | self.sides[1].subject.versions,
            curves=Curves(list(range(steps)), "the batch", curves, {}) if steps > 1 else None,
        )
