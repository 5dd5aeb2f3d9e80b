"""`explain`: one idea from scratch, in PyTorch and in TensorFlow, run live and judged."""
