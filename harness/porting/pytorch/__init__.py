"""Reads and writes PyTorch models."""
