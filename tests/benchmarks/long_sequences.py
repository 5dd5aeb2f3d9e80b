"""Random networks that read sequences of 100 steps, with the frameworks' usual starting weights."""

import numpy as np

from gradparity.cases.read import parse_case

STEPS = 100


def draw_long_case(seed):
    rng = np.random.default_rng([seed, STEPS])

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    batch, features, masked = pick(1, 2, 4), pick(2, 4, 8), pick(False, True)
    x = rng.normal(size=(batch, pick(STEPS, STEPS, STEPS, 1), features)) * pick(0.1, 1, 3)
    x = x + np.zeros((STEPS, 1))  # a quarter of the inputs stay the same at every step
    for row in x[1:] if masked else ():
        row[rng.integers(1, STEPS) :] = 0

    kind = pick("rnn", "lstm", "gru", "self_attention")
    layer = {"kind": kind, "masked": masked, "init": pick("uniform", "glorot")}
    if kind == "self_attention":
        layer |= {"heads": pick(1, 2), "causal": pick(False, True)}
        layer = pick(layer, {"kind": "residual", "branch": [layer]})
    else:
        layer |= {"units": pick(3, 8, 32), "returns": pick("all", "all", "last")}
        layer["bidirectional"] = pick(False, False, True)
    if kind == "rnn":
        layer["activation"] = pick("tanh", "relu")
    if kind == "gru":
        layer |= {"gate_order": pick("rzn", "zrn"), "reset_after": pick(True, False)}
    mean = [] if layer.get("returns") == "last" else [{"kind": "sequence_mean", "masked": masked}]
    document = {
        "seed": seed,
        "layers": [layer, *mean, {"kind": "dense", "units": 2}],
        "loss": {"kind": "squared_error"},
        "optimizer": {"kind": pick("sgd", "adam"), "lr": 0.01},
        "data": {"x": x.tolist(), "y": rng.normal(size=(batch, 2)).tolist()},
    }
    return parse_case(document, f"long {seed}")
