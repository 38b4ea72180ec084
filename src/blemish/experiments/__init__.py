"""The experiments of the source papers and their baselines. `registry.reproduce` runs them."""
