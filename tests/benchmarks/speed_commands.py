"""Whole commands, from the start of the process to its exit."""

import tomllib

import tomli_w
from timing import HERE, ROOT, Command, Row, Skip, compare_py


def by_hand(*words):
    return Command([HERE / "by_hand.py", *words])


def default(options):
    script = "One script with both frameworks"
    yield Row("`python compare.py`", compare_py(), by_hand("or"), script, 2.5)


def diabetes(options):
    script = "The same script, with `tf.function`"
    yield Row("`run diabetes`", compare_py("run", "diabetes"), by_hand("diabetes"), script, 4)


def mnist(options):
    folder = options.mnist.resolve() if options.mnist else options.folder
    files = [next(folder.glob(f"train-{part}-idx*"), None) for part in ("images", "labels")]
    if not all(files):
        raise Skip("it needs --mnist, a folder with train-images-idx* and train-labels-idx*")
    case = tomllib.loads((ROOT / "harness/cases/examples/digits.toml").read_text())
    case["data"] = {"images": str(files[0]), "labels": str(files[1]), "shape": [784]}
    case["training"]["epochs"] = 1
    del case["article"]
    (path := options.folder / "mnist.toml").write_text(tomli_w.dumps(case))
    title, loops = "One epoch of MNIST on three sides, judged", "Three plain loops, unjudged"
    yield Row(title, compare_py("run", path), by_hand("mnist", *files), loops, 3)


def prompt(options):
    """What should answer at once."""
    (options.folder / "broken.toml").write_text("[[layers]\n")
    cnn = (ROOT / "harness/cases/examples/cnn.toml").read_text()
    (options.folder / "misfit.toml").write_text(cnn.replace("units = 10", "units = 7"))
    for title, command in {
        "`--help`": compare_py("--help"),
        "Listing topics": compare_py("explain"),
        "An unknown option value": compare_py("--format", "githb", status=2),
        "Broken TOML": compare_py("run", "broken.toml", status=2),
        "Labels that do not fit, found after loading": compare_py("run", "misfit.toml", status=2),
    }.items():
        yield Row(title, command, Command(["-c", "import numpy"]), "`import numpy`", 1 / 4)


def sweep(options):
    yield Row("`sweep --cases 100`", compare_py("sweep", "--cases", 100))


def explain(options):
    """Any script that shows live numbers from both frameworks has to import them."""
    imports = Command(["-c", "import torch, tensorflow, keras"])
    for topic in ("or", "adam"):
        yield Row(f"`explain {topic}`", compare_py("explain", topic), imports, "Importing both")


def html(options):
    for case in ("or", "digits"):
        plain, paged = compare_py("run", case), compare_py("run", case, "--html", "report.html")
        yield Row(f"`run {case} --html`", paged, plain, "The same without `--html`")


ROWS = {"or": default} | {f.__name__: f for f in (diabetes, mnist, prompt, sweep, explain, html)}
