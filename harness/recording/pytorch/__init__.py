"""Records PyTorch at its dispatcher."""
