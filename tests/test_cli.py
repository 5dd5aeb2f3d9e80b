"""The command line as a user meets it."""

import contextlib
import os
import re
import select
import signal
from io import StringIO

import pytest
from running import ROOT, SIDES, as_json, command, program, start

ESCAPE = "\x1b"
PATIENCE = 120  # seconds before a test gives up on a process that hangs


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    return program(cwd=tmp_path_factory.mktemp("elsewhere"))


def row(text, label):
    [line] = (line for line in text.splitlines() if line.startswith(label))
    return line.removeprefix(label).split()


def test_the_default_run_agrees_and_says_nothing_on_stderr(default):
    assert (default.returncode, default.stderr) == (0, "")
    assert row(default.stdout, "AGREE")
    assert default.stdout.splitlines()[-1].startswith("Next: `python compare.py ")


def test_the_default_run_is_one_plain_screen(default):
    lines = default.stdout.splitlines()
    assert max(map(len, lines)) <= 100
    assert len(lines) <= 40
    assert ESCAPE not in default.stdout


def test_the_default_run_shows_the_article_beside_all_three(default):
    assert row(default.stdout, "Step 1")[:4] == ["Article", "Reference", "PyTorch", "TensorFlow"]
    assert row(default.stdout, "error")[:4] == ["0.54", *["0.5396131493"] * 3]
    assert row(default.stdout, "new error")[:4] == ["0.469", *["0.4688120378"] * 3]


def test_the_default_run_is_in_the_order_of_computing(default):
    labels = "hidden", "output", "error", "delta output", "delta hidden", "dE/dW", "new W", "new e"
    places = [default.stdout.index(f"\n{label}") for label in labels]
    assert places == sorted(places)


@pytest.mark.parametrize(
    "words",
    ["run or-all --epochs 3", "run diabetes --epochs 3", "run digits", "run cnn --epochs 1"],
)
def test_other_reports_fit_the_screen_too(words):
    done = command(*words.split())
    assert (done.returncode, done.stderr) == (0, "")
    assert max(map(len, done.stdout.splitlines())) <= 100
    assert len(done.stdout.splitlines()) <= 80  # no wall of numbers


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(monkeypatch, no_color, coloured):
    monkeypatch.setattr("running.StringIO", type("Screen", (StringIO,), {"isatty": lambda _: True}))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    assert (ESCAPE in command().stdout) == coloured


def test_json():
    status, result = as_json()
    assert (status, result["agrees"], result["findings"]) == (0, True, [])
    assert tuple(result["sides"]) == SIDES
    for side in result["sides"].values():
        assert side["initial"]["loss"] == pytest.approx(0.5396131492858455, 1e-14)
        assert side["final"]["loss"] == pytest.approx(0.4688120377971807, 1e-14)
        assert side["final"]["output"] == [pytest.approx([0.7462017913227571, 0.6359233499954247])]


def test_dtype():
    status, result = as_json("--dtype", "float32")
    assert (status, result["dtype"]) == (0, "float32")
    for side in result["sides"].values():
        assert 1e-12 < abs(side["final"]["loss"] - 0.4688120377971807) < 1e-6


@pytest.mark.parametrize(
    ("typed", "ports"),
    [
        ("torch", ["torch"]),
        ("tensorflow", ["tensorflow"]),
        ("TensorFlow, pytorch,torch", ["torch", "tensorflow"]),
    ],
)
def test_ports(typed, ports):
    assert list(as_json("--ports", typed)[1]["sides"]) == ["reference", *ports]


def test_epochs():
    _, result = as_json("run", "or-all", "--epochs", 1)
    assert result["steps"] == 6
    assert result["sides"]["torch"]["final"]["loss"] == pytest.approx(0.5339090311189879, 1e-14)


@pytest.mark.parametrize(
    ("form", "mark"),
    [("github", "\n| error "), ("grid", "\n+====="), ("html", "<table>"), ("latex", "{tabular}")],
)
def test_format(form, mark):
    assert mark in command("--format", form).stdout


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--ports torhc", "did you mean 'torch'?"),
        ("--format githb", "did you mean 'github'?"),
        ("run digit", "did you mean 'digits'?"),
        ("--dtype float16", "float16"),
        ("--epochs 0", "a whole number from 1"),
        ("sweep --cases x", "a whole number from 1"),
        ("sweep --seed -1", "a whole number from 0"),
    ],
)
def test_a_bad_option_is_one_line_and_exit_2(words, reason):
    done = command(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert reason in line


def shadowed(folder, module, source):
    """An environment in which importing `module` runs this source."""
    (folder / f"{module}.py").write_text(source)
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(
    ("port", "source", "reasons"),
    [
        ("torch", "raise ImportError('no libfoo')", ["PyTorch could not be imported", "no libfoo"]),
        ("tensorflow", "import absent", ["TensorFlow could not be imported", "'absent'"]),
        ("torch", "import os; os._exit(3)", ["PyTorch crashed (exit status 3)"]),
        ("torch", "import os; os._exit(0)", ["PyTorch crashed (exit status 0)"]),
        (
            "tensorflow",
            "import os; os.write(1, b'alas'); os.kill(os.getpid(), 9)",
            ["Kill", "alas"],
        ),
    ],
)
def test_a_framework_that_fails_to_load_is_exit_2_with_the_reason(tmp_path, port, source, reasons):
    done = program("--ports", port, environment=shadowed(tmp_path, port, source))
    assert (done.returncode, done.stdout) == (2, "")
    assert [reason for reason in reasons if reason not in done.stderr] == []
    assert "Traceback" not in done.stderr


def test_help_and_bad_input_need_no_framework(tmp_path):
    environment = shadowed(tmp_path, "torch", f"open({str(tmp_path / 'loaded')!r}, 'w')")
    assert program("--help", environment=environment).returncode == 0
    assert program("run", "absent.toml", environment=environment).returncode == 2
    assert not (tmp_path / "loaded").exists()


WATCHED = """
import os, sys
if "harness.serve" in sys.orig_argv:
    life = open({fifo!r}, "w", buffering=1)
    def watch(frame, event, argument):
        if frame.f_code.co_name == {function!r}:
            sys.setprofile(None)
            print(os.getpid(), file=life)
    sys.setprofile(watch)
"""


@contextlib.contextmanager
def endless_run(folder, ports, function):
    """A run whose workers have each reached `function`. They hold a pipe open while they live,
    so the pipe ends when the last one does."""
    os.mkfifo(fifo := str(folder / "life"))
    environment = shadowed(folder, "sitecustomize", WATCHED.format(fifo=fifo, function=function))
    words = "run", "or", "--epochs", "10000000", "--ports", ",".join(ports)
    with (
        open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as life,
        start(*words, environment=environment, start_new_session=True) as process,
    ):

        def read():
            assert select.select([life], [], [], PATIENCE)[0], "a worker hangs"
            return life.readline()

        try:
            with open(fifo, "w"):  # or the pipe could end before the second worker has opened it
                pids = [int(read()) for _ in ports]
            yield process, pids, lambda: read() == b""
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


posix = pytest.mark.skipif(os.name != "posix", reason="sends signals")
moments = pytest.mark.parametrize(
    ("ports", "function"),
    [(["torch", "tensorflow"], "load_port"), (["torch"], "train")],
    ids=["while loading", "while training"],
)


@posix
@moments
def test_ctrl_c_is_quiet_and_leaves_no_process(tmp_path, ports, function):
    with endless_run(tmp_path, ports, function) as (process, _, all_gone):
        os.killpg(process.pid, signal.SIGINT)  # a terminal signals the whole group
        assert process.communicate(timeout=PATIENCE) == ("", "")
        assert process.returncode == 130
        assert all_gone()


@posix
@moments
def test_a_killed_parent_leaves_no_process(tmp_path, ports, function):
    with endless_run(tmp_path, ports, function) as (process, _, all_gone):
        process.kill()
        assert all_gone()


@posix
def test_a_worker_that_dies_is_exit_2_and_ends_the_other(tmp_path):
    with endless_run(tmp_path, ["torch", "tensorflow"], "follow") as (process, pids, all_gone):
        os.kill(pids[0], signal.SIGKILL)
        out, err = process.communicate(timeout=PATIENCE)
        assert (process.returncode, out) == (2, "")
        assert "crashed (Killed" in err
        assert all_gone()


def test_the_readme_shows_the_real_output(default):
    def lines(text):  # without the columns that measure the last bits
        return [re.sub(r" +\S+ +\d+%$|\d+%", "", line) for line in text.strip().splitlines()]

    shown = (ROOT / "README.md").read_text("utf-8").split("```text\n")[1].split("```")[0]
    assert lines(shown) == lines(default.stdout)
