"""Compares one network in NumPy, PyTorch and TensorFlow. Try `python compare.py --help`."""

from harness.cli import launch

if __name__ == "__main__":
    launch()
