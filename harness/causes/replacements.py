"""Writes the layer that replaces one of the user's: their own, with only what differs changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..pieces import Spec, changed
from ..recording.recording import Call
from ..recording.side import Side
from ..siblings import load_port, ports
from ..siblings import reference as ref
from ..spelling import build, reference_code
from .segments import Segment

NOTHING = {"torch": "nn.Identity()", "tensorflow": "keras.layers.Identity()"}
# What these mean depends on the sizes, so they are written afresh.
MARGINS = ("padding", "ceil_mode", "count_include_pad", "output_padding")
ON_ANY_LAYER = ("name", "trainable", "dtype", "device", "frozen", "activity_regularizer")


class Replacement(NamedTuple):
    text: str
    outline: str  # the same, with "..." for the settings that it keeps

    @property
    def native(self) -> bool:
        return "gradparity" not in self.outline


@dataclass
class Edit:
    """One change to one of a side's layers."""

    side: int
    name: str
    layer: Any = None  # the user's own object, if there is one
    own: ref.Layer | None = None  # what it is now
    shape: tuple[int, ...] = ()  # of its input, in the reference's layout
    is_fused: bool = False  # the change is to the activation that the layer holds
    removes: bool = False
    becomes: ref.Layer | None = None  # a layer of another kind
    options: Spec = field(default_factory=dict)  # the reference's options and arrays
    settings: Spec = field(default_factory=dict)  # the framework's own arguments
    near: list[tuple[Spec, str]] = field(default_factory=list)  # inexact options, with their errors

    @classmethod
    def of(cls, side: int, segment: Segment, **change: Any) -> "Edit":
        shape = segment.x.shape if segment.layer else ()
        if holder := segment.fused_in:
            return cls(side, holder.name, holder.layer, segment.layer, shape, True, **change)
        if segment.is_part_of_a_layer:
            name = f"the {segment.kind} in {segment.name}"
            return cls(side, name, None, segment.layer, shape, **change)
        layer = segment.call.layer if segment.call else None
        return cls(side, segment.name, layer, segment.layer, shape, **change)

    @classmethod
    def of_setting(cls, call: Call, name: str, value: float) -> "Edit | None":
        """Of the second side's built-in layer, which need not be one that the reference has."""
        kind = type(call.layer)
        is_builtin = kind.__module__.startswith(("keras.src.layers.", "torch.nn.modules."))
        parameters = ports.spelling.own_parameters(kind) if is_builtin else []
        required = [p.name for p in parameters if p.default is p.empty]
        if name in (p.name for p in parameters) and all(hasattr(call.layer, n) for n in required):
            return cls(1, call.name, call.layer, settings={name: value})
        return None


def written(side: Side, edits: Sequence[Edit], keeps_name: bool = False) -> Replacement:
    """One layer with all these edits. With `keeps_name`, even a made-up name stays."""
    main = [edit for edit in edits if not edit.is_fused]
    layer, settings = edits[0].layer, {k: v for e in main for k, v in e.settings.items()}
    if fused := [replace(edit, layer=None, is_fused=False) for edit in edits if edit.is_fused]:
        settings["activation"] = activation(side, fused)
    if any(edit.removes for edit in main):
        return Replacement(*[NOTHING.get(side.framework, "nothing")] * 2)
    wanted = wanted_by(main)
    if side.framework == "reference":
        assert wanted
        return Replacement(*[reference_code(wanted)] * 2)
    spelling = load_port(side.framework, "spelling")
    users = {} if layer is None else spelling.settings_of(layer)
    if keeps_name and "name" in users:
        users["name"] = layer.name
    if isinstance(wanted, ref.BatchNorm) and users.get("trainable") is False:
        wanted = changed(wanted, trains_on="batch")  # that setting alone freezes its statistics
    if wanted is None:
        return spelled(spelling, spelling.known_class(layer), users | settings, users)
    try:
        parts = spelling.parts_of(build(wanted, side.framework, main[0].shape, side.dtype))
        before = spelling.parts_of(
            build(main[0].own or wanted, side.framework, main[0].shape, side.dtype)
        )
    except ValueError:  # it does not fit this side's input
        return Replacement(*[f"a {wanted.kind} like the other side's"] * 2)
    core = core_of(parts)
    new = kept(users, spelling.settings_of(core_of(before)), spelling.settings_of(core)) | settings
    kind = type(core)
    if layer is not None:
        kind = spelling.stock_class(spelling.known_class(layer), kind, new)
    layout = {name: value for name, value in users.items() if name == "data_format"}
    returns_image = users.get("keepdims") or {"output_size", "pool_size", "kernel_size"} & {*users}
    if returns_image and wanted.kind.startswith("global"):
        new["keepdims"] = True
        parts = [part for part in parts if type(part).__name__ != "Flatten"]
    each = [
        spelled(spelling, kind, new, users)
        if part is core
        else spelled(spelling, type(part), spelling.settings_of(part) | layout, {})
        for part in parts
    ]
    if len(each) == 1:
        return each[0]
    texts, outlines = zip(*each, strict=True)
    return Replacement(spelling.chain_text(texts, users), spelling.chain_text(outlines, {}))


def wanted_by(edits: Sequence[Edit]) -> ref.Layer | None:
    """None if only the framework's own arguments change."""
    if other := next((edit.becomes for edit in edits if edit.becomes), None):
        return other
    if own := next((edit.own for edit in edits if edit.own), None):
        return changed(own, **{k: v for edit in edits for k, v in edit.options.items()})
    return None


def core_of(parts: list[Any]) -> Any:
    """The layer itself, without the padding before it or the flatten after it."""
    is_padded = len(parts) > 1 and "Pad" in type(parts[0]).__name__
    return parts[1] if is_padded else parts[0]


def kept(users: Spec, before: Spec, after: Spec) -> Spec:
    """`before` and `after` are the port's settings for the layer as it is and as it should be.
    The user's own stand wherever those two are alike."""
    settings = users | after
    for name, value in users.items():
        is_alike = name in before and name in after and before[name] == after[name]
        is_afresh = name in MARGINS and users.get("padding_mode", "zeros") == "zeros"
        if name in ON_ANY_LAYER or (is_alike and not is_afresh):
            settings[name] = value
    return settings


def spelled(spelling: Any, kind: type, settings: Spec, users: Spec) -> Replacement:
    text = spelling.layer_text(kind, settings)
    if not users:
        return Replacement(text, text)
    shortest, literal = ports.spelling.shortest, ports.spelling.literal
    defaults = {p.name: p.default for p in ports.spelling.constructor_parameters(kind)}
    changes = [
        f"{name}={literal(shortest(settings[name]))}"
        for name, default in defaults.items()
        if name in settings and shortest(settings[name]) != shortest(users.get(name, default))
    ]
    return Replacement(text, spelling.layer_text(kind, {}, ["...", *changes]))


def activation(side: Side, edits: list[Edit]) -> Any:
    """What a Keras layer takes as its `activation`."""
    if any(edit.removes for edit in edits):
        return None
    wanted = wanted_by(edits)
    assert wanted
    if isinstance(wanted, ref.Softmax | ref.ReLU) and not getattr(wanted, "slope_at_zero", 0):
        last = 1 if len(edits[0].shape) == 4 else len(edits[0].shape) - 1
        if getattr(wanted, "axis", last) in (last, -1):
            return wanted.kind
    built = build(wanted, side.framework, edits[0].shape, side.dtype)
    spelling = load_port(side.framework, "spelling")
    return spelling.settings_of(built).get("activation") or ports.spelling.Source(
        spelling.spell(built)
    )


def fresh(side: Side, layer: ref.Layer | None, shape: tuple[int, ...]) -> str:
    """A layer that replaces none of the user's. None is one that does nothing."""
    return written(side, [Edit(1, "", None, None, shape, removes=not layer, becomes=layer)]).text


def fix_text(places: Sequence[tuple[str, Replacement]]) -> str:
    """The first place's replacement, and what to do at the others."""
    (name, first), others = places[0], places[1:]
    text = f"{first.text}  # in place of {name}"
    if not others:
        return text
    if all(other.text == first.text for _, other in others):
        return f"{text}, and the same at the other places"
    by_outline: dict[str, list[str]] = {}
    for name, other in others:
        by_outline.setdefault(other.outline, []).append(name)
    *few, most = sorted(by_outline, key=lambda outline: len(by_outline[outline]))
    for outline in few:
        text += f"; at {', '.join(by_outline[outline])}, {outline}"
    return f"{text}; at the other places, {most}, where ... is each layer's own settings"
