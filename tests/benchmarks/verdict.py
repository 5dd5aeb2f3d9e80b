"""How often the verdict is wrong, beside the usual tolerance checks on the same runs.

    python tests/benchmarks/verdict.py --healthy 200 --planted 100 --long 20 --seed 10000

The default seeds are kept for the published figures. Use others while changing an allowance.
"""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from gradparity.names import PORTS, share_text

DTYPES = ["float64", "float32"]
JUDGES = ["gradparity", "assert_close", "np.allclose", "Polygraphy"]
STAGES = ["forward", "backward", "loss", "update"]
PLANTS = [  # the dtype, the relative error, and what it multiplies
    ["float64", 1e-11, "result"],
    ["float32", 1e-3, "result"],
    ["float32", 1e-4, "result"],
    ["float64", 1e-11, "step"],
    ["float32", 1e-3, "step"],
]
LONG_PLANTS = [["float64", 1e-11, "last step"], ["float32", 1e-3, "last step"]]
SUFFIXES = {"result": "", "step": ", of a step", "last step": ", at step 100 alone"}
CHUNK = 25  # seeds in a task
CHUNKS_PER_PROCESS = 10  # TensorFlow keeps a little of every model, so processes are replaced


def run_chunk(tasks):
    from trials import trials  # loads both frameworks

    return [{"task": task, "outcomes": list(trials(*task))} for task in tasks]


def outcomes_of(tasks, processes, log, run_chunk=run_chunk):
    """Runs the tasks that are not in the log yet, and adds them to it."""
    lines = log.read_text().splitlines(keepends=True) if log and log.exists() else []
    lines = [line for line in lines if line.endswith("\n")]  # the last may have been cut short
    if log:
        log.write_text("".join(lines))
    done = {json.dumps(entry["task"]): entry["outcomes"] for entry in map(json.loads, lines)}
    left = [task for task in tasks if json.dumps(task) not in done]
    chunks = [left[start : start + CHUNK] for start in range(0, len(left), CHUNK)]
    spawn, at_once = multiprocessing.get_context("spawn"), processes * CHUNKS_PER_PROCESS
    with tqdm(total=len(left), unit="seed", disable=None) as bar:
        for start in range(0, len(chunks), at_once):
            with ProcessPoolExecutor(processes, spawn) as pool:
                for entries in pool.map(run_chunk, chunks[start : start + at_once]):
                    done |= {json.dumps(entry["task"]): entry["outcomes"] for entry in entries}
                    if log:
                        with log.open("a") as file:
                            file.writelines(json.dumps(entry) + "\n" for entry in entries)
                    bar.update(len(entries))
    return [outcome for task in tasks for outcome in done[json.dumps(task)]]


def part(count, total):
    return f"{count:,} of {total:,} ({count / total:.1%})" if total else "-"


def alarms(outcomes, judge="gradparity"):
    return part(sum(o["alarms"][judge] for o in outcomes), len(outcomes))


def show(title, headers, rows, note=""):
    table = tabulate(rows, headers, "github", disable_numparse=True)
    print("\n\n".join(filter(None, [f"### {title}", table, note])), end="\n\n")


def show_healthy(title, outcomes):
    rows = []
    for dtype in DTYPES:
        for side in sorted({o["side"] for o in outcomes}):
            some = [o for o in outcomes if (o["dtype"], o["side"]) == (dtype, side)]
            unjudged = sum(o["note"].startswith("no verdict") for o in some)
            worst = share_text(max(o["share"] for o in some))
            rows.append([dtype, side, *(alarms(some, j) for j in JUDGES), unjudged, worst])
    headers = ["dtype", "Port", *JUDGES, "No verdict", "Most of an allowance used"]
    show(title, headers, rows)


def show_planted(outcomes):
    rows, by_stage = [], []
    for dtype, error, scaled in PLANTS + LONG_PLANTS:
        planted = [o for o in outcomes if o["plant"] == [dtype, error, scaled]]
        if not planted:
            continue
        faulty = [o for o in planted if not o["inert"]]
        caught = [o for o in faulty if o["alarms"]["gradparity"]]
        blamed = part(sum(o["blamed"] == [o["operation"]] for o in caught), len(caught))
        name = f"{error:.0e} in {dtype}" + SUFFIXES[scaled]
        ours, *rivals = (alarms(faulty, judge) for judge in JUDGES)
        rows.append([name, len(planted) - len(faulty), ours, blamed, *rivals])
        stages = ([o for o in faulty if o["operation"].endswith(stage)] for stage in STAGES)
        by_stage.append([name, *map(alarms, stages)])
    headers = ["Error", "Changed no bit", "gradparity", "Blamed on it alone", *JUDGES[1:]]
    note = (
        "The error multiplies the result of one random operation; for an update, that is the\n"
        'new value. In the rows marked "of a step" it multiplies only the change that one update\n'
        "makes, which can be far smaller than the weight. A plant that changed no bit is no\n"
        "fault, and is left out of the shares. Any alarm counts as a catch, even one that the\n"
        "healthy network raises too."
    )
    show("Planted errors caught", headers, rows, note)
    show("Caught by gradparity, by kind of operation", ["Error", *STAGES], by_stage)


def mistake(outcome):
    if outcome["plant"] is None or outcome["inert"]:
        return "false alarm" if outcome["blamed"] else outcome["note"] and "no verdict"
    if not outcome["blamed"]:
        return "missed"
    return "" if outcome["blamed"] == [outcome["operation"]] else "wrong blame"


def show_mistakes(outcomes):
    rows = [
        [
            mistake(o),
            f"{o['seed']} (long)" if o["is_long"] else str(o["seed"]),
            o["dtype"],
            o["side"],
            "{1:.0e} of the {2} of {0}".format(o["operation"], *o["plant"][1:])
            if o["plant"]
            else "",
            share_text(o["share"]),
            ", ".join(o["blamed"]),
            o["note"],
        ]
        for o in outcomes
        if mistake(o)
    ]
    headers = ["Mistake", "Seed", "dtype", "Port", "Planted", "Used", "Blamed", "Seen"]
    show("Every mistake of gradparity's", headers, sorted(rows))


def one_thread_each():
    for name in ("OMP", "OPENBLAS"):
        os.environ[f"{name}_NUM_THREADS"] = "1"
    os.environ |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "-1"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--healthy", type=int, default=5000, help="networks for each dtype")
    parser.add_argument("--planted", type=int, default=500, help="faults for each row")
    parser.add_argument("--long", type=int, default=500, help="networks that read 100 steps")
    parser.add_argument("--tensorflow", type=int, metavar="N", help="on only the first N networks")
    parser.add_argument("--seed", type=int, default=1_000_000, help="of the first network")
    parser.add_argument("--processes", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--resume", type=Path, metavar="FILE", help="keeps finished seeds here")
    parser.add_argument("--compiled", action="store_true", help="TensorFlow's loop for long runs")
    arguments = parser.parse_args()
    one_thread_each()

    def ports(n):  # building a network takes TensorFlow ten times as long
        return (
            list(PORTS) if arguments.tensorflow is None or n < arguments.tensorflow else ["torch"]
        )

    tasks = [
        [
            arguments.seed + n,
            DTYPES * (n < arguments.healthy),
            PLANTS * (n < arguments.planted),
            arguments.compiled,
            False,
            ports(n),
        ]
        for n in range(max(arguments.healthy, arguments.planted))
    ]
    tasks += [
        [arguments.seed + n, DTYPES, LONG_PLANTS, arguments.compiled, True, ports(n)]
        for n in range(arguments.long)
    ]
    began = time.perf_counter()
    outcomes = outcomes_of(tasks, arguments.processes, arguments.resume)
    for is_long, title in (False, "healthy networks"), (True, "healthy sequences of 100 steps"):
        if healthy := [o for o in outcomes if o["plant"] is None and o["is_long"] == is_long]:
            show_healthy(f"False alarms on {title}", healthy)
    if arguments.planted or arguments.long:
        show_planted(outcomes)
    show_mistakes(outcomes)
    packages = ("numpy", "torch", "tensorflow", "keras", "polygraphy")
    print(f"Seeds from {arguments.seed:,}, in {time.perf_counter() - began:.0f} s.", end=" ")
    print(", ".join(f"{name} {version(name)}" for name in packages))


if __name__ == "__main__":
    main()
