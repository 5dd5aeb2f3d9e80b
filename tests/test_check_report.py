"""What a check shows: its marked and folded table, the two models on the page, and progress."""

import ast
import io
import math
import re
import sys
from collections import OrderedDict
from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import torch
from test_page import BARE, Page
from torch import nn

from gradparity import Finding, check, copy_weights
from gradparity.checking import progress
from gradparity.checking.scores import Score
from gradparity.checking.table import Scores
from gradparity.judge.measure import Measure
from gradparity.report.rows import Mark, Row, folded
from gradparity.report.text import render

L = keras.layers
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 4)), RNG.integers(0, 4, 6)


def trained(first, second, reduction="sum_over_batch_size", momentum=0.0, **options):
    torch.manual_seed(0)
    first, second = nn.Sequential(*first()), keras.Sequential([keras.Input((4,)), *second])
    copy_weights(first, second)
    loss = keras.losses.SparseCategoricalCrossentropy(True, reduction=reduction)
    return check(
        (first, nn.CrossEntropyLoss(), torch.optim.SGD(first.parameters(), 0.1)),
        (second, loss, keras.optimizers.SGD(0.1, momentum)),
        X,
        Y,
        **options,
    )


def rows_of(report):
    return [row for section in report.tables[0].sections for row in section.rows]


def marks(report):
    """By each marked row's label, without its element."""
    return {row.cells[0].split(" [")[0]: row.mark for row in rows_of(report) if row.mark}


def layers_of(report):
    return [
        (*([layer.name for layer in side] for side in row.sides), row.mark)
        for row in report.models.layers.rows
    ]


class Block(nn.Module):
    def __init__(self, eps):
        super().__init__()
        self.fc, self.norm, self.act = nn.Linear(4, 4), nn.LayerNorm(4, eps), nn.Tanh()

    def forward(self, x):
        return x + self.act(self.norm(self.fc(x)))


def deep(eps):
    torch.manual_seed(0)
    stages = {f"stage{s}": nn.Sequential(*(Block(eps(s, b)) for b in range(3))) for s in range(4)}
    return nn.Sequential(OrderedDict(stages))


def test_a_loss_that_differs_is_marked_and_shows_no_passing_share():
    report = trained(lambda: [nn.Linear(4, 4)], [L.Dense(4)], reduction="sum", steps=1)
    [line] = (line for line in str(report).splitlines() if line.startswith("loss "))
    _, first, second, _, used, mark = line.split()
    assert float(second) == pytest.approx(6 * float(first))
    assert used.endswith("x") and mark == "DIFFERS"
    for row in rows_of(report):
        is_apart = abs(float(row.cells[1]) - float(row.cells[2])) > 1e-6
        assert is_apart == (row.mark == Mark.FAILS) == (not row.cells[4].endswith("%"))
    assert layers_of(report)[-2][2] == Mark.FAILS


def test_what_differs_only_in_a_later_step_is_in_the_table():
    report = trained(lambda: [nn.Linear(4, 4)], [L.Dense(4)], momentum=0.9, steps=2)
    first, later = report.tables[0].sections
    assert not first.mark and later.title.startswith("Step 2")
    assert [row.mark for row in later.rows] == [Mark.FAILS] * 2


def test_numbers_that_rounding_swamps_show_no_share_and_every_finding_has_a_row():
    scores = Scores(scores=[Score("loss", Measure("loss", 0.02, (), 7.6, 1.2), ("loss", "loss"))])
    [table] = scores.shown(("PyTorch", "Keras"), "Step 1", [FINDING], [])["tables"]
    assert table.rows == [
        ["loss", "1.20000000", "7.60000000", "6e+00", "noise"],
        ["adam-epsilon", "-", "-", "-", "-"],
    ]
    assert [section.mark for section in table.sections] == [Mark.NONE, Mark.FAILS]


class Turned(nn.Module):
    def forward(self, x):
        return {"hidden": x.tanh().T}


def test_a_fault_that_only_moves_numbers_is_marked_among_the_layers():
    assert check(Plain(), Turned(), X[:, :3], training=False).models.layers.mark == Mark.FAILS


def normalised(**options):
    return trained(
        lambda: [nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(4, 4)],
        [
            L.Dense(4, name="fc"),
            L.BatchNormalization(epsilon=1e-5, momentum=0.9, name="bn"),
            L.Flatten(name="flat"),
            L.Dense(4, name="out"),
        ],
        steps=1,
        **options,
    )


def test_allowed_rows_do_not_fail_and_hide_nothing_else():
    variance = "new 1.running_var / bn/moving_variance"
    report = normalised(allow=["running-variance"])
    assert report.agrees and marks(report) == {variance: Mark.ALLOWED}
    assert "DIFFER" not in str(report) and not Page(report._repr_html_()).of_class("gp-over")
    report = normalised(allow=["running-variance"], reduction="sum")
    assert marks(report)[variance] == Mark.ALLOWED and marks(report)["loss"] == Mark.FAILS
    assert layers_of(report)[:4] == [
        (["0 (Linear)"], ["fc (Dense)"], Mark.NONE),
        (["1 (BatchNorm1d)"], ["bn (BatchNormalization)"], Mark.ALLOWED),
        (["2 (Flatten)"], ["flat (Flatten)"], Mark.NONE),
        (["3 (Linear)"], ["out (Dense)"], Mark.NONE),
    ]


def test_a_large_model_is_folded_but_for_its_fault():
    report = check(deep(lambda *_: 1e-5), deep(lambda *at: 0.1 if at == (2, 1) else 1e-5), X)
    text = str(report)
    assert len(report.tables[0].rows) > 90 and len(text.splitlines()) < 60
    assert max(map(len, text.splitlines())) <= 100
    assert re.search(r"^stage0 \(12 rows\) .*%$", text, re.MULTILINE)
    assert re.search(r"^stage2\.0 \(4 rows\) .*%$", text, re.MULTILINE)
    assert re.search(r"^stage2\.1\.norm \[.*x +DIFFERS$", text, re.MULTILINE)
    page = Page(report._repr_html_())
    assert all(row[0] in page.text for row in report.tables[0].rows)
    assert {"open" in given for tag, given in page.tags if tag == "details"} == {True, False}
    assert not page.of_class("gp-bar") and "fix here" in page.text
    links = {given["href"] for tag, given in page.tags if tag == "a"}
    assert links == {f"#{given['id']}" for _, given in page.tags if "id" in given} != set()


def test_one_cause_at_many_places_opens_only_the_first():
    text = str(check(deep(lambda *_: 1e-5), deep(lambda *_: 0.1), X, training=False))
    assert text.count("DIFFERS") == 3  # one row, and the two blocks beside its own
    assert re.search(r"^stage3 \(12 rows\) .*x +3 DIFFER$", text, re.MULTILINE)


class Pooled(nn.Module):
    def forward(self, x):
        return {"hidden": x.tanh(), "pooled": x.exp().sum(1)}


class Plain(nn.Module):
    def forward(self, x):
        return {"hidden": x.tanh()}


def test_a_layer_that_was_not_compared_is_not_shown_as_judged():
    report = check(Pooled(), Plain(), X, training=False)
    assert [layer.is_judged for layer in report.models.layers.layers(0)] == [True, False, False]
    assert [row.is_compared for row in report.models.layers.rows] == [True, False]


def test_a_long_list_without_modules_is_folded_in_runs():
    rows = [Row(path=(str(n),), mark=Mark.FAILS if n == 70 else Mark.NONE) for n in range(200)]
    whole = folded("", rows)
    assert whole.rows == rows
    assert rows[70] in list(whole.visible()) and len(list(whole.visible())) < 16


FINDING = Finding(
    "update",
    "the optimizer",
    "its epsilon",
    "Exact(epsilon=1e-08)",
    "adam-epsilon",
    "Keras",
    effect="the step is 2% smaller",
    stock_fix="Stock(epsilon=3e-07)",
    stock_error="0.1% of the step",
    probe="larger inputs",
)


def test_a_finding_gives_its_code_and_effect_and_then_the_stock_fix_before_the_exact_one():
    report = replace(BARE, findings=[FINDING], next_step="Pass training=False.")
    parts = ["adam-epsilon", "larger inputs", "2% smaller", "Keras", "Stock(", "0.1% of", "Exact("]
    for text in str(report), Page(report._repr_html_()).text:
        places = [text.index(part) for part in parts]
        assert places == sorted(places) and "training=False" in text


def test_the_verdict_names_what_was_allowed_and_leaves_it_out_of_the_closest_call():
    report = replace(BARE, allowed=[FINDING], usage={"a": 0.25, "b": 443, "c": math.inf})
    assert re.fullmatch("AGREE: .*allowed: adam-epsilon.* used 25% .*", report.verdict)
    for text in str(report), render(report, "github"), Page(report._repr_html_()).text:
        assert "2% smaller" in text and "Exact(" not in text


def test_a_long_fix_fits_the_width_and_means_the_same():
    options = ", ".join(f"option_{n}='a, b (c'" for n in range(12))
    fix = f"keras.layers.Dense({options})  # in place of {'a long name ' * 12}"
    lines = str(Finding("forward", "fc " * 60, "why", fix, "code", "Keras")).splitlines()
    assert max(map(len, lines)) <= 100
    pasted = "\n".join(line[9:] for line in lines[lines.index("  fix    in Keras:") + 1 :])
    assert ast.dump(ast.parse(pasted)) == ast.dump(ast.parse(fix))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def run_with_progress(monkeypatch, stream, delay=0, under_pytest=False):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(progress, "INTERVAL", 0)
    if not under_pytest:
        monkeypatch.delenv("PYTEST_CURRENT_TEST", raising=False)
    with pytest.raises(KeyboardInterrupt), progress.progress() as meter:
        meter.start("step 2 of 3")
        meter.advance(1, 4)
        raise KeyboardInterrupt
    return stream.getvalue()


def test_progress_shows_on_a_terminal_and_is_wiped(monkeypatch):
    *_, last, blank, rest = run_with_progress(monkeypatch, Terminal()).split("\r")
    assert "step 2 of 3  25%" in last and "\n" not in last
    assert blank == " " * len(last) and rest == ""


def test_progress_is_silent_under_pytest_in_a_pipe_and_in_a_short_check(monkeypatch):
    assert run_with_progress(monkeypatch, Terminal(), under_pytest=True) == ""
    assert run_with_progress(monkeypatch, io.StringIO()) == ""
    assert run_with_progress(monkeypatch, Terminal(), delay=60) == ""


def test_progress_in_a_notebook_is_one_output_that_ends_empty(monkeypatch):
    shown, updated = [], []
    handle = SimpleNamespace(
        display=lambda data, raw: shown.append(data), update=lambda data, raw: updated.append(data)
    )
    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(
        sys.modules, "IPython.display", SimpleNamespace(DisplayHandle=lambda: handle)
    )
    assert run_with_progress(monkeypatch, io.StringIO()) == ""
    assert len(shown) == 1 and "25%" in updated[0]["text/plain"]
    assert updated[-1] == {"text/plain": ""}
