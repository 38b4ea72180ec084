"""From labelled images to a model, and corrections to a model."""
