"""Writes the line of code that gives a side's parameters the wanted optimizer settings."""

from typing import Any, NamedTuple

import numpy as np

from ..judge.diagnosis import narrowed
from ..names import listed
from ..pieces import Spec, from_spec
from ..recording.schedule import Recipe
from ..recording.side import Side
from ..siblings import ports
from ..siblings import reference as ref
from ..spelling import reference_code
from .contrasts import is_plain_sgd
from .findings import WIDEN, attribute_path, layer_path
from .readers.updates import NEUTRAL
from .trainers import Trainer

Wanted = dict[str, Spec]  # by the parameter's name
BUILT_IN_OFFSET = 1e-6  # what PyTorch's clip_grad_norm_ adds to the norm
# What PyTorch's parameter groups cannot differ in.
FOR_ALL = ("kind", "schedule", "eps_position", "clip", "clip_limit")


class Line(NamedTuple):
    statements: list[str]
    remarks: list[str]

    @property
    def text(self) -> str:
        return "  # ".join(filter(None, ["; ".join(self.statements), ", ".join(self.remarks)]))


def new_optimizer(trainer: Trainer, wanted: Wanted) -> Line | None:
    """None if this side has no one optimizer with these settings."""
    decayed = max(wanted.values(), key=lambda spec: spec["weight_decay"])
    kinds = {spec["decay"] for spec in wanted.values() if spec["weight_decay"]}
    if len(kinds) > 1 and not is_plain_sgd(decayed):
        return None
    wanted = {name: plainest(spec, decayed, trainer.framework) for name, spec in wanted.items()}
    base = max(wanted.values(), key=lambda spec: spec["weight_decay"])
    varying = {name for spec in wanted.values() for name in spec if spec[name] != base.get(name)}
    if trainer.framework == "torch":
        return None if varying & set(FOR_ALL) else for_torch(trainer, wanted, base)
    all_or_none = all(spec["weight_decay"] in (0, base["weight_decay"]) for spec in wanted.values())
    if trainer.framework == "tensorflow" and varying <= {"weight_decay"} and all_or_none:
        return for_keras(trainer, wanted, base)
    is_known = base["kind"] in ref.OPTIMIZERS and NEUTRAL.items() <= base.items()
    if trainer.framework == "reference" and is_known and not varying and not base["schedule"]:
        own: Any = trainer.side
        penalty = {"l2": own.optimizer.l2, "l2_on": own.optimizer.l2_on}
        return Line([f"optimizer = {reference_code(from_spec(base | penalty))}"], [])
    return None


def plainest(spec: Spec, decayed: Spec, framework: str) -> Spec:
    """With what makes no difference as the framework has it. A penalty belongs to the loss."""
    spec = spec | {"l2": 0.0, "decay": decayed["decay"]}
    if is_plain_sgd(spec) or not decayed["weight_decay"]:
        spec["decay"] = "decoupled" if framework == "tensorflow" else "coupled"
    if spec["kind"] == "adam" and decayed["weight_decay"] and spec["decay"] == "decoupled":
        spec["kind"] = "adamw"
    return spec


def call(trainer: Trainer, kind: type, arguments: Spec, written: Spec, *first: str) -> str:
    """With the arguments that are not at their default. Those in `written` are code already."""
    texts, parameters = list(first), list(ports.spelling.constructor_parameters(kind))
    for parameter in sorted(parameters, key=lambda each: each.kind is each.KEYWORD_ONLY):
        name, value = parameter.name, arguments.get(parameter.name, parameter.default)
        is_wide = isinstance(value, np.float64) and narrowed(value) != value
        if name in written:
            texts.append(f"{name}={written[name]}")
        elif name in arguments and (value != parameter.default or is_wide):
            texts.append(f"{name}={ports.spelling.literal(ports.spelling.shortest(value))}")
    return f"optimizer = {ports.spelling.call_text(kind, trainer.reader.NAMESPACE, texts)}"


def for_keras(trainer: Trainer, wanted: Wanted, base: Spec) -> Line | None:
    dtype, line = trainer.side.dtype, Line([], [])
    if (found := trainer.reader.arguments_for(base, dtype)) is None:
        return None
    kind, arguments = found
    count = base.get("accumulation", trainer.setup.accumulation)
    arguments |= trainer.setup.kept | {"gradient_accumulation_steps": count if count > 1 else None}
    written = {}
    if isinstance(schedule := base["schedule"], Recipe):
        written["learning_rate"] = schedule_code(schedule, "keras.optimizers.schedules", dtype)
    elif schedule:
        written["learning_rate"] = "schedule"
        line.remarks.append(f"where schedule is your {schedule}")
    if dtype == "float64":
        line.statements.append(WIDEN["tensorflow"].partition(";")[0])
    line.statements.append(call(trainer, kind, arguments, written))
    if base["weight_decay"] and not all(spec["weight_decay"] for spec in wanted.values()):
        line.statements.append(f"optimizer.exclude_from_weight_decay({undecayed(wanted)})")
    return line


def undecayed(wanted: Wanted) -> str:
    """The Keras variables that have no decay: by their names alone, where that tells them apart."""
    spared = {name: name.rpartition("/")[2] for name, s in wanted.items() if not s["weight_decay"]}
    decayed = [name.rpartition("/")[2] for name in wanted if name not in spared]
    names = sorted(set(spared.values()))
    if not any(name in other for name in names for other in decayed):
        return f"var_names={names!r}"
    return f"var_list=[{', '.join(f'{layer_path(path)}.{name}' for path, name in spared.items())}]"


def for_torch(trainer: Trainer, wanted: Wanted, base: Spec) -> Line | None:
    clipping = clipping_code(base)
    unclipped = {"clip": "none"} if clipping else {}  # a hook does that
    if (found := trainer.reader.arguments_for(base | unclipped, trainer.side.dtype)) is None:
        return None
    kind, arguments = found
    held = trainer.setup.held or {name: attribute_path(name) for name in wanted}
    specs = list({repr(spec): spec for spec in wanted.values()}.values())
    settings = {repr(s): group_settings(trainer, s | unclipped, arguments) for s in specs}
    groups: dict[str, list[str]] = {}
    for name, path in held.items():
        groups.setdefault(settings[repr(wanted.get(name, base))], []).append(path)
    texts = (f"{{'params': [{', '.join(paths)}]{own}}}" for own, paths in groups.items())
    weights = f"[{', '.join(texts)}]"
    if list(groups) == [""]:
        weights = f"[{', '.join(groups[''])}]" if trainer.setup.held else "model.parameters()"
    line = Line([call(trainer, kind, arguments | trainer.setup.kept, {}, weights)], [])
    if clipping:
        line.statements.append(
            f"optimizer.register_step_pre_hook(lambda *_: ({clipping}, None)[1])"
        )
    if isinstance(schedule := base["schedule"], Recipe):
        line.statements.append(f"scheduler = {schedule_code(schedule, 'torch.optim.lr_scheduler')}")
        if not trainer.schedule:
            line.remarks.append("and call scheduler.step() after each optimizer.step()")
    elif schedule:
        line.remarks.append(f"and make your {schedule} again, on this optimizer")
    elif trainer.schedule:
        line.remarks.append("with no scheduler")
    return line


def group_settings(trainer: Trainer, spec: Spec, defaults: Spec) -> str:
    _, own = trainer.reader.arguments_for(spec, trainer.side.dtype) or (None, {})
    own = {"decoupled_decay": 0.0} | own
    differing = (name for name in defaults if own.get(name, defaults[name]) != defaults[name])
    return "".join(f", {name!r}: {own[name]!r}" for name in differing)


def clipping_code(spec: Spec) -> str:
    """PyTorch's own call that clips so, if it has one."""
    limit = spec["clip_limit"]
    if spec["clip"] == "value":
        return f"nn.utils.clip_grad_value_(model.parameters(), {limit!r})"
    if spec["clip"] == "none" or spec["clip_offset"] != BUILT_IN_OFFSET:
        return ""
    if spec["clip"] == "norm":
        return f"[nn.utils.clip_grad_norm_(w, {limit!r}) for w in model.parameters()]"
    return f"nn.utils.clip_grad_norm_(model.parameters(), {limit!r})"


def schedule_code(recipe: Recipe, namespace: str, dtype: str = "") -> str:
    def text(value: Any) -> str:
        if isinstance(value, Recipe):
            return schedule_code(value, namespace)
        if isinstance(value, list):
            return f"[{', '.join(map(text, value))}]"
        return repr(np.float64(value) if dtype == "float64" and type(value) is float else value)

    texts = ["optimizer"] if namespace.startswith("torch") else []
    texts += (f"{name}={text(value)}" for name, value in recipe.arguments.items())
    return f"{namespace}.{recipe.kind}({', '.join(texts)})"


def penalty_fix(side: Side, penalties: dict[str, float]) -> str:
    """`penalties` has the wanted l2 by the weight's name."""
    texts = []
    for l2 in dict.fromkeys(penalties.values()):
        names = listed([name for name, own in penalties.items() if own == l2])
        if side.framework == "reference":
            texts.append(f"l2={l2!r}  # as the optimizer's penalty on {names}")
        elif side.framework == "torch":
            texts.append(f"{l2!r} * w.square().sum()  # as the loss's penalty on {names}")
        elif side.dtype == "float64" and narrowed(l2) != l2:
            code = f"lambda w: {l2!r} * tf.reduce_sum(tf.square(w))"
            texts.append(f"{code}  # as the regularizer of {names}")
        else:
            code = f"keras.regularizers.L2({l2!r})" if l2 else "None"
            texts.append(f"{code}  # as the regularizer of {names}")
    return ", and ".join([texts[0], *(text.replace("  # ", " ") for text in texts[1:])])
