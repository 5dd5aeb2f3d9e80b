"""`copy_weights` and `convert`."""
