"""Metrics of a model on held-out images, and the resampling that produces them."""
