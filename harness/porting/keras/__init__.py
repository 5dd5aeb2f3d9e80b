"""Reads and writes Keras models."""
