"""Why two sides' attention differs."""

import math
from dataclasses import dataclass
from functools import cached_property

from ...judge.findings import Cause
from ...judge.measure import Measure
from ..context import Context
from ..findings import Where
from ..weights import same_numbers
from .batch_first import report_batch_first
from .norm_position import norm_position
from .probabilities import Attending, attendings
from .projections import arrays_of, inputs_of, is_as_read, output, weight_causes
from .scores import Two, mask_causes, scale_cause, scores_factor
from .whole import Account, Comparison, Whole, are_equal, is_swapped, paired, where_of


def attention_comparisons(context: Context) -> list[Comparison]:
    first, second = map(attendings, context.replays)
    found = []
    for a, b in paired(first, second, have_the_same_weights):
        pair = AttentionPair(context, (a, b))
        found.append(Comparison({*a.operations, *b.operations}, pair.explain))
        found += norm_position(context, (a, b), pair.where)
    return found


def have_the_same_weights(a: Attending, b: Attending) -> bool:
    if not (a.whole and b.whole):
        return False
    return same_numbers(arrays_of(a.whole)["output_weight"], arrays_of(b.whole)["output_weight"])


@dataclass
class AttentionPair:
    context: Context
    pair: Two

    @cached_property
    def where(self) -> Where:
        stretches = [each.operations for each in self.pair]
        return where_of(self.context, stretches, (each.name for each in self.pair))

    def explain(self, worst: Measure) -> Account | None:
        a, b = self.pair
        if a.whole and b.whole:
            if is_as_read(a) and is_as_read(b):
                return self.compare_layers(a.whole, b.whole, worst)
            return None
        if a.p.shape != b.p.shape:
            return None
        factor = scores_factor(self.pair)
        if not (self.compare_masks(worst) | self.compare_scales(factor, worst)):
            return None
        return Account(b.changes(a.p), inputs_agree=factor is not None)

    def compare_masks(self, worst: Measure) -> bool:
        causes = list(mask_causes(self.context, self.pair))
        for cause in causes:
            self.context.add("forward", self.where, cause, worst)
        return bool(causes)

    def compare_scales(self, factor: float | None, worst: Measure) -> bool:
        if factor is None or math.isclose(factor, 1, rel_tol=1e-6):
            return False
        cause, side = scale_cause(self.context, self.pair, factor)
        self.context.add("forward", self.where, cause, worst, side)
        return True

    def compare_layers(self, first: Whole, second: Whole, worst: Measure) -> Account | None:
        context, (a, b) = self.context, self.pair
        causes = list(weight_causes(context, first, second))
        for cause, measure in causes:
            context.add("weights", self.where, cause, measure)
        found = bool(causes) | self.compare_heads(first, second, worst)
        inputs = list(zip(inputs_of(first), inputs_of(second), strict=True))
        swapped = all(is_swapped(*two) for two in inputs)
        if swapped:
            report_batch_first(context, (first, second), self.where, worst)
        are_comparable = a.p.shape == b.p.shape and not swapped
        if are_comparable:
            found |= self.compare_masks(worst)
            if not causes and (first.call.spec or second.call.spec):  # only they have a setting
                found |= self.compare_scales(scores_factor(self.pair), worst)
        if not (found or swapped):
            return None
        y = output(first, arrays_of(first), a.p)
        own = output(second, arrays_of(second), b.p)
        return Account(
            second.changes([own], [y.swapaxes(0, 1) if swapped else y]),
            (swapped or all(are_equal(*two) for two in inputs))
            and (are_comparable or bool(a.visible.all() and b.visible.all())),
            swapped,
        )

    def compare_heads(self, first: Whole, second: Whole, worst: Measure) -> bool:
        context = self.context
        wanted, own = (whole.call.options["heads"] for whole in (first, second))
        size, own_size = (len(arrays_of(w)["query_weight"]) for w in (first, second))
        if (wanted, size) == (own, own_size):
            return False
        text = (
            f"{context.titles[0]} has {wanted} heads of {size // wanted}, and {context.titles[1]} "
            f"{own} of {own_size // own}. Keras' key_dim is the size of one head"
        )
        settings = {
            "torch": {"num_heads": wanted},
            "tensorflow": {"num_heads": wanted, "key_dim": size // wanted, "value_dim": None},
            "reference": {"heads": wanted},
        }[context.framework(1)]
        edit = second.edit(1, **settings)
        context.add_edit("forward", self.where, Cause("heads", text, ""), worst, edit)
        return True
