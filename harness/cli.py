"""The command line. Exit status: 0 agree, 1 disagree, 2 could not compare.

Each command imports what it needs when it runs, so that help and errors come at once.
"""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NoReturn

from .cases import example_names
from .cores import thread_settings
from .errors import CannotCompare, nearest
from .names import PORT_NAMES, PORTS, printable

if TYPE_CHECKING:
    from .run.comparison import Comparison

PROGRAM = "gradparity" if __package__ == "gradparity" else "python compare.py"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def at_least(least: int) -> "type[int]":
    def whole(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}, not {text!r}")
        return int(text)

    return whole  # type: ignore[return-value]


def port_list(text: str) -> list[str]:
    words = [word.strip().lower() for word in text.split(",")]
    for word in words:
        if word not in PORT_NAMES:
            raise argparse.ArgumentTypeError(f"unknown port {word!r}; {nearest(word, PORTS)}")
    return [port for port in PORTS if port in map(PORT_NAMES.get, words)]


def table_format(text: str) -> str:
    from tabulate import tabulate_formats

    known = [name for name in tabulate_formats if name not in ("unsafehtml", "latex_raw")]
    if text not in known:
        raise argparse.ArgumentTypeError(f"unknown format {text!r}; {nearest(text, known)}")
    return text


def parser() -> Parser:
    top = Parser(
        prog=PROGRAM,
        description="Runs one network from scratch, in PyTorch and in TensorFlow, and says "
        "whether they agree. With no command, it runs the OR example.",
        epilog="Exit status: 0 agree, 1 disagree, 2 could not compare.",
    )
    commands = top.add_subparsers(title="commands", metavar="COMMAND")
    run = commands.add_parser("run", help="compare on a built-in example or a case file")
    sweep = commands.add_parser("sweep", help="compare on random networks")
    examples = ", ".join(example_names())
    run.add_argument("case", nargs="?", default="or", help=f"{examples}, or a .toml file")
    run.add_argument("--epochs", type=at_least(1), metavar="N", help="in place of the case's")
    run.add_argument("--html", metavar="FILE", help="also write the report as one page")
    sweep.add_argument("--cases", type=at_least(1), default=100, metavar="N", help="default 100")
    sweep.add_argument("--seed", type=at_least(0), default=0, help="of the first case; default 0")
    for command in (run, sweep):
        add = command.add_argument
        add("--dtype", choices=["float64", "float32"], default="float64", help="default float64")
        add("--ports", type=port_list, default=list(PORTS), help="default torch,tensorflow")
        add("--json", action="store_true", help="print one JSON object")
        add("--format", type=table_format, help="a tabulate format, such as github or grid")
    run.set_defaults(command=run_command)
    sweep.set_defaults(command=sweep_command)
    explain = commands.add_parser("explain", help="show one piece in all three, with live numbers")
    explain.add_argument("topic", nargs="*", help="such as or, adam or nn.Linear; none lists them")
    explain.add_argument("--markdown", action="store_true", help="print one table of all topics")
    explain.set_defaults(command=explain_command)
    return top


def compared(arguments: argparse.Namespace) -> "Comparison":
    from .workers import started

    with ExitStack() as stack:
        # No framework loads until the input is known to be good. A built-in example always is.
        sound = (
            arguments.case in example_names() and not arguments.epochs and arguments.html is None
        )
        pool = stack.enter_context(started(arguments.ports)) if sound else None

        from .cases.read import check_fits, read_case
        from .report.destination import check_destination

        case = read_case(arguments.case)
        case.training.epochs = arguments.epochs or case.training.epochs
        check_fits(case, arguments.dtype)
        if arguments.html is not None:
            check_destination(arguments.html, case.files)
        pool = pool or stack.enter_context(started(arguments.ports))

        from .run.launch import run_case

        return run_case(case, arguments.dtype, pool)


def run_command(arguments: argparse.Namespace, typed: str) -> int:
    run = compared(arguments)

    from .console import json_text, wants_colour
    from .report.destination import save_page
    from .report.text import render
    from .run.results import as_json, as_report

    case = run.plan.case
    example = "diabetes" if case.name == "digits" else "digits"
    topic = " or" * (case.name == "or")
    advice = f"Next: `{PROGRAM} run {example}`, or `{PROGRAM} explain{topic}`"
    if run.findings:
        advice = "Next: mend the first finding, then run this again."
    report = as_report(run, typed, "" if arguments.format else advice)
    text = render(report, arguments.format or "simple", wants_colour())
    print(json_text(as_json(run)) if arguments.json else text)
    if arguments.html is not None:
        save_page(report, arguments.html)
    return 0 if report.agrees else 1


def sweep_command(arguments: argparse.Namespace, typed: str) -> int:
    from .console import json_text, wants_colour
    from .report.text import render
    from .sweep.sweep import run_sweep

    seeds = range(arguments.seed, arguments.seed + arguments.cases)
    sweep = run_sweep(seeds, arguments.dtype, arguments.ports, PROGRAM)
    report = sweep.as_report(typed)
    text = render(report, arguments.format or "simple", wants_colour())
    print(json_text(sweep.as_json()) if arguments.json else text)
    return 0 if report.agrees else 1


def explain_command(arguments: argparse.Namespace, typed: str) -> int:
    from .explain.command import explain

    return explain(" ".join(arguments.topic), arguments.markdown, PROGRAM)


def with_command_first(words: list[str]) -> list[str]:
    """Options may come before the command, and `run` may be left out."""
    if words[:1] in (["-h"], ["--help"]):
        return words
    if command := next((word for word in words if word in ("run", "sweep", "explain")), None):
        words.remove(command)
        return [command, *words]
    if not words or words[0].startswith("-"):
        return ["run", "or", *words]
    return ["run", *words] if words[0] in example_names() or words[0].endswith(".toml") else words


def main(words: Sequence[str]) -> int:
    arguments = parser().parse_args(words := with_command_first(list(words)))
    try:
        return arguments.command(arguments, f"{PROGRAM} {shlex.join(words)}")
    except CannotCompare as error:
        print("error:", "\n".join(map(printable, str(error).split("\n  "))), file=sys.stderr)
    except MemoryError:
        print("error: out of memory", file=sys.stderr)
    return 2


def launch() -> NoReturn:
    """The program's entry point."""
    os.environ.update(thread_settings())  # before NumPy is loaded
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = main(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as after `| head`
        os._exit(141)
    except Exception:  # a fault of ours must not look like a disagreement
        sys.excepthook(*sys.exc_info())
        status = 2
    sys.exit(status)
