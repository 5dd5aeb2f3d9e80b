"""What to say to someone who wrote a case in the words of another framework.

These words are suggested and never accepted, since many of them mean something slightly different.
"""

import re
from collections.abc import Iterable

from ..errors import nearest
from ..explain import topics

SYNONYMS = {  # our word, and the words that people reach for; `explain` has those for the kinds
    "mean": "average sumoverbatchsize",
    "glorot": "xavier xavieruniform glorotuniform",
    "kind": "type name class",
    "layers": "layer model network",
    "training": "train fit",
    "held_out": "test validation val valid eval",
    "schedule": "scheduler lrscheduler",
    "title": "name description",
    "units": "neurons size outputs outfeatures hiddensize hidden embeddingdim outputdim",
    "vocabulary": "numembeddings inputdim vocabsize vocabularysize",
    "stack": "numlayers layers depth",
    "returns": "returnsequences",
    "activation": "nonlinearity",
    "heads": "numheads nhead nheads",
    "head_size": "keydim headdim",
    "causal": "iscausal usecausalmask",
    "masked": "mask maskzero keypaddingmask paddingmask",
    "trains_padding": "paddingidx",
    "branch": "layers body main",
    "shortcut": "downsample projection skip",
    "groups": "numgroups",
    "scale": "scalefactor size",
    "mode": "interpolation",
    "align": "aligncorners",
    "recurrent_weight": "recurrentkernel weighthh",
    "recurrent_bias": "biashh",
    "output_weight": "outproj outprojweight",
    "filters": "outchannels channels units",
    "kernel": "kernelsize size",
    "size": "poolsize kernelsize kernel",
    "weight": "w gamma kernel weightih inprojweight embeddings",
    "bias": "b usebias beta biasih inprojbias",
    "init": "initializer kernelinitializer",
    "frozen": "trainable requiresgrad freeze",
    "rate": "p probability",
    "slope": "negativeslope alpha",
    "axis": "dim",
    "inputs": "fromlogits",
    "class_weights": "weight posweight",
    "lr": "learningrate rate stepsize",
    "eps": "epsilon",
    "rho": "alpha",
    "clip": "clipnorm clipvalue globalclipnorm",
    "factor": "gamma upscalefactor blocksize",
    "every": "stepsize",
    "epochs": "steps iterations",
    "batch_size": "batch",
    "x": "input inputs features",
    "y": "target targets output outputs",
    "npz": "file path",
    "folder": "dir directory",
    "digits": "mnist",
    "count": "limit samples",
    "divide_by": "scale normalize",
}
FOLLOWS = "leave it out: the size of each input follows from the data"
ADVICE = {  # for keys that have no one counterpart
    "activation": "an activation is a [[layers]] table of its own",
    "dropout": "dropout is a [[layers]] table of its own",
    "maskzero": "write masked = true in each later layer that should pass over the padding",
    "unitforgetbias": 'init = "glorot" starts the forget bias at 1',
    "normfirst": "put the norm first in a residual block's branch, or after the block",
    "affine": "write weight = false and bias = false to do without them",
    "normalizedshape": "write axes; their sizes follow from the data",
    "betas": "write beta1 and beta2",
    **dict.fromkeys(("infeatures", "inchannels", "inputshape", "inputdim", "inputsize"), FOLLOWS),
    **dict.fromkeys(("numfeatures", "numchannels", "embeddim", "dmodel", "maxlen"), FOLLOWS),
    **dict.fromkeys(("seed", "title"), "it belongs at the top of the file, before any table"),
    **dict.fromkeys(("epochs", "batchsize", "shuffle"), "it belongs under [training]"),
    **dict.fromkeys(("lr", "learningrate"), "write lr under [optimizer]"),
    **dict.fromkeys(("loss", "optimizer"), "it is a table of its own, with a kind"),
    **dict.fromkeys(("dtype", "ports"), "it is an option of the command, not of the case"),
}
COMPOSED = {  # the frameworks' layers that are no one kind here
    "bidirectional": "write bidirectional = true in an rnn, lstm or gru",
    "masking": "write masked = true in each layer that should pass over the padding",
    "timedistributed": "a dense layer acts on each step as it is",
    **dict.fromkeys(
        ("transformer", "transformerencoder", "transformerencoderlayer"),
        "build it from residual blocks, as the transformer example does",
    ),
}
SLIPS = {  # what a line that is not TOML looks like, and what to do about it
    "[\u2018\u2019\u201c\u201d\u00ab\u00bb]": "use straight quotes",
    "[\u00a0\u200b\u2212\u2013]": "retype it: it has a special space or dash",
    r'".*\\': "write paths with /",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true or false in lower case",
    r"=\s*-?\d+,\d": "write decimals with a point, and lists in [ ]",
    r"[=\[,\s-]\.\d|\d\.(?!\d)": "a decimal point needs a digit on each side",
    r"=\s*\(": "write lists in [ ]",
    r"=\s*(?!true|false|inf|nan)[A-Za-z]": "put text in quotes",
    r"^\w+\s*:": "write key = value",
    r"^\[layers\]": "head each layer with [[layers]]",
}


def plain(word: str) -> str:
    """A name, whatever its case and separators: "Leaky-ReLU" is "leaky_relu"."""
    return "".join(c for c in word.lower() if c not in " _-")


def synonym(word: str, known: Iterable[str]) -> str | None:
    """Our word for this one, which may be spelled as in code: "nn.MSELoss"."""
    for ours in known:
        others = f"{SYNONYMS.get(ours, '')} {topics.ALIASES.get(ours, '')}".split()
        if topics.plain(word) in map(topics.plain, [ours, *others]):
            return ours
    return None


def value_hint(word: str, known: list[str]) -> str:
    if "dense" in known and topics.plain(word) in COMPOSED:
        return COMPOSED[topics.plain(word)]
    return nearest(synonym(word, known) or word, known)


def key_hint(word: str, known: list[str]) -> str:
    if not synonym(word, known) and plain(word) in ADVICE:
        return ADVICE[plain(word)]
    return value_hint(word, known)


def syntax_hint(text: str, error: str) -> str:
    """The end of a message about broken TOML: the line that it names, and any evident slip."""
    if not (place := re.search(r"at line (\d+)", error)):
        return ""
    line = text.split("\n")[int(place[1]) - 1].strip()
    code = line.partition("#")[0]
    advice = next((f"; {words}" for slip, words in SLIPS.items() if re.search(slip, code)), "")
    return f": {line[:60]}{'...' * (len(line) > 60)}{advice}" if line else ""
