"""The from-scratch reference, behind the same interface as the ports."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from ..judge.slips import BY_CODE
from ..judge.step import readers
from ..pieces import Spec, changed, from_spec
from ..siblings import ports
from ..siblings import reference as ref


class Scratch:
    """With `slip`, every layer that can make that mistake makes it."""

    def __init__(self, spec: Spec, slip: str = "") -> None:
        self.versions = {"numpy": np.__version__}
        layers = []
        for layer in map(from_spec, spec["layers"]):
            own = changed(layer, **{k: a.astype(spec["dtype"]) for k, a in layer.arrays().items()})
            layers.append(BY_CODE[slip].on(own) if slip and BY_CODE[slip].fits(own) else own)
        loss, optimizer = from_spec(spec["loss"]), from_spec(spec["optimizer"])
        self.network = ref.Network(layers, loss, optimizer, sources=spec["sources"])
        self.readers = readers(self.network.sources)

    @np.errstate(all="ignore")  # overflow is looked for, and reported, by the harness
    def train(self, batches: ports.Batches) -> None:
        network, masks = self.network, batches["masks"]
        for n, lr in enumerate(batches["lr"].tolist()):
            network.optimizer.lr = lr
            network.step(batches["x"][n], batches["y"][n], {i: masks[i][n] for i in masks})

    @np.errstate(all="ignore")
    def record(self, batches: ports.Batches) -> ports.Record:
        network, y = self.network, batches["y"][0]
        network.optimizer.lr = float(batches["lr"][0])
        masks = {i: mask[0] for i, mask in batches["masks"].items()}
        values = network.forward(batches["x"][0], True, masks)
        penalty = sum(map(network.optimizer.penalty, network.parameters().values()))
        loss = np.asarray(network.loss.forward(values[-1], y) + penalty)
        deltas, gradients = network.backward(values, network.loss.backward(values[-1], y))
        sent = [self.sent_back(i, values, deltas) for i in range(len(network.layers))]
        network.update(values, deepcopy(gradients))
        return {
            "values": values,
            "deltas": [None, *deltas],
            "input_gradients": sent,
            "loss": loss,
            "gradients": gradients,
        }

    def sent_back(
        self, i: int, values: list[ref.Array], deltas: list[ref.Array]
    ) -> ref.Array | None:
        """The network keeps only totals, so where a value has other readers it is found again."""
        network = self.network
        source, *others = network.sources[i]
        if source == 0 and not others:
            return None
        if source and self.readers[source] == [i]:
            return deltas[source - 1]
        return network.layers[i].backward(network.input_of(i, values), values[i + 1], deltas[i])

    @np.errstate(all="ignore")
    def infer(self, x: ref.Array) -> list[ref.Array]:
        return self.network.forward(x)

    @np.errstate(all="ignore")
    def score(self, output: ref.Array, y: ref.Array) -> ref.Array:
        return np.asarray(self.network.loss.forward(output, y))

    def save(self) -> Callable[[], None]:
        saved = deepcopy(self.network)
        return lambda: setattr(self, "network", deepcopy(saved))

    def state(self) -> ports.State:
        network = self.network
        return {
            "arrays": deepcopy([layer.arrays() for layer in network.layers]),
            "slots": deepcopy(network.states),
            "steps": network.steps,
        }
