"""The trials of the verdict benchmark: one network, healthy or with a fault, under every judge."""

import gc
import warnings
from functools import partial

import numpy as np
import planting
import torch
from long_sequences import STEPS, draw_long_case
from polygraphy.comparator import CompareFunc, IterationResult
from polygraphy.logger import G_LOGGER

from gradparity import CannotCompare
from gradparity.judge.jitter import is_measured
from gradparity.names import layer_names
from gradparity.run import plan as planning
from gradparity.run.comparison import Comparison
from gradparity.run.plan import Plan
from gradparity.run.play import Evaluated, Stepped, build, follow, play
from gradparity.sweep.draw import draw_case

G_LOGGER.module_severity = G_LOGGER.CRITICAL
warnings.filterwarnings("ignore", "You are using a softmax over axis")  # of size 1, on purpose
gc.freeze()  # so that collections do not walk through both frameworks


def assert_close(got, expected):
    try:
        torch.testing.assert_close(torch.from_numpy(got), torch.from_numpy(expected))
    except AssertionError:
        return False
    return True


def polygraphy(got, expected):
    results = (IterationResult({"all": array}) for array in (got, expected))
    return all(CompareFunc.simple()(*results).values())


RIVALS = {"assert_close": assert_close, "np.allclose": np.allclose, "Polygraphy": polygraphy}


def visible(events):
    """What a user would compare: the outputs, losses, gradients and weights of every step.
    Each rival's default test is elementwise, so one long array is as good as many."""
    arrays = []
    for event in events:
        if isinstance(event, Stepped):
            record = event.record
            arrays += [record["values"][-1], record["loss"]]
            arrays += [g for _, g in sorted(record["gradients"].items())]
            arrays += [a for layer in event.after["arrays"] for _, a in sorted(layer.items())]
        elif isinstance(event, Evaluated):
            arrays += [event.output, event.loss]
    return np.concatenate([np.ravel(array) for array in arrays])


def everything(events):
    """Every number that a side computed."""
    arrays = [visible(events)]
    for event in events:
        if isinstance(event, Stepped):
            gradients = event.record["deltas"] + event.record["input_gradients"]
            arrays += event.record["values"] + [g for g in gradients if g is not None]
        elif isinstance(event, Evaluated):
            arrays += event.values or []
    return np.concatenate([np.ravel(array) for array in arrays])


def judged(plan, side, events, reference, with_reference=False):
    """What each judge makes of one port's run. `blamed` is every operation over its allowance."""
    ours, theirs = visible(events), visible(reference)
    alarms = {n: ours.shape != theirs.shape or not f(ours, theirs) for n, f in RIVALS.items()}
    outcome = {"side": side, "alarms": alarms, "blamed": [], "shares": {}, "note": ""}
    alarms["gradparity"] = False
    try:
        run = Comparison(
            plan, {side: iter(events)} | ({"reference": iter(reference)} if with_reference else {})
        )
    except CannotCompare as error:
        return outcome | {"note": f"no verdict: {error}"}
    usage = run.sides[side].verdict.usage
    alarms["gradparity"] = bool(run.findings)
    shares = {f"{where}: {stage}": used.share for (stage, where), used in usage.items()}
    return outcome | {
        "blamed": [name for name, share in shares.items() if not share <= 1],
        "shares": shares,
        "note": "; ".join(f"step {f.step}, {f.evidence()}" for f in run.findings),
    }


def faults(case, error, scaled):
    """Each operation's name, with the function that plants the error in it."""

    def off(tensor):
        if scaled == "last step" and tensor.ndim == 3:
            factors = np.where(np.arange(STEPS) == STEPS - 1, 1 + error, 1)[:, None]
            return tensor * (tensor.new_tensor(factors) if torch.is_tensor(tensor) else factors)
        return tensor * (1 + error)

    def update(old, new):
        return new + (new - old) * error if scaled == "step" else off(new)

    names, found = layer_names([layer.kind for layer in case.layers]), {}
    for i, layer in enumerate(case.layers):
        for name in layer.trainable() if scaled != "last step" else ():
            plant = partial(planting.in_update, key=(i, name), wrong=update)
            found[f"{names[i]} {name}: update"] = plant
        if scaled == "result" or (scaled == "last step" and is_measured(layer)):
            found[f"{names[i]}: forward"] = partial(planting.in_layer, place=i, forward=off)
            found[f"{names[i]}: backward"] = partial(planting.in_layer, place=i, backward=off)
    if scaled == "result":
        found[f"{case.loss.kind}: loss"] = partial(planting.in_loss, forward=off, backward=off)
    return found


def trials(seed, dtypes, plants, compiled, is_long, ports):
    """The network with this seed: healthy on `ports` in each of `dtypes`, and with each of
    `plants` in one port. The ports take turns."""
    if compiled:
        planning.COMPILE_FROM = 1
    case, victim = (draw_long_case if is_long else draw_case)(seed), ports[seed % len(ports)]
    for dtype in sorted({*dtypes, *(plant[0] for plant in plants)}):
        plan, reference = Plan(case, dtype), list(play("reference", case, dtype))
        about = {"seed": seed, "dtype": dtype, "is_long": is_long}
        healthy = {s: list(play(s, case, dtype)) for s in (ports if dtype in dtypes else [victim])}
        for side in ports if dtype in dtypes else ():
            outcome = judged(plan, side, healthy[side], reference, with_reference=side == victim)
            share = max(outcome.pop("shares").values(), default=0)
            yield outcome | about | {"plant": None, "share": share}
        for _, error, scaled in (plant for plant in plants if plant[0] == dtype):
            choices = faults(case, error, scaled)
            operation = list(choices)[np.random.default_rng([seed, 1, 1]).integers(len(choices))]
            choices[operation](port := build(victim, plan))
            events = list(follow(plan, port))
            outcome = judged(plan, victim, events, reference)
            share = outcome.pop("shares").get(operation, 0)
            yield (
                outcome
                | about
                | {
                    "plant": [dtype, error, scaled],
                    "operation": operation,
                    "share": share,
                    "inert": np.array_equal(everything(events), everything(healthy[victim])),
                }
            )
