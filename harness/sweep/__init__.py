"""Compares the sides on seeded random networks."""
