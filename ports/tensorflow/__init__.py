"""The TensorFlow port, in Keras. Inside it, images are [batch, height, width, channel]."""

from .build import layer, loss, optimizer
from .network import Network

__all__ = ["Network", "layer", "loss", "optimizer"]
