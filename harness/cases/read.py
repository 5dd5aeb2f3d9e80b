"""From a case file to a `Case`. Whatever is wrong with it is found here, before any training."""

import math
import tomllib
from pathlib import Path
from typing import Any

from ..errors import BadInput, nearest
from ..judge.slips import BY_CODE
from ..siblings import reference as ref
from . import EXAMPLES, example_names
from .case import Article, Case, Schedule, Training
from .data import read_samples
from .hints import syntax_hint
from .layers.reader import LayerReader, tables_at
from .limits import check_fits
from .losses import check_inputs, check_options, check_output
from .table import Table

__all__ = ["check_fits", "parse_case", "read_case"]

KEYS = "title seed layers loss optimizer schedule data held_out training article".split()  # noqa: SIM905


def read_case(name: str) -> Case:
    """A built-in example by its name, or a file by its path."""
    path = EXAMPLES / f"{name.lower()}.toml" if name.lower() in example_names() else Path(name)
    try:
        case = parse_case(read_document(path), name, path.parent)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    case.files.append(path)
    return case


def read_document(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        known = [*example_names(), *map(str, sorted(path.parent.glob("*.toml")))]
        what = "no such file" if path.suffix else "no such file, and no such example"
        raise BadInput(f"{what}; {nearest(str(path), known)}") from None
    except OSError as error:
        raise BadInput(error.strerror) from None
    except UnicodeDecodeError:
        raise BadInput("it is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not valid TOML: {error}{syntax_hint(text, str(error))}") from None


def parse_case(document: dict[str, Any], name: str, folder: Path = Path()) -> Case:
    top = Table(document)
    top.only(KEYS)

    def section(key: str, kind: type) -> Any:
        return kind(**top.table(key).options(kind)) if key in top else kind()

    tables = tables_at(top, "layers")
    loss = top.table("loss").piece(ref.LOSSES)
    optimizer = top.table("optimizer").piece(ref.OPTIMIZERS)
    training, seed = section("training", Training), top.get("seed", int, 0)
    samples = read_samples(top.table("data"), folder)
    count = len(samples.x)
    reader = LayerReader(samples.x.shape[1:], min(training.batch_size or count, count), count)
    reader.follow(tables)
    held_out = read_samples(top.table("held_out"), folder, samples) if "held_out" in top else None
    output = reader.shapes[-1]
    check_output(loss, output, top)
    for layer, key in zip(reader.layers, reader.keys, strict=True):
        if isinstance(layer, ref.Embedding):
            for each in filter(None, [samples, held_out]):
                each.check_ids(len(layer.weight), key)
    case = Case(
        name=name,
        title=top.get("title", str, ""),
        seed=seed,
        layers=reader.layers,
        sources=reader.sources,
        keys=reader.keys,
        shapes=reader.shapes,
        loss=loss,
        optimizer=optimizer,
        data=samples.fitted(output, loss),
        held_out=held_out.fitted(output, loss) if held_out else None,
        training=training,
        schedule=section("schedule", Schedule),
        article=section("article", Article),
        files=[*samples.stored.files, *(held_out.stored.files if held_out else [])],
    )
    check_together(case, top)
    reader.draw_weights(seed)
    return case


def check_together(case: Case, top: Table) -> None:
    """What is fine in each table, but not in combination."""
    if not any(layer.trainable() for layer in case.layers):
        top.fail("layers", "nothing to train: no layer has a parameter that is not frozen")
    check_options(case.loss, case.shapes[-1], top.table("loss"))
    check_inputs(case.loss, case.layers, top.table("loss"))
    if getattr(case.optimizer, "nesterov", False) and not getattr(case.optimizer, "momentum", 0):
        top.fail("optimizer.nesterov", "it needs a momentum of more than 0")
    smallest = len(case.data) % case.batch_size or case.batch_size
    for i, layer in enumerate(case.layers):
        batched = isinstance(layer, ref.BatchNorm) and layer.trains_on == "batch"
        if batched and smallest * math.prod(case.input_shape(i)[1:]) == 1:
            cause = "batch_norm cannot train on a batch of one sample; change training.batch_size"
            top.fail(case.keys[i], cause)
    if slip := case.article.slip:
        case.article.slip = slip = top.table("article").choice("slip", BY_CODE)
        if not any(map(BY_CODE[slip].fits, case.layers)):
            top.fail("article.slip", f"no layer here can make the slip {slip!r}")
