"""`run` and `sweep` at ten times each size. Start-up is included, as a user meets it."""

import numpy as np
import tomli_w
from timing import Growth, compare_py

INPUTS, BATCH = 200, 20


def run(folder, width=200, depth=1, samples=200, epochs=1):
    name, rng = f"{width}-{depth}-{samples}-{epochs}", np.random.default_rng(0)
    x, y = rng.normal(size=(samples, INPUTS)), rng.integers(10, size=samples)
    np.savez(folder / f"{name}.npz", x=x, y=y)
    hidden = [{"kind": "dense", "units": width}, {"kind": "tanh"}] * depth
    case = {
        "layers": [*hidden, {"kind": "dense", "units": 10}],
        "loss": {"kind": "cross_entropy"},
        "optimizer": {"kind": "sgd", "lr": 0.01},
        "data": {"npz": f"{name}.npz"},
        "training": {"epochs": epochs, "batch_size": BATCH},
    }
    (path := folder / f"{name}.toml").write_text(tomli_w.dumps(case))
    return compare_py("run", path)


def growing(title, option, size, flat_memory=False):
    def rows(options):
        small, large = (run(options.folder, **{option: n}) for n in (size, 10 * size))
        yield Growth(title, small, large, flat_memory)

    return rows


def cases(options):
    small, large = (compare_py("sweep", "--cases", count) for count in (100, 1000))
    yield Growth("sweep cases, from 100", small, large, flat_memory=True)


ROWS = {
    "grow-parameters": growing("parameters, from 420,000", "width", 2000),
    "grow-depth": growing("depth, from 5 hidden layers", "depth", 5),
    "grow-samples": growing("samples, from 10,000", "samples", 10_000),
    "grow-steps": growing("steps, from 5,000", "epochs", 500, flat_memory=True),
    "grow-cases": cases,
}
