"""The schema of stored models, and migrations from earlier formats."""
