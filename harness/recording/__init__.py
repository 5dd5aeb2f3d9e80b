"""Runs a user's model once, and records each operation so that it can be run again."""
