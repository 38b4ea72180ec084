"""Anomaly scorers and classifiers: arrays in, arrays out."""
