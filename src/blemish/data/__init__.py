"""Images, labels and results, and the files that hold them."""
