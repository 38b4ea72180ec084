"""Data curation: active learning, label issues and virtual classes."""
