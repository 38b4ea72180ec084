"""Data splits, cross-validation, near-duplicate grouping and confidence intervals."""
