"""One module for each teaching method. `teaching.registry` lists them."""
