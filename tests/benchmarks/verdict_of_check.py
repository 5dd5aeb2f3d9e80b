"""How often `check` is wrong on random graphs and at real sizes, beside two tolerance checks.

    python tests/benchmarks/verdict_of_check.py --healthy 100 --planted 50 --seed 0

The default seeds are kept for the published figures. Use others while changing the engine.
"""

import argparse
import os
import sys
import time
from pathlib import Path

from verdict import DTYPES, alarms, one_thread_each, outcomes_of, part, show

sys.path.append(str(Path(__file__).parents[1]))

JUDGES = ["gradparity", "assert_close", "atol 1e-3"]
REAL_SIZES = ["images", "long_sequences"]


def trial(kind, dtype, count, seed):
    import numpy as np
    import planted
    import real_sizes
    import torch
    from graphs import precision, random_graph

    from gradparity import CannotCompare

    with precision(dtype):
        if kind == "graph":
            graph = random_graph(seed, blocks=6 if count > 1 else None)
        else:
            graph = getattr(real_sizes, kind)(seed)
        if kind != "graph" and count and seed % 4 < 2:  # in one weight's gradient alone
            place = seed // 4 % 2
            real_sizes.plant_in_gradient(graph, place, planted.ERRORS[dtype])
            plants = [f"block{place}.parts.0.weight"]
        else:
            plants = planted.plant(graph, count, dtype, seed)
        pairs = list(zip(*planted.plain_results(graph), strict=True))
        outcome = {"kind": kind, "dtype": dtype, "count": count, "seed": seed, "plants": plants}
        outcome["is_noisy"] = "sampled" in graph.kinds
        try:
            report = planted.checked(graph, seed)
        except CannotCompare as error:
            report, outcome["refused"] = None, str(error)
    outcome["places"] = planted.places(report) if report is not None else []
    outcome["found"] = report is not None and all(
        any(each in where for where, _ in outcome["places"])
        if isinstance(each, str)
        else planted.is_found(each, report)
        for each in plants
    )
    try:
        torch.testing.assert_close(*zip(*pairs, strict=True))
        is_close = True
    except AssertionError:
        is_close = False
    is_near = all(np.allclose(a, b, rtol=0, atol=1e-3) for a, b in pairs)
    alarmed = [bool(outcome["places"]), not is_close, not is_near]
    return outcome | {"alarms": dict(zip(JUDGES, alarmed, strict=True))}


def run_chunk(tasks):
    return [{"task": task, "outcomes": [trial(*task)]} for task in tasks]


def is_right(outcome):
    return (
        "refused" not in outcome and outcome["found"] and len(outcome["places"]) == outcome["count"]
    )


def show_all(outcomes):
    groups = {}
    for outcome in outcomes:
        groups.setdefault((outcome["count"], outcome["kind"], outcome["dtype"]), []).append(outcome)
    rows = [
        [
            *map(str, key),
            alarms(some),
            # They cannot share noise that is drawn at inference, so such graphs are left out.
            *(alarms([o for o in some if not o["is_noisy"]], judge) for judge in JUDGES[1:]),
            sum("refused" in o for o in some),
            *(
                part(sum(map(test, some)), len(some)) if key[0] else ""
                for test in (lambda o: o["found"], is_right)
            ),
        ]
        for key, some in sorted(groups.items())
    ]
    headers = ["Planted", "Models", "dtype", *JUDGES, "Refused", "All placed", "And nothing else"]
    show("Alarms", headers, rows)
    for o in outcomes:
        if not is_right(o):
            print(o["kind"], o["dtype"], o["seed"], o["plants"], o.get("refused") or o["places"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--healthy", type=int, default=2000, help="graphs for each dtype")
    parser.add_argument("--planted", type=int, default=300, help="graphs with one error, likewise")
    parser.add_argument("--three", type=int, default=100, help="graphs with three errors")
    parser.add_argument("--real", type=int, default=8, help="errors in each model of real size")
    parser.add_argument("--seed", type=int, default=2_000_000, help="of the first graph")
    parser.add_argument("--processes", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--resume", type=Path, metavar="FILE", help="keeps finished seeds here")
    arguments = parser.parse_args()
    one_thread_each()
    work = [(kind, 1, arguments.real) for kind in REAL_SIZES]
    work += [(kind, 0, arguments.real // 2) for kind in REAL_SIZES]
    work += [("graph", 3, arguments.three), ("graph", 1, arguments.planted)]
    work += [("graph", 0, arguments.healthy)]
    tasks = [
        [kind, dtype, count, arguments.seed + n]
        for kind, count, total in work
        for n in range(total)
        for dtype in DTYPES
    ]
    began = time.perf_counter()
    show_all(outcomes_of(tasks, arguments.processes, arguments.resume, run_chunk))
    print(f"Seeds from {arguments.seed:,}, in {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
