"""A user's reference `Network`, traced as the ports trace theirs."""

from copy import deepcopy
from typing import Any

import numpy as np

from ..names import layer_names
from ..pieces import options, to_spec
from ..siblings import ports
from ..siblings import reference as ref

traces = ports.traces


class ScratchSubject:
    def __init__(self, network: ref.Network, loss: Any = None, optimizer: Any = None) -> None:
        for given, kind in ((loss, ref.Loss), (optimizer, ref.Optimizer)):
            if not (given is None or isinstance(given, kind)):
                raise traces.Unsupported(f"{given!r} where a reference {kind.__name__} belongs")
        self.original, self.network = network, deepcopy(network)
        if optimizer not in (None, network.optimizer):
            self.network = ref.Network(self.network.layers, network.loss, optimizer)
        self.network.loss = loss or network.loss
        self.names = layer_names([getattr(x, "kind", type(x).__name__) for x in network.layers])
        self.dtype, self.device, self.versions = "", "cpu", {"numpy": np.__version__}
        self.schedule = self.loss_extra = ""
        self.loss_name: str | None = self.network.loss.kind
        self.optimizer_name: str | None = self.network.optimizer.kind

    def input_shapes(self) -> list[tuple[int, ...]]:
        first = next(
            (x for x in self.network.layers if isinstance(x, ref.Dense | ref.Conv2d)), None
        )
        if isinstance(first, ref.Conv2d):
            return [(first.weight.shape[1] * first.groups, n, n) for n in traces.IMAGE_SIDES]
        return [(first.weight.shape[1],)] if first else []

    @np.errstate(all="ignore")
    def trace(
        self,
        x: ref.Array,
        training: bool,
        noise: traces.Noise,
        y: ref.Array | None = None,
        upstream: ref.Array | None = None,
        update: bool = False,
    ) -> traces.Trace:
        network, masks = self.network, {}
        for layer in network.layers:
            vars(layer).update({name: a.astype(x.dtype) for name, a in layer.arrays().items()})
        dropouts = [i for i, layer in enumerate(network.layers) if isinstance(layer, ref.Dropout)]
        values = network.forward(x)
        if training:
            for ordinal, i in enumerate(dropouts):
                dropout: Any = network.layers[i]
                masks[i] = noise(ordinal, dropout.mask_shape(values[i].shape)) >= dropout.rate
            values = network.forward(x, True, masks)
        trace = traces.Trace(
            [self.call(i, values[i], values[i + 1]) for i in range(len(values) - 1)]
        )
        if y is not None:
            labels = isinstance(network.loss, ref.CrossEntropy) and y.size < values[-1].size
            y = (
                y.astype(int).reshape(len(y))
                if labels
                else y.astype(x.dtype).reshape(values[-1].shape)
            )
            trace.loss = np.asarray(network.loss.forward(values[-1], y))
            trace.loss_guess = to_spec(network.loss)
            upstream = network.loss.backward(values[-1], y)
        if upstream is not None:
            self.backward(trace, values, upstream.astype(x.dtype), update)
        for call, layer in zip(trace.calls, network.layers, strict=True):
            for name, weight in call.weights.items():
                weight.after = getattr(layer, name)
        return trace

    def call(self, i: int, x: ref.Array, y: ref.Array) -> traces.Call:
        layer = self.network.layers[i]
        spec = {"kind": layer.kind} | options(layer) if hasattr(layer, "kind") else None
        if isinstance(layer, ref.Flatten | ref.Reshape):
            spec = {
                "kind": traces.MOVE,
                "source": layer.forward(np.arange(x.size).reshape(x.shape)),
            }
        elif spec and isinstance(layer, ref.BatchNorm):
            spec["trains_on"] = "batch" if layer.uses_batch() else "running"
        elif spec and isinstance(layer, ref.Dropout):
            spec["mask"] = layer.mask
        call = traces.Call(self.names[i], spec, x, y)
        for name, array in layer.arrays().items():
            target = getattr(self.original.layers[i], name)

            def assign(new: ref.Array, target: ref.Array = target) -> None:
                target[...] = new

            trainable = name in layer.trainable()
            call.weights[name] = traces.Weight(
                f"{call.name} {name}", array.copy(), array, assign, trainable
            )
        return call

    def backward(self, trace: traces.Trace, values: Any, upstream: ref.Array, update: bool) -> None:
        network = self.network
        deltas, gradients = network.backward(values, upstream)
        deltas.insert(0, network.layers[0].backward(values[0], values[1], deltas[0]))
        for call, dx, dy in zip(trace.calls, deltas, deltas[1:], strict=False):
            call.dx, call.dy = dx, dy
        weights = {(i, name): trace.calls[i].weights[name] for i, name in gradients}
        for key, weight in weights.items():
            weight.gradient, weight.t = gradients[key].copy(), network.steps + 1
            network.states[key] = {
                k: a.astype(upstream.dtype) for k, a in network.states[key].items()
            }
            weight.slots = deepcopy(network.states[key])
        if not update:
            for layer, x in zip(network.layers, values, strict=False):
                vars(layer).update(layer.next_statistics(x))
            return
        network.update(values, deepcopy(gradients))
        for key, weight in weights.items():
            weight.optimizer = to_spec(network.optimizer)
            weight.slots_after = network.states[key]
