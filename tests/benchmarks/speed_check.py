"""`check` and `convert`, from the smallest network to a VGG-style one."""

from timing import Call, Growth, Row

BY_HAND = "Eager steps on both, each layer's output and gradient to `assert_close`"
NETWORKS = {
    "2-2-2, batch 1": ("dense", [2, 2, 2], 1),
    "784-100-10, batch 32": ("dense", [784, 100, 10], 32),
    "a LeNet-style network, batch 32": ("conv", [16, "pool", 32, "pool"], 32),
    "VGG-11 (9.2 million parameters), batch 32": (
        "conv",
        [64, "pool", 128, "pool", 256, 256, "pool", 512, 512, "pool", 512, 512, "pool"],
        32,
    ),
}


def checked(*network):
    return Call("models.checked", *network)


def check_rows(options):
    for name, network in NETWORKS.items():
        yield Row(
            f"`check`, {name}", checked(*network), Call("models.by_hand", *network), BY_HAND, 0.5
        )


def convert_rows(options):
    for name, network in list(NETWORKS.items())[1::2]:
        yield Row(f"`convert`, {name}", Call("models.converted", *network))


def growth_rows(options):
    base = checked("dense", [500, 500, 10], 32)
    yield Growth("parameters, in `check`", base, checked("dense", [500, 5000, 10], 32))
    shallow, deep = (checked("dense", [64] * (depth + 1), 32) for depth in (8, 80))
    yield Growth("depth, in `check`", shallow, deep)
    yield Growth("samples, in `check`", base, checked("dense", [500, 500, 10], 320))
    yield Growth(
        "steps, in `check`", base, checked("dense", [500, 500, 10], 32, 30), flat_memory=True
    )


ROWS = {"check": check_rows, "convert": convert_rows, "grow-check": growth_rows}
