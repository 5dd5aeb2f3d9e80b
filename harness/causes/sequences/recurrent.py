"""Why two recurrent layers differ: in their options, their axes or what they do with padding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...judge.findings import Cause
from ...judge.measure import Measure
from ...pieces import Spec, changed
from ...siblings import ports
from ...siblings import reference as ref
from ..context import Context
from ..findings import Where
from ..readers.sequences import ATTENTION
from ..replacements import Edit, written
from ..weights import same_numbers
from .batch_first import report_batch_first
from .gates import weight_causes
from .stacks import Level, Run, Stack, with_steps
from .whole import (
    Account,
    Comparison,
    are_equal,
    is_swapped,
    paired,
    reaches_the_output,
    where_of,
    wholes,
)

PACK = "x = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first={}, enforce_sorted=False)"
REPEAT = (
    "y = y[torch.arange(len(y))[:, None], "
    "torch.minimum(torch.arange(y.shape[1]), lengths[:, None] - 1)]"
)


def recurrent_comparisons(context: Context) -> list[Comparison]:
    sides = []
    for replay in context.replays:
        stacks = [Stack(w) for w in wholes(replay) if w.call.options["kind"] != ATTENTION]
        sides.append([Level(s, depth) for s in stacks for depth in range(len(s.whole.call.parts))])
    pairs = paired(sides[0], sides[1], have_the_same_weights)
    partners = {b: a for a, b in pairs}
    return [
        Comparison(
            {*a.whole.operations, *b.whole.operations},
            RecurrentPair(context, (a, b), partners).explain,
        )
        for a, b in pairs
    ]


def have_the_same_weights(a: Level, b: Level) -> bool:
    return same_numbers(*(level.whole.array(level.ways[0]["weight"]) for level in (a, b)))


@dataclass
class RecurrentPair:
    context: Context
    levels: tuple[Level, Level]
    partners: dict[Level, Level]  # of each of the second side's layers

    @cached_property
    def where(self) -> Where:
        stretches = [level.whole.operations for level in self.levels]
        return where_of(self.context, stretches, (level.name for level in self.levels))

    def explain(self, worst: Measure) -> Account | None:
        (first, second), context = self.levels, self.context
        if not (first.stack.runs and second.stack.runs):
            return None
        a, b = first.run, second.run
        if self.is_another_layer(worst):
            return Account(inputs_agree=False)
        found = self.compare_options(worst)
        for cause, measure in weight_causes(context, first, second):
            context.add("weights", self.where, cause, measure)
            found = True
        swapped = is_swapped(a.x, b.x)
        if swapped:
            report_batch_first(context, (first.whole, second.whole), self.where, worst)
        elif len(a.x) == len(b.x):
            found |= self.compare_padding(worst)
        if not (found or swapped):
            return None
        account = Account(inputs_agree=swapped or self.inputs_agree(), rearranges=swapped)
        others = [self.partners.get(Level(second.stack, n)) for n in range(len(second.stack.runs))]
        if all(other and other.stack.runs for other in others):
            account.changes = second.stack.changes([o.run for o in others if o], swapped)
        return account

    def inputs_agree(self) -> bool:
        a, b = (level.run for level in self.levels)
        if len(a.x) != len(b.x):
            return False
        steps = min(a.x.shape[1], b.x.shape[1])
        shared = a.real[:, :steps] & b.real[:, :steps]
        is_same = are_equal(a.x[:, :steps][shared], b.x[:, :steps][shared])
        return is_same or all(map(self.follows_another, self.levels))

    def follows_another(self, level: Level) -> bool:
        recording, earlier = level.whole.replay.recording, [*self.partners, *self.partners.values()]
        maker = recording.maker.get(recording.unmoved(level.whole.sources[0]))
        return level.depth > 0 or any(maker in other.whole.operations for other in earlier)

    def is_another_layer(self, worst: Measure) -> bool:
        a, b = (level.run.layer for level in self.levels)
        if (a.kind, a.recurrent_weight.shape) == (b.kind, b.recurrent_weight.shape):
            return False
        first, second = self.context.titles
        text = f"{first} has {described(a)} here, and {second} {described(b)}"
        code = "different-size" if a.kind == b.kind else "different-layer"
        fix = f"{described(a)}  # in place of {self.where.names[1]}"
        self.context.add("forward", self.where, Cause(code, text, fix), worst)
        return True

    def compare_options(self, worst: Measure) -> bool:
        (a, b), (first, second) = (level.run.layer for level in self.levels), self.context.titles
        if isinstance(a, ref.RNN) and isinstance(b, ref.RNN) and a.activation != b.activation:
            text = f"the activation is {a.activation} in {first}, and {b.activation} in {second}"
            name = "nonlinearity" if self.context.framework(1) == "torch" else "activation"
            self.add_edit(Cause("activation", text, ""), worst, 1, {name: a.activation})
            return True
        if isinstance(a, ref.GRU) and isinstance(b, ref.GRU) and a.reset_after != b.reset_after:
            after, before = (first, second) if a.reset_after else (second, first)
            text = (
                f"the reset gate acts after the product with the recurrent weight in {after}, and "
                f"before it in {before} (reset_after=False). PyTorch's GRU always does the former"
            )
            side = 0 if self.context.framework(1) == "torch" else 1  # which has no such setting
            wanted = {"reset_after": (b, a)[side].reset_after}
            self.add_edit(Cause("gru-reset-after", text, ""), worst, side, wanted)
            return True
        return False

    def add_edit(self, cause: Cause, worst: Measure, side: int, settings: Spec) -> None:
        context, whole = self.context, self.levels[side].whole
        inner = whole.call.inner
        if len(inner) == 2:  # a wrapper, around the layer that has the settings
            edit = Edit(side, "", inner[0], settings=settings | {"name": None})
            text = written(context.findings.sides[side], [edit]).text
            settings = {"layer": ports.spelling.Source(text)}
        context.add_edit("forward", self.where, cause, worst, whole.edit(side, **settings))

    def matters(self, options: list[Spec]) -> bool:
        """Whether the output of either side would change with its layer's options changed so."""
        for level, own in zip(self.levels, options, strict=True):
            runs, (layer, x) = list(level.stack.runs or ()), level.run
            runs[level.depth] = Run(changed(layer, **own), x)
            whole = level.whole
            if reaches_the_output(whole.replay, whole.values, level.stack.changes(runs)):
                return True
        return False

    def compare_padding(self, worst: Measure) -> bool:
        a, b = (level.run for level in self.levels)
        steps = max(a.x.shape[1], b.x.shape[1])
        reals = [with_steps(run.real, steps) for run in (a, b)]
        if not np.array_equal(reals[0], reals[1]):
            swapped = [{"real": reals[1][:, : a.x.shape[1]]}, {"real": reals[0][:, : b.x.shape[1]]}]
            if self.matters(swapped):
                self.report_masks(reals, worst)
                return True
        elif not reals[0].all() and a.layer.padded_output != b.layer.padded_output:
            outputs = [{"padded_output": run.layer.padded_output} for run in (b, a)]
            if self.matters(outputs):
                self.report_padded_output(a.layer.padded_output == "zeros", worst)
                return True
        return False

    def report_masks(self, reals: list[ref.Array], worst: Measure) -> None:
        context, second, name = self.context, self.levels[1].whole, self.levels[1].whole.call.name
        if not any(real.all() for real in reals):
            counts = [real.sum(axis=1).tolist()[:8] for real in reals]
            text = (
                f"the two pass over different steps as padding: {context.titles[0]} reads "
                f"{counts[0]} steps of the sequences, and {context.titles[1]} {counts[1]}"
            )
            if np.array_equal(reals[0], ~reals[1]):
                text = "the masks are each other's opposite: in Keras, True marks a real step"
                cause = Cause("mask-meaning", text, f"mask = ~mask  # before {name}")
            else:
                fix = f"work out the mask or the lengths as the other side does  # for {name}"
                cause = Cause("padding-mask", text, fix)
            context.add("forward", self.where, cause, worst)
            return
        is_wanted = not reals[0].all()
        skips, reads = context.titles if is_wanted else context.titles[::-1]
        text = (
            f"{skips} passes over the padding, and {reads} runs through it as if it were data. "
            "Keras passes over what a mask hides, and PyTorch only what packing leaves out"
        )
        cause = Cause("padding-mask", text, "")
        if context.framework(1) == "reference":
            context.add_edit("forward", self.where, cause, worst, second.edit(1, masked=is_wanted))
        elif context.framework(1) == "torch":
            fix = f"{PACK.format(second.call.options['batch_first'])}  # before {name}"
            fix = fix if is_wanted else f"x  # in place of the packed sequence that {name} takes"
            context.add("forward", self.where, cause._replace(fix=fix), worst)
        elif edit := self.masking_edit(reals[0], is_wanted):
            context.add_edit("forward", self.where, cause, worst, edit)
        else:
            mask = "keras.ops.arange(x.shape[1]) < lengths[:, None]"
            mask = mask if is_wanted else "keras.ops.ones_like(x[..., 0], 'bool')"
            fix = f"mask={mask}  # in the call of {name}"
            context.add("forward", self.where, cause._replace(fix=fix), worst)

    def masking_edit(self, wanted: ref.Array, is_wanted: bool) -> Edit | None:
        """Of the Keras embedding before the layer, if its ids of 0 are the padding."""
        whole = self.levels[1].whole
        replay = whole.replay
        before = replay.recording.stretch(whole.sources, lambda _: False)
        for call in dict.fromkeys(operation.place.call for operation in before):
            if getattr(call.layer, "mask_zero", is_wanted) != is_wanted and call.x is not None:
                padding = wanted if is_wanted else self.levels[1].run.real
                if np.array_equal(replay[call.x] != 0, padding):
                    return Edit(1, call.name, call.layer, settings={"mask_zero": is_wanted})
        return None

    def report_padded_output(self, wants_zeros: bool, worst: Measure) -> None:
        context = self.context
        zeros, repeats = context.titles if wants_zeros else context.titles[::-1]
        text = f"at the padding, {zeros} gives zeros and {repeats} repeats the last real output"
        cause = Cause("padded-output", text, "")
        if context.framework(1) == "torch":
            fix = f"{REPEAT}  # after pad_packed_sequence, with the batch first"
            context.add("forward", self.where, cause._replace(fix=fix), worst)
        elif context.framework(1) == "reference":
            self.add_edit(
                cause, worst, 1, {"padded_output": "zeros" if wants_zeros else "previous"}
            )
        else:
            self.add_edit(cause, worst, 1, {"zero_output_for_mask": wants_zeros})


def described(layer: ref.Recurrent) -> str:
    kind = f"bidirectional {layer.kind}" if layer.bidirectional else layer.kind
    return f"a layer of {layer.recurrent_weight.shape[-1]} {kind} units"
