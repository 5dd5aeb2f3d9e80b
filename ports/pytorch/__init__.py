"""The PyTorch port."""

from .build import layer, loss, optimizer
from .network import Network

__all__ = ["Network", "layer", "loss", "optimizer"]
