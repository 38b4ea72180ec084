"""Writers of inspection results."""
