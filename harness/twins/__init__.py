"""Compares two recordings by their numbers alone. Nothing in here knows a framework or a layer.

Twins are two tensors, one from each side, that hold the same numbers in some arrangement.
"""
