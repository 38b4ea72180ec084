"""From anomaly maps and raw network outputs to regions and boxes."""
