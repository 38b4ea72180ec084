"""Data types that all packages share."""
