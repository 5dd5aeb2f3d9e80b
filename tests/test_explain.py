"""`explain`: its names, its layout, and that what it shows is what runs."""

import ast
import functools
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from running import in_process

from gradparity import conventions, reference
from gradparity.cli import main
from gradparity.errors import BadInput
from gradparity.explain import equivalents, topics
from gradparity.explain.differences import Difference
from gradparity.explain.examples import example
from gradparity.explain.live import SIDES, ask, run_program
from gradparity.explain.page import Listings, Page, render
from gradparity.explain.pages import page_of
from gradparity.explain.piece import difference
from gradparity.explain.wrap import wrap_code
from gradparity.pieces import KINDS
from gradparity.siblings import load_port

pytestmark = pytest.mark.filterwarnings(
    "ignore:Implicit dimension choice for softmax", "ignore:reduction. 'mean' divides"
)

ROOT = Path(__file__).parents[1]
TOPICS = [*topics.GUIDES, *KINDS]


@functools.cache
def page(topic):
    return page_of(topic, in_process)


def text(topic, width=100):
    return render(page(topic).blocks, width)


def listings(topic):
    return [
        x for block in page(topic).blocks if isinstance(block, Listings) for x in block.listings
    ]


def command(*words, python=()):
    environment = {name: value for name, value in os.environ.items() if name != "COLUMNS"}
    arguments = [sys.executable, *python, str(ROOT / "compare.py"), "explain", *words]
    return subprocess.run(arguments, capture_output=True, text=True, env=environment, timeout=120)


def test_the_list_has_every_topic(capsys):
    assert main(["explain"]) == 0
    first_words = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line}
    assert first_words >= set(TOPICS)


@pytest.mark.parametrize(
    ("name", "topic"),
    {
        "nn.Linear": "dense",
        "torch.nn.Linear(2, 3)": "dense",
        "DENSE": "dense",
        "BatchNorm2d": "batch_norm",
        "batch norm": "batch_norm",
        "mse": "squared_error",
        "F.mse_loss": "squared_error",
        "nn.L1Loss": "absolute_error",
        "nn.BCEWithLogitsLoss": "binary_cross_entropy",
        "sparse_categorical_crossentropy": "cross_entropy",
        "F.relu": "relu",
        "keras.layers.Conv2D": "conv2d",
        "MaxPooling2D": "max_pool2d",
        "swish": "silu",
        "nn.LSTM": "lstm",
        "SimpleRNN": "rnn",
        "nn.MultiheadAttention": "self_attention",
        "keras.layers.MultiHeadAttention": "self_attention",
        "ConvTranspose2d": "conv_transpose2d",
        "nn.KLDivLoss": "kl_divergence",
        "torch.optim.AdamW": "adamw",
        "tf.GradientTape": "backward",
        "training_step": "training-step",
        "OR": "or",
    }.items(),
)
def test_known_names(name, topic):
    assert topics.find(name) == topic


def test_no_name_is_taken_by_another_topic():
    for topic in TOPICS:
        for name in [topic, *topics.ALIASES.get(topic, "").split()]:
            assert topics.find(name) == topic
    assert topics.ALIASES.keys() <= set(TOPICS)


@pytest.mark.parametrize(
    ("name", "hint"),
    [("sigmod", "'sigmoid'"), ("Linaer", "'dense'"), ("norm", "'batch_norm'"), ("?", "lists them")],
)
def test_unknown_names_get_a_hint(name, hint):
    with pytest.raises(BadInput, match=hint):
        topics.find(name)


@pytest.mark.parametrize("words", [["sigmod"], ["a\nb\x1b[2J" * 99], ["relu", "--markdown"]])
def test_a_refusal_is_one_line(words, capsys):
    assert main(["explain", *words]) == 2
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and err.strip().isprintable() and len(err) < 150


@pytest.mark.parametrize("words", [[], ["sigmod"]])
def test_listing_and_refusing_start_no_framework(words):
    lines = command(*words, python=["-X", "importtime"]).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "numpy" in imported
    assert not imported & {"torch", "tensorflow", "keras", "harness.workers"}


def test_the_command_keeps_the_frameworks_in_workers():
    done = command("BatchNorm2d", python=["-X", "importtime"])
    assert (done.returncode, done.stdout.strip()) == (0, text("batch_norm"))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"torch", "tensorflow", "keras"}


@pytest.mark.parametrize("topic", TOPICS)
def test_every_page_agrees_and_fits(topic):
    assert page(topic).agrees and "AGREE:" in text(topic)
    for width in (20, 60, 80, 100, 200):
        assert max(map(len, text(topic, width).splitlines())) <= width


@pytest.mark.parametrize("kind", KINDS)
def test_a_piece_shows_its_formulas_and_conventions(kind):
    shown = text(kind, 200)
    assert topics.formulas(kind) and all(formula in shown for formula in topics.formulas(kind))
    assert all(convention.title in shown for convention in conventions.of(example(kind).piece))


@pytest.mark.parametrize("kind", KINDS)
def test_the_code_is_taken_from_the_file_that_it_names(kind):
    assert len(listings(kind)) == 3
    for listing in listings(kind):
        paths = listing.title.partition(": ")[2].split(", ")
        source = [line for path in paths for line in (ROOT / path).read_text().splitlines()]
        assert "def " in listing.code and set(listing.code.splitlines()) <= set(source)


@pytest.mark.parametrize("topic", TOPICS)
def test_folded_code_means_the_same(topic):
    def meaning(code):
        return ast.dump(ast.parse(code)).replace("\\n", "").replace(" ", "")

    for listing in listings(topic):
        for width in (58, 78):
            folded = wrap_code(listing.code, width)
            assert max(map(len, folded)) <= width
            assert meaning("\n".join(folded)) == meaning(listing.code)


def test_code_is_side_by_side_only_where_it_fits():
    def titles_on_one_line(width):
        lines = text("dense", width).splitlines()
        return max(line.count(".py") for line in lines)

    assert [titles_on_one_line(width) for width in (80, 140, 200)] == [1, 2, 3]


def test_or_puts_the_articles_numbers_into_the_formulas():
    for line in (
        "z1[0] = 0.2 * 0 + 0.3 * 1 = 0.3",
        "E = (0.7340 - 1)^2 + (0.6847 - 0)^2 = 0.5396",
        "d2[0] = (-0.5320) * 0.7340 * (1 - 0.7340) = -0.1039",
        "new W1[0,1] = 0.3 - 1 * 0.0277 = 0.2723",
        "E = (0.7462 - 1)^2 + (0.6359 - 0)^2 = 0.4688",
    ):
        assert line in text("or")
    assert text("or").count("0.4688120378") == text("or").count("after: error 0.4688") == 3


def test_every_worked_line_of_or_adds_up():
    worked = [line.split(" = ") for line in text("or").splitlines() if line.count(" = ") == 2]
    worked = [parts for parts in worked if "np." not in parts[1] and "#" not in parts[0]]
    assert len(worked) == 42
    for _, formula, result in worked:
        value = eval(formula.replace("^", "**"), {"exp": np.exp})
        assert value == pytest.approx(float(result), abs=2e-4)


@pytest.mark.parametrize("topic", ["backward", "training-step"])
def test_the_programs_print_the_judged_losses(topic):
    judged = [line.split()[-1] for line in text(topic).splitlines() if line.startswith("  loss ")]
    losses = [f"{float(value):.4f}" for value in judged if value.replace(".", "").isdigit()]
    for printed in ask(in_process, run_program, topic.replace("-", "_")).values():
        assert [line.split()[-1] for line in printed.splitlines() if "loss" in line] == losses


def test_weights_measures_each_frameworks_own_layout():
    shapes = [line for line in text("weights").splitlines() if "weight's shape" in line]
    assert shapes[0].split("   ")[-1] == "(100, 50)" and shapes[1].endswith("(3, 5, 8, 16)")
    assert "TensorFlow  y = [[1, 2]]" in text("weights")


def test_a_wrong_port_is_shown_and_judged(monkeypatch):
    activations = load_port("torch", "activations")
    monkeypatch.setattr(activations, "sigmoid", activations.tanh)
    wrong = page_of("sigmoid", in_process)
    shown = render(wrong.blocks, 100)
    assert not wrong.agrees and "DISAGREE: on PyTorch" in shown
    assert f"PyTorch     [[{np.tanh(-2):.5g}" in shown


def test_a_convention_that_no_longer_holds_is_flagged():
    [stated] = conventions.of(reference.LeakyReLU())
    stale = replace(stated, keras=replace(stated.keras, options={"slope": 0.2}))
    blocks = list(difference(Difference.measure(in_process, stale), "leaky_relu"))
    assert not Page(blocks).agrees and "does not do as stated" in render(blocks, 100)


def test_a_new_activation_needs_no_edit(monkeypatch):
    monkeypatch.setitem(reference.LAYERS, "softsign", None)  # so that it is taken out again

    @dataclass(eq=False)
    class Softsign(reference.Activation):
        """Squashes gently.

        y = x / (1 + |x|)
        """

        kind = "softsign"

        def forward(self, x):
            return x / (1 + np.abs(x))

        def backward(self, x, y, dy):
            return dy / np.square(1 + np.abs(x))

    monkeypatch.setitem(KINDS, "softsign", Softsign)
    assert "softsign" in topics.groups()["Activations"]
    assert topics.find("nn.Softsign") == "softsign"
    assert topics.formulas("softsign") == ["y = x / (1 + |x|)"]
    trial = example("softsign")
    lines = {"torch": "nn.Softsign()", "tensorflow": "keras.layers.Activation('softsign')"}
    assert all(trial.gives(trial.run(side, lines[side])) for side in SIDES[1:])


def test_the_table_of_equivalents_is_current():
    stored = (ROOT / "docs" / "equivalents.md").read_text(encoding="utf-8")
    advice = "run: python compare.py explain --markdown > docs/equivalents.md"
    assert stored == equivalents.markdown(in_process) + "\n", advice
