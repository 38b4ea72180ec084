"""Frame sources for `watch`."""
