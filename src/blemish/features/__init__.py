"""Backbones, preprocessing, tiling and feature extraction."""
