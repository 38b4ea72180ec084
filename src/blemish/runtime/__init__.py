"""Compiled networks and their devices."""

DEFAULT_DEVICE = "cpu"  # here, so that the command line can show it without importing NumPy
