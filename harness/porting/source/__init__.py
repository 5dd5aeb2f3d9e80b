"""Python source, for either framework."""
