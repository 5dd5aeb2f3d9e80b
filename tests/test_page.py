"""The report as a page, as a notebook's output, and from `run --html`."""

import base64
import io
import math
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image

from gradparity import CannotCompare, Finding, Report, cli, workers
from gradparity.cases import EXAMPLES
from gradparity.cases.read import read_case
from gradparity.names import share_text
from gradparity.report import Curves, Diagram, Models, Picture, Table
from gradparity.report.charts import PENS
from gradparity.report.page import render
from gradparity.report.rows import Fold, Layer, Twins
from gradparity.run import launch
from gradparity.run.comparison import Comparison
from gradparity.run.plan import Plan
from gradparity.run.play import play
from gradparity.run.results import as_report
from gradparity.siblings import digits

BARE = Report(title="Two models", findings=[], scope="both", judged=0, usage={}, tables=[])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def images(self, form):
        prefix = f"data:image/{form};base64,"
        sources = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        return [base64.b64decode(s.removeprefix(prefix)) for s in sources if s.startswith(prefix)]

    def of_class(self, name):
        return [tag for tag, given in self.tags if name in given.get("class", "").split()]


def page_of(**fields):
    return Page(render(replace(BARE, **fields)))


def words_in(svg):
    """Matplotlib draws text as outlines, and puts its words in a comment."""
    return re.findall(r"<!-- (.*?) -->", svg.decode())


def without_frameworks(case, dtype="float64", ports=("torch", "tensorflow")):
    """A comparison in which the reference stands in for each port."""
    streams = {side: play("reference", case, dtype) for side in ("reference", *ports)}
    return Comparison(Plan(case, dtype), streams)


@pytest.fixture(scope="module")
def example():
    report = as_report(without_frameworks(read_case("or")), "gradparity run or")
    return report, Page(render(report))


def test_the_page_holds_the_whole_report(example):
    report, page = example
    cells = [cell for table in report.tables for row in table.rows for cell in row]
    for text in [report.title, report.verdict, report.command, *report.usage, *cells]:
        assert text in page.text
    assert f"numpy {np.__version__}" in page.text


def test_the_page_needs_nothing_else(example):
    _, page = example
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe", "object"}
    addresses = [given[key] for _, given in page.tags for key in ("src", "href") if key in given]
    assert len(addresses) == 3
    assert all(address.startswith("data:image/") for address in addresses)
    assert not re.search(r"url\(|@import", page.text)


def test_the_diagram_carries_the_articles_numbers(example):
    words = words_in(example[1].images("svg+xml")[0])
    assert {"0.2", "0.9", "0.574", "0.734", "-0.0597", "δ -0.104", "δ 0.0222"} <= set(words)


def test_curves_that_coincide_all_stay_visible(example):
    loss = example[1].images("svg+xml")[1].decode()
    places = [loss.index(f"stroke: {pen.colour}; stroke-width: {pen.width}") for pen in PENS[:3]]
    assert places == sorted(places)
    assert PENS[0].width > PENS[1].width + 2 > PENS[2].width + 4


def test_a_crowded_or_frozen_diagram_is_still_drawn():
    weights = [np.full((5, 6), 7.0), np.array([[math.nan, math.inf, 0, -8, 0]])]
    values = [np.zeros(6), np.zeros(5), np.zeros(1)]
    page = page_of(diagram=Diagram("Reference", values, values[1:], weights, [weights[0], None]))
    words = words_in(page.images("svg+xml")[0])
    assert "-8" in words and "7" not in words
    assert "too many edges" in page.text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "charts"),
    [
        ([0.0], 2),
        ([0.0, 0.0], 2),
        ([0.0, 1e-16, 1.0], 2),
        ([-3.0, 5e-324, 1e90, 1.7e308, math.inf], 2),
        ([math.nan, math.inf], 0),
        ([], 0),
    ],
)
def test_any_curve_can_be_shown(values, charts):
    curves = Curves(list(range(len(values))), "x", {"a": values, "b": values}, {"b": values})
    drawn = page_of(curves=curves).images("svg+xml")
    assert [ElementTree.fromstring(svg).tag.endswith("svg") for svg in drawn] == [True] * charts


def test_a_fault_is_marked_wherever_it_shows():
    rows = [["a", share_text(1)], ["b", share_text(3e7)], ["c", share_text(math.inf)], ["d", "2x"]]
    page = page_of(
        findings=[Finding("forward", "fc1", "the weight is transposed", "use weight.T")],
        usage={"none": 0.0, "all": 1.0, "over": 3e7, "shape": math.inf},
        tables=[Table("", ["Step", "Used"], rows)],
    )
    assert page.of_class("gp-over") == ["p", "tr", "tr", "div", "div"]
    widths = [given["style"] for tag, given in page.tags if tag == "span" and "style" in given]
    assert widths == ["width: 0.0%"] + ["width: 100.0%"] * 3
    for text in ("DISAGREE", "fc1: forward", "the weight is transposed", "use weight.T"):
        assert text in page.text


def test_hundreds_of_operations_are_folded_under_the_closest_calls():
    usage = {f"block {n}:": n / 500 for n in range(400)} | {"broken:": math.inf}
    first, folded = page_of(usage=usage).text.split("All 401 operations")
    assert "broken:" in first and "block 399:" in first and "block 7:" not in first
    assert all(name in folded for name in usage)


@pytest.mark.parametrize(("channels", "scale"), [(1, None), (3, None), (1, 0.01)])
def test_pictures_keep_their_pixels_and_mark_a_miss(channels, scale):
    pixels = np.linspace(0, 255, channels * 6).astype(np.uint8).reshape(channels, 2, 3)
    picture = Picture(pixels * scale - 1 if scale else pixels, 4, {"first": 4, "second": 9})
    page = page_of(pictures=[picture])
    shown = np.atleast_3d(Image.open(io.BytesIO(page.images("png")[0])))
    assert (shown.transpose(2, 0, 1) == pixels).all()
    assert "first4" in page.text and "second9" in page.text
    assert len(page.of_class("gp-miss")) == 1


@pytest.mark.filterwarnings("error")
def test_user_text_stays_text():
    text = '_"><blink on=1>{{ 7*7 }} $\\frac{$ 層 &amp;</style></title>'
    twins = Twins(sides=([Layer(1, f"25{text}")], []), is_compared=False)
    page = page_of(
        title=f"1{text}",
        subtitle=f"2{text}",
        findings=[Finding("forward", f"3{text}", f"4{text}", f"5{text}", values={f"6{text}": 1})],
        usage={f"7{text}": 0.5},
        tables=[Table(f"8{text}", [f"9{text}"], [[f"10{text}"]], f"11{text}")],
        notes=[f"12{text}"],
        versions={f"13{text}": f"14{text}"},
        command=f"15{text}\udcff",
        curves=Curves([0, 1], f"16{text}", {f"17{text}": [1, 2]}, {f"18{text}": [0, 0]}),
        pictures=[Picture(np.zeros((1, 2, 2)), 0, {f"19{text}": 0})],
        next_step=f"20{text}",
        allowed=[Finding("loss", f"21{text}", "", "", f"22{text}", effect=f"23{text}")],
        models=Models((f"24{text}", ""), Fold("", [Fold(text, [twins])])),
    )
    assert [n for n in range(1, 26) if f"{n}{text}" not in page.text] == []
    assert not any(tag == "blink" or "on" in given for tag, given in page.tags)
    assert "\\udcff" in page.text  # as from a file name that is not UTF-8


def test_a_bare_report_has_no_empty_sections(tmp_path):
    BARE.save_html(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert BARE.verdict in page.text
    assert "h2" not in [tag for tag, _ in page.tags]


def test_the_notebook_form_styles_itself_alone():
    html = BARE._repr_html_()
    assert not {tag for tag, _ in Page(html).tags} & {"html", "head", "body", "meta", "title"}
    css = re.sub(r"/\*.*?\*/|@media[^{]*{", "", re.search("(?s)<style>(.*)</style>", html)[1])
    selectors = [s.strip() for rule in re.findall(r"([^{}]+){", css) for s in rule.split(",")]
    assert selectors and all(selector.startswith(".gradparity") for selector in selectors)


def test_matplotlibs_settings_are_neither_used_nor_changed(example):
    report, page = example
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "red", "font.size": 30}):
        before = matplotlib.rcParams.copy()
        assert Page(render(report)).images("svg+xml") == page.images("svg+xml")
        assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_libraries_load_only_for_a_page():
    script = """
import sys
from gradparity.report import Report, destination
report = Report(title="", findings=[], scope="", judged=0, usage={}, tables=[])
for show in (str, Report._repr_html_):
    show(report)
    print(*(name in sys.modules for name in ("jinja2", "matplotlib", "matplotlib.pyplot")))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines() == ["False False False", "True True False"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with a case and its images. No framework may be started from it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(workers, "started", lambda sides: pytest.fail("a framework was started"))
    shutil.copytree(digits.BUILT_IN / "images", "data/images")
    shutil.copy(digits.BUILT_IN / "labels.txt", "data")
    text = (
        (EXAMPLES / "digits.toml").read_text().replace("digits = 3", 'folder = "data"\ncount = 2')
    )
    (tmp_path / "case.toml").write_text(text)
    (tmp_path / "link.html").symlink_to("case.toml")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing/page.html", "no such folder"),
        ("case.toml/page.html", "cannot be written"),
        ("x" * 300, "cannot be written"),
        ("data", "it is a folder"),
        ("new/", "it is a folder"),
        ("", "it is a folder"),
        ("data/../case.toml", "the case is read from this file"),
        ("link.html", "the case is read from this file"),
        ("data/labels.txt", "the case is read from this file"),
        ("data/images/1.png", "the case is read from this file"),
    ],
)
def test_a_bad_destination_is_refused_first(folder, capsys, name, cause):
    assert cli.main(["run", "case.toml", "--html", name]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: --html {name}: ") and cause in line


def test_a_failed_run_writes_nothing(folder, monkeypatch):
    def crash(*arguments):
        raise CannotCompare("PyTorch crashed")

    monkeypatch.setattr(workers, "started", lambda sides: nullcontext(dict.fromkeys(sides)))
    monkeypatch.setattr(launch, "run_case", crash)
    (folder / "old.html").write_text("the last report")
    assert [cli.main(["run", "or", "--html", name]) for name in ("old.html", "new.html")] == [2, 2]
    assert (folder / "old.html").read_text() == "the last report"
    assert not (folder / "new.html").exists()


def test_run_writes_the_page_beside_its_usual_output(folder, monkeypatch, capsys):
    monkeypatch.setattr(workers, "started", lambda sides: nullcontext(dict.fromkeys(sides)))
    monkeypatch.setattr(launch, "run_case", without_frameworks)
    assert cli.main(["run", "case.toml", "--epochs", "1", "--html", "page.html"]) == 0
    page = Page((folder / "page.html").read_text(encoding="utf-8"))
    assert "AGREE" in capsys.readouterr().out
    assert "run case.toml --epochs 1 --html page.html" in page.text
    assert len(page.images("png")) == 2
