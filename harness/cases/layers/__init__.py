"""Reads the `[[layers]]` of a case. Each family of layers has its own rules."""
