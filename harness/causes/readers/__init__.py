"""Guesses what each framework's layers, losses and optimizers are, from their settings."""
