"""Trains one case on each side, and judges what they record."""
