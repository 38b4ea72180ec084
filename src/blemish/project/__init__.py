"""A directory of images, labels with their history, and model versions, indexed by SQLite."""
