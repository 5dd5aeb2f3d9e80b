"""Whole programs that `explain` prints and runs. Each stands alone, and can be pasted."""
