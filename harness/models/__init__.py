"""Checks users' own models against each other.

Each model is really run and recorded. Each recorded operation is then read as a piece of the
reference, and the reading is verified against that model's own numbers. Two models agree where
each one's piece also reproduces the other's numbers; where it does not, the options that make the
difference are the cause.
"""
