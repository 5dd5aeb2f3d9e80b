"""`check_backprop`."""
