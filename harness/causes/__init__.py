"""Explains the faults that the twins have located, and writes their fixes.

A layer, loss or optimizer is read as a piece of the reference, and the reading is verified against
that side's own numbers. The options that differ, and that change the numbers, are the causes.
Nothing in here can turn a fault into agreement.
"""
