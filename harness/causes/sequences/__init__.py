"""Explains faults in recurrent layers and in attention.

The twins may place such a fault at one time step, or at the scores. So the two sides' layers are
paired and read whole, and then stand for every fault that their differences account for.
"""
