"""A model, its components, and the path from an image to its verdict."""
