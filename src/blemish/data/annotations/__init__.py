"""Readers of box annotations. A format is one module and one entry in `parsing.PARSERS`."""
