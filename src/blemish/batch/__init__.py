"""Inspection of stored images, on one machine or on a Ray cluster."""
