"""Examples that are a few lines of code and not one piece, run live."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from ..conventions import Convention
from ..names import PORTS, TITLES
from ..siblings import load_port
from ..siblings import reference as ref
from .differences import OTHER
from .live import Runner, ask
from .page import Block, Labelled, Text, numbers
from .sections import by_side

MARGIN = max(len(TITLES[side]) for side in PORTS)
BLOCK = {  # a residual block whose branch is a tanh, forward and backward
    "reference": "ref = gradparity.reference\n"
    "network = ref.Network([ref.Residual([ref.Tanh()])])\n"
    "_, branch, y = network.forward(x)\n"
    "dy = np.ones_like(y)\n"
    "dx = network.layers[0].backward(x, branch, dy) + dy",
    "torch": "y = nn.Tanh()(x.requires_grad_()) + x\ny.sum().backward()\ndx = x.grad",
    "tensorflow": "with tf.GradientTape() as tape:\n"
    "    tape.watch(x)\n"
    '    y = keras.layers.Add()([keras.layers.Activation("tanh")(x), x])\n'
    "dx = tape.gradient(y, x)",
}


def run(side: str, code: str, x: Any) -> dict[str, ref.Array]:
    """What the lines leave in y, and perhaps in dx."""
    names = {"np": np, "functools": functools, "x": np.asarray(x, np.float32)}
    if side != "reference":
        return dict(load_port(side, "probe").snippet(code, names))
    names["gradparity"] = import_module("..", __package__)
    exec(code, names)
    return {name: np.asarray(names[name]) for name in ("y", "dx")}


def are_equal(got: ref.Array, expected: Any) -> bool:
    """Within a few roundings of float32. These examples are short, and their numbers near 1."""
    return got.shape == np.shape(expected) and np.allclose(got, expected, rtol=1e-6, atol=1e-6)


def run_block(side: str, x: Any) -> Iterator[dict[str, ref.Array]]:
    yield run(side, BLOCK[side], x)


def residual_block(runner: Runner, x: Any) -> Iterator[Block]:
    results = ask(runner, run_block, x)
    yield Labelled([("x", numbers(x)), *((TITLES[side], code) for side, code in BLOCK.items())])
    yield by_side(results)
    expected = results["reference"]
    if all(are_equal(own[name], expected[name]) for own in results.values() for name in own):
        yield Text("AGREE: all within rounding.", style="good")
    else:
        yield Text("DISAGREE: the three give different numbers.", style="bad")


def attempt(side: str, convention: Convention) -> Iterator[list[ref.Array]]:
    """y from a side's lines, and then from its edited lines if it has an edit."""
    way = convention.way(side)
    codes = [way.code, way.edited()] if way.edit else [way.code]
    yield [] if side == "reference" else [run(side, code, convention.x)["y"] for code in codes]


@dataclass
class Snippets:
    """A convention's lines on each side, and what they gave."""

    convention: Convention
    results: dict[str, list[ref.Array]]

    @classmethod
    def measure(cls, runner: Runner, convention: Convention) -> "Snippets":
        return cls(convention, ask(runner, attempt, convention))

    def as_stated(self, side: str) -> bool:
        y, way = self.results[side][0], self.convention.way
        return are_equal(y, way(side).gives) and not are_equal(y, way(OTHER[side]).gives)

    def mended(self, side: str) -> bool:
        return are_equal(self.results[side][-1], self.results[OTHER[side]][0])

    def edited_sides(self) -> list[str]:
        return [side for side in PORTS if self.convention.way(side).edit]

    def new_lines(self, side: str) -> list[str]:
        way = self.convention.way(side)
        return [line for line in way.edited().splitlines() if line not in way.code.splitlines()]

    def blocks(self) -> Iterator[Block]:
        def ran(side: str, code: str, y: ref.Array) -> tuple[str, str]:
            return TITLES[side], f"{code}\n-> y = " + numbers(y).replace("\n", "\n       ")

        convention = self.convention
        yield Text(convention.note)
        rows = [ran(side, convention.way(side).code, self.results[side][0]) for side in PORTS]
        yield Labelled([("x", numbers(np.asarray(convention.x))), *rows], margin=MARGIN)
        for side in PORTS:
            if not self.as_stated(side):
                text = f"DISAGREE: this version of {TITLES[side]} does not do as stated."
                yield Text(text, style="bad")
        for side in self.edited_sides():
            yield Text(f"To make them agree, give the {TITLES[side]} side this line:", joined=True)
            change = ran(side, "\n".join(self.new_lines(side)), self.results[side][-1])
            yield Labelled([change], margin=MARGIN, joined=True)
            word, style = ("AGREES", "good") if self.mended(side) else ("DISAGREES", "bad")
            verdict = "", f"{word} with {TITLES[OTHER[side]]}'s result above"
            yield Labelled([verdict], code=False, margin=MARGIN, style=style)
