"""Industrial cameras, through the GenTL producer of their vendor. Requires the `gentl` extra."""
