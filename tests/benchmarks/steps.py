"""Training steps of the 784-100-10 network at batch 1, set up for `timing.Call`."""

import by_hand
import numpy as np

from gradparity.cases.read import read_case
from gradparity.run.plan import Plan
from gradparity.run.play import build


def digits_plan(steps):
    case = read_case("digits")
    case.training.epochs = steps // len(case.data)
    return Plan(case, "float64")


def ours(side, steps):
    plan = digits_plan(steps)
    port, chunks = build(side, plan), list(plan.batches(0, plan.steps))

    def work():
        for batches in chunks:
            port.train(batches)
        port.state()  # waits for the last step

    return work


def baseline(loop, steps):
    """The same weights and data, in one of the hand-written loops."""
    plan = digits_plan(steps)
    layers = [(layer.weight, layer.bias) for layer in plan.case.layers if layer.parameters]
    train, _ = getattr(by_hand, loop)(layers, plan.case.optimizer.lr)
    xs, ys = (np.concatenate([b[key] for b in plan.batches(0, plan.steps)]) for key in "xy")
    return lambda: train(xs, ys)
