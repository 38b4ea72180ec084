"""The production report of a result log."""
