"""The pages about a whole network: `backward`, `training-step` and `weights`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..cases.case import Case
from ..cases.read import parse_case
from ..names import TITLES
from ..pieces import layer_spec
from ..run.comparison import History
from ..siblings import load_port
from ..siblings import reference as ref
from ..spelling import code_for
from .live import SIDES, Runner, ask, run_trial
from .page import Block, Formulas, Grid, Heading, Labelled, Listings, Text, numbers
from .sections import compare, compared, judgement, programs, title
from .source import function_source
from .trial import Trial

Row = tuple[str, str, str, str]  # a thing to do, then how each side does it
HABITS: dict[str, list[Row]] = {
    "backward": [
        ("Record", "keep each layer's input", "requires_grad=True", "with tf.GradientTape()"),
        ("Differentiate", "network.backward(...)", "loss.backward()", "tape.gradient(loss, w)"),
        ("The gradient is", "returned", "added to w.grad", "returned"),
        ("At an input", "layer.backward(x, y, dy)", "x.requires_grad_()", "tape.watch(x)"),
    ],
    "training-step": [
        ("Training mode", "training=True", "model.train()", "training=True"),
        ("Old gradients", "are not kept", "optimizer.zero_grad()", "are not kept"),
        ("The loss", "loss.forward(y, t)", "loss_fn(y, t)", "loss_fn(t, y)"),
        ("The update", "network.update(...)", "optimizer.step()", "optimizer.apply(g, w)"),
    ],
    "weights": [
        ("Dense weight", "[out, in]", "[out, in]", "[in, out]"),
        ("Conv2d weight", "[out, in, h, w]", "[out, in, h, w]", "[h, w, in, out]"),
        ("Images", "[n, channel, h, w]", "[n, channel, h, w]", "[n, h, w, channel]"),
    ],
}
FRESH = {  # a layer whose sizes all differ, so that its layout shows, and the shape of its input
    "100 inputs to 50 neurons": (ref.Dense(np.zeros((50, 100)), np.zeros(50)), (1, 100)),
    "8 channels to 16, with a 3 x 5 kernel": (
        ref.Conv2d(np.zeros((16, 8, 3, 5)), np.zeros(16)),
        (1, 8, 9, 9),
    ),
}


def habits(topic: str) -> Grid:
    return Grid([TITLES[side] for side in SIDES], HABITS[topic])


def neuron(steps: int) -> Case:
    """The network of the `backward` and `training_step` programs."""
    document = {
        "layers": [{"kind": "dense", "weight": [[0.5, -0.1]], "bias": False}, {"kind": "sigmoid"}],
        "loss": {"kind": "squared_error", "reduction": "mean"},
        "optimizer": {"kind": "sgd", "lr": 0.5},
        "data": {"x": [[1, 2]], "y": [[1]]},
        "training": {"epochs": steps},
    }
    return parse_case(document, "one neuron")


def backward_page(runner: Runner, program: str) -> Iterator[Block]:
    def gradients(side: History) -> dict[str, Any]:
        assert side.first
        record = side.first.record
        _, dz, dy = (np.squeeze(np.asarray(delta)) for delta in record["deltas"])
        dw = {f"dw[0,{i}]": g for i, g in enumerate(record["gradients"][0, "weight"][0])}
        return {"loss": record["loss"], "dy": dy, "dz": dz, **dw}

    yield from title("backward")
    yield Heading("The formula")
    yield Formulas(["dx = dy * (the slope of y in x)", "dw = dy * (the slope of y in w)"])
    yield Text(
        "This is the chain rule, for a layer with input x, weights w and output y. A d before a "
        "name means the derivative of the loss with respect to it. The last layer gets its dy from "
        "the loss, and each layer's dx is the dy of the layer before. From scratch, every slope is "
        "written by hand. A framework records the forward pass, and knows each operation's slope."
    )
    yield habits("backward")
    yield Heading("One sigmoid neuron")
    yield from programs(runner, "backward")
    yield Heading("Each link of that chain, run live in float64")
    run = compare(runner, neuron(1))
    yield from compared(run, map(gradients, run.sides.values()))
    yield Heading("From scratch, for any chain of layers")
    yield Listings([function_source("reference/network.py", ref.Network.backward)])
    yield Text(f"Next: {program} explain training-step", indented=False)


def training_page(runner: Runner, program: str) -> Iterator[Block]:
    def progress(side: History) -> dict[str, Any]:
        assert side.last
        steps, weights = range(1, side.last.step + 1), side.last.after["arrays"][0]["weight"]
        losses = {f"loss at step {t}": side.evaluations[t - 1].loss for t in steps}
        return losses | {f"final w[0,{i}]": w for i, w in enumerate(weights[0])}

    yield from title("training-step")
    yield Heading("The formula")
    yield Formulas(["y = network(x)", "E = loss(y, t)", "g = dE/dw", "w = w - lr * g"])
    yield Text(
        "x is a batch, t its target, w any weight and lr the learning rate. Every gradient is "
        "taken before any weight moves. Other optimizers change only the last line."
    )
    yield habits("training-step")
    yield Heading("Three steps on one sigmoid neuron")
    yield from programs(runner, "training_step")
    yield Heading("The same steps, run live in float64")
    run = compare(runner, neuron(3))
    yield from compared(run, map(progress, run.sides.values()))
    yield Heading("From scratch, for any network")
    yield Listings([function_source("reference/network.py", ref.Network.step, ref.Network.update)])
    yield Text(f"Next: {program} explain sgd, or {program} explain adam", indented=False)


def fresh(side: str, layer: ref.Dense, shape: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    """The line that makes a new layer, and the arrays that it starts with."""
    if side == "reference":
        weight, bias = ref.INITIALIZERS["uniform"](layer.weight.shape, np.random.default_rng(0))
        code = f"gradparity.reference.INITIALIZERS['uniform']({layer.weight.shape}, rng)"
        yield code, {"weight": weight, "bias": bias}
    else:
        code = code_for(layer, side, "float32", np.empty(shape)).text
        yield code, load_port(side, "probe").fresh(code, {}, layer_spec(layer, shape))


def weights_page(runner: Runner, program: str) -> Iterator[Block]:
    yield from title("weights")
    yield Heading("Layouts")
    yield habits("weights")
    yield Text("So a PyTorch weight w goes into Keras transposed:")
    yield Formulas(["dense: kernel = w.T", "conv2d: kernel = w.transpose(2, 3, 1, 0)"])
    yield Text("A dense layer after a Flatten needs its inputs reordered too.", joined=True)
    yield Text(f"See it run: {program} explain flatten")
    yield Heading("Loading the same weights")
    yield from programs(runner, "weights")
    yield Heading("If the transpose is forgotten")
    yield from transposed(runner)

    yield Heading("What a new layer starts with, measured live")
    yield Formulas(
        [
            f"{TITLES['torch']}: weight and bias uniform within 1 / sqrt(inputs) of zero",
            f"{TITLES['tensorflow']}: weight uniform within sqrt(6 / (inputs + outputs)) of zero, "
            "and bias zero",
        ]
    )
    yield Text(
        "In a convolution, both counts are multiplied by the kernel's area. The reference takes "
        "its arrays as given, and can draw them either way."
    )
    for name, (layer, shape) in FRESH.items():
        made = ask(runner, fresh, layer, shape)
        yield Text(f"{layer.kind}: {name}", style="bold", joined=True)
        yield Labelled([(TITLES[side], code) for side, (code, _) in made.items()])
        columns = [described(**arrays) for _, arrays in made.values()]
        rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
        yield Grid([TITLES[side] for side in made], rows)
    yield Text(
        "No seed makes two frameworks draw the same numbers. To compare them, copy the weights."
    )
    draws = ref.INITIALIZERS["uniform"], ref.INITIALIZERS["glorot"]
    yield Listings([function_source("reference/initializers.py", *draws)])


def described(weight: ref.Array, bias: ref.Array) -> dict[str, str]:
    return {
        "weight's shape": str(weight.shape),
        "largest |weight|": numbers(np.abs(weight).max(), 3),
        "std of weight": numbers(weight.std(), 3),
        "largest |bias|": numbers(np.abs(bias).max(), 3),
    }


def transposed(runner: Runner) -> Iterator[Block]:
    w, x = np.array([[1.0, 2.0], [3.0, 4.0]]), [[1, 0]]
    right = Trial(ref.Dense(w), x, only="output")
    # The port transposes what it loads, so this leaves w itself in Keras' kernel.
    wrong = Trial(ref.Dense(w.T), x, only="output")
    results = ask(runner, run_trial, right)
    mistaken = ask(runner, run_trial, wrong)["tensorflow"]
    yield Text("Keras takes w as it is too, with no error, since a square matrix fits either way:")
    rows = [(TITLES[side], f"y = {numbers(own['output'])}") for side, own in results.items()]
    yield Labelled([rows[1], (TITLES["tensorflow"], f"y = {numbers(mistaken['output'])}")])
    yield Text("With w.T in Keras, as in the program above:")
    yield Labelled(rows)
    yield from judgement([right.judge(side, own) for side, own in results.items()])
