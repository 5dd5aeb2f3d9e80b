"""Decides whether each recorded operation is within its own rounding error, and if not, why."""
