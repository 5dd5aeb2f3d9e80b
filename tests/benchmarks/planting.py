"""Plants a fault in one operation of a built port. It flows downstream, as a real bug would.

`wrong` turns the right tensor into the faulty one. Written with operators, it suits both ports.
"""

import tensorflow as tf
import torch


def unchanged(tensor):
    return tensor


class Tampered(torch.autograd.Function):
    @staticmethod
    def forward(context, y, forward, backward):
        context.wrong = backward
        return forward(y.clone())

    @staticmethod
    def backward(context, dy):
        return context.wrong(dy), None, None


def tampered(function, forward, backward):
    """`function`, with its result changed one way and the gradient that it is handed another."""

    @tf.custom_gradient
    def in_tensorflow(y):
        return forward(tf.identity(y)), lambda dy: backward(dy)

    def call(*arguments, **options):
        y = function(*arguments, **options)
        return Tampered.apply(y, forward, backward) if torch.is_tensor(y) else in_tensorflow(y)

    return call


class StandIn:
    """A Keras layer that is called another way."""

    def __init__(self, layer, call):
        self.layer, self.call = layer, call

    def __call__(self, *arguments, **options):
        return self.call(*arguments, **options)

    @property
    def __class__(self):  # so that the port's isinstance tests see the layer
        return type(self.layer)

    def __getattr__(self, name):
        return getattr(self.layer, name)


def is_torch(port):
    return "torch" in port.versions


def in_layer(port, place, forward=unchanged, backward=unchanged):
    if is_torch(port):
        port.model[place].forward = tampered(port.model[place].forward, forward, backward)
    else:
        layer = port.layers[place]
        port.layers[place] = StandIn(layer, tampered(layer, forward, backward))


def in_loss(port, forward=unchanged, backward=unchanged):
    port.loss = tampered(port.loss, forward, backward)


def in_update(port, key, wrong):
    """Here `wrong` takes the parameter's old value and its right new one."""
    parts, optimizer = port.weights[key], port.optimizer
    right = optimizer.step if is_torch(port) else optimizer.apply

    def step():
        olds = [weight.detach().clone() for weight in parts]
        right()
        for weight, old in zip(parts, olds, strict=True):
            weight.data.copy_(wrong(old, weight.detach()))

    def apply(gradients, weights):
        olds = [part.variable.value.read_value() for part in parts]
        right(gradients, weights)
        for part, old in zip(parts, olds, strict=True):
            new = part.variable.value.read_value()
            part.of(part.variable.value).assign(wrong(part.of(old), part.of(new)))

    if is_torch(port):
        optimizer.step = step
    else:
        optimizer.apply = apply
