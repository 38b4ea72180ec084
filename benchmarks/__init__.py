"""Benchmarks of Blemish against its targets and its peers. See docs/benchmarks.md."""
