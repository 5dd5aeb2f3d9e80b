"""Reads the layers, losses and optimizers of PyTorch."""
