"""Timings of this package beside its peers. Run `python -m benchmarks --help`."""
