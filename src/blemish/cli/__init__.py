"""The command-line interface. Commands parse arguments, call the library and print."""
